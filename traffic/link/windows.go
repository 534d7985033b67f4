package link

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/gate/linkfilter"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lease"
)

// Windows keeps the window of every link on a relay or an ingress, here and in
// the kernel. No method blocks.
type Windows struct {
	filter *linkfilter.Filter
	clock  deadline.Clock
	log    *slog.Logger
	cuts   atomic.Uint64

	mu       sync.Mutex
	policies map[string]*policyLinks
	lastID   linkfilter.Link
	picks    uint64
}

type policyLinks struct {
	links map[lease.NodeID]*entry
	// changed, if anyone waits, is closed when a link may have become usable.
	changed chan struct{}
}

// entry is one placement's link. It exists while it is registered or open.
type entry struct {
	id         linkfilter.Link
	registered bool
	span       *span // nil while closed
}

// span is one unbroken opening of a link. Its connections end with it.
type span struct {
	link   linkfilter.Link
	policy string
	node   lease.NodeID
	until  atomic.Int64
	ctx    context.Context
	end    context.CancelFunc
	timer  *time.Timer
	open   atomic.Int64 // connections

	// Guarded by Windows.mu.
	window lease.Window
	picked uint64
	health health
	retry  *time.Timer // allows the next trial
}

// live is the link filter's own test, for what a socket filter cannot see: bytes that
// are going out, or that waited in a socket while the daemon was stopped.
func (s *span) live() bool { return deadline.Now() < lease.Time(s.until.Load()) }

// NewWindows loads the link filter, with every link closed.
func NewWindows(h *Host) (*Windows, error) {
	clock, err := deadline.NewClock()
	if err != nil {
		return nil, err
	}
	filter, err := linkfilter.Load(h.filtered(h.Limits()))
	if err != nil {
		return nil, err
	}
	return &Windows{filter: filter, clock: clock, log: h.Log, policies: map[string]*policyLinks{}}, nil
}

// MakeRoom readies the link filter for higher limits.
func (w *Windows) MakeRoom(h *Host, limits config.Limits) error {
	return w.filter.Grow(h.filtered(limits))
}

// Close closes every link and releases the link filter.
func (w *Windows) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range w.policies {
		for _, e := range p.links {
			w.shut(e)
		}
	}
	return w.filter.Close()
}

// Set opens, extends or closes a window. A close applies only to the slot and
// token that it names, since the same node may by now hold another.
func (w *Windows) Set(to lease.Window) {
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.entry(to.Slot.Policy, to.Node)
	defer w.tidy(to.Slot.Policy, to.Node)
	if e.span != nil && !e.span.live() {
		w.shut(e)
	}
	left := to.Until.Sub(deadline.Now())
	if left <= 0 {
		if e.span != nil && e.span.window.Slot == to.Slot && e.span.window.Token == to.Token {
			w.shut(e)
		}
		return
	}
	if err := w.filter.Set(e.id, w.clock.ToKernel(to.Until)); err != nil {
		go w.log.Error("cannot open a link in the kernel", "policy", to.Slot.Policy, "error", err)
		w.shut(e)
		return
	}
	s := e.span
	if s == nil {
		s = &span{link: e.id, policy: to.Slot.Policy, node: to.Node}
		s.ctx, s.end = context.WithCancel(context.Background())
		s.timer = time.AfterFunc(left, func() { w.expire(e, s) })
		e.span = s
	}
	s.timer.Reset(left)
	s.until.Store(int64(to.Until))
	if to.Ready && (!s.window.Ready || s.window.Token != to.Token) {
		s.health = health{}
		w.announce(s.policy)
	}
	s.window = to
}

func (w *Windows) expire(e *entry, s *span) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if e.span != s {
		return
	}
	if left := lease.Time(s.until.Load()).Sub(deadline.Now()); left > 0 {
		s.timer.Reset(left)
		return
	}
	w.shut(e)
	w.tidy(s.policy, s.node)
}

func (w *Windows) shut(e *entry) {
	s := e.span
	if s == nil {
		return
	}
	e.span = nil
	s.until.Store(0)
	s.timer.Stop()
	if w.filter.Set(e.id, 0) != nil {
		_ = w.filter.Remove(e.id) // which needs no memory
	}
	w.cuts.Add(uint64(max(0, s.open.Load())))
	// Resetting takes time for each connection, and the caller may be the lease loop.
	go s.end()
}

