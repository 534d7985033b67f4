package plan_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestVoters(t *testing.T) {
	const ctl = "ctl:controller+relay "
	for _, c := range []struct {
		name, nodes, candidates, witness string
		voters                           string
		note                             *api.Witness
	}{
		{"three need no witness", ctl + "n1 n2 n3 r:relay", "n3 n1 n2", "r", "n3 n1 n2", nil},
		{"two get one", ctl + "n1 n2 r:relay", "", "", "n1 n2 r", &api.Witness{NodeID: "r"}},
		{"one host gets two", ctl + "n1@a n2@a r:relay", "", "", "n1 r ctl", &api.Witness{NodeID: "r"}},
		{"four get one", ctl + "n1 n2 n3 n4", "", "", "n1 n2 n3 n4 ctl", &api.Witness{NodeID: "ctl"}},
		{"four need no fifth", "n1 n2 n3 n4", "", "", "n1 n2 n3", nil},
		{"four lack the one that they name", "n1 n2 n3 n4 r:relay@n1", "", "r", "n1 n2 n3", &api.Witness{Warning: api.CodeConfiguredWitnessUnavailable}},
		{"seven at most", "n1 n2 n3 n4 n5 n6 n7 n8 n9", "", "", "n1 n2 n3 n4 n5 n6 n7", nil},
		{"one for each host", ctl + "n1@a n2@a n3 r:relay@a", "", "", "n1 n3 ctl", &api.Witness{NodeID: "ctl"}},
		{"a runner can witness", ctl + "n1 n2 n3", "n1 n2", "", "n1 n2 n3", &api.Witness{NodeID: "n3"}},
		{"an ingress cannot", ctl + "n1 n2 i:ingress", "", "", "n1 n2 ctl", &api.Witness{NodeID: "ctl"}},
		{"configured", ctl + "n1 n2 r:relay", "", "ctl", "n1 n2 ctl", &api.Witness{NodeID: "ctl"}},
		{"configured beside a candidate", ctl + "n1 n2 r:relay@n1", "", "r", "n1 n2 ctl", &api.Witness{NodeID: "ctl", Warning: api.CodeConfiguredWitnessUnavailable}},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(t, strings.Fields(c.nodes)...)
			w.deploy(on(strings.Fields(c.candidates)...), func(p *api.Policy) { p.Witness = c.witness })
			equal(t, "voters", w.voters(), c.voters)
			equal(t, "witness", w.web().Notes.Witness, c.note)
			equal(t, "mode", w.web().Lease.Mode, lease.ModeLease)
		})
	}
}

func TestTwoHostsAreToldHowToAddAWitness(t *testing.T) {
	w := newWorld(t, "n1:controller+relay+runner", "n2")
	r := w.apply()
	if text := warned(r, api.CodeInsufficientVoters); !strings.Contains(text, "a witness is needed") || !strings.Contains(text, "incumbent join") {
		t.Fatalf("warnings: %+v", r.Warnings)
	}
	w.succeeds(r.Operation)
	equal(t, "mode", w.web().Lease.Mode, lease.ModeLegacy)
	equal(t, "witness", *w.web().Notes.Witness, api.Witness{Warning: api.CodeNoEligibleWitness})
	w.undisturbed(func() {
		w.join("w:relay")
		within(t, "entering", w.reaches(lease.ModeLease, 2*settle), settle, settle+time.Second)
	})
}

func TestWitnessIsTheFarthestAndStaysUntilItCannotVote(t *testing.T) {
	w := newWorld(t, "ctl:controller+relay", "n1", "n2", "far:relay", "near:relay")
	for name, rtt := range map[string]int{"n1": 1, "n2": 20, "ctl": 90, "far": 30, "near": 1} {
		w.host(name).rtt = time.Duration(rtt) * time.Millisecond
	}
	w.run(time.Second)
	w.deploy()
	equal(t, "witness", *w.web().Notes.Witness, api.Witness{NodeID: "far"})
	w.undisturbed(func() {
		w.host("near").rtt, w.host("far").unseen = time.Second, true
		w.run(2 * settle)
		equal(t, "voters while its peers hear it", w.voters(), "n1 n2 far")
		w.host("near").rtt = time.Millisecond
		w.kill("far")
		w.run(2 * hold)
	})
	equal(t, "witness", *w.web().Notes.Witness, api.Witness{NodeID: "near", Warning: api.CodeWitnessNearCandidate})
	equal(t, "voters", w.voters(), "n1 n2 near")
}

