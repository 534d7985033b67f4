package sim

import "github.com/incumbent-ha/incumbent/lease"

// checkOneSlot sees that a node takes no second slot of a policy while the
// copy of its first exists.
func (w *world) checkOneSlot(p *placement) {
	if p.process != nil && p.process.slot != p.lease.Slot {
		w.violate("slots", "%s holds %s/%d beside its copy of slot %d", p.host.name, p.policy.name, p.lease.Slot, p.process.slot)
	}
}

// checkStart sees that a start is asked for only in an empty cgroup, and after
// its deadline was written. The deadline must be ahead when the agent decides.
// A freeze can come between that and the start, and is left to the fences.
func (w *world) checkStart(p *placement, decided lease.Time) {
	switch {
	case p.process != nil:
		w.violate("slots", "%s starts %s while its last copy exists", p.host.name, p.policy.name)
	case p.lease.Deadline <= decided:
		w.violate("slots", "%s starts %s with no deadline ahead", p.host.name, p.policy.name)
	}
}
