package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// operation is planned work with all that it needs to go on after a crash.
type operation struct {
	api.Operation
	// Revision is the manifest with which it began, or began to roll back.
	Revision uint64 `json:"revision,omitempty"`
	// Faults is how many failures the candidates had had by then.
	Faults int  `json:"faults,omitempty"`
	Move   move `json:"move,omitzero"`
	// Pending are the slots that a restart has yet to reach.
	Pending []int `json:"pending,omitempty"`
	// Reorder moves copies to the best-ranked candidates as well.
	Reorder bool `json:"reorder,omitempty"`
	// Failure is set while it is not known whether a failed rollout may be undone.
	Failure *api.Error `json:"failure,omitempty"`
	// Cause is set while a rollout is being undone.
	Cause *api.Error `json:"cause,omitempty"`
}

func (o *operation) is(kinds ...api.OperationKind) bool { return slices.Contains(kinds, o.Kind) }

func (o *operation) rollsOut() bool { return o.is(api.OperationRollout, api.OperationScale) }

// yields reports whether the operation only watches, and so is in nobody's way.
func (o *operation) yields() bool {
	return o.is(api.OperationCreate, api.OperationStart, api.OperationReconfigure, api.OperationRepair) && !o.Move.active()
}

func (o *operation) handsOff() bool { return o.Move.active() || o.rollsOut() }

func (p *Planner) newOperation(kind api.OperationKind, policy string) operation {
	p.counters.Operation++
	return operation{Operation: api.Operation{
		ID: p.counters.Operation, Kind: kind, Policy: policy, State: api.OperationQueued, StartedAt: p.wall(),
	}}
}

func (s *pass) run(op operation) {
	op.State, op.Message, op.Revision, op.Faults = api.OperationRunning, "", s.m.Revision, s.failures(0)
	if s.m.Workload != s.saved.Manifest.Workload {
		op.Faults = 0 // nodes count afresh for a new workload
	}
	if s.m.Workload != s.saved.Manifest.Workload || s.m.Stopped != s.saved.Manifest.Stopped || s.m.Deleted != s.saved.Manifest.Deleted {
		op.Revision = s.nextRevision()
	}
	s.Running = op
}

func (s *pass) say(format string, args ...any) { s.Running.Message = fmt.Sprintf(format, args...) }

func (s *pass) succeed() {
	s.Running.Done = s.Running.Total
	s.end(nil)
}

func (s *pass) fail(err *api.Error) {
	s.pauseUntil = s.p.now.Mono + repairEvery
	s.end(err)
}

func (s *pass) end(err *api.Error) {
	s.p.finish(s.Running.Operation, err)
	s.Running, s.m.Handoffs = operation{}, nil
}

// cancel makes way for something else. An operation that has just reached its
// end is not called a failure.
func (s *pass) cancel(by string) {
	if s.Running.yields() {
		s.advanceOperation()
	}
	if s.Running.ID != 0 {
		s.end(api.Errorf(api.CodeCancelled, "it gave way to %s", by))
	}
}

func (s *pass) dropQueued(by string) {
	if s.Queued.ID != 0 {
		s.p.finish(s.Queued.Operation, api.Errorf(api.CodeCancelled, "it gave way to %s", by))
	}
	s.Queued, s.Waiting = operation{}, nil
}

func (p *Planner) finish(op api.Operation, err *api.Error) {
	op.State, op.FinishedAt, op.Error, op.Message, op.Reason = api.OperationDone, p.wall(), err, "", ""
	e := api.Event{Type: api.EventOperationDone, Policy: op.Policy, NodeID: op.NodeID, Operation: op.ID}
	e.Message = fmt.Sprintf("%s of %s is done", op.Kind, cmp.Or(op.Policy, op.NodeID))
	if err != nil {
		op.State, e.Type, e.Reason = api.OperationFailed, api.EventOperationFailed, err.Code
		e.Message = fmt.Sprintf("%s of %s failed: %s", op.Kind, cmp.Or(op.Policy, op.NodeID), err.Message)
	}
	p.event(e)
	p.save(operationKey(op.ID), op)
	// An apply of many policies finishes many operations, and each is asked for afterwards.
	for p.finished = append(p.finished, op); len(p.finished) > keptOperations+len(p.policies); p.finished = p.finished[1:] {
		p.save(operationKey(p.finished[0].ID), nil)
	}
}

