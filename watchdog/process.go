package watchdog

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/kernel"
)

// priority is above every ordinary process and below the kernel's interrupt threads, at 50.
const priority = 40

// Harden keeps this process running on a host that is short of memory or
// processor time. It does what the host allows, and the error names the rest.
func Harden() error {
	// Locked memory is never given back, so the heap may not grow to Go's usual 4 MiB
	// of garbage, nor begin with that of the packages' set-up.
	debug.SetGCPercent(25)
	debug.FreeOSMemory()
	// Each processor has caches of its own. Two let the calls to containerd run beside the loop.
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	var errs []error
	if err := lockMemory(); err != nil {
		errs = append(errs, fmt.Errorf("memory is not locked: %w", err))
	}
	// Round robin, because Go's threads sometimes spin while they wait for each other.
	param := int32(priority)
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_SCHED_SETSCHEDULER, 0, unix.SCHED_RR, uintptr(unsafe.Pointer(&param))); errno != 0 {
		errs = append(errs, fmt.Errorf("priority is not real-time: %w", errno))
	}
	return errors.Join(errs...)
}

// lockMemory locks the heap as it is touched, since Go maps far more than it
// uses, and the program at once, since the code that kills has never yet run.
func lockMemory() error {
	if err := unix.Mlockall(unix.MCL_CURRENT | unix.MCL_FUTURE | unix.MCL_ONFAULT); err != nil {
		return err
	}
	return kernel.LockAll()
}
