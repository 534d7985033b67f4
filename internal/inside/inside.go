// Package inside reaches into another process's network. A host cannot reach its own
// containers at a macvlan or ipvlan address, so connections to those are made from within.
package inside

import (
	"context"
	"errors"
	"net"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/vishvananda/netns"
)

const mark = " in the network of process "

// Address is a host and port that [Dial] reaches from inside a process's network.
func Address(hostPort string, pid int) string { return hostPort + mark + strconv.Itoa(pid) }

// HostPort is the host and port of any address that [Dial] takes.
func HostPort(address string) string {
	hostPort, _, _ := strings.Cut(address, mark)
	return hostPort
}

// Dial connects to an IP address and port, or to an [Address].
func Dial(ctx context.Context, dialer *net.Dialer, network, address string) (conn net.Conn, err error) {
	hostPort, number, within := strings.Cut(address, mark)
	if !within {
		return dialer.DialContext(ctx, network, address)
	}
	pid, err := strconv.Atoi(number)
	if err != nil {
		return nil, err
	}
	// With one IP address and no name to look up, the socket is made by the calling goroutine. The thread
	// leaves as soon as it is, or a copy that accepts nothing would cost a thread for each waiting client.
	err = visit(pid, func(leave func() error) (err error) {
		once, made := *dialer, false
		once.Control = func(string, string, syscall.RawConn) error {
			if made {
				return errors.New("the first try met its own port") // Go tries again, and this socket is the host's.
			}
			made = true
			return leave()
		}
		conn, err = once.DialContext(ctx, network, hostPort)
		return err
	})
	return conn, err
}

// Do calls f on a thread that has entered the process's network. A socket that f makes stays in that network.
func Do(pid int, f func() error) error {
	return visit(pid, func(func() error) error { return f() })
}

// DoInNew makes a named network, and calls f on a thread that has entered it.
func DoInNew(name string, f func() error) error {
	enter := func() error {
		made, err := netns.NewNamed(name)
		if err != nil {
			return err
		}
		return made.Close()
	}
	return lendThread(enter, func(func() error) error { return f() })
}

func visit(pid int, f func(leave func() error) error) error {
	theirs, err := netns.GetFromPid(pid)
	if err != nil {
		return err
	}
	defer theirs.Close()
	return lendThread(func() error { return netns.Set(theirs) }, f)
}

// lendThread's thread runs nothing else until it is back, which f may ask for early.
func lendThread(enter func() error, f func(leave func() error) error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			done <- err
			return
		}
		defer home.Close()
		leave := sync.OnceValue(func() error {
			err := netns.Set(home)
			if err == nil {
				runtime.UnlockOSThread() // Otherwise the thread ends with this goroutine.
			}
			return err
		})
		if err = enter(); err == nil {
			err = f(leave)
		}
		_ = leave() // What f has made is good either way.
		done <- err
	}()
	return <-done
}
