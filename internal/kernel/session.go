package kernel

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// RankSession makes the nice value of a process that leads its session count against other
// sessions. Where no cgroup shares out the cores, Linux gives each session the same share,
// and every container's shim has one. On any other host it changes nothing.
func RankSession() {
	session, _ := unix.Getsid(0)
	if priority, err := unix.Getpriority(unix.PRIO_PROCESS, 0); err == nil && session == os.Getpid() {
		_ = os.WriteFile("/proc/self/autogroup", []byte(strconv.Itoa(20-priority)), 0) // The kernel may have no such groups.
	}
}
