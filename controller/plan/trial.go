package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file ends a rollout that has failed on data that is kept.
//
// An old version never starts unasked on data that a new one has touched, since
// the new one may migrate it as soon as it starts. A node that says "never
// started" could start it a moment later. So the controller first halts all starts,
// then takes the word of candidates that have saved the halt, and only then rolls back.

// beginVerdict halts starts, unless a new copy is plainly running.
func (r *rollout) beginVerdict(cause *api.Error) {
	running := func(h holding) bool {
		return h.Workload == r.m.Workload && r.placement(r.fleet.node(h.Node)).State == api.PlacementRunning
	}
	if slices.ContainsFunc(r.serving(), running) {
		r.stayPut(cause)
		return
	}
	if len(fillings(&r.m.Data)) > 0 {
		r.rollBack(cause) // No node starts a copy before its intake is recorded.
		return
	}
	r.op.Failure, r.op.Revision, r.m.Data.Halted = cause, r.nextRevision(), true
	outdateManifests(r.facts)
	r.say("%s; asking whether the new version ever started", cause.Message)
}

func (r *rollout) advanceVerdict() {
	untouched := func(n *node) bool { return r.halted(n) && r.placement(n).NeverStarted }
	started := func(n *node) bool {
		return r.halted(n) &&
			!r.placement(n).NeverStarted &&
			r.placement(n).State != api.PlacementStarting // a start that is under way may yet turn out not to have begun
	}
	switch cause := r.op.Failure; {
	case r.Fallback == nil: // A candidate has left unasked.
		r.stayPut(cause)
	case r.fleet.all(r.cfg.Candidates, untouched), r.oldCopyServes():
		r.op.Failure = nil
		r.rollBack(cause)
	case r.fleet.any(r.cfg.Candidates, started) && !r.anyOutdated():
		r.stayPut(cause)
	case r.overdue("verdict", offlineAfter): // A silent candidate may have started it.
		r.stayPut(cause)
	}
}

// halted reports whether the node has saved the manifest that halts all starts.
func (r *rollout) halted(n *node) bool { return r.hasSeen(n, r.op.Revision) }

// noteLeaving gives up the rollback when a node that may have started the new
// version stops being a candidate, since the verdict would not ask it.
func (r *rollout) noteLeaving(leaving []lease.NodeID) {
	if !r.m.Data.OnTrial || r.saved.Workload != r.m.Workload {
		return
	}
	cleared := func(n *node) bool {
		return n.staying() && // so it still has any data that a rollback goes back to
			slices.Contains(r.cfg.Barred, n.ID) && // so it has taken no slot since its report
			r.hasSeen(n, r.op.Revision) && // so its report is about the new version
			r.placement(n).NeverStarted
	}
	if !r.fleet.all(leaving, cleared) {
		r.Fallback = nil
	}
}

// oldCopyServes shows that no new copy has started, without the word of candidates that are away.
func (r *rollout) oldCopyServes() bool {
	if !r.anyOutdated() || r.op.Move.Signed {
		return false
	}
	holder := r.fleet.node(r.serving()[0].Node)
	return r.halted(holder) && // so it was still running after the halt
		r.placement(holder).NeverStarted && // so it has not tried the new version itself
		(r.cfg.Mode == lease.ModeLegacy || r.majorities(r.halted)) // so no other can claim under the manifest before
}

// stayPut fails the rollout, and leaves the new version in force.
func (r *rollout) stayPut(cause *api.Error) {
	r.Fallback, r.m.Data.Halted = nil, false
	r.fail(api.Errorf(api.CodeNotRolledBack, "%s; %s is not rolled back by itself, since the new version may have changed its data", cause.Message, r.name()).
		WithRemedy("see `incumbent logs %s`. The new version stays in force, and is not cut short if it is only slow. Apply one that works or, "+
			"once you know that the one before can read the data, run `incumbent rollback %[1]s --accept-newer-data`", r.name()))
}
