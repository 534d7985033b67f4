package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// move is the one handoff that an operation has under way.
type move struct {
	From lease.Assignment `json:"from"`
	// To is 0 when there is no successor to name.
	To lease.NodeID `json:"to,string"`
	// Signed is set once the holder has been asked to stop.
	Signed bool `json:"signed,omitempty"`
}

func (m move) active() bool { return m.From.Node != 0 }

// advanceMoves runs the operations that are nothing but handoffs, one after another.
func (s *pass) advanceMoves() {
	op := &s.Running
	for !s.changingMode() {
		if !op.Move.active() {
			if op.Move = s.nextMove(); !op.Move.active() {
				break
			}
			op.Total = max(op.Total, op.Done+1)
		}
		if done, err := s.advanceMove(); err != nil {
			s.fail(err)
			return
		} else if !done {
			return
		}
	}
	switch n := s.p.member(op.NodeID); {
	case op.Move.active():
		s.fail(api.Errorf(api.CodeCancelled, "%s is changing its mode", s.name()))
	case op.is(api.OperationDrain) && n != nil && n.member.Drained && s.holds(n.ID):
		// Whoever is told that a node is drained goes on to switch it off.
		s.fail(s.nowhereToRun("drain", n))
	case !op.is(api.OperationReconfigure, api.OperationReorder) || !s.reconfiguring():
		s.succeed()
	case s.overdue("reconfigure", 2*s.holdWait()+s.stopLimit()):
		s.fail(api.Errorf(api.CodeTimedOut, "the new voters or timing of %s take force once a majority has them", s.name()).
			WithRemedy("%s", s.accountingRemedy()))
	default:
		s.say("changing the voters or the timing")
	}
}

func (s *pass) nextMove() move {
	op := &s.Running
	switch {
	case s.m.Stopped:
	case op.is(api.OperationRestart):
		for len(op.Pending) > 0 {
			h := s.holdings[op.Pending[0]]
			if op.Pending = without(op.Pending, func(slot int) bool { return slot == op.Pending[0] }); !h.Vacant() {
				return move{From: h.Assignment, To: h.Node}
			}
		}
	case !op.is(api.OperationMove, api.OperationFailback):
		if m := s.evacuation(); m.active() || !op.Reorder {
			return m
		}
		return s.promotion()
	}
	return move{}
}

// promotion takes a copy to a better-ranked candidate, and if it can, to one
// that is not known to fail.
func (s *pass) promotion() move {
	h, held := s.worstHolder()
	better := without(s.free(), func(n *node) bool { return !held || s.rank(n.ID) >= s.rank(h.Node) })
	if len(better) == 0 {
		return move{}
	}
	i := slices.IndexFunc(better, func(n *node) bool { return !s.failing(n) })
	if i < 0 && s.cfg.Mode == lease.ModeLegacy && s.failedMeanwhile() {
		return move{} // It would not be given the slot, and the copy would restart for ever.
	}
	return move{From: h.Assignment, To: better[max(i, 0)].ID}
}

// canPassOver reports whether the operation, asked again, would choose another successor.
func (s *pass) canPassOver(to *node) bool {
	op := &s.Running
	if op.is(api.OperationMove, api.OperationFailback) || s.bestSuccessor() == nil {
		return false
	}
	return !op.Reorder || op.rollsOut() || s.nextMove().To != to.ID
}

// evacuation takes a copy off a node that is drained or no longer a candidate.
func (s *pass) evacuation() move {
	serving := s.serving()
	for _, h := range serving {
		n := s.p.node(h.Node)
		if slices.Contains(s.wanted, n) && !n.member.Drained || s.cfg.Mode == lease.ModeLegacy && !n.online {
			continue
		}
		if to := s.bestSuccessor(); to != nil {
			return move{From: h.Assignment, To: to.ID}
		}
		if slices.ContainsFunc(serving, func(other holding) bool { return other.Ready && s.usable(s.p.node(other.Node)) }) {
			return move{From: h.Assignment} // the other replicas carry on
		}
	}
	return move{}
}

// bestSuccessor is the first free candidate that is not known to fail.
func (s *pass) bestSuccessor() *node {
	for _, n := range s.free() {
		if !s.failing(n) {
			return n
		}
	}
	return nil
}

