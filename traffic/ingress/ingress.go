// Package ingress owns the sockets at which clients arrive: it listens on every
// route, and carries each connection or UDP flow over a link. It leaves to
// package link which copy may be reached, and imports no controller package.
package ingress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/traffic/link"
)

// Route is one of a policy's routes that this node serves.
type Route struct {
	Policy string
	api.Route
	// Stopped refuses clients at once, since no holder is coming.
	Stopped bool
	// Reserved keeps the ingress off a port that the policy's own copy needs on
	// this host. The copy could not start, and the route would lead to itself.
	Reserved bool
	// Floating is true if the route's address is a policy's, and so may be on another host for now.
	Floating bool
}

var errReserved = errors.New("its own copy needs that port on this host; give the route another listen, or use `network: bridge`")

func (r *Route) target() link.Target { return link.TargetOf(r.Policy, r.Route) }

func (r *Route) socket() socket { return socket{r.Policy, r.Protocol, r.Listen} }

// Problem is a route that cannot be served, or that refuses clients at a limit.
type Problem struct {
	Policy string
	Err    error
	Since  time.Time
}

// InUse reports whether a listener failed because its port is another's.
func InUse(err error) bool { return errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, errReserved) }

// Ingress serves routes.
type Ingress struct {
	host   *link.Host
	dialer *link.Dialer
	// flows keeps half of the connections for TCP: a UDP flow takes one forged datagram.
	flows    *link.Shares
	refusals refusals

	moved, dropped atomic.Uint64

	listeners map[socket]*listener // only Sync uses it

	mu        sync.Mutex
	problems  map[socket]Problem
	listening map[socket]bool
}

// socket names a listener. It outlives changes to the rest of its route.
type socket struct {
	policy, protocol string
	listen           api.Listen
}

func (at socket) where() string {
	if path, ok := at.listen.Socket(); ok {
		return "socket " + path
	}
	return fmt.Sprintf("%s port %s", at.protocol, at.listen)
}

func (at socket) String() string { return at.where() + " of policy " + at.policy }

type listener struct {
	io.Closer
	route atomic.Pointer[Route]
}

// New returns an ingress with no routes.
func New(host *link.Host, dialer *link.Dialer) *Ingress {
	return &Ingress{
		host: host, dialer: dialer, listeners: map[socket]*listener{}, refusals: refusals{host: host, spells: map[socket]*spell{}},
		flows: link.NewShares(host.Self, "half of limits.connections for UDP", mostFlows(host)),
	}
}

func mostFlows(host *link.Host) int { return max(1, host.Limits().Connections/2) }

// FollowLimits takes up the host's limits after a change.
func (in *Ingress) FollowLimits() { in.flows.SetLimit(mostFlows(in.host)) }

// Sync listens on these routes and no others. Call it again to retry those that
// failed, and with none to stop. Connections on a removed route run to their end.
func (in *Ingress) Sync(ctx context.Context, routes []Route) {
	wanted := map[socket]bool{}
	for _, r := range routes {
		wanted[r.socket()] = !r.Reserved
	}
	for at, l := range in.listeners {
		if !wanted[at] {
			_ = l.Close()
			delete(in.listeners, at)
		}
	}
	problems, checkAddress := map[socket]Problem{}, checkAddresses(ctx)
	for _, r := range routes {
		if err := cmp.Or(in.open(ctx, &r), checkAddress(&r)); err != nil {
			problems[r.socket()] = in.problem(r.socket(), err)
		}
	}
	in.refusals.forget(wanted)
	maps.DeleteFunc(wanted, func(at socket, _ bool) bool { return problems[at].Err != nil })
	in.mu.Lock()
	defer in.mu.Unlock()
	in.problems, in.listening = problems, wanted
}