func TestCandidatesFollowTheRunnersThroughAJointManifest(t *testing.T) {
	w := newWorld(t, "ctl:controller+relay", "n1", "n2")
	w.deploy()
	first := len(w.signed)
	w.undisturbed(func() {
		w.join("a0")
		w.run(10 * time.Second)
	})
	equal(t, "candidates", w.names(w.web().Lease.Candidates), "n1 n2 a0")
	joint := w.signed[first]
	equal(t, "outgoing", w.names(joint.Lease.Outgoing.Voters), "n1 n2 ctl")
	equal(t, "the joint's since", joint.Lease.Since, joint.Lease.Generation)
	final := w.signed[first+slices.IndexFunc(w.signed[first:], func(s signed) bool { return s.Lease.Outgoing == nil })]
	equal(t, "the final's since", final.Lease.Since, joint.Lease.Generation)
	within(t, "the wait", final.at-joint.at, hold, 2*hold)
}

func TestChangeWhileTheHolderIsCutOff(t *testing.T) {
	for name, change := range map[string][]option{
		"timing": {on("n1", "n2", "n3"), timing("fast")},
		"voters": {on("n4", "n5", "n6"), timing("patient")},
		"both":   {on("n4", "n5", "n6"), timing("fast")},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "n1", "n2", "n3", "n4", "n5", "n6")
			w.deploy(on("n1", "n2", "n3"), timing("patient"))
			w.host("n1").isolated = true
			w.apply(change...)
			w.until("another copy", time.Minute, func() bool { return len(w.starts) > 1 })
		})
	}
}

func TestVotersStayWhileTheOldMajorityIsCutOff(t *testing.T) {
	w := newWorld(t, "n1", "n2", "n3", "n4", "n5", "n6")
	w.deploy(on("n1", "n2", "n3"))
	w.apply(on("n4", "n5", "n6"))
	w.host("n1").isolated, w.host("n2").isolated = true, true // before the joint manifest reaches them
	w.undisturbed(func() { w.run(5 * time.Minute) })
	equal(t, "joint", w.web().Lease.Outgoing != nil, true)
	w.host("n1").isolated, w.host("n2").isolated = false, false
	w.runsOn("n4", time.Minute)
}

func TestTheJointWaitStartsAgainAfterARestart(t *testing.T) {
	w := usual(t)
	w.deploy(timing("patient"))
	w.undisturbed(func() {
		w.apply(timing("fast"))
		w.run(20 * time.Second)
		w.startController()
		took := w.until("final", time.Minute, func() bool { return w.web().Lease.Outgoing == nil })
		within(t, "the wait", took, 29*time.Second, 35*time.Second)
	})
}

func TestExclusionsLeaveTheModeAndTheHolder(t *testing.T) {
	w := newWorld(t, "n1", "n2", "n3", "n4", "n5")
	w.deploy()
	w.undisturbed(func() {
		w.host("n1").unseen, w.host("n2").noWatchdog = true, true
		w.setOutdated("n3", true)
		w.join("n6").unseen = true
		w.run(20 * time.Second)
		equal(t, "excluded", w.web().Notes.Excluded, []api.ExcludedNode{
			{NodeID: "n1", Reason: api.CodeOffline}, {NodeID: "n2", Reason: api.CodeWatchdogMissing},
			{NodeID: "n3", Reason: api.CodeDaemonOutdated}, {NodeID: "n6", Reason: api.CodeIdentityPending},
		})
		w.run(2 * settle)
	})
	equal(t, "mode", w.web().Lease.Mode, lease.ModeLease)
	equal(t, "candidates", w.names(w.web().Lease.Candidates), "n1 n2 n4 n5")
	equal(t, "placed", w.placed(), "n1 n2 n4 n5")
}

