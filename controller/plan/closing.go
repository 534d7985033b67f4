package plan

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

func (s *pass) beginClosing() {
	if s.Running.handsOff() {
		s.fail(api.Errorf(api.CodeCancelled, "%s is leaving lease mode", s.name()))
	}
	// What bootstrapping still names may never have had a deadline.
	for _, a := range s.cfg.Assigned {
		s.keep(unfenced{Assignment: a, Legacy: true})
	}
	var why api.Code
	if s.reason != nil {
		why = s.reason.Code
	}
	s.setMode(lease.ModeClosing, why)
	s.nameHolders()
}

// nameHolders lets the voters confirm whoever holds. Anyone who has ever been
// named may have been confirmed, so each is remembered as loose.
//
// Nobody is named until a majority has saved the close. A restored controller
// reads a majority, and so never takes such a policy to be still in lease mode.
func (s *pass) nameHolders() {
	saved := s.majorities(s.hasEntered)
	for slot, h := range s.holdings {
		named, ok := s.cfg.Assignment(slot)
		switch {
		case s.m.Deleted || slot >= s.cfg.Slots:
			if ok {
				s.unassign(named)
			}
		case saved && h.Boot != 0 && h.Token > named.Token:
			if ok {
				s.unassign(named)
			}
			s.assign(h.Assignment)
			s.keep(unfenced{Assignment: h.Assignment})
		}
	}
}

func (s *pass) inClosing() {
	if s.Finalized {
		return
	}
	if s.reason = s.m.Notes.Reason; s.Disabled {
		s.reason = s.disabledReason()
	}
	s.nameHolders()
	settled := true
	for slot := range s.Widest {
		settled = s.slotSettled(slot) && settled
	}
	s.Unfenced = without(s.Unfenced, s.gone)
	if !settled {
		return
	}
	for _, l := range s.Unfenced {
		if s.refused(l) {
			s.Unfenced = without(s.Unfenced, func(other unfenced) bool { return other == l })
			s.cfg.Assigned = without(s.cfg.Assigned, func(a lease.Assignment) bool { return a == l.Assignment })
		}
	}
	if s.m.Deleted {
		s.Finalized = len(s.Unfenced) == 0 && !s.anyStray()
		return
	}
	for _, a := range s.cfg.Assigned {
		// A legacy manifest would start the named copy if it had stopped, so it
		// may be left there only if no other can be running.
		rival := slices.ContainsFunc(s.Unfenced, func(l unfenced) bool { return l.Slot == a.Slot && l.Holder != a.Holder })
		stopped := s.hasEntered(s.p.node(a.Node)) && !s.mayRun(a)
		if !s.retained(a) && (rival || stopped) {
			s.unassign(a)
		}
	}
	s.renewUnseenTokens()
	s.Unfenced = without(s.Unfenced, func(l unfenced) bool { return l.Revision == 0 })
	s.setMode(lease.ModeLegacy, "")
}

// renewUnseenTokens gives a new token to each named copy that has not been seen
// since the close. Its node may have won a higher one meanwhile, and would start
// the copy again under the one named.
func (s *pass) renewUnseenTokens() {
	s.cfg.Assigned = slices.Clone(s.cfg.Assigned)
	for i, a := range s.cfg.Assigned {
		n := s.p.node(a.Node)
		if c := n.placement(s.name()).Copy; !s.hasEntered(n) || c == nil || c.Token != a.Token {
			s.cfg.Assigned[i].Token = lease.FirstBallot(s.nextGeneration())
		}
	}
}

// answer is a voter's final word on a slot: whom it confirmed, if anyone.
func (s *pass) answer(voter *node, slot int) (confirmed lease.Holding, final bool) {
	if !s.hasEntered(voter) || !voter.report.Leases {
		return lease.Holding{}, false
	}
	for _, v := range voter.part(s.name()).Votes {
		if v.Slot == slot && v.Confirmed {
			return v.Holding, true
		} else if v.Slot == slot {
			return lease.Holding{}, v.Refused
		}
	}
	// It has no grant, and a closing voter makes none.
	return lease.Holding{}, true
}

// confirmed reports whether a majority has let the holding run on.
func (s *pass) confirmed(a lease.Assignment) bool {
	return s.p.majorityOf(s.cfg.Voters, func(n *node) bool {
		h, final := s.answer(n, a.Slot)
		return final && h.Holder == a.Holder && h.Token == a.Token
	})
}

// retained reports whether the holder is confirmed, and knows it.
func (s *pass) retained(a lease.Assignment) bool {
	n := s.p.node(a.Node)
	c := n.placement(s.name()).Copy
	return s.confirmed(a) && s.hasEntered(n) && c != nil && c.Slot == a.Slot && c.Token == a.Token && !c.Armed
}

// refused reports whether the copy can never have a majority's confirmation,
// and so has stopped at its deadline.
func (s *pass) refused(l unfenced) bool {
	return !l.Legacy && s.p.majorityOf(s.cfg.Voters, func(n *node) bool {
		h, final := s.answer(n, l.Slot)
		return final && h.Holder != l.Holder
	})
}

// slotSettled reports whether no copy can be running under a lease any more,
// so that the loose ones are all there is to account for.
func (s *pass) slotSettled(slot int) bool {
	if len(s.cfg.Voters) < minVoters {
		return true // the tombstone of a policy that never had leases
	}
	if a, ok := s.cfg.Assignment(slot); ok && s.retained(a) {
		return true
	}
	final := func(n *node) bool {
		_, yes := s.answer(n, slot)
		return yes
	}
	if s.p.majorityOf(s.cfg.Voters, final) {
		return s.knownEmpty(slot) || s.lasted("slot settled", s.Entered, uint64(slot)) >= s.holdWait()
	}
	// A voter that is down or does not vote renews nobody either, although it
	// cannot say whom it confirmed.
	mute := func(n *node) bool { return n.online && !n.report.Leases && s.hasEntered(n) }
	if !s.p.majorityOf(s.cfg.Voters, func(n *node) bool { return final(n) || n.Down || mute(n) }) {
		return false
	}
	// It could be restarted as a voter, so it must be seen mute at both ends of the wait.
	var restarted time.Duration
	for _, id := range s.cfg.Voters {
		if n := s.p.node(id); mute(n) {
			restarted = max(restarted, n.steadySince)
		}
	}
	start := s.timers.started(s.p.now, timerKey{"slot silent", uint64(restarted), uint64(slot)}).Mono //nolint:gosec // only a key
	end := start + s.holdWait()
	return s.p.now.Mono >= end && s.p.majorityOf(s.cfg.Voters, func(n *node) bool {
		return final(n) || n.Down || mute(n) && n.heard >= end
	})
}

// knownEmpty reports whether every node has said, since the close, that it does
// not run the slot. Then there is no lease left to wait out. A node that is no
// runner counts too, since it may have been one a moment ago.
func (s *pass) knownEmpty(slot int) bool {
	return !slices.ContainsFunc(slices.Concat(s.p.members, s.p.former), func(n *node) bool {
		return !s.hasEntered(n) || s.mayRun(lease.Assignment{Slot: slot, Holder: lease.Holder{Node: n.ID}}) || s.p.cloned(n.ID)
	})
}
