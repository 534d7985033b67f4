package plan

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

const (
	// patience is how many failures show that a copy will not do better next time.
	patience = 3
	// steadyFor is how long a new copy must stay ready before the next is
	// replaced. One with no probe is ready even if it is about to crash.
	steadyFor = 2 * time.Second
	// rankLast is the part of a node's back-off in which it still takes a slot.
	rankLast = 30 * time.Second
)

// advanceRollout replaces the copies of another workload one at a time, and
// waits for the slots that scaling has added.
func (s *pass) advanceRollout() {
	op := &s.Running
	s.m.Standbys = s.wantedStandbys()
	if s.m.Stopped {
		s.succeed()
		return
	}
	if op.Failure != nil {
		s.advanceVerdict()
		return
	}
	ready, want := s.readyCopies()
	op.Done, op.Total = min(ready, want), want
	done, err := s.stepRollout()
	if op.Done = min(ready, want); !done && err == nil {
		err = s.neverReady()
	}
	switch {
	case done && op.Cause != nil:
		s.Proven = true
		s.fail(api.Errorf(api.CodeRolledBack, "%s; %s was rolled back", op.Cause.Message, s.name()).WithRemedy("fix the cause and apply it again"))
	case done:
		s.Proven, s.Fallback = true, nil
		s.succeed()
	case err != nil && s.Fallback != nil && s.m.Data.OnTrial:
		s.beginVerdict(err)
	case err != nil && s.Fallback != nil:
		s.rollBack(err)
	case err != nil && op.Cause != nil:
		s.fail(api.Errorf(err.Code, "%s; after the rollback, %s", op.Cause.Message, err.Message))
	case err != nil:
		s.fail(err)
	case op.Cause != nil:
		op.Reason = api.CodeRolledBack
	}
}

func (s *pass) stepRollout() (bool, *api.Error) {
	op := &s.Running
	if op.Move.active() {
		if done, err := s.advanceMove(); !done {
			return false, err
		}
	}
	serving := s.serving()
	old := without(serving, func(h holding) bool { return h.Workload == "" || h.Workload == s.m.Workload })
	// A copy that is not ready serves nobody, so it need not wait for the others.
	i := slices.IndexFunc(old, func(h holding) bool { return !h.Ready })
	if i < 0 {
		_, want := s.readyCopies()
		unready := without(serving, func(h holding) bool { return slices.Contains(old, h) || h.Ready && s.steady(h) })
		if len(serving) < want || len(unready) > 0 {
			s.say("waiting for the new copy to be ready")
			return false, nil
		}
	}
	if len(old) == 0 {
		if op.Move = s.nextMove(); op.Move.active() {
			return false, nil
		}
		s.say("waiting for the extra copies to stop")
		return !slices.ContainsFunc(s.holdings[s.cfg.Slots:], func(h holding) bool { return !h.Vacant() }), nil
	}
	h := old[max(i, 0)]
	op.Move = move{From: h.Assignment, To: h.Node}
	if to := s.bestSuccessor(); to != nil && !s.Disabled {
		op.Move.To = to.ID
	} else if err := s.neverReady(); err != nil {
		return false, err
	}
	_, err := s.advanceMove()
	return false, err
}

func (s *pass) steady(h holding) bool {
	c := s.p.node(h.Node).placement(s.name()).Copy
	// An old copy is not on trial.
	return s.lasted("steady", uint64(h.Token), uint64(h.Node)) >= steadyFor || c != nil && c.Age >= s.startLimit()
}

func (s *pass) rollBack(cause *api.Error) {
	op, spec := s.Running, *s.Fallback
	op.Move, op.Reorder, op.Cause = move{}, false, cause
	s.Fallback, s.m.Handoffs = nil, nil
	if spec.Data.Surveyed || len(spec.Data.Places) > 0 {
		s.m.Data = spec.Data // Nothing has been written since, so it is all where it was.
	}
	s.setSpec(spec)
	s.run(op)
	s.Running.Revision, s.Running.Reason = s.nextRevision(), api.CodeRolledBack
	s.say("rolling back: %s", cause.Message)
}

// failures counts the faults of copies on the candidates that have a revision.
func (s *pass) failures(revision uint64) int {
	sum := 0
	for _, n := range s.wanted {
		placement := n.placement(s.name())
		if f := placement.Fault; f != nil && f.Code != api.CodePrepareFailed && n.online && s.hasSeen(n, revision) {
			sum += placement.Failures
		}
	}
	return sum
}

// neverReady says why waiting any longer for a ready copy is pointless, if it is.
func (s *pass) neverReady() *api.Error {
	op := &s.Running
	var last *node
	for _, n := range s.wanted {
		if n.online && s.hasSeen(n, op.Revision) && n.placement(s.name()).Fault != nil {
			last = n
		}
	}
	spares := without(s.free(), func(n *node) bool { return !slices.Contains(s.m.Standbys, n.ID) })
	if len(spares) == 0 {
		// A copy that is remade in place is prepared by its holder.
		spares = without(s.wanted, func(n *node) bool { h, holds := s.heldBy(n.ID); return !holds || h.Workload != "" })
	}
	if last != nil && s.failures(op.Revision) >= op.Faults+patience {
		return api.Errorf(api.CodeCrashed, "the copy keeps failing, as on %s%s", last.Name, s.faultOn(last)).
			WithRemedy("see `incumbent logs %s`", s.name())
	}
	if len(spares) > 0 && !slices.ContainsFunc(spares, func(n *node) bool { return !s.cannotPrepare(n) }) {
		return api.Errorf(api.CodePrepareFailed, "%s cannot prepare the containers%s", spares[0].Name, s.faultOn(spares[0]))
	}
	if s.copying() {
		return nil
	}
	preparing := slices.ContainsFunc(s.wanted, func(n *node) bool {
		placement := n.placement(s.name())
		return n.online && (placement.State == api.PlacementPreparing || placement.Copy != nil && placement.Workload == "")
	})
	// The time that an image takes to arrive is not held against the copy.
	started := slices.ContainsFunc(s.serving(), func(h holding) bool { return h.Workload == s.m.Workload && !h.Ready })
	pulling := !started && (preparing || op.Move.active() && !op.Move.Signed)
	if s.overdue("pull", s.startLimit()+prepareLimit) || !pulling && s.overdue("start", s.startLimit()) {
		return api.Errorf(api.CodeTimedOut, "the copy was not ready within %s", api.Duration(s.startLimit().Round(time.Second))).
			WithRemedy("see `incumbent logs %s`", s.name())
	}
	return nil
}
