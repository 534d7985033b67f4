package sim

import "github.com/incumbent-ha/incumbent/lease"

// holding is the latest that a slot is known to have had.
type holding struct {
	lease.Holding
	// started is the highest token under which a copy has run.
	started lease.Ballot
}

func (p *policy) slot(index int) *holding {
	for len(p.slots) <= index {
		p.slots = append(p.slots, holding{})
	}
	return &p.slots[index]
}

// checkToken sees that each holding that opens a gate has a higher token than
// all before it, and that none opens a gate again once another has.
func (w *world) checkToken(p *placement, old lease.Lease) {
	l, last := p.lease, p.policy.slot(p.lease.Slot)
	next := lease.Holding{Holder: lease.Holder{Node: p.host.id, Boot: p.host.boot}, Token: l.Token, Began: l.Began}
	switch {
	case l.Token == 0 && p.policy.signed.Lease.Available:
		if old.Token != 0 || old.Deadline == 0 {
			w.stats[Provisionals]++
		}
	case l.Token > last.Token:
		w.stats[Holdings]++
		last.Holding = next
		if p.process != nil {
			w.noteStart(p)
		}
	case next == last.Holding, p.woken():
	case l.Deadline == lease.Forever && next.Node == last.Node && next.Token == last.Token:
		// A legacy copy is restarted under the token that it was assigned, a sole candidate's even after a reboot.
	default:
		w.violate("tokens", "%s/%d is armed for %s after %s", p.policy.name, l.Slot, describeHolding(next), describeHolding(last.Holding))
	}
}
