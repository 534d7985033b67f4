package plan

import (
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// mayRun reports whether the node's latest report leaves open that it runs a
// copy that was given to it.
func (s *pass) mayRun(a lease.Assignment) bool {
	n := s.p.node(a.Node)
	if c := n.placement(s.name()).Copy; c != nil {
		return c.Slot == a.Slot || n.hasStray(s.name())
	}
	// No copy outlives the boot that it was given to.
	rebooted := n.report != nil && a.Boot != 0 && a.Boot != n.report.Holder.Boot
	return n.report.Blind(s.name()) && !rebooted
}

// hasStray reports whether the node has said that it may run a copy whose slot
// it does not know.
func (n *node) hasStray(policy string) bool {
	placement := n.placement(policy)
	return placement.State == api.PlacementUnknown && placement.Copy != nil && placement.Copy.Token == 0 && !n.Down
}

// anyStray reports whether some copy could be that of any slot.
func (s *pass) anyStray() bool {
	return slices.ContainsFunc(s.p.members, func(n *node) bool { return n.hasStray(s.name()) })
}

// cannotTell reports whether a node that is online may run a copy that it cannot hand over.
func (s *pass) cannotTell(n *node) bool {
	given := func(a lease.Assignment) bool { return a.Node == n.ID && s.mayRun(a) }
	named := slices.ContainsFunc(s.cfg.Assigned, given)
	toStop := slices.ContainsFunc(s.Unfenced, func(l unfenced) bool { return given(l.Assignment) })
	unseen := n.report.Blind(s.name()) && (named || toStop)
	undying := n.placement(s.name()).State == api.PlacementUnknown && toStop
	return n.online && (unseen || undying || n.hasStray(s.name()))
}

// unknownRemedy is empty unless some node cannot tell.
func (s *pass) unknownRemedy() string {
	i := slices.IndexFunc(s.p.members, s.cannotTell)
	if i < 0 {
		return ""
	}
	n := s.p.members[i]
	if !n.report.Blind(s.name()) {
		return fmt.Sprintf("%s has not seen its copy gone: `incumbent status %s` says why, and a reboot of that host ends it", n.Name, s.name())
	}
	return fmt.Sprintf("the release on %s cannot tell whether its copy still runs: upgrade it, or reboot that host", n.Name)
}

// confirmRecord looks for a sign that the controller did not start from an old copy of its disk.
func (s *pass) confirmRecord() {
	// Another node would have had the newer manifest, and the policy would be frozen.
	otherHost := func(n *node) bool { return n.report != nil && !n.has(api.RoleController) }
	// The copy would have been stopped before its slot was given to another.
	stillRuns := func(a lease.Assignment) bool {
		return a.Slot < len(s.holdings) && s.holdings[a.Slot].Direct && s.holdings[a.Slot].Assignment == a
	}
	if slices.ContainsFunc(s.p.members, otherHost) || slices.ContainsFunc(s.cfg.Assigned, stillRuns) {
		s.unconfirmed = false
	}
}

// unheard are the candidates that may have been given a slot after the record's disk was copied.
func (s *pass) unheard() []lease.NodeID {
	if !s.unconfirmed || s.cfg.Mode != lease.ModeLegacy {
		return nil
	}
	return idsOf(s.wanted, func(n *node) bool { return n.report == nil && !s.givenUp(n) })
}
