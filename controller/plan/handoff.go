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
	// Faults is how many failures To had had by then.
	Faults int `json:"faults,omitempty"`
	// Fills allows a mirror to be copied to To first. Left is the least of that yet seen to remain.
	Fills bool  `json:"fills,omitempty"`
	Left  int64 `json:"left,omitempty"`
}

func (m move) active() bool { return m.From.Node != 0 }

// mover takes the running operation through its handoffs.
type mover struct{ *tracker }

// advanceMoves runs the operations that are nothing but handoffs, one after another.
func (mv mover) advanceMoves() {
	op := mv.op
	for !mv.changingMode() {
		if !op.Move.active() {
			if op.Move = mv.nextMove(); !op.Move.active() {
				break
			}
			op.Total = max(op.Total, op.Done+1)
		}
		if done, err := mv.advanceMove(); err != nil {
			mv.failRemoval(err)
			mv.fail(err)
			return
		} else if !done {
			return
		}
	}
	switch n := mv.fleet.member(op.NodeID); {
	case op.Move.active():
		mv.fail(api.Errorf(api.CodeCancelled, "%s is changing its mode", mv.name()))
	case op.is(api.OperationDrain) && n != nil && mv.mends(n.ID) && mv.filling():
	case op.is(api.OperationDrain) && n != nil && n.member.Drained && mv.holds(n.ID):
		// Whoever is told that a node is drained goes on to switch it off.
		mv.fail(nowhereToRun(mv.facts, "drain", n))
	case op.is(api.OperationDrain, api.OperationRestart) && op.Done < op.Total:
		mv.awaitReady() // A copy left by itself before its handoff, and may not have come up again.
	default:
		mv.awaitSettings()
	}
}

// failRemoval keeps a node in the cluster if its copy could not be handed over. It may be the only one that can run it.
func (mv mover) failRemoval(err *api.Error) {
	n := mv.fleet.node(mv.op.Move.From.Node)
	if n.removing() && n.online {
		mv.journal.finish(n.Removal, api.Errorf(err.Code, "the handoff of %s failed: %s", mv.name(), err.Message).
			WithRemedy("%s is still a member; see `incumbent status %s`", n.Name, mv.name()))
		n.Removal = api.Operation{}
		mv.journal.saveNode(n)
	}
}

func (mv mover) nextMove() move {
	op := mv.op
	switch {
	case mv.m.Stopped:
	case op.is(api.OperationRestart):
		for len(op.Pending) > 0 {
			h := mv.holdings[op.Pending[0]]
			if op.Pending = without(op.Pending, func(slot int) bool { return slot == op.Pending[0] }); !h.Vacant() {
				return move{From: h.Assignment, To: h.Node}
			}
		}
	case !op.is(api.OperationMove, api.OperationFailback):
		if m := evacuation(mv.facts); m.active() || !op.Reorder {
			return m
		}
		return mv.promotion()
	}
	return move{}
}

// promotion takes a copy to a better-ranked candidate that has no lack, and if
// it can, to one that is not known to fail.
func (mv mover) promotion() move {
	h, held := mv.worstHolder()
	better := only(fillable(mv.facts, h), func(n *node) bool { return held && mv.rank(n.ID) < mv.rank(h.Node) && !mv.lacking(n) })
	if len(better) == 0 {
		return move{}
	}
	i := slices.IndexFunc(better, func(n *node) bool { return !mv.failing(n) })
	if i < 0 && mv.cfg.Mode == lease.ModeLegacy && failedMeanwhile(mv.facts, mv.op) {
		return move{} // It would not be given the slot, and the copy would restart for ever.
	}
	return move{From: h.Assignment, To: better[max(i, 0)].ID, Fills: true}
}

// canPassOver reports whether the operation, asked again, would choose another successor.
func (mv mover) canPassOver(to *node) bool {
	op := mv.op
	if op.is(api.OperationMove, api.OperationFailback) || mv.bestSuccessor() == nil {
		return false
	}
	return !op.Reorder || op.rollsOut() || mv.nextMove().To != to.ID
}

