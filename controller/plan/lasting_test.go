package plan_test

import (
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	exited    = "web exited with status 0, but a copy must keep running"
	portTaken = "port 80 is taken"
)

// failsSaying also checks that the failure does not wait for a time limit.
func (w *world) failsSaying(id uint64, code api.Code, words ...string) {
	w.t.Helper()
	began := w.clock
	w.fails(id, code)
	within(w.t, "the failure", w.clock-began, 0, 20*time.Second)
	for _, want := range words {
		if got := w.operation(id).Error.Message; !strings.Contains(got, want) {
			w.t.Fatalf("%q is not in %q", want, got)
		}
	}
}

func (w *world) setBrief(names ...string) {
	for _, name := range names {
		w.host(name).brief = true
	}
}

// setLack with no severity ends it.
func (w *world) setLack(severity cluster.Severity, names ...string) {
	for _, name := range names {
		w.host(name).agent.SetLack(w.nodeNow(), "", cluster.Lack{Code: api.CodePortTaken, Message: portTaken, Severity: severity})
	}
	w.tick()
}

func TestCopyThatExitsIsNoSuccess(t *testing.T) {
	for name, nodes := range map[string]option{"lease": on("n1", "n2", "n3"), "alone": on("n1")} {
		t.Run(name, func(t *testing.T) {
			w := usual(t)
			id := w.apply(nodes, image("brief")).Operation
			equal(t, "the operation of a second apply", w.apply(nodes, image("brief")).Operation, id)
			w.failsSaying(id, api.CodeCrashed, exited)
			w.deploy(nodes)
			w.do(w.p.Stop(w.now(), "web"))
			w.setBrief("n1", "n2", "n3")
			w.failsSaying(w.started(w.p.Start(w.now(), "web")), api.CodeCrashed, exited)
		})
	}
}

func TestHandoffSaysWhereTheCopyEndedUp(t *testing.T) {
	for name, c := range map[string]struct {
		brief string
		give  func(*world) ([]api.Operation, error)
		says  string
	}{
		"move, back":     {"n2", func(w *world) ([]api.Operation, error) { return w.move("n2") }, "n1 serves it"},
		"move, down":     {"n1 n2 n3", func(w *world) ([]api.Operation, error) { return w.move("n2") }, "no node serves it"},
		"drain, onwards": {"n2", func(w *world) ([]api.Operation, error) { return w.p.Drain(w.now(), "n1") }, "n3 serves it"},
		"drain, down":    {"n2 n3", func(w *world) ([]api.Operation, error) { return w.p.Drain(w.now(), "n1") }, "no node serves it"},
		"restart, away":  {"n1", func(w *world) ([]api.Operation, error) { return w.p.Restart(w.now(), "web") }, "n2 serves it"},
		"removal, down":  {"n2 n3", func(w *world) ([]api.Operation, error) { return w.p.RemoveNode(w.now(), "n1") }, "no node serves it"},
	} {
		t.Run(name, func(t *testing.T) {
			w := usual(t)
			w.deploy()
			w.setBrief(strings.Fields(c.brief)...)
			w.failsSaying(w.started(c.give(w)), api.CodeHandoffMissed, exited, c.says)
			equal(t, "members", len(w.roster.Members), 5)
		})
	}
}

func TestDrainIsNotDoneWhenTheCopyDiesBeforeItsHandoff(t *testing.T) {
	w := usual(t)
	w.host("n2").slow = true
	w.deploy(on("n1", "n2"))
	w.setBrief("n2")
	id := w.started(w.p.Drain(w.now(), "n1"))
	w.host("n1").boxes["web"].exitAt = w.clock
	w.run(time.Second)
	w.host("n2").slow = false
	w.failsSaying(id, api.CodeCrashed, exited)
}

func TestOldFaultsFailNoRestart(t *testing.T) {
	w := usual(t)
	w.setBrief("n1")
	w.ends(w.apply(on("n1")).Operation)
	w.host("n1").brief = false
	w.run(5 * time.Minute)
	w.do(w.p.Restart(w.now(), "web"))
}

func TestCopyIsWatchedForTwoSecondsAndHoldsNoCommandUp(t *testing.T) {
	w := usual(t)
	create := w.apply().Operation
	w.runsOn("n1", hold)
	w.run(time.Second)
	equal(t, "the create is over", w.operation(create).Finished(), false)
	move := w.started(w.move("n2"))
	w.runsOn("n2", time.Second)
	within(t, "the watch", w.until("the move", time.Minute, func() bool { return w.operation(move).Finished() }), 2*time.Second, 2*time.Second+2*tick)
	w.succeeds(move)
}

func TestSilenceDoesNotShowThatACopyLasts(t *testing.T) {
	w := usual(t)
	id := w.apply().Operation
	w.runsOn("n1", hold)
	w.tick()
	w.clock += 3 * time.Second
	w.step()
	equal(t, "the create is over", w.operation(id).Finished(), false)
}

