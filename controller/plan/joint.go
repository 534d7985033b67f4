package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func (s *pass) wantedTiming() lease.Timing { return cluster.LeaseTiming(s.m.Policy.Timing) }

// nextVoters is the set to change to. Too few, or a set with no majority in
// reach, would stop a copy that the present voters keep running.
func (s *pass) nextVoters() []lease.NodeID {
	if e := s.wantedVoters(); e.enough() && s.p.majorityOf(e.voters, s.voting) {
		return e.voters
	}
	return s.cfg.Voters
}

func (s *pass) voting(n *node) bool { return n.online && s.p.capable(n) }

// reconfiguring reports whether voters or timing are not yet as they will be.
func (s *pass) reconfiguring() bool {
	return s.cfg.Mode == lease.ModeLease &&
		(s.cfg.Outgoing != nil || s.cfg.Timing != s.wantedTiming() || !sameSet(s.cfg.Voters, s.nextVoters()))
}

// beginJoint starts a change of voters or timing, if one is due.
func (s *pass) beginJoint() {
	voters, timing := s.nextVoters(), s.wantedTiming()
	if timing == s.cfg.Timing && sameSet(voters, s.cfg.Voters) {
		s.cfg.Voters = voters
		return
	}
	renews := func(n *node) bool { return n.online && !s.holdsForAnother(n) }
	if !s.p.majorityOf(s.cfg.Voters, func(n *node) bool { return n.online }) || !s.p.majorityOf(voters, renews) {
		return
	}
	s.cfg.Outgoing = &lease.Outgoing{Voters: s.cfg.Voters, Timing: s.cfg.Timing, Since: s.cfg.Since}
	s.cfg.Voters, s.cfg.Timing = voters, timing
	s.cfg.Since, s.Entered = s.nextGeneration(), s.nextGeneration()
}

// holdsForAnother reports whether the node would refuse a holder's renewals. A
// former voter that has just started does, for longer than the holder can wait.
func (s *pass) holdsForAnother(n *node) bool {
	return slices.ContainsFunc(n.part(s.name()).Votes, func(v lease.Vote) bool {
		return v.Left > 0 && v.Slot < len(s.holdings) && !s.holdings[v.Slot].Vacant() && v.Holding.Holder != s.holdings[v.Slot].Holder
	})
}

// finishJoint drops the outgoing side. Once a majority of it has saved the
// joint manifest, no holder can renew under an older one, and a hold later
// every such holder has stopped.
func (s *pass) finishJoint() {
	if s.majorities(s.hasEntered) && s.lasted("joint", s.Entered, 0) >= s.holdWait() {
		s.cfg.Outgoing = nil
	}
}

// majorityLost reports whether so many voters are confirmed down that no lease
// can ever be renewed again.
func (s *pass) majorityLost() bool {
	return !s.majorities(func(n *node) bool { return !n.Down })
}

// replaceMajority starts afresh once every lease has run out.
func (s *pass) replaceMajority() {
	if old := s.cfg.Outgoing; old != nil && s.p.majorityOf(old.Voters, func(n *node) bool { return !n.Down }) &&
		!s.p.majorityOf(old.Voters, s.hasEntered) {
		return // the outgoing side may still be renewing a holder by itself
	}
	if s.lasted("majority lost", s.Entered, 0) < s.holdWait() {
		return
	}
	s.cfg.Outgoing = nil
	switch e := s.ableVoters(); {
	case s.m.Deleted:
		s.setMode(lease.ModeClosing, "")
		s.Finalized = true
	case e.enough() && !s.Disabled:
		s.cfg.Voters, s.cfg.Timing = e.voters, s.wantedTiming()
		s.cfg.Since, s.Entered = s.nextGeneration(), s.nextGeneration()
	default:
		s.setMode(lease.ModeLegacy, api.CodeInsufficientVoters)
	}
}
