package kernel

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// onFault is MLOCK_ONFAULT.
const onFault = 1

// A host that is short of memory drops a program's pages even with no swap, and
// the process then waits for the disk between any two instructions.

// LockUsed locks each page of the program as it is first used, which takes no more memory.
func LockUsed() error { return lock(onFault) }

// LockAll reads the whole program in and locks it.
func LockAll() error { return lock(0) }

func lock(flags uintptr) error {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(maps)) {
		var from, to uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &from, &to); err != nil || !strings.Contains(line, " /") {
			continue
		}
		if _, _, errno := unix.Syscall(unix.SYS_MLOCK2, from, to-from, flags); errno != 0 {
			return errno
		}
	}
	return nil
}
