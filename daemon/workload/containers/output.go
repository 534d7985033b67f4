package containers

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	// pipeRoom is how much output may wait to be logged. It takes memory only while it does.
	pipeRoom = 4 << 20
	// reliefInterval lets a copy write pipeRoom/2 ten times a second with nobody reading.
	reliefInterval = 100 * time.Millisecond
	// idleInterval is the pace while the runtime keeps up.
	idleInterval = 500 * time.Millisecond
)

// relieveOutput keeps a copy from blocking on its own output when dockerd
// hangs or the log's disk stalls. It widens the pipes, and drops what is in
// one that has half filled: lost log lines are better than a stalled service.
func relieveOutput(life context.Context, p *process) {
	type pipe struct{ fd, size int }
	var pipes []pipe
	for _, stream := range []int{unix.Stdout, unix.Stderr} {
		if fd, size, ok := openPipe(fmt.Sprintf("/proc/%d/fd/%d", p.pid, stream)); ok {
			defer unix.Close(fd)
			pipes = append(pipes, pipe{fd, size})
		}
	}
	for pause := idleInterval; len(pipes) > 0; {
		select {
		case <-life.Done():
			return
		case <-p.exited:
			return
		case <-loops.Next(pause):
		}
		pause = idleInterval
		for _, each := range pipes {
			waiting, _ := unix.IoctlGetInt(each.fd, unix.TIOCINQ)
			if waiting > 0 {
				pause = reliefInterval
			}
			// A pipe of small writes is full at just over half its size.
			if waiting >= each.size/2 {
				_, _ = unix.Read(each.fd, make([]byte, waiting))
				pause = reliefInterval / 10
			}
		}
	}
}

// openPipe opens the reading end of an unnamed pipe that a process writes to.
// The process chooses what the path leads to, so nothing else is ever opened.
func openPipe(path string) (fd, size int, ok bool) {
	handle, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, 0, false
	}
	defer unix.Close(handle)
	var fs unix.Statfs_t
	if unix.Fstatfs(handle, &fs) != nil || fs.Type != unix.PIPEFS_MAGIC {
		return 0, 0, false
	}
	if fd, err = unix.Open(fmt.Sprintf("/proc/self/fd/%d", handle), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
		return 0, 0, false
	}
	// Without CAP_SYS_RESOURCE the kernel allows a quarter of pipeRoom.
	for _, want := range []int{pipeRoom, pipeRoom / 4} {
		if size, err = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, want); err == nil {
			return fd, size, true
		}
	}
	size, _ = unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0)
	return fd, size, true
}
