package sim

import "github.com/incumbent-ha/incumbent/lease"

// checkMessage sees that a node's word is good when it leaves: a grant is on
// the disk, and a released copy is gone. These rules are why copies never
// overlap, and breaking one shows here long before it shows there.
func (w *world) checkMessage(h *host, m *lease.Message) {
	switch m.Kind {
	case lease.KindGrant:
		saved := h.disk.grant(m.Slot)
		if saved == nil || saved.Holding != m.Holding || saved.Hold < m.Hold || saved.Ballot < m.Ballot || (m.Close && !saved.Confirmed) {
			w.violate("saved", "%s sends %s and its disk has %+v", h.name, describeMessage(m), saved)
		}
	case lease.KindRelease:
		p := &h.placements[w.policy(m.Slot.Policy).index]
		if p.lease.Token != m.Holding.Token || p.lease.Began != m.Holding.Began {
			w.stats[GiveBacks]++
			return
		}
		w.stats[Releases]++
		if p.process != nil || !p.closed {
			w.violate("released", "%s sends %s before its cgroup is closed and empty", h.name, describeMessage(m))
		}
		if p.volume.mount != nil {
			w.violate("released", "%s sends %s with the volume mounted", h.name, describeMessage(m))
		}
	case lease.KindRenew:
		if m.Raise != 0 {
			w.stats[Raises]++
		}
	default:
	}
}
