package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// operation is planned work with all that it needs to go on after a crash.
type operation struct {
	api.Operation
	// Revision is the manifest with which it began, or began to roll back.
	Revision uint64 `json:"revision,omitempty"`
	// Faults is how many failures the candidates had had by then.
	Faults int `json:"faults,omitempty"`
	// Unprepared has the failures of each candidate that could not prepare by then.
	Unprepared map[lease.NodeID]int `json:"unprepared,omitempty"`
	Move       move                 `json:"move,omitzero"`
	// Pending are the slots that a restart has yet to reach.
	Pending []int `json:"pending,omitempty"`
	// Reorder moves copies to the best-ranked candidates as well.
	Reorder bool `json:"reorder,omitempty"`
	// Enables is set on a start that ends a disable.
	Enables bool `json:"enables,omitempty"`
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

// tracker begins and ends the running operation, and judges whether it has waited too long.
type tracker struct {
	*facts
	op *operation
	// saved is the manifest as it was before this pass.
	saved      *cluster.Manifest
	pauseUntil *time.Duration
	ledger     *ledger
	timers     *timers
	journal    *journal
}

func (t *tracker) run(op operation) {
	op.State, op.Message, op.Revision, op.Faults = api.OperationRunning, "", t.m.Revision, t.failures(0)
	op.Unprepared = t.unprepared()
	if t.m.Workload != t.saved.Workload {
		op.Faults, op.Unprepared = 0, nil // nodes count afresh for a new workload
	}
	if t.m.Workload != t.saved.Workload || t.m.Stopped != t.saved.Stopped || t.m.Deleted != t.saved.Deleted {
		op.Revision = t.nextRevision()
	}
	*t.op = op
}

func (t *tracker) say(format string, args ...any) { t.op.Message = fmt.Sprintf(format, args...) }

func (t *tracker) succeed() {
	t.op.Done = t.op.Total
	t.end(nil)
}

func (t *tracker) fail(err *api.Error) {
	*t.pauseUntil = t.fleet.now.Mono + repairEvery
	t.end(err)
}

func (t *tracker) end(err *api.Error) {
	t.journal.finish(t.op.Operation, err)
	*t.op, t.m.Handoffs = operation{}, nil
}

// overdue reports whether the running operation has been at one point for too long.
func (t *tracker) overdue(point string, limit time.Duration) bool {
	return t.timers.lasted(point, t.op.ID, t.op.Revision<<8+uint64(t.op.Done)) >= limit //nolint:gosec // only a key
}

// prepareLimit allows for pulling a large image.
const prepareLimit = 10 * time.Minute

// stopLimit allows for draining and for stopping, and for the lease of a
// holder that does not answer.
func (t *tracker) stopLimit() time.Duration {
	return 2*time.Duration(t.m.Policy.StopTimeout) + t.holdWait() + offlineAfter
}

func (t *tracker) startLimit() time.Duration {
	probe := api.DefaultProbe()
	if t.m.Policy.Ready != nil {
		probe = *t.m.Policy.Ready
	}
	if v := t.m.Policy.Volume; v != nil {
		probe.StartTimeout += v.AttachTimeout
	}
	return time.Duration(probe.StartTimeout) + t.stopLimit()
}

// failsToPrepare reports whether the node's latest tries to prepare have failed, however long ago.
func (f *facts) failsToPrepare(n *node) bool {
	fault := f.placement(n).Fault
	return f.failing(n) && fault != nil && fault.Code == api.CodePrepareFailed
}

func (f *facts) unprepared() map[lease.NodeID]int {
	failures := map[lease.NodeID]int{}
	for _, n := range only(f.wanted, f.failsToPrepare) {
		failures[n.ID] = f.placement(n).Failures
	}
	return failures
}

// cannotPrepare counts only a try that ended after the operation began. The cause
// of an older failure may have been mended, and the node tries again after its pause.
func (t *tracker) cannotPrepare(n *node) bool {
	return t.failsToPrepare(n) && t.hasSeen(n, t.op.Revision) && t.placement(n).Failures != t.op.Unprepared[n.ID]
}

// copying reports whether a holder is bringing data in or filling a node, and getting on with it.
func (t *tracker) copying() bool {
	if t.filling() {
		return true
	}
	for _, h := range t.serving() {
		n := t.fleet.node(h.Node)
		if c := t.placement(n).Copy; h.Direct && c.ToCopy > 0 && t.m.Data.Intake != nil {
			t.say("copying the data on %s onto the volume: %s", n.Name, api.Progress(c.Copied, c.ToCopy))
			return t.timers.lasted("copying", uint64(c.Copied), 0) < t.startLimit() //nolint:gosec // only a key
		}
	}
	return false
}

// neverReady says why waiting any longer for a ready copy is pointless, if it is.
func (t *tracker) neverReady() *api.Error {
	op := t.op
	if err := cmp.Or(t.keepsFailing(), t.blockedEverywhere()); err != nil {
		return err
	}
	spares := only(t.free(), func(n *node) bool { return slices.Contains(t.m.Standbys, n.ID) })
	if len(spares) == 0 {
		// A copy that is remade in place is prepared by its holder.
		spares = only(t.wanted, func(n *node) bool { h, holds := t.heldBy(n.ID); return holds && h.Workload == "" })
	}
	if len(spares) > 0 && !slices.ContainsFunc(spares, func(n *node) bool { return !t.cannotPrepare(n) }) {
		return api.Errorf(api.CodePrepareFailed, "%s cannot prepare its copy%s", spares[0].Name, faultOn(t.facts, spares[0]))
	}
	if t.copying() {
		return nil
	}
	preparing := slices.ContainsFunc(t.wanted, func(n *node) bool {
		placement := t.placement(n)
		return n.online && (placement.State == api.PlacementPreparing || (placement.Copy != nil && placement.Workload == ""))
	})
	// The time that an image takes to arrive is not held against the copy.
	started := slices.ContainsFunc(t.serving(), func(h holding) bool { return h.Workload == t.m.Workload && !h.Ready })
	pulling := !started && (preparing || (op.Move.active() && !op.Move.Signed))
	if t.overdue("pull", t.startLimit()+prepareLimit) || (!pulling && t.overdue("start", t.startLimit())) {
		return api.Errorf(api.CodeTimedOut, "the copy was not ready within %s%s", api.Duration(t.startLimit().Round(time.Second)), lacksOn(t.facts, t.free())).
			WithRemedy("see `incumbent logs %s`", t.name())
	}
	return nil
}

func (t *tracker) awaitReady() {
	if t.copiesLast() {
		t.succeed()
	}
}

// copiesLast reports whether every copy is steady. It fails the operation if they never will be.
func (t *tracker) copiesLast() bool {
	ready, want := t.readyCopies()
	if t.op.Done, t.op.Total = min(t.steadyCopies(), want), want; t.op.Done == want {
		return true
	}
	t.say("waiting for a copy to be ready")
	if err := t.neverReady(); ready >= want {
		t.say("checking that the copy stays ready")
	} else if err != nil {
		t.fail(err)
	}
	return false
}

// awaitEnabled waits for the failover that a disable took away: leases if the policy can have them, and standbys.
func (t *tracker) awaitEnabled() {
	if !t.copiesLast() {
		return
	}
	behind := func(n *node) bool { return n.online && !t.hasEntered(n) }
	entered := (t.cfg.Mode == lease.ModeLease && !t.fleet.any(with(t.cfg.Candidates, t.cfg.Voters...), behind)) ||
		(t.cfg.Mode == lease.ModeLegacy && impossible(t.facts) != nil)
	switch n, missing := t.missingStandby(); {
	case !entered && t.overdue("enable", t.stopLimit()+2*t.holdWait()):
		why := cmp.Or(t.m.Notes.Reason, &api.Reason{Message: "its nodes have not all followed"})
		t.fail(api.Errorf(api.CodeTimedOut, "%s serves, but is not in lease mode yet: %s", t.name(), why.Message).
			WithRemedy("it goes on by itself; see `incumbent status %s`", t.name()))
	case !entered:
		t.say("waiting for the policy to enter lease mode")
	case !missing:
		t.succeed()
	case t.cannotPrepare(n) || t.overdue("prepare", prepareLimit):
		t.fail(api.Errorf(api.CodePrepareFailed, "%s serves, but %s did not prepare a standby%s", t.name(), n.Name, faultOn(t.facts, n)))
	default:
		t.say("preparing a standby on %s", n.Name)
	}
}

// await ends an operation that only waits for the nodes to follow the manifest.
func (t *tracker) await(done, late bool, waitingFor, failure string) {
	switch {
	case done:
		t.succeed()
	case late:
		t.fail(api.Errorf(api.CodeTimedOut, "%s", failure).WithRemedy("%s", t.ledger.accountingRemedy()))
	default:
		t.say("%s", waitingFor)
	}
}

func (t *tracker) awaitStopped() {
	told := func(n *node) bool { return n.Down || (n.online && t.hasSeen(n, t.op.Revision)) }
	behind := slices.ContainsFunc(t.wanted, func(n *node) bool { return n.online && !told(n) })
	// Only a majority of the voters is sure to know of a holder that is out of sight.
	known := t.cfg.Mode == lease.ModeLegacy || t.majorities(told) || t.fleet.all(t.cfg.Candidates, told)
	done := known && !behind && !t.anyHeld() && !t.ledger.anyStray() && len(t.ledger.Unfenced) == 0
	t.await(done, t.overdue("stop", t.stopLimit()),
		"waiting for the copies to stop", "not every copy of "+t.name()+" is known to have stopped")
}

func (t *tracker) awaitFinalized() {
	left := slices.ContainsFunc(t.fleet.members, func(n *node) bool {
		return n.online && n.part(t.name()).Placement != nil &&
			(!t.hasSeen(n, t.op.Revision) || t.placement(n).State != api.PlacementAbsent)
	})
	late := t.overdue("delete", t.stopLimit()+t.holdWait())
	t.await(t.ledger.Finalized && !t.anyHeld() && (!left || late), late,
		"waiting for the copies to stop", t.name()+" is deleted, but not every copy is known to have stopped")
}

func (t *tracker) awaitDisabled() {
	done := t.cfg.Mode == lease.ModeLegacy && len(t.cfg.Assigned) <= 1 && len(t.ledger.Unfenced) == 0 && len(t.m.Standbys) == 0
	t.await(done, t.overdue("disable", t.stopLimit()+2*t.holdWait()),
		"waiting for the policy to leave lease mode", t.name()+" is disabled, but its nodes have not all followed")
}
