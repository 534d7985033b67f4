package plan_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func (w *world) restore(backup map[string][]byte) {
	w.records, w.manifests = maps.Clone(backup), map[string]*cluster.Manifest{}
	w.startController()
	w.p.Restored(w.now())
}

// catchUp runs the world, fetching manifests as the controller does.
func (w *world) catchUp(d time.Duration) {
	w.t.Helper()
	for end := w.clock + d; w.clock < end; w.tick() {
		for _, id := range w.p.Behind() {
			h := w.hosts[id-1]
			for _, name := range slices.Sorted(maps.Keys(h.manifests)) {
				w.p.Import(w.now(), *h.manifests[name])
				if old := w.manifests[name]; old == nil || old.Revision < h.manifests[name].Revision {
					w.manifests[name] = h.manifests[name]
				}
			}
		}
	}
}

func TestRestoredControllerImportsNewerManifests(t *testing.T) {
	w := usual(t)
	w.deploy()
	w.deploy(named("gone"))
	backup := maps.Clone(w.records)
	w.deploy(image("v2"), on("n2", "n3"))
	w.deploy(named("db"))
	w.do(w.p.Delete(w.now(), "gone"))
	signed := len(w.signed)
	w.undisturbed(func() {
		w.restore(backup)
		w.run(time.Minute)
		equal(t, "manifests signed before importing", len(w.signed), signed)
		w.refusesApply(api.CodeRecovering, "majority", spec(image("v3")))
		w.catchUp(time.Minute)
	})
	equal(t, "image", w.web().Policy.Image, "v2")
	equal(t, "db again", w.apply(named("db")).Outcome, api.OutcomeUnchanged)
	w.do(w.move("n3"))
	w.deploy(named("gone"))
}

func TestRestoredControllerSignsNothingWithoutTheVoters(t *testing.T) {
	w := usual(t)
	w.deploy()
	backup := maps.Clone(w.records)
	w.host("n3").isolated = true
	w.deploy(timing("patient"))
	w.host("n1").isolated, w.host("n2").isolated, w.host("n3").isolated = true, true, false
	w.host("ctl").manifests, w.host("edge").manifests = map[string]*cluster.Manifest{}, map[string]*cluster.Manifest{}
	w.restartDaemon("ctl")
	w.restartDaemon("edge")
	signed := len(w.signed)
	w.restore(backup)
	w.catchUp(5 * time.Minute)
	equal(t, "manifests", len(w.signed), signed)
	w.refuses(api.CodeRecovering, "confirm-down", func() ([]api.Operation, error) { return w.p.Stop(w.now(), "web") })
}

func TestRestoredControllerAssignsNothingWhileACandidateIsAway(t *testing.T) {
	w := inLegacy(t)
	w.do(w.p.Stop(w.now(), "web"))
	backup := maps.Clone(w.records)
	w.started(w.p.Start(w.now(), "web"))
	n1 := w.host("n1")
	n1.manifests["web"], n1.isolated = w.web(), true // only n1 learns of its assignment
	n1.agent.Configure(w.nodeNow(), w.web())
	w.restore(backup)
	w.catchUp(time.Minute)
	equal(t, "running", w.running(), "n1")
	w.undisturbed(func() {
		w.started(w.p.Start(w.now(), "web"))
		w.catchUp(time.Minute)
	})
}

func TestHoldersAreKnownFromTheLocalRelay(t *testing.T) {
	w := usual(t)
	w.deploy()
	w.p = nil
	w.kill("n1")
	w.runsOn("n2", 2*hold)
	w.startController()
	window := lease.Window{Slot: lease.Slot{Policy: "web"}, Node: w.host("n2").self.Node, Token: w.starts[1].token, Until: lease.Forever}
	noticed := w.now().Wall
	equal(t, "vacant before any news", w.p.Vacant(w.now(), "web"), true)
	w.p.ObserveWindows(w.now(), []lease.Window{window})
	equal(t, "vacant with no node connected", w.p.Vacant(w.now(), "web"), false)
	for range 301 {
		w.p.ObserveWindows(w.now(), []lease.Window{window})
		w.step()
		w.clock += time.Second
	}
	equal(t, "takeovers", w.takeovers(), []string{"lease_failover n1>n2"})
	equal(t, "holder since", w.web().Notes.HolderSince, []cluster.HolderSince{{Token: window.Token, At: noticed}})
}

