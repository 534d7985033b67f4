package plan

import (
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// ledger accounts for the copies that may be running with no deadline. Nothing
// stops such a copy but its node, so its slot stays taken until the node or the
// operator says that it is gone. Copies enter and leave the manifest's Assigned only here.
type ledger struct {
	*facts
	*ledgerRecord
	unconfirmed *bool
}

// keep replaces the entry for an unfenced copy.
func (l *ledger) keep(u unfenced) {
	i := slices.IndexFunc(l.Unfenced, func(old unfenced) bool { return old.Slot == u.Slot && old.Holder == u.Holder })
	if i < 0 {
		l.Unfenced = with(l.Unfenced, u)
		return
	}
	u.Legacy = u.Legacy || l.Unfenced[i].Legacy
	l.Unfenced = slices.Clone(l.Unfenced)
	l.Unfenced[i] = u
}

// drop forgets the entries that match. Each must be gone, or named in the manifest.
func (l *ledger) drop(match func(unfenced) bool) { l.Unfenced = without(l.Unfenced, match) }

func (l *ledger) has(match func(unfenced) bool) bool { return slices.ContainsFunc(l.Unfenced, match) }

// assign names a copy in the manifest.
func (l *ledger) assign(a lease.Assignment) {
	l.cfg.Assigned = with(l.cfg.Assigned, a)
	slices.SortFunc(l.cfg.Assigned, func(a, b lease.Assignment) int { return a.Slot - b.Slot })
}

// release takes a copy out of the manifest, and does not remember it.
func (l *ledger) release(a lease.Assignment) {
	l.cfg.Assigned = without(l.cfg.Assigned, func(old lease.Assignment) bool { return old == a })
}

// unassign tells a copy to stop, and remembers it until it has.
func (l *ledger) unassign(a lease.Assignment) {
	l.cfg.Assigned = without(l.cfg.Assigned, func(old lease.Assignment) bool { return old.Slot == a.Slot })
	l.keep(unfenced{Assignment: a, Legacy: l.cfg.Mode == lease.ModeLegacy, Revision: l.nextRevision()})
}

// gone reports whether an unfenced copy cannot be running.
func (l *ledger) gone(u unfenced) bool {
	n := l.fleet.node(u.Node)
	named, _ := l.cfg.Assignment(u.Slot)
	// After a restore, the copy that a suspect runs may turn out to be the slot's own.
	own := l.cfg.Mode == lease.ModeLegacy && l.placement(n).Copy != nil && !n.hasStray(l.name()) && named.Holder == n.report.Holder
	seenGone := l.hasSeen(n, u.Revision) && // until it has saved that, it may start the copy
		(own || !l.mayRun(u.Assignment)) && // its report since then shows no such copy
		!l.fleet.cloned(n.ID) // or the report may be the other host's
	return u.Revision != 0 && // a copy that is still named may be started again
		(seenGone || l.givenUp(n))
}

// givenUp reports whether the user has chosen to take the node's copy for stopped.
func (l *ledger) givenUp(n *node) bool {
	auto := l.m.Policy.LegacyFailover == api.LegacyAuto && // the policy accepts two copies
		!l.mode.Disabled && // a disabled policy has no failover
		l.fleet.absentFor(n) >= offlineAfter
	return n.Down || auto
}

// mayRun reports whether the node's latest report leaves open that it runs a
// copy that was given to it.
func (l *ledger) mayRun(a lease.Assignment) bool {
	n := l.fleet.node(a.Node)
	if c := l.placement(n).Copy; c != nil {
		return c.Slot == a.Slot || n.hasStray(l.name())
	}
	// No copy outlives the boot that it was given to.
	rebooted := n.report != nil && a.Boot != 0 && a.Boot != n.report.Holder.Boot
	return n.report.Blind(l.name()) && !rebooted
}

// anyStray reports whether some copy could be that of any slot.
func (l *ledger) anyStray() bool {
	return slices.ContainsFunc(l.fleet.members, func(n *node) bool { return n.hasStray(l.name()) })
}

// cannotTell reports whether a node that is online may run a copy that it cannot hand over.
func (l *ledger) cannotTell(n *node) bool {
	given := func(a lease.Assignment) bool { return a.Node == n.ID && l.mayRun(a) }
	named := slices.ContainsFunc(l.cfg.Assigned, given)
	toStop := l.has(func(u unfenced) bool { return given(u.Assignment) })
	unseen := n.report.Blind(l.name()) && (named || toStop)         // its release does not report the copy
	stuck := l.placement(n).State == api.PlacementUnknown && toStop // it has not seen the copy stop
	return n.online && (unseen || stuck || n.hasStray(l.name()))
}

// confirmRecord looks for a sign that the controller did not start from an old copy of its disk.
func (l *ledger) confirmRecord() {
	// Another node would have had the newer manifest, and the policy would be held back.
	otherHost := func(n *node) bool { return n.report != nil && !l.fleet.isSelf(n) }
	// The copy would have been stopped before its slot was given to another.
	stillRuns := func(a lease.Assignment) bool {
		return a.Slot < len(l.holdings) && l.holdings[a.Slot].Direct && l.holdings[a.Slot].Assignment == a
	}
	if slices.ContainsFunc(l.fleet.members, otherHost) || slices.ContainsFunc(l.cfg.Assigned, stillRuns) {
		*l.unconfirmed = false
	}
}

// unheard are the candidates that may have been given a slot after the record's disk was copied.
func (l *ledger) unheard() []lease.NodeID {
	if !*l.unconfirmed || l.cfg.Mode != lease.ModeLegacy {
		return nil
	}
	return idsOf(l.wanted, func(n *node) bool { return n.report == nil && !l.givenUp(n) })
}

// nodes are those that may be running a copy with no deadline.
func (r *ledgerRecord) nodes(cfg *lease.Config) []lease.NodeID {
	var ids []lease.NodeID
	for _, a := range cfg.Assigned {
		ids = append(ids, a.Node)
	}
	for _, u := range r.Unfenced {
		ids = append(ids, u.Node)
	}
	return ids
}

// unaccounted are the offline nodes that may be running a copy with no deadline.
func (l *ledger) unaccounted() []lease.NodeID {
	var ids []lease.NodeID
	for _, id := range l.nodes(l.cfg) {
		if !l.fleet.node(id).onlineOrDown() && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// unknownRemedy is empty unless some node cannot tell.
func (l *ledger) unknownRemedy() string {
	n, found := find(l.fleet.members, l.cannotTell)
	if !found {
		return ""
	}
	if !n.report.Blind(l.name()) {
		return fmt.Sprintf("%s has not seen its copy gone: `incumbent status %s` says why, and a reboot of that host ends it", n.Name, l.name())
	}
	return fmt.Sprintf("the release on %s cannot tell whether its copy still runs: upgrade it, or reboot that host", n.Name)
}

func (l *ledger) accountingRemedy() string {
	if remedy := l.unknownRemedy(); remedy != "" {
		return remedy
	}
	missing := l.unaccounted()
	if len(missing) == 0 && !l.majorities((*node).onlineOrDown) {
		missing = without(l.cfg.AllVoters(), func(id lease.NodeID) bool { return l.fleet.node(id).onlineOrDown() })
	}
	if len(missing) == 0 {
		return fmt.Sprintf("see `incumbent status %s`", l.name())
	}
	return l.fleet.bringBack(missing)
}
