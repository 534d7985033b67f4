// Package kernel has the few calls to Linux that the standard library lacks: two
// clocks, a cheap read of the small files that are polled, and locking a program
// in memory.
package kernel

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/lease"
)

// Boot reads this process's CLOCK_BOOTTIME.
func Boot() lease.Time { return read(unix.CLOCK_BOOTTIME) }

// Raw reads CLOCK_MONOTONIC_RAW.
func Raw() lease.Time { return read(unix.CLOCK_MONOTONIC_RAW) }

// read makes a raw call, since any other wakes the runtime's monitor thread.
func read(id uintptr) lease.Time {
	var now unix.Timespec
	if _, _, errno := unix.RawSyscall(unix.SYS_CLOCK_GETTIME, id, uintptr(unsafe.Pointer(&now)), 0); errno != 0 {
		panic(errno) // Every supported kernel has both clocks.
	}
	return lease.Time(now.Nano())
}