// Operations lists operations, oldest first.
func (p *Planner) Operations(query api.OperationQuery) []api.Operation {
	all := slices.Clone(p.finished)
	for _, pol := range p.policies {
		all = append(all, pol.Running.Operation, pol.Queued.Operation)
	}
	for _, n := range p.members {
		all = append(all, n.Removal)
	}
	all = slices.DeleteFunc(all, func(op api.Operation) bool {
		return op.ID == 0 || query.Active && op.Finished() || query.Policy != "" && op.Policy != query.Policy
	})
	slices.SortFunc(all, func(a, b api.Operation) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// Operation finds an operation by its id.
func (p *Planner) Operation(id uint64) (api.Operation, bool) {
	for _, op := range p.Operations(api.OperationQuery{}) {
		if op.ID == id {
			return op, true
		}
	}
	return api.Operation{}, false
}

// heavyRoom reports whether one more repair, scaling or rollout may run.
func (p *Planner) heavyRoom() bool {
	running := 0
	for _, pol := range p.policies {
		if op := &pol.Running; op.State == api.OperationRunning && (op.rollsOut() || op.is(api.OperationRepair)) {
			running++
		}
	}
	return running < heavyAtOnce
}

// startQueued puts a waiting spec into force once nothing is in its way.
func (s *pass) startQueued() {
	op, spec := s.Queued, s.Waiting
	switch {
	case op.ID == 0:
	case s.m.Deleted && !s.Finalized:
		s.Queued.Message = "waiting until the copies of the deleted policy are known to be gone"
	case s.m.Deleted:
		if s.Running.ID != 0 {
			s.succeed()
		}
		s.startCreate(op, *spec)
	case s.m.Adopted != nil && s.Running.is(api.OperationCreate) && spec.Policy.Volume != nil:
		s.Queued.Message = "waiting for the container to be adopted"
	case s.Running.ID != 0 && !s.Running.yields():
		s.Queued.Message = fmt.Sprintf("waiting for the %s to end", s.Running.Kind)
	case !s.m.Data.Surveyed && !spec.Data.Surveyed:
		s.Queued.Message = "waiting for a candidate of this release to see where the policy keeps data"
	case s.changingMode():
		s.Queued.Message = fmt.Sprintf("waiting for %s to end", s.cfg.Mode)
	case !s.Running.is(api.OperationRepair) && !s.p.heavyRoom():
		s.Queued.Message = fmt.Sprintf("waiting for one of %d other policies to finish", heavyAtOnce)
	default:
		// The data may have been brought onto the volume while the spec waited.
		if err, ok := errors.AsType[*api.Error](checkNotLeavingVolume(&s.m.Data, spec)); ok {
			s.p.finish(op.Operation, err)
			s.Queued, s.Waiting = operation{}, nil
			return
		}
		s.cancel("a " + string(op.Kind))
		if s.Proven {
			old := s.inForce()
			s.Fallback, s.Proven = &old, false
		} else if s.m.Data.OnTrial {
			s.Fallback = nil // The version between may have changed the data.
		}
		op.Reorder = s.reorders(*spec)
		s.Queued, s.Waiting = operation{}, nil
		s.setSpec(*spec)
		s.run(op)
	}
}

func (s *pass) advanceOperation() {
	switch op := &s.Running; op.Kind {
	case "":
	case api.OperationCreate, api.OperationStart:
		s.awaitReady()
	case api.OperationStop:
		s.awaitStopped()
	case api.OperationDelete:
		s.awaitFinalized()
	case api.OperationDisable:
		s.awaitDisabled()
	case api.OperationRollout, api.OperationScale:
		s.advanceRollout()
	case api.OperationRepair:
		s.advanceRepair()
	default:
		s.advanceMoves()
	}
}

// overdue reports whether the running operation has been at one point for too long.
func (s *pass) overdue(point string, limit time.Duration) bool {
	op := &s.Running
	return s.lasted(point, op.ID, op.Revision<<8+uint64(op.Done)) >= limit //nolint:gosec // only a key
}

// prepareLimit allows for pulling a large image.
const prepareLimit = 10 * time.Minute

// stopLimit allows for draining and for stopping, and for the lease of a
// holder that does not answer.
func (s *pass) stopLimit() time.Duration {
	return 2*time.Duration(s.m.Policy.StopTimeout) + s.holdWait() + offlineAfter
}

func (s *pass) startLimit() time.Duration {
	probe := api.DefaultProbe()
	if s.m.Policy.Ready != nil {
		probe = *s.m.Policy.Ready
	}
	if v := s.m.Policy.Volume; v != nil {
		probe.StartTimeout += v.AttachTimeout
	}
	return time.Duration(probe.StartTimeout) + s.stopLimit()
}

func (s *pass) awaitReady() {
	ready, want := s.readyCopies()
	s.Running.Done, s.Running.Total = min(ready, want), want
	s.say("waiting for a copy to be ready")
	if ready >= want {
		s.succeed()
	} else if err := s.neverReady(); err != nil {
		s.fail(err)
	}
}

func (s *pass) awaitStopped() {
	told := func(n *node) bool { return n.Down || n.online && s.hasSeen(n, s.Running.Revision) }
	behind := slices.ContainsFunc(s.wanted, func(n *node) bool { return n.online && !told(n) })
	// Only a majority of the voters is sure to know of a holder that is out of sight.
	known := s.cfg.Mode == lease.ModeLegacy || s.majorities(told) || s.p.count(s.cfg.Candidates, told) == len(s.cfg.Candidates)
	if known && !behind && !s.anyHeld() && !s.anyStray() && len(s.Unfenced) == 0 {
		s.succeed()
		return
	}
	s.say("waiting for the copies to stop")
	if s.overdue("stop", s.stopLimit()) {
		s.fail(api.Errorf(api.CodeTimedOut, "not every copy of %s is known to have stopped", s.name()).WithRemedy("%s", s.accountingRemedy()))
	}
}

func (s *pass) accountingRemedy() string {
	if remedy := s.unknownRemedy(); remedy != "" {
		return remedy
	}
	missing := s.unaccounted()
	if len(missing) == 0 && !s.majorities(func(n *node) bool { return n.online || n.Down }) {
		missing = without(s.cfg.AllVoters(), func(id lease.NodeID) bool { return s.p.node(id).online || s.p.node(id).Down })
	}
	if len(missing) == 0 {
		return fmt.Sprintf("see `incumbent status %s`", s.name())
	}
	return fmt.Sprintf("bring %s back or, for a host that is off for good, run `incumbent confirm-down %s`",
		s.p.list(missing), s.p.node(missing[0]).Name)
}

func (s *pass) awaitFinalized() {
	left := slices.ContainsFunc(s.p.members, func(n *node) bool {
		return n.online && n.part(s.name()).Placement != nil &&
			(!s.hasSeen(n, s.Running.Revision) || n.placement(s.name()).State != api.PlacementAbsent)
	})
	late := s.overdue("delete", s.stopLimit()+s.holdWait())
	switch {
	case s.Finalized && !s.anyHeld() && (!left || late):
		s.succeed()
	case late:
		s.fail(api.Errorf(api.CodeTimedOut, "%s is deleted, but not every copy is known to have stopped", s.name()).WithRemedy("%s", s.accountingRemedy()))
	default:
		s.say("waiting for the copies to stop")
	}
}

func (s *pass) awaitDisabled() {
	switch {
	case s.cfg.Mode == lease.ModeLegacy && len(s.cfg.Assigned) <= 1 && len(s.Unfenced) == 0 && len(s.m.Standbys) == 0:
		s.succeed()
	case s.overdue("disable", s.stopLimit()+2*s.holdWait()):
		s.fail(api.Errorf(api.CodeTimedOut, "%s is disabled, but its nodes have not all followed", s.name()).WithRemedy("%s", s.accountingRemedy()))
	default:
		s.say("waiting for the policy to leave lease mode")
	}
}
