package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/view"
)

// patience is how many failures show that a copy will not do better next time.
const patience = view.FailingAfter

// rollout advances a rollout or a scaling, and undoes one that fails.
type rollout struct {
	mover
	*rollbackRecord
}

// advance replaces the copies of another workload one at a time, and
// waits for the slots that scaling has added.
func (r *rollout) advance() {
	op := r.op
	r.m.Standbys = wantedStandbys(r.facts, r.op.Move.To)
	if r.m.Stopped {
		r.succeed()
		return
	}
	if op.Failure != nil {
		r.advanceVerdict()
		return
	}
	_, want := r.readyCopies()
	steady := min(r.steadyCopies(), want)
	op.Done, op.Total = steady, want
	done, err := r.step()
	if op.Done = steady; !done && err == nil {
		err = r.neverReady()
	}
	switch {
	case done && op.Cause != nil:
		r.Proven = true
		r.fail(api.Errorf(api.CodeRolledBack, "%s; %s was rolled back", op.Cause.Message, r.name()).WithRemedy("fix the cause and apply it again"))
	case done:
		r.Proven, r.Fallback = true, nil
		r.succeed()
	case err != nil && r.Fallback != nil && r.m.Data.OnTrial:
		r.beginVerdict(err)
	case err != nil && r.Fallback != nil:
		r.rollBack(err)
	case err != nil && op.Cause != nil:
		r.fail(api.Errorf(err.Code, "%s; after the rollback, %s", op.Cause.Message, err.Message))
	case err != nil:
		r.fail(err)
	case op.Cause != nil:
		op.Reason = api.CodeRolledBack
	}
}

func (r *rollout) step() (bool, *api.Error) {
	op := r.op
	if op.Move.active() {
		if done, err := r.advanceMove(); !done {
			return false, err
		}
	}
	serving := r.serving()
	old := only(serving, r.outdated)
	// A copy that is not ready serves nobody, so it need not wait for the others.
	i := slices.IndexFunc(old, func(h holding) bool { return !h.Ready })
	if i < 0 {
		_, want := r.readyCopies()
		unready := without(serving, func(h holding) bool { return slices.Contains(old, h) || r.steady(h) })
		if len(serving) < want || len(unready) > 0 {
			r.say("waiting for the new copy to be ready")
			return false, nil
		}
	}
	if len(old) == 0 {
		if op.Move = r.nextMove(); op.Move.active() {
			return false, nil
		}
		r.say("waiting for the extra copies to stop")
		return !slices.ContainsFunc(r.holdings[r.cfg.Slots:], func(h holding) bool { return !h.Vacant() }), nil
	}
	h := old[max(i, 0)]
	op.Move = move{From: h.Assignment, To: h.Node}
	if to := r.bestSuccessor(); to != nil && !r.mode.Disabled {
		op.Move.To = to.ID
	} else if err := r.neverReady(); err != nil {
		return false, err
	} else if r.awaitsChecks(r.fleet.node(h.Node)) || slices.ContainsFunc(only(r.wanted, (*node).isOnline), r.checkPending) {
		// What was found of the former version says nothing of who could run the new one.
		op.Move = move{}
		r.say("waiting for a candidate that could run the new copy")
		return false, nil
	}
	_, err := r.advanceMove()
	return false, err
}

func (r *rollout) rollBack(cause *api.Error) {
	op, spec := *r.op, *r.Fallback
	op.Move, op.Reorder, op.Cause = move{}, false, cause
	r.Fallback, r.m.Handoffs = nil, nil
	if spec.Data.Surveyed || len(spec.Data.Places) > 0 {
		spec.Data.Mirror = r.m.Data.Mirror
		r.m.Data = spec.Data // Nothing has been written since, so it is all where it was.
	}
	setSpec(r.facts, spec)
	r.run(op)
	r.op.Revision, r.op.Reason = r.nextRevision(), api.CodeRolledBack
	r.say("rolling back: %s", cause.Message)
}
