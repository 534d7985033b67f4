// Package sockets asks the kernel which sockets listen, mostly on the host's network,
// and in which cgroup each was made. It binds and dials nothing, and knows no policy.
package sockets

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
)

// Socket is a TCP socket that listens, or a UDP socket that has no peer.
type Socket struct {
	api.HostPort
	// Device is the index of the only interface that it hears, or 0.
	Device int
	Cgroup uint64
	Inode  uint32
}

// ErrUnsupported is a kernel that cannot say.
var ErrUnsupported = errors.New("the kernel does not list its sockets; load the modules tcp_diag and udp_diag")

// List returns all of a protocol's sockets. The kernel walks a table for it, so it is not for each connection.
func List(protocol string) ([]Socket, error) {
	c, err := open(32 << 10)
	if err != nil {
		return nil, err
	}
	defer unix.Close(c.fd)
	var all []Socket
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		err := c.ask(listRequest(protocol, family), protocol, func(s Socket) { all = append(all, s) })
		if errors.Is(err, unix.ENOENT) {
			return nil, ErrUnsupported
		} else if err != nil {
			return nil, fmt.Errorf("list the host's sockets: %w", err)
		}
	}
	return all, nil
}

// finder keeps its socket open, since Find is on the path of connections.
var finder struct {
	sync.Mutex
	conn *conn
	// client is the port of the last imagined client.
	client uint16
}

// listable says, by protocol, that List has worked.
var listable = map[string]*atomic.Bool{api.ProtocolTCP: {}, api.ProtocolUDP: {}}

// Find returns the socket that the kernel would give a client of the address
// who came in by the device. Of several that share a port, each call draws one anew.
func Find(protocol string, at netip.AddrPort, device int) (s Socket, found bool, err error) {
	s, err = find(protocol, at, device)
	if !errors.Is(err, unix.ENOENT) {
		return s, err == nil, err
	}
	// A kernel that cannot say gives the same answer as one that has no such socket.
	if !listable[protocol].Load() {
		if _, err := List(protocol); err != nil {
			return s, false, err
		}
		listable[protocol].Store(true)
	}
	return s, false, nil
}

func find(protocol string, at netip.AddrPort, device int) (s Socket, err error) {
	finder.Lock()
	defer finder.Unlock()
	if finder.conn == nil {
		if finder.conn, err = open(4 << 10); err != nil {
			return s, err
		}
	}
	finder.client++
	err = finder.conn.ask(findRequest(protocol, at, device, finder.client), protocol, func(found Socket) { s = found })
	if err != nil && !errors.Is(err, unix.ENOENT) {
		// An answer that was left unread would be taken for the next one's.
		_ = unix.Close(finder.conn.fd)
		finder.conn = nil
	}
	return s, err
}

// conn never waits: the kernel answers within the call that asks, or that reads the part before.
type conn struct {
	fd     int
	buffer []byte
}

func open(room int) (*conn, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if errors.Is(err, unix.EPROTONOSUPPORT) {
		return nil, ErrUnsupported
	} else if err != nil {
		return nil, fmt.Errorf("ask for the host's sockets: %w", err)
	}
	return &conn{fd, make([]byte, room)}, nil
}

func (c *conn) ask(request []byte, protocol string, each func(Socket)) error {
	if _, err := unix.Write(c.fd, request); err != nil {
		return err
	}
	for {
		n, err := unix.Read(c.fd, c.buffer)
		if err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(c.buffer[:n])
		if err != nil {
			return err
		}
		for _, m := range messages {
			if m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR {
				return parseStatus(m.Data)
			}
			s, err := parseSocket(protocol, m.Data)
			if err != nil {
				return err
			}
			if each(s); m.Header.Flags&unix.NLM_F_MULTI == 0 {
				return nil
			}
		}
	}
}
