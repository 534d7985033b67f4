package plan_test

import (
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// neverAsksEarly runs an operation to its end, and sees that no holder is asked to hand over to a node that lacks the data.
func (w *world) neverAsksEarly(id uint64) (op api.Operation, messages []string) {
	w.t.Helper()
	asked := false
	w.until("the operation ends", time.Hour, func() bool {
		h := w.web().Handoffs
		if len(h) > 0 && !asked && w.hosts[h[0].To-1].replica.look().State < cluster.ReplicaUpToDate {
			w.t.Fatalf("a handoff to %s, which is not filled", w.hosts[h[0].To-1].name)
		}
		asked, op = len(h) > 0, w.operation(id)
		if op.Reason == api.CodeDataSyncing {
			messages = append(messages, op.Message)
		}
		return op.Finished()
	})
	equal(w.t, "the wished-for peer afterwards", w.mirror().Next, 0)
	return op, messages
}

func TestAMoveToThePeerFillsNothing(t *testing.T) {
	w := protected(t)
	op, messages := w.neverAsksEarly(w.started(w.move("n2")))
	equal(t, "the move", op.State, api.OperationDone)
	equal(t, "fills", len(messages)+len(op.Notes), 0)
	w.inSync("n2 n1")
}

func TestAMoveFillsAThirdNodeForAsLongAsThatAdvances(t *testing.T) {
	w := protected(t)
	w.host("n3").replica.crawls = true
	began := w.clock
	op, messages := w.neverAsksEarly(w.started(w.move("n3")))
	equal(t, "the move", op.State, api.OperationDone)
	within(t, "the fill", w.clock-began, 15*time.Minute, 20*time.Minute)
	says(t, messages, "filling n3: 50%")
	says(t, op.Notes, "has one copy")
	w.inSync("n3 n1")
}

func TestAFillThatCannotGoOnFailsTheMove(t *testing.T) {
	for name, spoil := range map[string]func(*replica){
		"stalls":         func(r *replica) { r.stalls = true },
		"never connects": func(r *replica) { r.blocked = true },
	} {
		t.Run(name, func(t *testing.T) {
			w := protected(t)
			spoil(&w.host("n3").replica)
			w.undisturbed(func() {
				op, _ := w.neverAsksEarly(w.started(w.move("n3")))
				equal(t, "the failure", op.Error.Code, api.CodeMirrorFailed)
			})
		})
	}
}

func TestAMoveToANodeThatCannotBeFilledIsRefused(t *testing.T) {
	w := protected(t)
	w.host("n3").replica.capacity = gib
	w.join("n4@n1")
	w.run(5 * time.Second)
	w.refuses(api.CodeMirrorUnfit, "room for 1024 MiB", func() ([]api.Operation, error) { return w.move("n3") })
	w.refuses(api.CodeMirrorUnfit, "one fault domain", func() ([]api.Operation, error) { return w.move("n4") })
}

// pairedWithThird has n1 serving with n3 as its peer, while n2 ranks above that.
func pairedWithThird(t *testing.T, options ...option) *world {
	t.Helper()
	w := protected(t, options...)
	w.do(w.move("n3"))
	w.inSync("n3 n1")
	w.do(w.move("n1"))
	w.inSync("n1 n3")
	return w
}

func TestADrainPrefersThePeerAndElseFills(t *testing.T) {
	w := pairedWithThird(t)
	op, messages := w.neverAsksEarly(w.started(w.p.Drain(w.now(), "n1")))
	equal(t, "drained to", w.running(), "n3")
	equal(t, "fills", len(messages), 0)
	says(t, op.Notes, "one copy")

	w = protected(t, on("n1", "n2", "n3"))
	w.host("n2").noWatchdog = true
	w.run(10 * time.Second)
	_, messages = w.neverAsksEarly(w.started(w.p.Drain(w.now(), "n1")))
	equal(t, "drained to", w.running(), "n3")
	says(t, messages, "filling n3")
}

func TestLosingTheSecondNodeIsSaid(t *testing.T) {
	w := protected(t)
	equal(t, "operations for a third node", w.started(w.p.Drain(w.now(), "n3")), 0)
	w.started(w.p.Undrain(w.now(), "n3"))
	says(t, w.ends(w.started(w.p.Drain(w.now(), "n2"))).Notes, "has one copy")
	w.started(w.p.Undrain(w.now(), "n2"))
	says(t, w.ends(w.started(w.p.RemoveNode(w.now(), "n2"))).Notes, "has one copy until another candidate has been filled")
	w.inSync("n1 n3")
}

func TestAReorderFills(t *testing.T) {
	w := protected(t)
	op, messages := w.neverAsksEarly(w.applySpec(w.mirrored(on("n3", "n1", "n2"))).Operation)
	equal(t, "the reorder", op.State, api.OperationDone)
	says(t, messages, "filling n3")
	equal(t, "running", w.running(), "n3")
}

func TestARolloutUsesThePeerOrStaysInPlace(t *testing.T) {
	w := pairedWithThird(t)
	w.neverAsksEarly(w.applySpec(w.mirrored(image("v2"))).Operation)
	equal(t, "with a peer", w.running(), "n3")
	w.host("n1").replica.blocked = true
	w.inSync("n3")
	op, _ := w.neverAsksEarly(w.applySpec(w.mirrored(image("v3"))).Operation)
	equal(t, "the rollout", op.State, api.OperationDone)
	equal(t, "with none", w.running(), "n3")
}

func TestFailbackWaitsForTheNodeToBeInSync(t *testing.T) {
	w := protected(t, func(p *api.Policy) { p.FailbackAfter = api.Duration(10 * time.Second) })
	w.kill("n1")
	w.runsOn("n2", time.Minute)
	w.host("n1").replica.stalls = true
	w.boot("n1")
	w.undisturbed(func() { w.run(time.Minute) })
	for _, op := range w.p.Operations(api.OperationQuery{}) {
		equal(t, "a failback", op.Kind == api.OperationFailback, false)
	}
	w.host("n1").replica.stalls = false
	w.runsOn("n1", time.Minute)
}

func TestThePeerIsAStandby(t *testing.T) {
	w := newWorld(t, "ctl:controller+relay", "n1", "n2", "n3", "n4", "n5")
	w.deploySpec(w.mirrored())
	w.do(w.move("n5"))
	w.inSync("n5 n1")
	w.do(w.move("n1"))
	w.inSync("n1 n5")
	equal(t, "standbys", w.standbys(), "n1 n2 n5")
}

func TestTheOnlyNodeInSyncStaysACandidate(t *testing.T) {
	w := protected(t)
	w.join("n4")
	w.run(time.Second)
	w.refusesApply(api.CodeDataLeftBehind, "in sync only on n1, n2", w.mirrored(on("n3", "n4")))
	w.host("n2").replica.blocked = true
	w.inSync("n1")
	w.do(w.p.Stop(w.now(), "web"))
	w.inSync("n1")
	w.refusesApply(api.CodeDataLeftBehind, "in sync only on n1", w.mirrored(on("n2", "n3")))
	w.refuses(api.CodeDataLeftBehind, "in sync only on n1", func() ([]api.Operation, error) { return w.p.RemoveNode(w.now(), "n1") })
	w.refuses(api.CodeDataLeftBehind, "in sync only on n1", func() ([]api.Operation, error) {
		return nil, w.p.CheckRoles(w.now(), "n1", []api.Role{api.RoleRelay})
	})
	w.kill("n1")
	w.run(time.Minute)
	w.refusesApply(api.CodeDataLeftBehind, "n1 may have writes", w.mirrored(on("n2", "n3")))
}

func TestAFormerCandidateMendsItsPeerBeforeItGoes(t *testing.T) {
	w := protected(t)
	w.host("n2").slow = true
	op := w.applySpec(w.mirrored(on("n2", "n3"), image("v2"))).Operation
	w.host("n2").replica.blocked = true
	w.run(5 * time.Second)
	w.kill("n1")
	w.run(30 * time.Second)
	equal(t, "candidates", strings.Contains(w.names(w.web().Lease.Candidates), "n1"), true)
	w.host("n2").slow, w.host("n2").replica.blocked, w.host("n2").replica.crawls = false, false, true
	w.boot("n1")
	w.until("the rollout ends", time.Hour, func() bool { return w.operation(op).Finished() })
	w.succeeds(op)
	equal(t, "running", w.running(), "n2")
	equal(t, "candidates", w.names(w.web().Lease.Candidates), "n2 n3")
}