// open gives a route its listener, unless it has one.
func (in *Ingress) open(ctx context.Context, r *Route) error {
	if l := in.listeners[r.socket()]; l != nil {
		l.route.Store(r)
		return nil
	}
	l := &listener{}
	l.route.Store(r)
	if err := in.listen(ctx, l); err != nil {
		return err
	}
	in.listeners[r.socket()] = l
	return nil
}

// Fault is why the last Sync could not serve a policy's route, if it could not.
func (in *Ingress) Fault(policy string, r api.Route) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.problems[socket{policy, r.Protocol, r.Listen}].Err
}

// Listens reports whether a policy's route has its listener, on an address at which clients can arrive.
func (in *Ingress) Listens(policy string, r api.Route) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.listening[socket{policy, r.Protocol, r.Listen}]
}

func (in *Ingress) problem(at socket, err error) Problem {
	where := at.where()
	if errors.Is(err, syscall.EADDRINUSE) {
		err = fmt.Errorf("policy %s cannot listen on %s: %w; stop the program that has it, or change the route's listen", at.policy, where, syscall.EADDRINUSE)
	} else {
		err = fmt.Errorf("policy %s cannot listen on %s: %w", at.policy, where, err)
	}
	in.mu.Lock()
	old, known := in.problems[at]
	in.mu.Unlock()
	if !known {
		old.Since = time.Now()
		in.host.Log.Error("a route is not served", "error", err)
	}
	return Problem{Policy: at.policy, Err: err, Since: old.Since}
}

// Problems lists a policy's routes that could not be listened on, and those that
// have lately refused clients, whose errors wrap a *link.Refusal.
func (in *Ingress) Problems(policy string) []Problem {
	found := in.refusals.problems()
	in.mu.Lock()
	defer in.mu.Unlock()
	found = slices.AppendSeq(found, maps.Values(in.problems))
	found = slices.DeleteFunc(found, func(p Problem) bool { return p.Policy != policy })
	slices.SortFunc(found, func(a, b Problem) int { return a.Since.Compare(b.Since) })
	return found
}

// Count adds the ingress's counters.
func (in *Ingress) Count(into map[string]uint64) {
	into["connections_moved"], into["datagrams_dropped"] = in.moved.Load(), in.dropped.Load()
	into["flows"], into["clients_refused"] = in.flows.Used(), in.refusals.total()
}

func (in *Ingress) listen(ctx context.Context, l *listener) error {
	r := l.route.Load()
	if r.Reserved {
		return errReserved
	}
	if r.Protocol == api.ProtocolUDP {
		return in.listenUDP(ctx, l)
	}
	var stream net.Listener
	var err error
	if path, ok := r.Listen.Socket(); ok {
		stream, err = listenUnix(ctx, path)
	} else {
		stream, err = link.ListenWith(ctx, net.ListenConfig{Control: bindFreely}, "tcp", r.Listen.Address())
	}
	if err != nil {
		return err
	}
	l.Closer = stream
	name := r.socket().String()
	go link.Accept(stream, func(client link.Socket) {
		party := link.Party{Route: name}
		if from, ok := client.RemoteAddr().(*net.TCPAddr); ok {
			party.Client = link.ClientOf(from.AddrPort().Addr())
		}
		in.admit(ctx, client, l.route.Load(), party)
	})
	return nil
}

func (in *Ingress) admit(ctx context.Context, client link.Socket, r *Route, party link.Party) {
	if r.Stopped {
		link.Reset(client)
		return
	}
	if err := in.host.Connections.Take(party, 1); err != nil {
		in.refusals.note(r, err)
		link.Reset(client)
		return
	}
	go func() {
		defer in.host.Connections.Give(party, 1)
		in.serve(ctx, client, r, party)
	}()
}

// listenUnix replaces a socket that a dead process left, and nothing else.
func listenUnix(ctx context.Context, path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil { // A proxy's workers must reach the socket.
		return nil, err
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		conn, err := (&net.Dialer{}).DialContext(ctx, "unix", path)
		if err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path)
		}
	}
	l, err := link.Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil { // Open like a port. Its folder can guard it.
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}