// evacuation takes a copy off a node that is drained or no longer a candidate.
func evacuation(f *facts) move {
	serving := f.serving()
	for _, h := range serving {
		n := f.fleet.node(h.Node)
		if (slices.Contains(f.wanted, n) && !n.member.Drained) || (f.cfg.Mode == lease.ModeLegacy && !n.online) {
			continue
		}
		if to := f.bestSuccessor(); to != nil {
			return move{From: h.Assignment, To: to.ID, Fills: true}
		}
		if to, found := find(fillable(f, h), func(n *node) bool { return !f.failing(n) }); found {
			return move{From: h.Assignment, To: to.ID, Fills: true}
		}
		if slices.ContainsFunc(serving, func(other holding) bool { return other.Ready && f.usable(f.fleet.node(other.Node)) }) {
			return move{From: h.Assignment} // the other replicas carry on
		}
	}
	return move{}
}

// failedMeanwhile reports whether a copy has failed since the operation began.
func failedMeanwhile(f *facts, op *operation) bool { return f.failures(0) > op.Faults }

// advanceMove reports whether the move is complete.
func (mv mover) advanceMove() (bool, *api.Error) {
	op := mv.op
	m := &op.Move
	var h holding
	if m.From.Slot < len(mv.holdings) {
		h = mv.holdings[m.From.Slot]
	}
	if !m.Signed {
		return mv.prepareMove(h)
	}
	to := mv.fleet.node(m.To)
	stopping := h.Node == m.From.Node && h.Token == m.From.Token
	// A copy that is remade in place may be back between two reports, so its own age counts too.
	lasted := mv.steady(h) && h.Age+mv.fleet.since(mv.fleet.node(h.Node).heard) >= steadyFor
	meantFor := m.To != 0 && !op.rollsOut() // A rollout is content with any node, and judges failures itself.
	switch {
	case stopping:
		mv.say("stopping the copy on %s", mv.fleet.node(h.Node).Name)
	case h.Vacant() && m.To == 0:
		return mv.moved(), nil
	case lasted && (!meantFor || h.Node == m.To):
		return mv.moved(), nil
	case lasted, meantFor && !h.Ready && mv.failedOn(to) && mv.keepsFailing() != nil:
		return false, api.Errorf(api.CodeHandoffMissed, "%s did not keep the copy%s, and %s", to.Name, causeOn(mv.facts, to), mv.whereabouts(h)).
			WithRemedy("see `incumbent status %[1]s` and `incumbent logs %[1]s`", mv.name())
	case h.Ready:
		mv.say("checking that the new copy stays ready")
	case !h.Vacant() && mv.routingProblem(h) != nil:
		mv.say("waiting for the new copy to be ready, whose `addressCommand` fails")
	default:
		mv.say("waiting for the new copy to be ready")
	}
	if err := mv.blockedEverywhere(); err != nil {
		return false, err
	}
	if !mv.copying() && mv.overdue("handoff", mv.startLimit()) {
		return false, api.Errorf(api.CodeTimedOut, "gave up %s%s; %s", op.Message, causeOn(mv.facts, to), mv.whereabouts(h)).
			WithRemedy("see `incumbent logs %s`", mv.name())
	}
	return false, nil
}

// failedOn reports whether the successor has had a fault since the holder was asked to stop.
// A node tells of its old faults again once its copy stops, but not with a back-off.
func (mv mover) failedOn(to *node) bool {
	p := mv.placement(to)
	return p.Failures > mv.op.Move.Faults && p.BackOff > 0
}

func (mv mover) moved() bool {
	mv.op.Move, mv.m.Handoffs = move{}, nil
	mv.op.Done++
	return true
}