// advanceMove reports whether the move is complete.
func (s *pass) advanceMove() (bool, *api.Error) {
	op := &s.Running
	m := &op.Move
	var h holding
	if m.From.Slot < len(s.holdings) {
		h = s.holdings[m.From.Slot]
	}
	if !m.Signed {
		return s.prepareMove(h)
	}
	stopping := h.Node == m.From.Node && h.Token == m.From.Token
	switch {
	case stopping:
		s.say("stopping the copy on %s", s.p.node(h.Node).Name)
	case h.Vacant() && m.To == 0:
		return s.moved(), nil
	case h.Ready && m.To != 0 && h.Node != m.To && !op.rollsOut():
		to := s.p.node(m.To)
		return false, api.Errorf(api.CodeHandoffMissed, "%s did not keep the slot%s, and %s serves it", to.Name, s.faultOn(to), s.p.node(h.Node).Name).
			WithRemedy("see `incumbent status %s`", s.name())
	case h.Ready && (!op.rollsOut() || s.steady(h)):
		return s.moved(), nil
	default:
		s.say("waiting for the new copy to be ready")
	}
	if !s.copying() && s.overdue("handoff", s.startLimit()) {
		return false, api.Errorf(api.CodeTimedOut, "gave up %s", op.Message).WithRemedy("see `incumbent logs %s`", s.name())
	}
	return false, nil
}

func (s *pass) moved() bool {
	s.Running.Move, s.m.Handoffs = move{}, nil
	s.Running.Done++
	return true
}

// prepareMove asks the holder to stop only once the successor has nothing left
// to do but start.
func (s *pass) prepareMove(h holding) (bool, *api.Error) {
	op := &s.Running
	m, to := &op.Move, s.p.node(op.Move.To)
	other := m.To != 0 && m.To != m.From.Node
	switch {
	case h.Node == m.From.Node && (!other || s.usable(to) && !s.holds(m.To)):
		m.From = h.Assignment
	case other && h.Node == m.To:
		m.Signed = true // it failed over to where it was going
		return false, nil
	case op.is(api.OperationMove, api.OperationFailback):
		return false, api.Errorf(api.CodeHandoffMissed, "the slot changed hands, or %s was excluded, before the handoff", to.Name).
			WithRemedy("see `incumbent status %s`", s.name())
	default:
		op.Move = move{}
		return true, nil
	}
	if m.To == m.From.Node && slices.Contains(s.cfg.Barred, m.To) && !slices.ContainsFunc(s.wanted, s.usable) {
		return false, s.nowhereToRun("stop the copy on", to) // it would not be let take the slot again
	}
	if other && (!s.prepared(to) || s.pausing(to)) {
		s.m.Standbys = s.wantedStandbys()
		s.say("preparing a standby on %s", to.Name)
		if s.cannotPrepare(to) && s.canPassOver(to) {
			op.Move = move{}
			return true, nil
		}
		if s.cannotPrepare(to) || s.overdue("prepare", prepareLimit) {
			return false, api.Errorf(api.CodePrepareFailed, "%s did not prepare a standby%s", to.Name, s.faultOn(to))
		}
		return false, nil
	}
	if m.To != 0 && s.votersWait() {
		s.say("waiting for voters that have just booted, been paused or been upgraded")
		return false, nil
	}
	m.Signed = true
	s.say("stopping the copy on %s", s.p.node(m.From.Node).Name)
	if s.cfg.Mode != lease.ModeLegacy {
		s.m.Handoffs = []cluster.Handoff{{Token: m.From.Token, Slot: m.From.Slot, To: m.To}}
	} else if a, ok := s.cfg.Assignment(m.From.Slot); ok {
		s.unassign(a)
	}
	return false, nil
}

// votersWait reports whether a successor would have to wait for voters in doubt, with the copy stopped.
func (s *pass) votersWait() bool {
	online := func(n *node) bool { return n.online }
	grants := func(n *node) bool {
		return n.online && !slices.ContainsFunc(n.part(s.name()).Votes, func(v lease.Vote) bool { return v.Waits })
	}
	return s.cfg.Mode != lease.ModeLegacy && s.majorities(online) && !s.majorities(grants)
}

// pausing reports whether the node would refuse the slot after a recent fault.
// A back-off begins with a pause, and ends with a spell of ranking last.
func (s *pass) pausing(n *node) bool { return n.placement(s.name()).BackOff > rankLast }

func (s *pass) cannotPrepare(n *node) bool {
	fault := n.placement(s.name()).Fault
	return s.failing(n) && fault != nil && fault.Code == api.CodePrepareFailed && s.hasSeen(n, s.Running.Revision)
}

func (s *pass) faultOn(n *node) string {
	if fault := n.placement(s.name()).Fault; fault != nil {
		return " (" + fault.Message + ")"
	}
	return ""
}