func TestStartAfterDisableWaitsForFailover(t *testing.T) {
	w := usual(t)
	w.deploy()
	w.do(w.p.Disable(w.now(), "web"))
	w.run(time.Minute)
	w.host("n3").slow = true
	id := w.started(w.p.Start(w.now(), "web"))
	w.undisturbed(func() { w.run(5 * time.Second) })
	equal(t, "message", w.operation(id).Message, "preparing a standby on n3")
	w.host("n3").slow = false
	w.succeeds(id)
	equal(t, "mode", w.web().Lease.Mode, lease.ModeLease)
	equal(t, "placed", w.placed(), "n1 n2 n3")

	w.do(w.p.Disable(w.now(), "web"))
	w.kill("n3")
	w.run(time.Second)
	op := w.ends(w.started(w.p.Start(w.now(), "web")))
	equal(t, "says whom it waits for", op.Error != nil && strings.Contains(op.Error.Message, "waiting for n3"), true)

	w.deploy(on("n1"))
	w.do(w.p.Disable(w.now(), "web"))
	id = w.started(w.p.Start(w.now(), "web"))
	within(t, "the start of an old copy with no use for leases", w.until("the start", time.Minute, func() bool { return w.operation(id).Finished() }), 0, tick)
	w.succeeds(id)
}

func TestNoCopyIsStoppedForANodeWithALack(t *testing.T) {
	for _, severity := range []cluster.Severity{cluster.Doubtful, cluster.Blocking, cluster.Harmful} {
		w := usual(t)
		w.host("n3").slow = true
		w.deploy()
		w.undisturbed(func() {
			w.setLack(severity, "n2")
			w.refuses(api.CodePortTaken, portTaken, func() ([]api.Operation, error) { return w.move("n2") })
			id := w.started(w.move("n3"))
			w.setLack(severity, "n3")
			w.failsSaying(id, api.CodePortTaken, portTaken)
			w.deploy(on("n2", "n1", "n3"), func(p *api.Policy) { p.FailbackAfter = api.Duration(time.Second) })
			ops := len(w.p.Operations(api.OperationQuery{}))
			w.host("n3").slow = false
			w.run(time.Minute)
			for _, op := range w.p.Operations(api.OperationQuery{})[ops:] {
				equal(t, "a failback is tried", op.Kind == api.OperationFailback, false)
			}
		})
		w.setLack(0, "n2")
		w.runsOn("n2", time.Minute)
	}
}

func TestNoCopyIsStoppedThatALackWouldKeepFromStarting(t *testing.T) {
	w := usual(t)
	w.deploy()
	w.setLack(cluster.Blocking, "n1", "n2", "n3")
	w.undisturbed(func() {
		w.refuses(api.CodePortTaken, portTaken, func() ([]api.Operation, error) { return w.p.Restart(w.now(), "web") })
		w.failsSaying(w.apply(image("v2")).Operation, api.CodeRolledBack, portTaken)
	})
}

func TestSuccessorWithNoLackIsPreferred(t *testing.T) {
	w := usual(t)
	w.deploy()
	w.setLack(cluster.Doubtful, "n2")
	w.do(w.p.Drain(w.now(), "n1"))
	equal(t, "running", w.running(), "n3")
	w.deploy(image("v2"))
	equal(t, "running with no other to choose", w.running(), "n2")
}

func TestCreateFailsWhenEveryCandidateIsBlocked(t *testing.T) {
	w := usual(t)
	w.setLack(cluster.Blocking, "n1", "n2", "n3")
	w.failsSaying(w.apply().Operation, api.CodePortTaken, "n1: "+portTaken, "n3: "+portTaken)
	id := w.apply(named("db")).Operation
	w.run(3 * time.Second)
	w.setLack(0, "n2")
	w.succeeds(id)
}

func TestSecretThatWasRolledBackIsShownAndTriedAgain(t *testing.T) {
	w := usual(t)
	s := spec()
	s.SecretVersions = map[string]uint64{"db": 1}
	w.succeeds(w.applySpec(s).Operation)
	set := func() api.SecretUse {
		w.p.RollOutSecret(w.now(), "db", 2)
		return w.p.SecretUses("db", 2)[0]
	}
	use := set()
	equal(t, "in force as the rollout begins", use.Version, 1)
	equal(t, "set again meanwhile", set(), use)
	w.until("the new copy", time.Minute, func() bool { return len(w.starts) == 2 })
	for range 3 {
		w.until("a copy", time.Minute, func() bool { return w.running() != "" })
		h := w.host(w.running())
		h.boxes["web"].running = false
		h.agent.Observe(w.nodeNow(), "web", h.boxes["web"].copy, agent.Exited, "wrong password")
		w.tick()
	}
	w.fails(use.Operation, api.CodeRolledBack)
	equal(t, "after the rollback", w.p.SecretUses("db", 2), []api.SecretUse{{Policy: "web", Version: 1}})
	w.succeeds(set().Operation)
	w.undisturbed(func() {
		equal(t, "set once more", set(), api.SecretUse{Policy: "web", Version: 2})
		w.run(time.Minute)
	})
}

func TestRemovalInLegacyModeWaitsForTheNewCopy(t *testing.T) {
	w := newWorld(t, "n1", "n2")
	w.deploy()
	w.setBrief("n2")
	w.failsSaying(w.started(w.p.RemoveNode(w.now(), "n1")), api.CodeHandoffMissed, exited)
	w.runsOn("n1", time.Minute)
}

func TestLegacySlotLeavesANodeThatALackKeepsFromStarting(t *testing.T) {
	w := newWorld(t, "n1", "n2")
	w.setLack(cluster.Blocking, "n1")
	w.deploy()
	equal(t, "running", w.running(), "n2")
}

// Hosts whose account may not make the checks all have the same doubt.
func TestADoubtThatTheHolderSharesStopsNoMove(t *testing.T) {
	w := usual(t)
	w.deploy()
	w.setLack(cluster.Doubtful, "n1", "n2", "n3")
	w.run(time.Second)
	w.do(w.move("n2"))
	equal(t, "running", w.running(), "n2")
}
