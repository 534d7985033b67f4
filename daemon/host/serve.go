package host

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"time"

	"github.com/mdlayher/vsock"

	"github.com/incumbent-ha/incumbent/lease"
)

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
