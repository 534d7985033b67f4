package host

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/mdlayher/vsock"

	"github.com/incumbent-ha/incumbent/lease"
)

// A request is one byte, the newest version that the guest reads. An answer is
// its version, then the hypervisor's boot id and CLOCK_BOOTTIME, big-endian.
const (
	clockVersion = 1
	answerSize   = 1 + 8 + 8

	clockInterval = 50 * time.Millisecond
	// clockSlack keeps a hypervisor's ordinary hiccups from counting as freezes.
	clockSlack   = 30 * time.Millisecond
	clockTimeout = 2 * time.Second
)

// Dialer connects to a hypervisor's clock.
type Dialer func() (net.Conn, error)

// Vsock dials a vsock address.
func Vsock(cid, port uint32) Dialer {
	return func() (net.Conn, error) { return vsock.Dial(cid, port, nil) }
}

// WatchHypervisor watches the clock that [ServeClock] serves, until ctx ends.
// That clock is never stepped, so its gaps are evidence.
func WatchHypervisor(ctx context.Context, dial Dialer, o Observer) {
	c := clockClient{dial: dial}
	defer c.hangUp()
	o.watch(ctx, source{interval: clockInterval, slack: clockSlack, read: c.read})
}

type clockClient struct {
	dial Dialer
	conn net.Conn
}

func (c *clockClient) read() (lease.Time, lease.BootID, error) {
	if c.conn == nil {
		conn, err := c.dial()
		if err != nil {
			return 0, 0, err
		}
		c.conn = conn
	}
	answer, err := askClock(c.conn)
	if err != nil {
		// A late answer must not be taken for the next request's.
		c.hangUp()
		return 0, 0, err
	}
	return lease.Time(binary.BigEndian.Uint64(answer[9:])), lease.BootID(binary.BigEndian.Uint64(answer[1:])), nil
}

func askClock(conn net.Conn) (answer [answerSize]byte, err error) {
	if err := conn.SetDeadline(time.Now().Add(clockTimeout)); err != nil {
		return answer, err
	}
	if _, err := conn.Write([]byte{clockVersion}); err != nil {
		return answer, err
	}
	if _, err = io.ReadFull(conn, answer[:]); err == nil && answer[0] != clockVersion {
		err = fmt.Errorf("what answers is not version %d of Incumbent's clock", clockVersion)
	}
	return answer, err
}

func (c *clockClient) hangUp() {
	if c.conn != nil {
		_ = c.conn.Close() // Nothing is waiting to be written.
		c.conn = nil
	}
}

// Any guest can connect, member or not, so each gets a small share.
const (
	guestConnections = 4
	answerSpacing    = 10 * time.Millisecond
)

// ListenVsock listens for this machine's guests.
func ListenVsock(port uint32) (net.Listener, error) {
	const anyCID = 1<<32 - 1
	return vsock.ListenContextID(anyCID, port, nil)
}

// ServeClock tells guests this boot's clock until ctx ends, and closes the listener.
func ServeClock(ctx context.Context, listener net.Listener, boot lease.BootID, now func() lease.Time) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	guests := guests{}
	for {
		conn, err := listener.Accept()
		if err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
		guests.admit(conn)
		go func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			answerGuest(conn, boot, now)
		}()
	}
}

// answerGuest has no timeout: a guest that is silent may be paused, and needs
// the connection most when it wakes.
func answerGuest(conn net.Conn, boot lease.BootID, now func() lease.Time) {
	for {
		var request [1]byte
		if _, err := io.ReadFull(conn, request[:]); err != nil || request[0] < clockVersion {
			return
		}
		answer := binary.BigEndian.AppendUint64([]byte{clockVersion}, uint64(boot))
		if _, err := conn.Write(binary.BigEndian.AppendUint64(answer, uint64(now()))); err != nil {
			return
		}
		time.Sleep(answerSpacing)
	}
}

// guests keeps each guest's newest connections.
type guests map[string][]net.Conn

func (g guests) admit(conn net.Conn) {
	address := conn.RemoteAddr().String()
	guest := address[:strings.LastIndex(address, ":")+1]
	conns := append(g[guest], conn)
	if len(conns) > guestConnections {
		_ = conns[0].Close() // It may be closed already.
		conns = conns[1:]
	}
	g[guest] = conns
}