// register notes that a placement exists, or no longer does.
func (w *Windows) register(policy string, node lease.NodeID, exists bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.entry(policy, node).registered = exists
	w.tidy(policy, node)
}

func (w *Windows) policy(name string) *policyLinks {
	p := w.policies[name]
	if p == nil {
		p = &policyLinks{links: map[lease.NodeID]*entry{}}
		w.policies[name] = p
	}
	return p
}

func (w *Windows) entry(policy string, node lease.NodeID) *entry {
	p := w.policy(policy)
	e := p.links[node]
	if e == nil {
		w.lastID++
		e = &entry{id: w.lastID}
		p.links[node] = e
		_ = w.filter.Set(e.id, 0) // A link that the kernel lacks is closed too.
	}
	return e
}

// tidy forgets a link that is neither registered nor open.
func (w *Windows) tidy(policy string, node lease.NodeID) {
	p := w.policies[policy]
	if e := p.links[node]; !e.registered && e.span == nil {
		_ = w.filter.Remove(e.id)
		delete(p.links, node)
	}
	if len(p.links) == 0 && p.changed == nil {
		delete(w.policies, policy)
	}
}

func (w *Windows) announce(policy string) {
	if p := w.policies[policy]; p != nil && p.changed != nil {
		go func(changed chan struct{}) { close(changed) }(p.changed)
		p.changed = nil
	}
}

// enter counts a connection on a link, if its window is open.
func (w *Windows) enter(policy string, node lease.NodeID) *span {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.policies[policy]; p != nil {
		if e := p.links[node]; e != nil && e.span != nil && e.span.live() {
			e.span.open.Add(1)
			return e.span
		}
	}
	return nil
}

// Holders lists the nodes whose links for a policy are open.
func (w *Windows) Holders(policy string) []lease.NodeID {
	w.mu.Lock()
	defer w.mu.Unlock()
	var nodes []lease.NodeID
	if p := w.policies[policy]; p != nil {
		for node, e := range p.links {
			if e.span != nil {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

// Count adds the windows' counters.
func (w *Windows) Count(into map[string]uint64) {
	into["gate_drops"], _ = w.filter.Drops()
	into["connections_cut"] = w.cuts.Load()
	w.mu.Lock()
	defer w.mu.Unlock()
	var open, registered uint64
	for _, p := range w.policies {
		for _, e := range p.links {
			if e.span != nil {
				open++
			}
			if e.registered {
				registered++
			}
		}
	}
	into["links_open"], into["links_registered"] = open, registered
}

// health is an ingress's experience of a link. After a failure the link takes
// one connection at a time, as a trial, until one succeeds. So a crowd of held
// connections does not besiege a copy that declines them.
type health struct {
	failed  bool
	trial   bool // one connection may try
	backOff time.Duration
}

// pick counts a connection on the ready link that has the fewest, among those
// that have not refused this client. With none to use, it returns a channel that
// is closed when it is worth asking again, or the refusal if all have refused.
func (w *Windows) pick(policy string, refused map[*span]error) (*span, <-chan struct{}, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.policy(policy)
	var best *span
	var refusal error
	recovering := false
	for _, e := range p.links {
		s := e.span
		if s == nil || !s.window.Ready || !s.live() {
			continue
		}
		switch {
		case refused[s] != nil:
			refusal = refused[s]
		case s.health.failed && !s.health.trial:
			recovering = true
		case best == nil || cmp.Or(cmp.Compare(s.open.Load(), best.open.Load()), cmp.Compare(s.picked, best.picked)) < 0:
			best = s
		}
	}
	if best != nil {
		w.picks++
		best.picked, best.health.trial = w.picks, false
		best.open.Add(1)
		return best, nil, nil
	}
	if refusal != nil && !recovering {
		return nil, nil, refusal
	}
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	return nil, p.changed, nil
}

// judge records how an attempt on a link ended. A refusal is about one party's
// share, and shows that the link works.
func (w *Windows) judge(s *span, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil || isRefusal(err) {
		if s.health.failed {
			s.health = health{}
			w.announce(s.policy)
		}
		return
	}
	wait := min(max(2*s.health.backOff, trialMin), trialMax)
	s.health = health{failed: true, backOff: wait}
	if s.retry != nil {
		s.retry.Reset(wait)
		return
	}
	s.retry = time.AfterFunc(wait, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		s.health.trial = true
		w.announce(s.policy)
	})
}
