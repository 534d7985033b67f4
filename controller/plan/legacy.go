package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

func (s *pass) inLegacy() {
	s.confirmRecord()
	if s.Disabled && s.Survivor == 0 {
		s.Survivor = s.survivor()
	}
	for _, a := range s.cfg.Assigned {
		if s.alone() && s.wanted[0].ID == a.Node && s.rebooted(a) {
			a = s.reassign(a)
		}
		if s.mustStop(a) {
			s.unassign(a)
		}
	}
	s.Unfenced = without(s.Unfenced, s.gone)
	if s.m.Deleted {
		s.cfg.Mode, s.Entered, s.Widest = lease.ModeClosing, s.nextGeneration(), 0
		return
	}
	// Nobody votes in this mode. The voters show who would, and tell a restored
	// controller whom to ask.
	s.cfg.Voters, s.cfg.Timing = s.wantedVoters().voters, s.wantedTiming()
	s.holdings = s.findHoldings()
	for slot := range s.cfg.Slots {
		s.fill(slot)
	}
	s.enter()
}

// survivor prefers a copy that is seen to serve.
func (s *pass) survivor() lease.NodeID {
	for _, a := range s.cfg.Assigned {
		if h := s.holdings[a.Slot]; h.Ready && h.Node == a.Node {
			return a.Node
		}
	}
	if len(s.cfg.Assigned) > 0 {
		return s.cfg.Assigned[0].Node
	}
	// The close cut a takeover short, and must not leave the policy with no copy.
	if free := s.free(); len(free) > 0 && !s.m.Stopped {
		return cmp.Or(s.bestSuccessor(), free[0]).ID
	}
	return 0
}

func (s *pass) rebooted(a lease.Assignment) bool {
	n := s.p.node(a.Node)
	return n.online && n.report.Holder != a.Holder && s.hasSeen(n, s.m.Revision) && !s.p.cloned(n.ID)
}

// reassign names a sole candidate's new boot. It stops nothing, since the node
// may have started its copy again by itself.
func (s *pass) reassign(old lease.Assignment) lease.Assignment {
	s.cfg.Assigned = without(s.cfg.Assigned, func(a lease.Assignment) bool { return a == old })
	return s.give(old.Slot, s.p.node(old.Node))
}

func (s *pass) mustStop(a lease.Assignment) bool {
	n := s.p.node(a.Node)
	switch {
	case s.m.Deleted, s.m.Stopped, a.Slot >= s.cfg.Slots, n.Down, !n.onRoster:
		return true
	case s.rebooted(a):
		return true
	case s.Disabled:
		return a.Node != s.Survivor
	case s.givenUp(n):
		return len(s.free()) > 0
	}
	placement := n.placement(s.name())
	if f := placement.Fault; f != nil && f.Code == api.CodePrepareFailed && s.m.Adopted != nil && s.m.Adopted.Node == a.Node {
		return false // what fails is the adoption, and the container serves on
	}
	failing := n.online && placement.Failures >= patience && (placement.Copy == nil || !placement.Copy.Ready)
	return failing && !s.getsATry(n) && slices.ContainsFunc(s.free(), func(other *node) bool { return !s.failing(other) })
}

func (s *pass) failing(n *node) bool { return n.placement(s.name()).Failures >= patience }

// getsATry reports whether a handoff leads to the node, and no copy has failed since that was asked for.
func (s *pass) getsATry(n *node) bool {
	return s.Running.Move.Signed && s.Running.Move.To == n.ID && !s.failedMeanwhile()
}

func (s *pass) failedMeanwhile() bool { return s.failures(0) > s.Running.Faults }

// fill assigns a slot that no copy can be running.
func (s *pass) fill(slot int) {
	if _, taken := s.cfg.Assignment(slot); taken || s.m.Stopped || s.anyStray() || len(s.unheard()) > 0 ||
		slices.ContainsFunc(s.Unfenced, func(l unfenced) bool { return l.mayRun(slot) }) {
		return
	}
	var n *node
	if h := s.holdings[slot]; h.Vacant() {
		n = s.successor(slot)
	} else if h.Token == 0 && s.usable(s.p.node(h.Node)) {
		n = s.p.node(h.Node) // a provisional copy need not move
	}
	if n != nil {
		s.give(slot, n)
	}
}

func (s *pass) give(slot int, n *node) lease.Assignment {
	a := lease.Assignment{Slot: slot, Holder: n.report.Holder, Token: lease.FirstBallot(s.nextGeneration())}
	s.assign(a)
	s.holdings[slot] = holding{Assignment: a}
	s.p.event(api.Event{
		Type: api.EventLegacyAssigned, Policy: s.name(), NodeID: n.Name, Slot: slot, Token: uint64(a.Token),
		Message: fmt.Sprintf("the controller gave %s to %s, with no lease", s.name(), n.Name),
	})
	return a
}

func (s *pass) successor(slot int) *node {
	free := without(s.free(), func(n *node) bool {
		return s.Disabled && n.ID != s.Survivor || slices.ContainsFunc(s.Unfenced, func(l unfenced) bool { return l.Node == n.ID })
	})
	move := s.Running.Move
	asked := func(n *node) bool { return move.Signed && move.From.Slot == slot && move.To == n.ID }
	for _, prefer := range []func(*node) bool{
		// One that is failing would be stopped again at once, for as long as another is free.
		func(n *node) bool { return asked(n) && (!s.failing(n) || s.getsATry(n)) },
		func(n *node) bool { return !s.failing(n) && s.prepared(n) },
		func(n *node) bool { return !s.failing(n) },
		asked,
		func(*node) bool { return true },
	} {
		if i := slices.IndexFunc(free, prefer); i >= 0 {
			return free[i]
		}
	}
	return nil
}
