package containers

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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
	// abandonedAfter is how many looks in a row must find a pipe unread. They take about a second.
	abandonedAfter = 10
)

// pipe is one stream of a container's output.
type pipe struct {
	fd, size int
	// logged is true if the runtime reads it. A container may have put a pipe of its own in that one's place.
	logged bool
	// left is what was in it after the last look, and unread counts the looks in a row by which none of that had gone.
	left, unread int
}

// abandoned stays true once it is: containerd's shim never reads a stream again after a write to the log has failed.
func (p *pipe) abandoned() bool { return p.logged && p.unread >= abandonedAfter }

func (p *pipe) look() {
	waiting, _ := unix.IoctlGetInt(p.fd, unix.TIOCINQ)
	if waiting > 0 && waiting >= p.left {
		p.unread++
	} else if !p.abandoned() {
		p.unread = 0
	}
	p.left = waiting
}

func (p *pipe) take() []byte {
	text := make([]byte, p.left)
	n, _ := unix.Read(p.fd, text)
	p.left = 0
	return text[:max(n, 0)]
}

// relieveOutput keeps a copy from blocking on its own output when dockerd
// hangs or the log's disk stalls. It widens the pipes, and drops what is in
// one that has half filled: lost log lines are better than a stalled service.
// Given a log, it notes each loss there, and copies what the runtime has abandoned.
func relieveOutput(life context.Context, p *process, log *relog) {
	var pipes []*pipe
	for _, stream := range []int{unix.Stdout, unix.Stderr} {
		if fd, size, ok := openPipe(fmt.Sprintf("/proc/%d/fd/%d", p.pid, stream)); ok {
			defer unix.Close(fd)
			pipes = append(pipes, &pipe{fd: fd, size: size, logged: log != nil && parentHas(p.pid, fd)})
		}
	}
	exited := p.exited
	for pause := idleInterval; len(pipes) > 0; {
		select {
		case <-life.Done():
			return
		case <-exited:
			exited = nil
		case <-loops.Next(pause):
		}
		pause = relieve(pipes, log)
		// Its last words may still be on their way to the log.
		if exited == nil && !slices.ContainsFunc(pipes, func(p *pipe) bool { return p.logged && p.left > 0 }) {
			return
		}
	}
}

// relieve looks at the pipes once, and returns the time until the next look.
func relieve(pipes []*pipe, log *relog) time.Duration {
	pause := idleInterval
	for _, p := range pipes {
		was := p.abandoned()
		if p.look(); p.abandoned() && !was {
			log.owe(noteTookOver)
		}
		// A pipe of small writes is full at just over half its size.
		if p.left >= p.size/2 {
			pause = reliefInterval / 10
		} else if p.left > 0 {
			pause = min(pause, reliefInterval)
		}
	}
	if log != nil {
		log.offer(func() (text []byte) {
			for _, p := range pipes {
				if p.abandoned() {
					text = append(text, p.take()...)
				}
			}
			return text
		})
	}
	for _, p := range pipes {
		if p.left >= p.size/2 && len(p.take()) > 0 && p.logged {
			log.owe(noteLost)
		}
	}
	return pause
}

// parentHas reports whether a process's parent has the pipe open.
func parentHas(pid, fd int) bool {
	name, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", fd))
	parent := statusField(pid, "PPid")
	if err != nil || len(parent) != 1 {
		return false
	}
	open, _ := filepath.Glob("/proc/" + parent[0] + "/fd/*")
	return slices.ContainsFunc(open, func(path string) bool {
		other, _ := os.Readlink(path)
		return other == name
	})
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