func TestOfflineNodeStillTakesOver(t *testing.T) {
	w := usual(t)
	w.deploy()
	w.host("n2").unseen = true
	w.run(2 * settle)
	w.kill("n1")
	w.runsOn("n2", 2*hold)
}

func TestOutdatedHolderLeavesTheVotersLateAndKeepsItsSlot(t *testing.T) {
	w := usual(t)
	w.deploy()
	w.undisturbed(func() {
		w.setOutdated("n1", true)
		took := w.until("n1 leaves", 2*settle, func() bool { return !strings.Contains(w.voters(), "n1") })
		within(t, "leaving", took, settle, settle+time.Second)
		w.run(time.Minute)
	})
	equal(t, "voters", w.voters(), "n2 n3 edge")
}

func TestLostMajorityIsReplacedOnlyAfterConfirmDown(t *testing.T) {
	w := newWorld(t, "n1", "n2", "n3", "r1:relay", "r2:relay")
	w.deploy()
	confirm := func(name string) func() ([]api.Operation, error) {
		return func() ([]api.Operation, error) { return w.p.ConfirmDown(w.now(), name) }
	}
	w.refuses(api.CodeNodeAlive, "connected", confirm("n1"))
	w.host("n1").unseen = true
	w.run(time.Second)
	w.refuses(api.CodeNodeAlive, "still heard by n2", confirm("n1"))
	w.kill("n1")
	w.kill("n2")
	w.run(10 * time.Minute)
	w.started(confirm("n1")())
	w.run(time.Minute)
	equal(t, "running", w.running(), "")
	w.started(confirm("n2")())
	within(t, "the wait", w.runsOn("n3", time.Minute), hold, 3*hold)
	equal(t, "voters", w.voters(), "n3 r1 r2")

	w.undisturbed(func() {
		w.host("n1").unseen = false
		w.boot("n1")
		w.boot("n2")
		w.run(time.Minute)
	})
	equal(t, "voters", w.voters(), "n1 n2 n3")
}

func TestConfirmDownWaitsOutTheSurvivorsLease(t *testing.T) {
	w := newWorld(t, "n1", "n2", "n3", "n4", "n5", "n6")
	w.deploy(on("n1", "n2", "n3"), timing("patient"))
	w.host("n1").isolated = true
	w.kill("n2")
	w.kill("n3")
	w.run(tick)
	w.apply(on("n4", "n5", "n6"), timing("fast"))
	w.started(w.p.ConfirmDown(w.now(), "n2"))
	w.started(w.p.ConfirmDown(w.now(), "n3"))
	w.runsOn("n4", time.Minute)
}

func TestLoneSurvivorServesInLegacyMode(t *testing.T) {
	w := newWorld(t, "n1", "n2", "n3")
	w.deploy()
	w.kill("n1")
	w.kill("n2")
	w.run(time.Second)
	w.started(w.p.ConfirmDown(w.now(), "n1"))
	w.started(w.p.ConfirmDown(w.now(), "n2"))
	w.runsOn("n3", 3*hold)
	equal(t, "reason", w.reason().Code, api.CodeInsufficientVoters)
}

func TestNodeThatLosesItsIdentityLeavesLate(t *testing.T) {
	w := usual(t)
	w.deploy()
	w.run(2 * settle)
	w.roster.Members[w.host("n3").self.Node-1].FaultDomain = ""
	w.rosterChanged()
	w.undisturbed(func() {
		w.run(tick)
		equal(t, "excluded", w.web().Notes.Excluded, []api.ExcludedNode{{NodeID: "n3", Reason: api.CodeIdentityPending}})
		took := w.until("n3 leaves", 2*settle, func() bool { return !strings.Contains(w.voters(), "n3") })
		within(t, "leaving", took, settle-time.Second, settle+time.Second)
	})
	equal(t, "candidates", w.names(w.web().Lease.Candidates), "n1 n2")
}
