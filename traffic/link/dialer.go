package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// Dialer is an ingress's end of its links.
type Dialer struct {
	host     *Host
	windows  *Windows
	sessions *Sessions
	held     *Shares

	opened, relayed, expired atomic.Uint64

	mu    sync.Mutex
	paths map[way]*path
	// order has each runner's paths, the direct one first.
	order map[lease.NodeID][]*path
}

// way names a path. A direct one is via its own node.
type way struct{ node, via lease.NodeID }

// NewDialer returns a dialer with no paths.
func NewDialer(h *Host, w *Windows, s *Sessions) *Dialer {
	return &Dialer{host: h, windows: w, sessions: s, held: NewShares(h.Self, "limits.heldConnections", h.Limits().HeldConnections)}
}

// FollowLimits takes up the host's limits after a change.
func (d *Dialer) FollowLimits() { d.held.SetLimit(d.host.Limits().HeldConnections) }

// Sync keeps every path to every runner of the roster until ctx ends, or none
// if this node has no routes.
func (d *Dialer) Sync(ctx context.Context, needed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	old := d.paths
	d.paths, d.order = map[way]*path{}, map[lease.NodeID][]*path{}
	keep := func(w way, dial func(context.Context) (*wire, error)) {
		p := old[w]
		if delete(old, w); p == nil {
			p = startPath(ctx, dial)
		}
		d.paths[w], d.order[w.node] = p, append(d.order[w.node], p)
	}
	members := d.host.Roster().Members
	for _, m := range members {
		if !needed || !m.Has(api.RoleRunner) {
			continue
		}
		keep(way{m.ID, m.ID}, func(ctx context.Context) (*wire, error) { return d.host.dial(ctx, m.ID, purposeDirect) })
		for _, r := range members {
			if isRelay(r) && r.ID != m.ID && m.ID != d.host.Self {
				keep(way{m.ID, r.ID}, func(ctx context.Context) (*wire, error) { return d.sessions.call(ctx, r.ID, m.ID) })
			}
		}
	}
	for _, p := range old {
		p.stop()
	}
}

// Dial returns a stream that a ready copy has accepted. While there is none it
// holds the caller, within the limits. No byte of the client's has gone anywhere
// before it returns, so every failure on the way is safe to try again. The error
// is a *Refusal if this node, a relay or the holder has no room for the party.
func (d *Dialer) Dial(ctx context.Context, target Target, party Party) (*Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(d.host.Limits().HoldTimeout))
	defer cancel()
	held, client, refused := false, caller{party, time.Now()}, map[*span]error{}
	for ctx.Err() == nil {
		link, changed, err := d.windows.pick(target.Policy, refused)
		if err != nil {
			return nil, err
		}
		if link != nil {
			s, err := d.attempt(ctx, client, link, target)
			d.windows.judge(link, err)
			if err == nil {
				s.atEnd(func() { link.open.Add(-1) })
				return s, nil
			}
			link.open.Add(-1)
			if isRefusal(err) {
				refused[link] = err
			}
			continue
		}
		if !held {
			if err := d.held.Take(party, 1); err != nil {
				return nil, err
			}
			held = true
			defer d.held.Give(party, 1)
		}
		select {
		case <-changed:
			clear(refused)
		case <-ctx.Done():
		}
	}
	d.expired.Add(1)
	return nil, fmt.Errorf("no holder of %s became ready: %w", target.Policy, ctx.Err())
}

// declined is a holder's refusal, which says nothing against the path.
type declined string

func (e declined) Error() string { return "the holder declined: " + string(e) }

