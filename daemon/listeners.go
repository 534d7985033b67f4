package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/host"
	"github.com/incumbent-ha/incumbent/internal/config"
)

// endpoint is what a config asks of one listener.
type endpoint struct {
	tcp   api.Listen
	tls   bool
	vsock int
}

func (e endpoint) none() bool { return e.tcp == "" && e.vsock == 0 }

func (e endpoint) open(ctx context.Context) (net.Listener, error) {
	if e.vsock == 0 {
		return new(net.ListenConfig).Listen(ctx, "tcp", e.tcp.Address())
	}
	l, err := host.ListenVsock(uint32(e.vsock))
	if err != nil {
		return nil, fmt.Errorf("%w; is vhost_vsock loaded?", err)
	}
	return l, nil
}

// sharesPort is true if the two may not be open at once.
func (e endpoint) sharesPort(other endpoint) bool {
	_, port := e.tcp.AddrPort()
	_, otherPort := other.tcp.AddrPort()
	return port != 0 && port == otherPort
}

// listener is a port that the daemon serves whether or not its host has joined. The daemon's enrolling guards it.
type listener struct {
	daemon  *daemon
	key     string
	failure string
	wanted  func(config.Config) endpoint
	serve   func(context.Context, net.Listener, endpoint) error

	// at is the endpoint in force. Stop is nil unless that is open, and ends its connections too.
	at   endpoint
	stop func()
}

func (d *daemon) ownListeners() []*listener {
	asked := checks{d, make(chan struct{}, 1)}
	return []*listener{{
		daemon: d, key: "api.listen", failure: "the API is not served over TCP",
		wanted: func(c config.Config) endpoint { return endpoint{tcp: c.API.Listen, tls: c.API.TLS} },
		serve:  func(ctx context.Context, l net.Listener, at endpoint) error { return d.server.ServeTCP(ctx, l, at.tls) },
	}, {
		daemon: d, key: "health.listen", failure: "the health checks are not served",
		wanted: func(c config.Config) endpoint { return endpoint{tcp: c.Health.Listen} },
		serve: func(ctx context.Context, l net.Listener, _ endpoint) error {
			return d.server.ServeChecks(ctx, l, asked)
		},
	}, {
		daemon: d, key: "freeze.servePort", failure: "guests cannot read this machine's clock",
		wanted: func(c config.Config) endpoint { return endpoint{vsock: c.Freeze.ServePort} },
		serve:  serveClock,
	}}
}

// listenAsConfigured is for a config that is in force whatever happens: a port in use is no cause to stop voting.
func (d *daemon) listenAsConfigured(cfg config.Config) {
	for _, l := range d.listeners {
		if at := l.wanted(cfg); at != l.at {
			l.close()
			l.at = at
		}
	}
	for _, l := range d.listeners {
		l.reopen()
	}
}

// reopen opens the endpoint in force, unless that is open.
func (l *listener) reopen() {
	if l.stop != nil || l.at.none() {
		return
	}
	socket, err := l.at.open(l.daemon.life)
	if err != nil {
		l.daemon.Log.Error(l.failure, "error", err)
		return
	}
	l.start(socket)
}

func (l *listener) start(socket net.Listener) {
	d, at := l.daemon, l.at
	ctx, cancel := context.WithCancel(d.life)
	served := make(chan struct{})
	l.stop = func() {
		cancel()
		<-served
		_ = socket.Close() // The server may be about to, and the port must be free now.
	}
	d.tasks.Go(func() {
		defer close(served)
		if err := l.serve(ctx, socket, at); err != nil {
			d.Log.Error(l.failure, "error", err)
		}
	})
}

func (l *listener) close() {
	if l.stop != nil {
		l.stop()
		l.stop = nil
	}
}

// prepare opens the next config's endpoint. The old one stays open meanwhile, unless it has the same port.
func (l *listener) prepare(next config.Config) (change, error) {
	at := l.wanted(next)
	switch {
	case at == l.at:
		return change{commit: l.reopen}, nil // Its port may have been in use until now.
	case at.none():
		return change{commit: func() { l.close(); l.at = at }}, nil
	case at.sharesPort(l.at):
		l.close()
	}
	socket, err := at.open(l.daemon.life)
	if err != nil {
		l.reopen()
		return change{}, cannotListen(l.key, err)
	}
	return change{
		commit: func() { l.close(); l.at = at; l.start(socket) },
		undo:   func() { _ = socket.Close(); l.reopen() },
	}, nil
}

func cannotListen(key string, err error) error {
	return api.Invalid{{Path: key, Message: fmt.Sprintf("%v; free that address, or choose another", err)}}
}

// movable is a listener that can change its port under a server, whose connections stay.
type movable struct {
	mu      sync.Mutex
	current net.Listener
	closed  bool
}

func (m *movable) listener() net.Listener {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current
}

func (m *movable) moveTo(next net.Listener) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = m.current.Close()
	if m.current = next; m.closed {
		_ = next.Close()
	}
}

func (m *movable) Accept() (net.Conn, error) {
	for {
		l := m.listener()
		if conn, err := l.Accept(); !errors.Is(err, net.ErrClosed) || l == m.listener() {
			return conn, err
		}
	}
}

func (m *movable) Addr() net.Addr { return m.listener().Addr() }

func (m *movable) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	return m.current.Close()
}
