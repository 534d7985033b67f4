package sim

import (
	"slices"

	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/lease"
)

// checkCopies is the promise: two copies of a slot never run at once. It is
// called whenever a copy starts, wakes or is armed. A provisional holding
// promises nothing; the stated exceptions are counted.
func (w *world) checkCopies(p *placement) {
	if !p.runs() {
		return
	}
	for _, h := range w.hosts {
		if h == p.host || h.boot == 0 {
			continue
		}
		q := &h.placements[p.policy.index]
		if q.runs() && q.process.slot == p.process.slot && !p.excused() && !q.excused() {
			w.violate("copies", "%s/%d runs on %s (token %v) and on %s (token %v)",
				p.policy.name, p.process.slot, p.host.name, p.lease.Token, h.name, q.lease.Token)
		}
	}
}

func (p *placement) runs() bool {
	return p.process != nil && p.host.executes() && (p.lease.Token != 0 || !p.policy.signed.Lease.Available)
}

// excused reports whether one of the promise's exceptions covers a copy.
func (p *placement) excused() bool {
	var exception Counter
	switch {
	case p.process.cutOff && !p.gateOpen():
		exception = CutOffOverlaps
	case p.woken():
		exception = StoppedClockOverlaps
	default:
		return false
	}
	if !p.process.overlapped {
		p.process.overlapped = true
		p.host.world.stats[exception]++
	}
	return true
}

// woken reports whether the placement lives on a lease from before its host's
// clock stopped. That lasts for the rest of the term and the kill, at most.
func (p *placement) woken() bool {
	h := p.host
	return p.lease.Deadline <= h.stale && h.now().Boot <= h.stale.Add(2*killLatency)
}

// noteStoppedClock opens the exception, and makes sure that its end is checked.
func (h *host) noteStoppedClock() {
	now := h.now().Boot
	for i := range h.placements {
		p := &h.placements[i]
		if m := h.disk.manifests[i]; m != nil {
			h.stale = max(h.stale, now.Add(m.Lease.Timing.Span()))
		}
		if h.daemon != nil && h.daemon.manifests[i] != nil {
			h.stale = max(h.stale, now.Add(h.daemon.manifests[i].Lease.Pace().Span()))
		}
		if p.lease.Deadline != lease.Forever {
			h.stale = max(h.stale, p.lease.Deadline)
		}
	}
	h.stoppedBefore, h.stoppedAt = h.stoppedAt, now
	h.postponed = append(h.postponed, h.checkAfterException)
}

// endsException reports whether the host has learnt, from a peer that it was in
// touch with, of a freeze that is longer than any of its leases. Evidence that
// spans two freezes cannot say which was the long one, and leaves the exception
// its full length.
func (h *host) endsException(f paths.Freeze) bool {
	shortest := never
	for _, t := range h.world.layout.timings {
		shortest = min(shortest, t.Term)
	}
	return f.Lost >= h.stale.Sub(h.stoppedAt) && h.stoppedBefore < f.Since && f.Since <= h.stoppedAt && h.stoppedAt.Sub(f.Since) < shortest
}

// endException leaves the host only the time that it takes to kill, unless it
// has been unable to write a deadline.
func (h *host) endException() {
	unwritten := slices.ContainsFunc(h.placements, func(p placement) bool { return p.unwritten && p.process != nil })
	if now := h.now().Boot; now < h.stale && h.armsFail == 0 && !unwritten {
		h.stale = now
		h.checkAfterException()
	}
}

func (h *host) checkAfterException() {
	w := h.world
	h.later(max(0, h.clock.when(h.stale.Add(3*killLatency))-w.now), func() {
		for i := range h.placements {
			w.checkCopies(&h.placements[i])
		}
	})
}
