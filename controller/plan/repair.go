package plan

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// startAutomatic begins the work that nobody asks for.
func (s *pass) startAutomatic() {
	if ready, want := s.readyCopies(); ready >= want && !s.Running.rollsOut() {
		s.Proven, s.Fallback = true, nil
	}
	failback := s.failback()
	idle := s.Running.ID == 0 || s.Running.is(api.OperationRepair) && !s.Running.Move.active()
	if idle && !s.m.Deleted && !s.m.Stopped && !s.Disabled && !s.changingMode() && s.p.now.Mono >= s.pauseUntil {
		s.startMoves(failback)
	}
	standbys := s.wantedStandbys()
	added := slices.ContainsFunc(standbys, func(id lease.NodeID) bool { return !slices.Contains(s.m.Standbys, id) && !s.holds(id) })
	if s.Running.ID == 0 && !s.m.Deleted && !s.changingMode() && (added || s.brokenLong()) {
		if !s.p.heavyRoom() {
			return
		}
		s.run(s.p.newOperation(api.OperationRepair, s.name()))
	}
	s.m.Standbys = standbys
}

func (s *pass) startMoves(failback move) {
	start := func(kind api.OperationKind, m move, about lease.NodeID) {
		s.cancel("a " + string(kind))
		op := s.p.newOperation(kind, s.name())
		if op.Move = m; about != 0 {
			op.NodeID, op.Total = s.p.node(about).Name, 1
		}
		s.run(op)
		s.advanceOperation()
	}
	if m := s.evacuation(); m.active() {
		start(api.OperationDrain, m, m.From.Node)
	} else if m := s.secondSlot(); m.active() {
		start(api.OperationRepair, m, m.From.Node)
	} else if s.anyOutdated() && s.Queued.ID == 0 && s.p.heavyRoom() && (s.bestSuccessor() != nil || len(s.free()) == 0) {
		start(api.OperationRollout, move{}, 0) // one that was cut short, or that the holder missed
	} else if failback.active() {
		start(api.OperationFailback, failback, failback.To)
	}
}

// failback is a move to a better-ranked candidate that has been fit for the whole delay.
func (s *pass) failback() move {
	delay := time.Duration(s.m.Policy.FailbackAfter)
	// A new version may be migrating its data, and an unsurveyed policy may have some that would stay behind.
	if delay == 0 || s.m.Data.OnTrial || !s.m.Data.Surveyed {
		return move{}
	}
	var best move
	h, held := s.worstHolder()
	for _, n := range s.free() {
		// Each fault doubles the delay, so a copy that fails only there does not keep moving.
		wait := delay << min(max(0, n.placement(s.name()).Failures-1), 6)
		fit := s.lasted("failback", uint64(n.ID), 0) >= wait && s.p.since(n.steadySince) >= wait
		if fit && held && h.Direct && !best.active() && s.rank(n.ID) < s.rank(h.Node) {
			best = move{From: h.Assignment, To: n.ID}
		}
	}
	return best
}

// secondSlot finds a slot that the voters keep renewing for a node that runs another.
func (s *pass) secondSlot() move {
	if s.cfg.Mode != lease.ModeLease || s.cfg.Slots == 1 {
		return move{}
	}
	for _, voter := range s.cfg.Voters {
		for _, v := range s.p.node(voter).part(s.name()).Votes {
			h, holds := s.heldBy(v.Holding.Node)
			if holds && h.Slot != v.Slot && v.Renewed && v.Left > 0 && s.p.node(voter).online &&
				s.lasted("second slot", uint64(v.Holding.Token), uint64(v.Holding.Node)) >= s.holdWait()+repairEvery {
				return move{From: lease.Assignment{Slot: v.Slot, Holder: v.Holding.Holder, Token: v.Holding.Token}, Signed: true}
			}
		}
	}
	return move{}
}

// unprepared are the standbys that should be ready and are not.
func (s *pass) unprepared() []*node {
	standbys := s.wantedStandbys()
	return without(s.free(), func(n *node) bool { return !slices.Contains(standbys, n.ID) || s.prepared(n) })
}

// brokenLong reports whether a standby has been missing for a round of repair.
// Nodes remake their placements by themselves; the operation shows how that goes.
// One that reports why it cannot is in the status already.
func (s *pass) brokenLong() bool {
	missing := slices.ContainsFunc(s.free(), func(n *node) bool {
		return slices.Contains(s.m.Standbys, n.ID) && !s.prepared(n) && !s.failing(n)
	})
	return missing && s.lasted("broken", 0, 0) >= repairEvery
}

func (s *pass) advanceRepair() {
	op := &s.Running
	if m := op.Move; m.active() {
		s.m.Handoffs = []cluster.Handoff{{Token: m.From.Token, Slot: m.From.Slot}}
		s.say("%s holds two slots, and hands one over", op.NodeID)
		if h := s.holdings[m.From.Slot]; h.Token > m.From.Token {
			s.succeed()
		} else if s.overdue("second slot over", s.stopLimit()) {
			s.fail(api.Errorf(api.CodeTimedOut, "no other node took the second slot of %s", op.NodeID))
		}
		return
	}
	missing := s.unprepared()
	if len(missing) == 0 {
		s.succeed()
		return
	}
	n := missing[0]
	switch {
	case n.busy():
		// It gives up its turn meanwhile, and its time does not run.
		op.State, op.Reason = api.OperationQueued, api.CodeDaemonBusy
		s.say("the daemon on %s is busy", n.Name)
	case op.State == api.OperationQueued && !s.p.heavyRoom():
	case s.cannotPrepare(n) || s.overdue("repair", prepareLimit):
		s.fail(api.Errorf(api.CodePrepareFailed, "%s did not prepare a standby%s", n.Name, s.faultOn(n)))
	default:
		op.State, op.Reason = api.OperationRunning, ""
		s.say("preparing a standby on %s", n.Name)
	}
}