// prepareMove asks the holder to stop only once the successor has nothing left
// to do but start.
func (mv mover) prepareMove(h holding) (bool, *api.Error) {
	op := mv.op
	m, to := &op.Move, mv.fleet.node(op.Move.To)
	other := m.To != 0 && m.To != m.From.Node
	switch {
	case op.is(api.OperationMove, api.OperationFailback) && h.Node != m.To && mv.lacking(to):
		return false, checkLack(mv.facts, to, cluster.Doubtful)
	case h.Node == m.From.Node && (!other || (mv.usable(to) && !mv.holds(m.To) && (m.Fills || mv.inSync(to)))):
		m.From = h.Assignment
	case other && h.Node == m.To:
		m.Signed = true // it failed over to where it was going
		return false, nil
	case op.is(api.OperationMove, api.OperationFailback):
		return false, api.Errorf(api.CodeHandoffMissed, "the copy changed hands, or %s was no longer able to take it, before the handoff", to.Name).
			WithRemedy("see `incumbent status %s`", mv.name())
	default:
		op.Move = move{}
		return true, nil
	}
	if m.To == m.From.Node && slices.Contains(mv.cfg.Barred, m.To) && !slices.ContainsFunc(mv.wanted, mv.usable) {
		return false, nowhereToRun(mv.facts, "stop the copy on", to) // it would not be let take the slot again
	}
	if mv.awaitsChecks(to) {
		mv.say("waiting for the checks on %s", to.Name)
		return false, nil
	}
	if m.To == m.From.Node && mv.blocked(to) && (!op.rollsOut() || mv.mode.Disabled || len(mv.successors()) == 0) {
		return false, checkLack(mv.facts, to, cluster.Blocking) // it would not take the slot again
	}
	if other && (!mv.prepared(to) || mv.pausing(to)) {
		mv.m.Standbys = wantedStandbys(mv.facts, mv.op.Move.To)
		mv.say("preparing a standby on %s", to.Name)
		if mv.failsToPrepare(to) {
			mv.say("waiting for %s to try again to prepare a standby%s", to.Name, faultOn(mv.facts, to))
		}
		if mv.failsToPrepare(to) && mv.hasSeen(to, op.Revision) && mv.canPassOver(to) {
			op.Move = move{}
			return true, nil
		}
		if mv.cannotPrepare(to) || mv.overdue("prepare", prepareLimit) {
			return false, api.Errorf(api.CodePrepareFailed, "%s did not prepare a standby%s", to.Name, faultOn(mv.facts, to))
		}
		return false, nil
	}
	if other && !mv.inSync(to) {
		return false, mv.fill(mv.fleet.node(h.Node), to)
	}
	if m.To != 0 && votersWait(mv.facts) {
		mv.say("waiting for voters that have just booted, been paused or been upgraded")
		return false, nil
	}
	m.Signed, m.Faults = true, mv.placement(to).Failures
	mv.say("stopping the copy on %s", mv.fleet.node(m.From.Node).Name)
	if mv.cfg.Mode != lease.ModeLegacy {
		mv.m.Handoffs = []cluster.Handoff{{Token: m.From.Token, Slot: m.From.Slot, To: m.To}}
	} else if a, ok := mv.cfg.Assignment(m.From.Slot); ok {
		mv.ledger.unassign(a)
	}
	return false, nil
}

// awaitsChecks reports whether the node has yet to say if it could start the manifest's copy.
func (mv mover) awaitsChecks(n *node) bool {
	return n.online &&
		((mv.op.rollsOut() && !mv.hasSeen(n, mv.op.Revision)) || // It checks new addresses before it reports their manifest.
			mv.checkPending(n))
}

// votersWait reports whether a successor would have to wait for voters in quarantine, with the copy stopped.
func votersWait(f *facts) bool {
	grants := func(n *node) bool {
		return n.online && !slices.ContainsFunc(n.part(f.name()).Votes, func(v lease.Vote) bool { return v.Waits })
	}
	return f.cfg.Mode != lease.ModeLegacy && f.majorities((*node).isOnline) && !f.majorities(grants)
}

// pausing reports whether the node would refuse the slot after a recent fault.
// A back-off begins with a pause, and ends with a spell of ranking last.
func (mv mover) pausing(n *node) bool { return mv.placement(n).Pause() > 0 }
