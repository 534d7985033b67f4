package link

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/inside"
	"github.com/incumbent-ha/incumbent/lease"
)

// Addresses returns where a port of a running copy may listen, in the order to
// try them. The service is empty but for a Compose project.
type Addresses func(service string, port int) ([]string, error)

// Holder is a runner's end of its links. Only Drain blocks.
type Holder struct {
	host     *Host
	source   Source
	executor Executor
	life     context.Context
	stop     context.CancelFunc

	served, declined atomic.Uint64

	mu      sync.Mutex
	placed  map[string]bool
	targets map[string][]Target
	copies  map[string]*running
	heard   map[lease.NodeID]time.Time // from each ingress
}

// running is a copy that takes connections.
type running struct {
	since time.Time
	// ctx ends when the copy is gone, and staying when it starts to drain.
	ctx, staying context.Context
	gone, leave  context.CancelFunc

	// Guarded by Holder.mu.
	addresses Addresses
	open      int
	drained   chan struct{} // closed when it is draining and has no connection
}

// NewHolder returns a holder with no placements.
func NewHolder(h *Host, source Source, executor Executor) *Holder {
	life, stop := context.WithCancel(context.Background())
	return &Holder{
		host: h, source: source, executor: executor, life: life, stop: stop, placed: map[string]bool{}, targets: map[string][]Target{},
		copies: map[string]*running{}, heard: map[lease.NodeID]time.Time{},
	}
}

// Close resets every connection.
func (h *Holder) Close() { h.stop() }

// SetRoutes says which of a copy's ports an ingress may ask for.
func (h *Holder) SetRoutes(policy string, routes []api.Route) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.targets, policy)
	for _, r := range routes {
		h.targets[policy] = append(h.targets[policy], TargetOf(policy, r))
	}
}

// SetPlacement notes whether a placement exists, and reports whether that is news.
func (h *Holder) SetPlacement(policy string, exists bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	news := h.placed[policy] != exists
	if h.placed[policy] = true; !exists {
		delete(h.placed, policy)
	}
	return news
}

func (h *Holder) placements() map[string]bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.placed)
}

// Serve lets connections through to a copy. After a Drain it starts afresh.
func (h *Holder) Serve(policy string, addresses Addresses) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.copies[policy]
	if c == nil || c.drained != nil {
		next := &running{since: time.Now()}
		if c == nil {
			next.ctx, next.gone = context.WithCancel(h.life)
		} else {
			next.ctx, next.gone = c.ctx, c.gone
		}
		next.staying, next.leave = context.WithCancel(context.Background())
		c, h.copies[policy] = next, next
	}
	c.addresses = addresses
}

// Withdraw resets the connections of a copy that has stopped. Its own resets
// may never arrive, since its gate may be closed.
func (h *Holder) Withdraw(policy string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c := h.copies[policy]; c != nil {
		delete(h.copies, policy)
		go c.gone()
	}
}

// Drain declines new connections, which their ingress then holds, and asks the
// open ones to leave. It returns when they have, or at the limit.
func (h *Holder) Drain(ctx context.Context, policy string) {
	h.mu.Lock()
	c := h.copies[policy]
	if c == nil {
		h.mu.Unlock()
		return
	}
	if c.drained == nil {
		if c.drained = make(chan struct{}); c.open == 0 {
			close(c.drained)
		}
	}
	drained := c.drained
	h.mu.Unlock()
	c.leave()
	ctx, cancel := context.WithTimeout(ctx, time.Duration(h.host.Limits().DrainTimeout))
	defer cancel()
	select {
	case <-drained:
	case <-c.ctx.Done():
	case <-ctx.Done():
	}
}

// Serving returns how long each copy that is not draining has been served.
func (h *Holder) Serving() map[string]time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	ages := map[string]time.Duration{}
	for policy, c := range h.copies {
		if c.drained == nil {
			ages[policy] = time.Since(c.since)
		}
	}
	return ages
}

// Silence is the time since an ingress last reached this node by any path.
func (h *Holder) Silence(ingress lease.NodeID) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Since(h.heard[ingress])
}

// Count adds the holder's counters.
func (h *Holder) Count(into map[string]uint64) {
	into["holder_served"], into["holder_declined"] = h.served.Load(), h.declined.Load()
}