// attempt tries a link's paths, best first.
func (d *Dialer) attempt(ctx context.Context, client caller, link *span, target Target) (*Stream, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(link.ctx, cancel)()
	failure := errNoPath
	for _, p := range d.ranked(link.node) {
		w, trusted, err := p.take(ctx, client)
		if errors.Is(err, errNoPath) {
			p.hurry()
			continue
		}
		if err != nil {
			return nil, err
		}
		s, err := d.open(ctx, w, link, target, client.party)
		if err == nil {
			s.when(trusted, s.challenge)
			return s, nil
		}
		if bad, ok := errors.AsType[tls.RecordHeaderError](err); ok && w.leg != nil && string(bad.RecordHeader[:]) == relayFull {
			failure = d.host.refusedBy(w.leg.relay)
			continue
		}
		if _, ok := errors.AsType[declined](err); ok || isRefusal(err) || ctx.Err() != nil || !link.live() {
			return nil, err
		}
		p.fail(err)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// The host may be gone. Another replica is a better bet than another path.
			return nil, err
		}
	}
	return nil, failure
}

// ranked returns a node's paths, with those that failed of late at the end.
func (d *Dialer) ranked(node lease.NodeID) []*path {
	d.mu.Lock()
	paths := d.order[node]
	d.mu.Unlock()
	var sound, shunned []*path
	for _, p := range paths {
		if _, shun, _ := p.state(); shun {
			shunned = append(shunned, p)
		} else {
			sound = append(sound, p)
		}
	}
	return append(sound, shunned...)
}

// open puts a spare behind a link's filter and asks the holder for the copy.
func (d *Dialer) open(ctx context.Context, w *wire, link *span, target Target, party Party) (_ *Stream, err error) {
	s := &Stream{wire: w, span: link, filter: d.windows.filter}
	defer func() {
		if err != nil {
			s.Reset()
		}
	}()
	unfilter, err := s.filter.Attach(w.tcp, link.link)
	if err != nil {
		return nil, err
	}
	s.atEnd(unfilter)
	s.when(link.ctx, s.Reset)
	member := d.host.whileMember(link.node, s.Reset)
	s.atEnd(func() { member() })
	if w.leg != nil {
		w.leg.binding = request(party, w.leg.takesParty, kindBind, []byte(target.Policy))
	}
	stop := context.AfterFunc(ctx, s.Reset)
	kind, why, err := w.ask(request(party, w.takesParty, kindOpen, target.encode()))
	switch {
	case !stop():
		return nil, ctx.Err()
	case err != nil:
		return nil, err
	case kind == kindBusy:
		return nil, d.host.refusedBy(link.node)
	case kind == kindDecline:
		return nil, declined(why)
	case kind != kindAccept:
		return nil, errFrame
	}
	d.opened.Add(1)
	if w.leg != nil {
		d.relayed.Add(1)
	}
	return s, nil
}

// Reached lists the runners to which a path works.
func (d *Dialer) Reached() []lease.NodeID {
	d.mu.Lock()
	defer d.mu.Unlock()
	var nodes []lease.NodeID
	for w, p := range d.paths {
		if working, _, _ := p.state(); working && !slices.Contains(nodes, w.node) {
			nodes = append(nodes, w.node)
		}
	}
	return nodes
}

// Unreachable returns why a runner cannot be reached, or nil if it can be.
func (d *Dialer) Unreachable(node lease.NodeID) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var first error
	for _, p := range d.order[node] {
		working, _, cause := p.state()
		if working {
			return nil
		}
		if first == nil {
			first = cause
		}
	}
	return first
}

// Count adds the dialer's counters.
func (d *Dialer) Count(into map[string]uint64) {
	into["connections_opened"], into["connections_relayed"] = d.opened.Load(), d.relayed.Load()
	into["held"], into["held_refused"], into["held_expired"] = d.held.Used(), d.held.Refused(), d.expired.Load()
	d.mu.Lock()
	defer d.mu.Unlock()
	var paths, spares uint64
	for _, p := range d.paths {
		if working, _, _ := p.state(); working {
			paths++
		}
		spares += uint64(len(p.spares))
	}
	into["paths_working"], into["spares"] = paths, spares
}
