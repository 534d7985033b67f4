package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file ends a rollout that has failed on data that is kept.
//
// A new version may change the data as soon as it starts, and the old one must
// not start on that unasked. So the controller first halts all starts, then has
// every candidate's word that the new version never started, and only then rolls back.

// beginVerdict halts starts, unless a new copy is plainly running.
func (s *pass) beginVerdict(cause *api.Error) {
	running := func(h holding) bool {
		return h.Workload == s.m.Workload && s.p.node(h.Node).placement(s.name()).State == api.PlacementRunning
	}
	if slices.ContainsFunc(s.serving(), running) {
		s.stayPut(cause)
		return
	}
	if in := s.m.Data.Intake; in != nil && len(in.Fillings) > 0 {
		s.rollBack(cause) // No node starts a copy before its intake is recorded.
		return
	}
	s.Running.Failure, s.Running.Revision, s.m.Data.Halted = cause, s.nextRevision(), true
	s.outdateManifests()
	s.say("%s; asking whether the new version ever started", cause.Message)
}

func (s *pass) advanceVerdict() {
	op := &s.Running
	halted := func(n *node) bool { return s.hasSeen(n, op.Revision) }
	untouched := func(n *node) bool { return halted(n) && n.placement(s.name()).NeverStarted }
	started := func(n *node) bool {
		return halted(n) && !untouched(n) && n.placement(s.name()).State != api.PlacementStarting
	}
	switch {
	case s.Fallback == nil:
		s.stayPut(op.Failure)
	case s.p.count(s.cfg.Candidates, untouched) == len(s.cfg.Candidates), s.oldCopyServes(halted):
		cause := op.Failure
		op.Failure = nil
		s.rollBack(cause)
	case s.p.count(s.cfg.Candidates, started) > 0 && !s.anyOutdated(), s.overdue("verdict", offlineAfter):
		s.stayPut(op.Failure)
	}
}

// noteLeaving gives up the rollback when a node that may have started the new
// version stops being a candidate, since the verdict would not ask it.
func (s *pass) noteLeaving(leaving []lease.NodeID) {
	if !s.m.Data.OnTrial || s.saved.Manifest.Workload != s.m.Workload {
		return
	}
	cleared := func(n *node) bool {
		return n.staying() && // so it still has any data that a rollback goes back to
			slices.Contains(s.cfg.Barred, n.ID) && // so it has taken no slot since its report
			s.hasSeen(n, s.Running.Revision) && n.placement(s.name()).NeverStarted
	}
	if s.p.count(leaving, cleared) < len(leaving) {
		s.Fallback = nil
	}
}

// oldCopyServes shows that no new copy has started, without the word of candidates that are away.
func (s *pass) oldCopyServes(halted func(*node) bool) bool {
	if !s.anyOutdated() || s.Running.Move.Signed {
		return false
	}
	holder := s.p.node(s.serving()[0].Node)
	return halted(holder) && // so it was still running after the halt
		holder.placement(s.name()).NeverStarted &&
		(s.cfg.Mode == lease.ModeLegacy || s.majorities(halted)) // so no other can claim under the manifest before
}

// stayPut fails the rollout, and leaves the new version in force.
func (s *pass) stayPut(cause *api.Error) {
	s.Fallback, s.m.Data.Halted = nil, false
	s.fail(api.Errorf(api.CodeNotRolledBack, "%s; %s is not rolled back, since the new version may have changed its data", cause.Message, s.name()).
		WithRemedy("see `incumbent logs %s`. The new version stays in force, and is not cut short if it is only slow. Apply one that works or, "+
			"once you know that it can read the data, the one before", s.name()))
}
