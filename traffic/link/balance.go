package link

import (
	"cmp"
	"errors"
	"time"
)

// health is an ingress's experience of a link. After a failure the link takes
// one connection at a time, as a trial, until one succeeds. So a crowd of held
// connections does not besiege a copy that declines them.
type health struct {
	failed  bool
	busy    bool // the failure was the holder's limit
	trial   bool // one connection may try
	backOff time.Duration
}

// pick counts a connection on the ready link that has the fewest. With none to
// use, it returns a channel that is closed when it is worth asking again, or
// ErrBusy if the ready holders are all full.
func (w *Windows) pick(policy string) (*span, <-chan struct{}, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.policy(policy)
	var best *span
	ready, busy := 0, 0
	for _, e := range p.links {
		s := e.span
		if s == nil || !s.window.Ready || !s.live() {
			continue
		}
		ready++
		switch {
		case s.health.failed && !s.health.trial:
			if s.health.busy {
				busy++
			}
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
	if busy > 0 && busy == ready {
		return nil, nil, ErrBusy
	}
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	return nil, p.changed, nil
}

// judge records how an attempt on a link ended.
func (w *Windows) judge(s *span, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		if s.health.failed {
			s.health = health{}
			w.announce(s.policy)
		}
		return
	}
	wait := min(max(2*s.health.backOff, trialMin), trialMax)
	s.health = health{failed: true, busy: errors.Is(err, ErrBusy), backOff: wait}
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
