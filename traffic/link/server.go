package link

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"
)

// Server answers at the link port, for the relay and for the holder.
type Server struct {
	host       *Host
	relay      *Relay
	holder     *Holder
	handshakes *Shares
	strangers  atomic.Uint64
	warned     atomic.Bool
}

// NewServer returns a server for a node's roles.
func NewServer(h *Host, r *Relay, holder *Holder) *Server {
	return &Server{host: h, relay: r, holder: holder, handshakes: NewShares(h.Self, "limits.handshakes", h.Limits().Handshakes)}
}

// FollowLimits takes up the host's limits after a change.
func (s *Server) FollowLimits() { s.handshakes.SetLimit(s.host.Limits().Handshakes) }

// Listen opens a stream listener whose sockets can be filtered: a socket filter
// never sees the packets of MPTCP, which is Go's default.
func Listen(ctx context.Context, network, address string) (net.Listener, error) {
	return ListenWith(ctx, net.ListenConfig{}, network, address)
}

// ListenWith is Listen with further settings.
func ListenWith(ctx context.Context, config net.ListenConfig, network, address string) (net.Listener, error) {
	config.KeepAliveConfig = keepAlive
	config.SetMultipathTCP(false)
	return config.Listen(ctx, network, address)
}

// Accept calls handle, which must not block, with each connection until the
// listener is closed.
func Accept(l net.Listener, handle func(Socket)) {
	for {
		conn, err := l.Accept()
		switch {
		case err == nil:
			handle(conn.(Socket))
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(redialMin) // Descriptors or memory are short.
		}
	}
}

// Serve answers on a listener until it is closed, or ctx ends. Connections last as long as ctx.
func (s *Server) Serve(ctx context.Context, l net.Listener) {
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	Accept(l, func(conn Socket) {
		tcp := conn.(*net.TCPConn)
		// A stranger may have a whole /64, or share one with the members.
		addr := tcp.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()
		from := Party{Route: ClientOf(addr), Client: addr.String()}
		if s.handshakes.Take(from, 1) != nil {
			Reset(tcp)
			return
		}
		go func() {
			serve, err := s.greet(ctx, tcp)
			s.handshakes.Give(from, 1)
			if err != nil {
				s.turnAway(tcp, err)
				return
			}
			serve()
		}()
	})
}

// greet finds out who has connected and what for, and returns what serves it.
func (s *Server) greet(ctx context.Context, tcp *net.TCPConn) (serve func(), err error) {
	_ = tcp.SetDeadline(time.Now().Add(dialWithin))
	purpose, t, err := readPreamble(tcp)
	if err != nil {
		return nil, err
	}
	self, _ := s.host.Roster().ByID(s.host.Self)
	switch {
	case purpose == purposeLeg:
		_ = tcp.SetDeadline(time.Time{})
		if !s.relay.redeem(t, tcp) {
			return nil, errors.New("an unknown ticket")
		}
		return func() {}, nil
	case purpose == purposeSession && isRelay(self):
		w, peer, err := s.host.admit(tcp)
		return func() { s.relay.serve(ctx, w, peer) }, err
	case purpose == purposeDirect:
		w, peer, err := s.host.admit(tcp)
		if err == nil && !s.host.accepted.take() {
			err = errSpares
		}
		return func() { s.holder.serve(w, peer.ID) }, err
	}
	return nil, errFrame
}

func (s *Server) turnAway(tcp *net.TCPConn, why error) {
	s.strangers.Add(1)
	if _, ok := errors.AsType[versionError](why); ok {
		_, _ = tcp.Write(preamble(0))
		if !s.warned.Swap(true) {
			s.host.Log.Warn("refused a link", "from", tcp.RemoteAddr(), "error", why)
		}
	}
	Reset(tcp)
}

// Count adds the server's counters.
func (s *Server) Count(into map[string]uint64) {
	into["handshakes"], into["handshakes_refused"] = s.handshakes.Used(), s.handshakes.Refused()
	into["handshakes_failed"] = s.strangers.Load()
}