// callBack dials the leg that a relay has rung for.
func (h *Holder) callBack(relay string, t ticket) {
	if !h.host.accepted.take() {
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(h.life, dialWithin)
		tcp, err := connect(ctx, relay, preamble(purposeLeg, t[:]...))
		cancel()
		if err == nil {
			defer Reset(tcp)
			if w, peer, err := h.host.admit(tcp); err == nil {
				h.serve(w, peer.ID)
				return
			}
		}
		h.host.accepted.give()
	}()
}

// serve runs a spare, which the caller has taken from the accepted budget, and
// then the stream that it becomes.
func (h *Holder) serve(w *wire, peer lease.NodeID) {
	s := &Stream{wire: w}
	defer s.Reset()
	defer h.host.whileMember(peer, s.Reset)()
	s.when(h.life, s.Reset)
	target, party, err := h.spare(w, peer)
	h.host.accepted.give()
	if err != nil {
		return
	}
	if err := h.host.Connections.Take(party, 1); err != nil {
		h.refuse(w, kindBusy, err)
		return
	}
	defer h.host.Connections.Give(party, 1)
	c, addresses, err := h.enter(target)
	if err != nil {
		h.refuse(w, kindDecline, err)
		return
	}
	local, err := dialCopy(c.ctx, addresses, target)
	if err != nil {
		h.exit(c)
		h.refuse(w, kindDecline, err)
		return
	}
	defer h.exit(c)
	if s.Attach(local) != nil {
		Reset(local)
		return
	}
	s.when(c.ctx, s.Reset)
	if w.send(kindAccept, nil) == nil {
		h.served.Add(1)
		s.when(c.staying, func() { _ = w.send(Leave, nil) })
		join(s, local, target.UDP)
	}
}

// spare answers pings until the ingress asks for a copy. A runner may only fetch on it, and a controller run a command.
func (h *Holder) spare(w *wire, peer lease.NodeID) (Target, Party, error) {
	defer w.within(0)
	var party Party
	for {
		w.within(spareSilence)
		kind, payload, err := readMessage(w)
		if err != nil {
			return Target{}, party, err
		}
		switch m, _ := h.host.Roster().ByID(peer); {
		case m.Has(api.RoleRunner) && kind == kindFetch && h.source != nil:
			h.give(w, peer, []byte(payload))
			return Target{}, party, io.EOF
		case kind == kindExec && h.executor != nil:
			h.execute(w, peer, []byte(payload))
			return Target{}, party, io.EOF
		case m.Has(api.RoleIngress):
		case (m.Has(api.RoleRunner) || m.Has(api.RoleController)) && kind == kindPing:
			_ = w.send(kindPong, nil)
			continue
		default:
			return Target{}, party, errors.New("the peer is not an ingress")
		}
		h.mu.Lock()
		h.heard[peer] = time.Now()
		h.mu.Unlock()
		switch kind {
		case kindOpen:
			target, err := parseTarget(payload)
			return target, party.orPolicy(target.Policy), err
		case kindParty:
			party, err = parseParty(payload)
		case kindPing:
			_ = w.send(kindPong, []byte(takesParty))
		default:
			err = errFrame
		}
		if err != nil {
			return Target{}, party, err
		}
	}
}

func (h *Holder) refuse(w *wire, kind Kind, why error) {
	h.declined.Add(1)
	_ = w.send(kind, []byte(why.Error()))
	w.await()
}

// enter counts a connection to a copy, so that a Drain either waits for it or
// has already barred it.
func (h *Holder) enter(t Target) (*running, Addresses, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.copies[t.Policy]
	if c == nil || c.drained != nil {
		return nil, nil, errors.New("no copy is serving")
	}
	if !slices.Contains(h.targets[t.Policy], t) {
		return nil, nil, errors.New("the policy has no such route")
	}
	c.open++
	return c, c.addresses, nil
}

func (h *Holder) exit(c *running) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.open--; c.open == 0 && c.drained != nil {
		close(c.drained)
	}
}

func dialCopy(ctx context.Context, addresses Addresses, t Target) (Socket, error) {
	places, err := addresses(t.Service, t.Port)
	if err != nil {
		return nil, err
	}
	network := "tcp"
	if t.UDP {
		network = "udp"
	}
	var conn net.Conn
	for _, at := range places {
		conn, err = inside.Dial(ctx, &net.Dialer{Timeout: copyWithin, KeepAlive: -1}, network, at)
		if err == nil {
			// Another program may have taken the port between the question and the dial.
			if still, _ := addresses(t.Service, t.Port); !slices.Contains(still, at) {
				_ = conn.Close()
				return nil, errors.New("the copy no longer has its port")
			}
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	return conn.(Socket), nil
}
