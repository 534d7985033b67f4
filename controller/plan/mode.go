package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// advanceMode takes at most one step from mode to mode.
func (s *pass) advanceMode() {
	mode := s.cfg.Mode
	switch mode {
	case lease.ModeLease:
		s.inLease()
	case lease.ModeClosing:
		s.inClosing()
	case lease.ModeLegacy:
		s.inLegacy()
	case lease.ModeBootstrapping:
		s.inBootstrapping()
	}
	if s.cfg.Mode != mode {
		s.advanceCandidates()
	}
}

func (s *pass) setMode(mode lease.Mode, why api.Code) {
	if !s.m.Deleted {
		s.p.event(api.Event{
			Type: api.EventModeChanged, Policy: s.name(), Reason: why,
			Message: fmt.Sprintf("%s went from %s to %s", s.name(), s.cfg.Mode, mode),
		})
	}
	s.cfg.Mode, s.Entered = mode, s.nextGeneration()
}

// beginPeriod forgets every earlier lease. None may be running.
func (s *pass) beginPeriod(voters []lease.NodeID) {
	s.cfg.Voters, s.cfg.Timing, s.cfg.Outgoing = voters, s.wantedTiming(), nil
	s.cfg.Since, s.Period, s.Widest = s.nextGeneration(), s.nextGeneration(), s.cfg.Slots
	s.cfg.Founders, s.Eager = s.p.bootsOf(voters), false
}

func (s *pass) inLease() {
	leave := s.dueToLeave()
	switch {
	case s.majorityLost():
		s.replaceMajority()
	case s.cfg.Outgoing != nil:
		s.finishJoint()
	case leave:
		s.beginClosing()
	default:
		s.beginJoint()
	}
}

// dueToLeave sets the reason, and reports whether it has lasted long enough.
func (s *pass) dueToLeave() bool {
	if s.m.Deleted || s.Disabled {
		s.reason = s.disabledReason()
		return true
	}
	if s.alone() {
		// A former candidate hands over first, and so does an older version.
		s.reason = s.impossible()
		return len(s.cfg.Candidates) == 1 && !s.Running.handsOff()
	}
	if s.reason = s.impossible(); s.reason == nil {
		return false
	}
	start := s.timers.started(s.p.now, timerKey{name: "impossible"})
	s.reason.Since = start.Wall.UTC().Round(0)
	if s.p.since(start.Mono) >= s.p.settings.Settle {
		return true
	}
	s.reason.ChangeAt = s.reason.Since.Add(s.p.settings.Settle)
	s.reason.Message += "; unless that ends, the policy leaves lease mode at " + s.reason.ChangeAt.Format(time.RFC3339)
	return false
}

// enter begins bootstrapping once everyone has settled.
func (s *pass) enter() {
	if s.Disabled {
		s.reason = s.disabledReason()
		return
	}
	// Nothing is unsettled about a policy that is only given a second candidate.
	s.Eager = s.Eager || s.alone()
	if s.reason = s.impossible(); s.reason != nil {
		return
	}
	e := s.ableVoters()
	s.reason = s.settling(e)
	if len(s.reason.NodeIDs)+len(s.reason.RelayIDs) > 0 || !e.enough() || len(s.Unfenced) > 0 || !s.quiet() {
		return
	}
	// Bootstrapping starts no legacy copy, so each must be under way already.
	for _, a := range s.cfg.Assigned {
		if h := s.holdings[a.Slot]; !h.Direct || h.Assignment != a || h.Workload == "" {
			return
		}
	}
	s.setMode(lease.ModeBootstrapping, "")
	s.beginPeriod(e.voters)
}

// quiet reports whether no operation is in the way of a change of mode.
func (s *pass) quiet() bool { return s.Running.ID == 0 || s.Eager && s.Running.yields() }

// inBootstrapping keeps a slot for its legacy copy until that has a deadline
// or is gone. Until then no voter may give the slot to anyone else.
func (s *pass) inBootstrapping() {
	s.cfg.Assigned = without(s.cfg.Assigned, func(a lease.Assignment) bool {
		n := s.p.node(a.Node)
		c := n.placement(s.name()).Copy
		fenced := (c == nil && !s.mayRun(a)) || (c != nil && c.Armed)
		return (s.hasEntered(n) && !s.p.cloned(n.ID) && fenced) || s.givenUp(n)
	})
	switch {
	case len(s.cfg.Assigned) == 0:
		s.setMode(lease.ModeLease, "")
	case s.m.Deleted || s.Disabled:
		s.reason = s.disabledReason()
		s.beginClosing()
	case s.lasted("bootstrapping", s.Entered, 0) >= max(s.p.settings.Settle, 4*s.holdWait()):
		s.reason = s.impossible()
		s.beginClosing()
	default:
		var waiting []lease.NodeID
		for _, a := range s.cfg.Assigned {
			waiting = append(waiting, a.Node)
		}
		s.reason = s.p.reason(api.CodeParticipantsSettling, waiting, nil, "waiting for %s to win a lease", s.p.list(waiting))
	}
}

// keep replaces the entry for a loose copy.
func (s *pass) keep(l unfenced) {
	i := slices.IndexFunc(s.Unfenced, func(old unfenced) bool { return old.Slot == l.Slot && old.Holder == l.Holder })
	if i < 0 {
		s.Unfenced = with(s.Unfenced, l)
		return
	}
	l.Legacy = l.Legacy || s.Unfenced[i].Legacy
	s.Unfenced = slices.Clone(s.Unfenced)
	s.Unfenced[i] = l
}

// assign names a copy in the manifest.
func (s *pass) assign(a lease.Assignment) {
	s.cfg.Assigned = with(s.cfg.Assigned, a)
	slices.SortFunc(s.cfg.Assigned, func(a, b lease.Assignment) int { return a.Slot - b.Slot })
}

// unassign tells a copy to stop, and remembers it until it has.
func (s *pass) unassign(a lease.Assignment) {
	s.cfg.Assigned = without(s.cfg.Assigned, func(old lease.Assignment) bool { return old.Slot == a.Slot })
	s.keep(unfenced{Assignment: a, Legacy: s.cfg.Mode == lease.ModeLegacy, Revision: s.nextRevision()})
}

// gone reports whether a copy that is no longer named cannot be running. Only
// a report from after the node saved that will do: it might start the copy until then.
func (s *pass) gone(l unfenced) bool {
	n := s.p.node(l.Node)
	c := n.placement(s.name()).Copy
	// After a restore, the copy that the node runs may turn out to be the slot's own.
	named, _ := s.cfg.Assignment(l.Slot)
	own := c != nil && !n.hasStray(s.name()) && s.cfg.Mode == lease.ModeLegacy && named.Holder == n.report.Holder
	seenGone := s.hasSeen(n, l.Revision) && (own || !s.mayRun(l.Assignment)) && !s.p.cloned(n.ID)
	return l.Revision != 0 && (seenGone || s.givenUp(n))
}

// givenUp reports whether the user has chosen to take the node's copy for stopped.
func (s *pass) givenUp(n *node) bool {
	return n.Down || s.m.Policy.LegacyFailover == api.LegacyAuto && !s.Disabled && s.p.absentFor(n) >= offlineAfter
}