func TestTakeoversWhileTheControllerIsDownAreLoggedOnce(t *testing.T) {
	w := usual(t)
	w.deploy(on("n1", "n2"))
	w.p = nil
	w.host("n1").isolated = true
	w.runsOn("n2", 2*hold)
	w.kill("n1")
	w.host("n2").isolated = true
	w.runsOn("", 2*hold)
	w.host("n2").isolated = false
	w.runsOn("n2", 2*hold)
	w.run(time.Minute)
	w.crashy = true
	w.startController()
	w.run(10 * time.Minute)
	equal(t, "takeovers", w.takeovers(), []string{"lease_failover n1>n2", "lease_reacquired n2>n2"})
	equal(t, "holder since", w.web().Notes.HolderSince[0].At, epoch.Add(w.starts[2].at))
}

func TestRestoredControllerOutlastsAnAssignmentThatIsStillOnItsWay(t *testing.T) {
	w := inLegacy(t, on("n1", "n2"))
	w.do(w.p.Stop(w.now(), "web"))
	backup := maps.Clone(w.records)
	w.started(w.p.Start(w.now(), "web"))
	late, n1 := w.web(), w.host("n1")
	w.restore(backup)
	for _, h := range w.hosts {
		w.p.Observe(w.now(), w.report(h))
	}
	w.step()
	// A peer passes the lost controller's manifest on before the new one arrives.
	n1.manifests["web"], n1.isolated = late, true
	n1.agent.Configure(w.nodeNow(), late)
	w.runsOn("n1", time.Second)
	w.undisturbed(func() {
		w.started(w.p.Start(w.now(), "web"))
		w.catchUp(time.Minute)
	})
}

func TestRestoredControllerWaitsForALegacyCopyOnAFormerCandidate(t *testing.T) {
	w := inLegacy(t)
	backup := maps.Clone(w.records)
	w.apply(routed, on("n2", "n3"))
	w.host("n1").isolated = true // before it learns that it is to stop
	w.undisturbed(func() {
		w.run(time.Minute)
		w.restore(backup)
		w.catchUp(time.Minute)
	})
	w.host("n1").isolated = false
	w.runsOn("n2", time.Minute)
}

func TestRestoredControllerWaitsForALegacyCopyOfASlotThatWasScaledAway(t *testing.T) {
	w := inLegacy(t, replicas(2))
	backup := maps.Clone(w.records)
	w.host("n2").isolated = true
	w.undisturbed(func() {
		w.apply(routed)
		w.run(time.Minute)
		w.restore(backup)
		w.catchUp(time.Minute)
		w.apply(routed, replicas(2))
		w.run(time.Minute)
	})
}

// restoreOvertakenBy restores the controller, which reads the nodes and signs.
// Peers then pass on a manifest of the lost one's, before the new one arrives.
func (w *world) restoreOvertakenBy(late *cluster.Manifest, backup map[string][]byte) {
	w.t.Helper()
	w.restore(backup)
	for _, h := range w.hosts {
		if h.connected() {
			w.p.Observe(w.now(), w.report(h))
			w.p.Import(w.now(), *h.manifests["web"])
			if old := w.web(); old == nil || old.Revision < h.manifests["web"].Revision {
				w.manifests["web"] = h.manifests["web"]
			}
		}
	}
	w.step()
	w.p = nil
	if ctl := w.host("ctl"); late.Revision > ctl.manifests["web"].Revision {
		ctl.manifests["web"] = late
		ctl.agent.Configure(w.nodeNow(), late)
	}
	w.run(time.Second)
	w.startController()
}

func TestCloseThatARestoreHasNotSeenLeavesTheHolderItsDeadline(t *testing.T) {
	w := usual(t)
	w.deploy(routed)
	backup := maps.Clone(w.records)
	w.started(w.p.Disable(w.now(), "web"))
	equal(t, "the lost controller's mode", w.web().Lease.Mode, lease.ModeClosing)
	w.restoreOvertakenBy(w.web(), backup)
	equal(t, "the restored controller's mode", w.web().Lease.Mode, lease.ModeLease)
	w.host("n1").isolated = true
	w.runsOn("n2", time.Minute)
}

func TestCloseThatARestoreHasSeenKeepsAConfirmedHoldersSlot(t *testing.T) {
	w := usual(t)
	w.deploy(routed)
	backup := maps.Clone(w.records)
	w.started(w.p.Disable(w.now(), "web"))
	w.namesHolders()
	w.restoreOvertakenBy(w.web(), backup)
	w.host("n1").isolated = true
	w.undisturbed(func() {
		w.run(time.Minute)
		w.started(w.p.Start(w.now(), "web"))
		w.run(2 * settle)
	})
}
