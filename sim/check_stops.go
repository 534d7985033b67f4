package sim

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// health records since when each host has had nothing in the way of each other's vote.
type health [maxHosts][maxHosts]struct {
	// out and in are the routes each way, or 0 while anything is wrong.
	out, in uint16
	since   time.Duration
}

// reassess is called after every fault's start and end.
func (w *world) reassess() {
	calm := w.network.weather == weather{}
	sound := func(h *host) bool {
		return calm && h.listens() && !h.removed && h.disk.slow+h.disk.failing+h.behind == 0
	}
	for _, h := range w.hosts {
		for _, v := range w.hosts[h.index:] {
			var out, in uint16
			if sound(h) && sound(v) {
				out, in = w.routes(h, v), w.routes(v, h)
			}
			// While the direct path works, the relays do not matter.
			if out&in&1 != 0 {
				out, in = 1, 1
			}
			if pair := &w.health[h.index][v.index]; pair.out != out || pair.in != in {
				pair.out, pair.in, pair.since = out, in, w.now
			}
		}
	}
}

// disturb records a fault that is over at once.
func (w *world) disturb(h *host) {
	for _, v := range w.hosts {
		w.health[min(h.index, v.index)][max(h.index, v.index)].since = w.now
	}
}

// soundFor reports whether two hosts have been well and in touch for d, or
// since the run began.
func (w *world) soundFor(a, b *host, d time.Duration) bool {
	pair := &w.health[min(a.index, b.index)][max(a.index, b.index)]
	return pair.out != 0 && pair.in != 0 && (pair.since == 0 || w.now-pair.since >= d)
}

// checkCause sees that no copy is stopped needlessly. It is called at the first
// step of any stop.
func (w *world) checkCause(p *placement, how string) {
	if p.process == nil || p.process.stopping {
		return
	}
	p.process.stopping = true
	if !p.hasCause() {
		w.violate("stops", "%s/%d on %s (token %v) is %s for no cause", p.policy.name, p.lease.Slot, p.host.name, p.lease.Token, how)
	}
}

func (p *placement) hasCause() bool {
	h, w := p.host, p.host.world
	m := h.disk.manifests[p.policy.index]
	if h.daemon != nil {
		m = h.daemon.manifests[p.policy.index]
	}
	switch {
	case p.process.ailing, h.drbd != nil && !h.drbd.attached(), h.daemon != nil && h.daemon.leaving, p.unwanted(m):
		return true
	case p.lease.Deadline == lease.Forever:
		return false
	case p.lease.Token == 0, w.now < h.unwatched+time.Second:
		return true
	}
	return !p.couldRenew(m) || !p.couldRenew(p.policy.signed)
}

func (p *placement) unwanted(m *cluster.Manifest) bool {
	c, l := &m.Lease, p.lease
	if l.Deadline == lease.Forever || c.Mode == lease.ModeLegacy {
		named, ok := c.Assignment(l.Slot)
		// A sole candidate's assignment outlives a reboot.
		if !ok || named.Node != p.host.id || (named.Boot != p.host.boot && len(c.Candidates) > 1) {
			return true
		}
	}
	// A holder may be refused for a manifest that has yet to reach it.
	return m.Stopped || m.Deleted || p.policy.signed.Deleted || l.Slot >= c.Slots ||
		!slices.Contains(c.Candidates, p.host.id) || !slices.Contains(p.policy.signed.Lease.Candidates, p.host.id) ||
		slices.ContainsFunc(m.Handoffs, func(h cluster.Handoff) bool { return h.Token == l.Token && h.Slot == l.Slot })
}

// couldRenew reports whether the holder has long had a majority in reach. A
// voter may still be bound to a rival that a young holding beat, so that needs all.
func (p *placement) couldRenew(m *cluster.Manifest) bool {
	h, w := p.host, p.host.world
	long := 2 * w.layout.longestHold()
	young := h.now().Boot.Sub(p.lease.Began) < long
	enough := func(voters []lease.NodeID) bool {
		sound := 0
		for _, v := range voters {
			if w.soundFor(h, w.node(v), long) && !w.node(v).noLeases {
				sound++
			}
		}
		return sound == len(voters) || (!young && sound > len(voters)/2)
	}
	if young && slices.ContainsFunc(m.Lease.Candidates, func(id lease.NodeID) bool { return !w.soundFor(h, w.node(id), long) }) {
		return false
	}
	return w.soundFor(h, h, long) && enough(m.Lease.Voters) && (m.Lease.Outgoing == nil || enough(m.Lease.Outgoing.Voters))
}
