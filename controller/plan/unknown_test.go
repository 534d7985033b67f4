package plan_test

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// twoHosts runs web on n1, in legacy mode.
func twoHosts(t *testing.T, options ...option) *world {
	t.Helper()
	w := newWorld(t, "n1", "n2:controller+relay+runner")
	w.deploy(append(options, on("n1", "n2"))...)
	equal(t, "mode", w.web().Lease.Mode, lease.ModeLegacy)
	return w
}

// timesOut checks that an operation fails, and names the node in its remedy.
func (w *world) timesOut(ops []api.Operation, err error) {
	w.t.Helper()
	if op := w.ends(w.started(ops, err)); op.Error == nil || !strings.Contains(op.Error.Remedy, "n1") {
		w.t.Fatalf("%s ended with %+v while %q runs", op.Kind, op.Error, w.running())
	}
}

func TestCopyThatIsNotSeenGoneKeepsItsSlot(t *testing.T) {
	problem := func(code api.Code) func(*host) {
		return func(h *host) { h.blind = func(r *cluster.Report) { r.Problems = []api.Reason{{Code: code}} } }
	}
	for name, befall := range map[string]func(*host){
		"a stray that does not die":    func(h *host) { h.stray, h.undying = true, true },
		"an old release, no runner":    func(h *host) { h.blind = func(r *cluster.Report) { r.Runtime = "" } },
		"an old release, unfit":        problem(api.CodeHostUnfit),
		"an old release, with a fault": problem(api.CodeFenceFailed),
	} {
		t.Run(name, func(t *testing.T) {
			w := twoHosts(t)
			befall(w.host("n1"))
			w.restartDaemon("n1")
			w.undisturbed(func() {
				w.timesOut(w.p.Stop(w.now(), "web"))
				w.refuses(api.CodeCopyUnknown, "n1", func() ([]api.Operation, error) { return w.p.Drain(w.now(), "n1") })
				w.refuses(api.CodeCopyUnknown, "n1", func() ([]api.Operation, error) { return w.p.RemoveNode(w.now(), "n1") })
				w.started(w.p.Start(w.now(), "web"))
				w.run(time.Minute)
				w.timesOut(w.p.Delete(w.now(), "web"))
				w.apply(on("n2"))
				w.run(time.Minute)
			})
			w.boot("n1")
			w.runsOn("n2", time.Minute)
		})
	}
}

func TestStrayRunsOnUntilItIsStopped(t *testing.T) {
	w := newWorld(t, "n1", "ctl:controller+relay")
	w.deploy()
	w.host("n1").stray = true
	w.undisturbed(func() {
		w.restartDaemon("n1")
		w.run(time.Minute)
	})
	equal(t, "state", w.report(w.host("n1")).Policies["web"].Placement.State, api.PlacementUnknown)
	w.do(w.p.Stop(w.now(), "web"))
	equal(t, "running", w.running(), "")
}

// A controller that does not know the state goes by the copy's slot and the revision.
func TestStrayOfUnknownSlotFreesNoneAtAnOlderController(t *testing.T) {
	w := twoHosts(t, replicas(2))
	n2 := w.host("n2")
	w.kill("n1")
	n2.undying = true
	w.started(w.p.Stop(w.now(), "web"))
	w.run(time.Second)
	n2.stray = true
	w.restartDaemon("n2")
	part := w.report(n2).Policies["web"]
	if c := part.Placement.Copy; c == nil || c.Armed || part.Revision != 0 || part.Generation != 0 {
		t.Fatalf("it reports %+v, with the copy %+v", part, c)
	}
}

func TestStopWaitsOutTheLeaseOfABlindHolder(t *testing.T) {
	w := usual(t)
	w.deploy()
	w.reaches(lease.ModeLease, time.Minute)
	w.host("n1").blind = func(r *cluster.Report) { r.Runtime = "" }
	w.restartDaemon("n1")
	w.do(w.p.Stop(w.now(), "web"))
	equal(t, "running", w.running(), "")
}

func TestOriginalIsEndedByANodeThatMissedItsAdoption(t *testing.T) {
	w := newWorld(t, "n1", "n2:controller+relay+runner")
	n1 := w.host("n1")
	n1.boxes["web"] = &box{running: true}
	n1.boxes["web"].lease.Deadline = lease.Forever
	n1.isolated = true
	s := spec(on("n1", "n2"))
	s.Adopted = &cluster.Adoption{Node: n1.self.Node, ContainerID: "old"}
	w.applySpec(s)
	stop := w.started(w.p.Stop(w.now(), "web"))
	w.run(time.Second)
	n1.isolated, n1.slow = false, true
	w.succeeds(stop)
	equal(t, "running", w.running(), "")
}

func TestAControllerOnAnOldDiskStartsNoSecondCopy(t *testing.T) {
	w := twoHosts(t)
	w.do(w.move("n2"))
	old, manifests := maps.Clone(w.records), maps.Clone(w.host("n2").manifests)
	w.do(w.move("n1"))
	w.host("n1").isolated = true
	w.kill("n2")
	w.records, w.manifests, w.host("n2").manifests = old, maps.Clone(manifests), manifests
	w.signed = nil
	w.startController()
	w.boot("n2")
	w.run(time.Minute)
	equal(t, "running", w.running(), "n1")
	if why := w.reason().Message; !strings.Contains(why, "confirm-down n1") {
		t.Errorf("status says %q", why)
	}
}

func TestARestartedControllerNeedsNoDeadCandidateToRestartItsOwnCopy(t *testing.T) {
	w := twoHosts(t)
	w.do(w.move("n2"))
	w.kill("n1")
	w.startController()
	w.run(time.Minute)
	w.do(w.p.Restart(w.now(), "web"))
	equal(t, "running", w.running(), "n2")

	w.kill("n2")
	w.startController()
	w.boot("n2")
	w.run(time.Minute)
	equal(t, "running after a boot", w.running(), "")
	if _, err := w.p.ConfirmDown(w.now(), "n1"); err != nil {
		t.Fatal(err)
	}
	w.runsOn("n2", time.Minute)
}

func TestANodeThatLeftIsConfirmedDownByTheNameThatStatusShows(t *testing.T) {
	w := twoHosts(t)
	w.kill("n1")
	w.roster.Members = w.roster.Members[1:]
	w.rosterChanged()
	w.run(time.Minute)
	equal(t, "running", w.running(), "")
	w.started(w.p.ConfirmDown(w.now(), cluster.StandIn(w.host("n1").self.Node)))
	w.runsOn("n2", time.Minute)
}
