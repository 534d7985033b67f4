package sockets

import (
	"errors"
	"net/netip"
	"runtime"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
)

// ListensInside reports whether a TCP client of the address would find a socket in a process's own network.
func ListensInside(pid int, at netip.AddrPort) (bool, error) {
	c, err := openInside(pid)
	if err != nil {
		return false, err
	}
	defer unix.Close(c.fd)
	err = c.ask(findRequest(api.ProtocolTCP, at, 0, 1), api.ProtocolTCP, func(Socket) {})
	if errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	return err == nil, err
}

// openInside makes its socket on a thread that has entered the network, and that runs nothing else until it is back.
func openInside(pid int) (c *conn, err error) {
	inside, err := netns.GetFromPid(pid)
	if err != nil {
		return nil, err
	}
	defer inside.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		var home netns.NsHandle
		if home, err = netns.Get(); err == nil {
			defer home.Close()
			if err = netns.Set(inside); err == nil {
				c, err = open(4 << 10)
			}
			if netns.Set(home) == nil {
				runtime.UnlockOSThread() // Otherwise the thread ends with this goroutine.
			}
		}
	}()
	<-done
	return c, err
}
