package plan_test

import (
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// inLegacy is the usual cluster with a policy that an outdated ingress keeps out of leases.
func inLegacy(t *testing.T, options ...option) *world {
	t.Helper()
	w := usual(t)
	w.setOutdated("edge", true)
	w.run(tick)
	w.deploy(append(options, routed)...)
	equal(t, "mode", w.web().Lease.Mode, lease.ModeLegacy)
	return w
}

func TestRoundTripKeepsTheCopy(t *testing.T) {
	for _, slots := range []int{1, 2} {
		w := inLegacy(t, replicas(slots))
		w.do(w.move("n3"))
		w.undisturbed(func() {
			for range 2 {
				w.setOutdated("edge", false)
				within(t, "entering", w.reaches(lease.ModeLease, 2*settle), settle, settle+2*time.Second)
				equal(t, "reason", w.web().Notes.Reason, nil)
				w.setOutdated("edge", true)
				within(t, "leaving", w.reaches(lease.ModeClosing, 2*settle), settle, settle+time.Second)
				w.namesHolders()
				equal(t, "confirmed at first", w.web().Notes.Retained[slots-1].Confirmed, false)
				w.reaches(lease.ModeLegacy, time.Second)
				w.run(time.Minute)
				equal(t, "retained", w.web().Notes.Retained[slots-1], api.Retained{Slot: slots - 1, HolderNodeID: "n3", Confirmed: true})
				equal(t, "placed", w.placed(), "n1 n2 n3")
			}
		})
		equal(t, "takeovers", w.takeovers(), nil)
	}
}

func TestEveryStepSurvivesAControllerCrash(t *testing.T) {
	w := inLegacy(t)
	w.settings.Settle, w.crashy = 5*time.Second, true
	w.startController()
	w.undisturbed(func() {
		w.setOutdated("edge", false)
		w.reaches(lease.ModeLease, time.Minute)
		w.deploy(routed, on("n1", "n2"), timing("patient"))
		w.setOutdated("edge", true)
		w.reaches(lease.ModeLegacy, 2*time.Minute)
		w.setOutdated("edge", false)
		w.reaches(lease.ModeLease, time.Minute)
	})
	w.run(time.Second)
	w.do(w.move("n2"))
	w.deploy(routed, on("n1", "n2"), image("v2"))
	w.do(w.p.Delete(w.now(), "web"))
	equal(t, "takeovers", w.takeovers(), []string{"lease_handoff n1>n2", "lease_handoff n2>n1"})
}

func TestSettlingStartsAgainAtAnyRestart(t *testing.T) {
	for _, who := range []string{"n2", "edge", "controller"} {
		w := inLegacy(t)
		w.run(settle)
		w.setOutdated("edge", false)
		w.run(time.Minute)
		equal(t, "reason", w.reason().Code, api.CodeParticipantsSettling)
		equal(t, "named", [][]string{w.reason().NodeIDs, w.reason().RelayIDs}, [][]string{{"edge"}, {"edge"}})
		if who == "controller" {
			w.startController()
		} else {
			w.restartDaemon(who)
		}
		within(t, "entering after "+who, w.reaches(lease.ModeLease, 2*settle), settle, settle+2*time.Second)
	}
}

func TestEnteringWaitsForAnOperationAndForEveryWatchdog(t *testing.T) {
	w := inLegacy(t)
	w.setOutdated("edge", false)
	w.host("n3").noWatchdog = true
	w.run(2 * settle)
	equal(t, "named", w.reason().NodeIDs, []string{"n3"})
	w.host("n3").noWatchdog, w.host("n2").slow = false, true
	rollout := w.apply(routed, image("v2")).Operation
	w.run(2 * settle)
	equal(t, "mode", w.web().Lease.Mode, lease.ModeLegacy)
	w.host("n2").slow = false
	w.succeeds(rollout)
	w.reaches(lease.ModeLease, 2*time.Second)
}

func TestReasonsToLeave(t *testing.T) {
	outdate := func(names ...string) func(*world) {
		return func(w *world) {
			for _, name := range names {
				w.setOutdated(name, true)
			}
		}
	}
	for code, cause := range map[api.Code]func(*world){
		api.CodeIngressNotCapable:    outdate("in"),
		api.CodeRelaysNotCapable:     outdate("r"),
		api.CodeInsufficientVoters:   outdate("n2", "ctl"),
		api.CodeCandidatesNotCapable: outdate("n1", "n2"),
		api.CodeWatchdogMissing:      func(w *world) { w.host("n1").noWatchdog, w.host("n2").noWatchdog = true, true },
		api.CodeSigningKeyPending:    func(w *world) { w.p.SetKeyPending(true) },
		api.CodeControllerUnsupported: func(w *world) {
			w.settings.NoLeases = true
			w.startController()
		},
	} {
		t.Run(string(code), func(t *testing.T) {
			w := newWorld(t, "ctl:controller+relay", "r:relay", "in:ingress", "n1", "n2")
			w.deploy(routed)
			cause(w)
			w.until("the reason", time.Minute, func() bool { return w.reason().Code == code })
			r := w.reason()
			equal(t, "time of the change", r.ChangeAt, r.Since.Add(settle))
			w.reaches(lease.ModeClosing, 2*settle)
			equal(t, "when it closed", w.now().Wall, r.ChangeAt)
			w.reaches(lease.ModeLegacy, 3*hold)
			w.runsOn("n1", time.Second)
			equal(t, "reason", w.reason().Code, code)

			// Each one's remedy is to undo its cause, and that is all it takes.
			for _, h := range w.hosts {
				h.noWatchdog = false
				w.setOutdated(h.name, false)
			}
			w.p.SetKeyPending(false)
			if w.settings.NoLeases {
				w.settings.NoLeases = false
				w.startController()
			}
			w.reaches(lease.ModeLease, 2*settle)
			equal(t, "reason after the remedy", w.reason().Code, "")
		})
	}
}

func TestABreakStartsTheTwoMinutesAgain(t *testing.T) {
	w := usual(t)
	w.deploy(routed)
	w.setOutdated("edge", true)
	w.run(settle - time.Second)
	w.setOutdated("edge", false)
	w.run(tick)
	w.setOutdated("edge", true)
	w.run(time.Minute)
	w.kill("n1")
	w.runsOn("n2", 2*hold) // leases work on meanwhile
	equal(t, "mode", w.web().Lease.Mode, lease.ModeLease)
}

// closing is the usual cluster at the moment that the close is signed.
func closing(t *testing.T) *world {
	t.Helper()
	w := usual(t)
	w.deploy(routed)
	w.setOutdated("edge", true)
	w.reaches(lease.ModeClosing, 2*settle)
	return w
}

// namesHolders runs to the moment that a close names its holders.
func (w *world) namesHolders() {
	w.t.Helper()
	w.until("the holders are named", time.Second, func() bool { return len(w.web().Lease.Assigned) > 0 })
}

func TestCutOffHolderIsReplacedOnceAMajorityRefusesIt(t *testing.T) {
	for _, named := range []bool{false, true} {
		w := closing(t)
		if named {
			w.namesHolders()
		}
		w.host("n1").isolated = true
		within(t, "replacing", w.runsOn("n2", time.Minute), 2*hold-time.Second, 3*hold)
	}
}

func TestHolderThatMayBeConfirmedIsReplacedOnlyAsALegacyCopy(t *testing.T) {
	w := closing(t)
	w.namesHolders()
	w.p = nil
	w.host("n3").isolated = true
	for _, name := range []string{"n1", "n2"} {
		w.host(name).manifests["web"] = w.web()
		w.host(name).agent.Configure(w.nodeNow(), w.web())
	}
	w.run(time.Second) // n1 and n2 confirm n1
	w.host("n1").isolated, w.host("n3").isolated = true, false
	w.startController()
	w.undisturbed(func() { w.run(10 * time.Minute) })
	equal(t, "mode", w.web().Lease.Mode, lease.ModeLegacy)
	equal(t, "says what to do", strings.Contains(w.reason().Message, "confirm-down n1"), true)
	w.kill("n1")
	w.started(w.p.ConfirmDown(w.now(), "n1"))
	w.runsOn("n2", time.Second)
}

func TestCloseNamesAHolderThatWonAsItWasSigned(t *testing.T) {
	w := closing(t)
	w.p = nil // the close stays unpublished
	w.kill("n1")
	w.runsOn("n2", 2*hold)
	w.startController()
	w.undisturbed(func() { w.reaches(lease.ModeLegacy, time.Minute) })
	equal(t, "retained", w.web().Notes.Retained, []api.Retained{{HolderNodeID: "n2", Confirmed: true}})
}

func TestLegacyCopyCutOffWhileBootstrappingKeepsItsSlot(t *testing.T) {
	w := inLegacy(t)
	w.setOutdated("edge", false)
	w.reaches(lease.ModeBootstrapping, 2*settle)
	w.host("n1").isolated = true
	w.undisturbed(func() {
		w.run(10 * time.Minute) // through a close in which every voter refuses
		equal(t, "mode", w.web().Lease.Mode, lease.ModeLegacy)
		w.host("n1").isolated = false
		w.reaches(lease.ModeLease, 2*settle)
	})
}

func TestStrictLegacyCopyIsReplacedOnceKnownStopped(t *testing.T) {
	w := inLegacy(t)
	w.host("n1").isolated = true
	w.undisturbed(func() { w.run(10 * time.Minute) })
	w.refuses(api.CodeNodeExcluded, "confirm-down n1", func() ([]api.Operation, error) { return w.move("n2") })
	w.refuses(api.CodeConflict, "confirm-down n1", func() ([]api.Operation, error) { return w.p.RemoveNode(w.now(), "n1") })
	w.host("n1").isolated = false
	w.boot("n1")
	w.until("a copy", time.Second, func() bool { return w.running() != "" })
}

func TestAutomaticLegacyFailoverPrefersAPreparedStandby(t *testing.T) {
	w := usual(t)
	w.setOutdated("edge", true)
	w.host("n2").slow = true
	w.run(tick)
	w.deploy(routed, func(p *api.Policy) { p.PartitionMode = api.PartitionAvailable })
	equal(t, "the default", w.web().Policy.LegacyFailover, api.LegacyAuto)
	w.kill("n1")
	within(t, "failing over", w.runsOn("n3", time.Minute), 15*time.Second, 16*time.Second)
	var assigned []string
	for _, e := range w.events {
		if e.Type == api.EventLegacyAssigned {
			assigned = append(assigned, e.NodeID)
		}
	}
	equal(t, "audit log", assigned, []string{"n1", "n3"})
}

func TestFailingLegacyCopyIsTriedElsewhere(t *testing.T) {
	w := usual(t)
	w.setOutdated("edge", true)
	w.run(tick)
	w.apply(routed, image("crashing-on-n1"))
	w.runsOn("n2", time.Minute)
}

func TestAFailingLegacyCandidateGetsOneTryFromEachOperation(t *testing.T) {
	w := usual(t)
	w.setOutdated("edge", true)
	w.run(tick)
	flawed := image("crashing-on-n1")
	w.apply(routed, flawed, on("n1", "n2", "n3"))
	w.runsOn("n2", time.Minute)
	w.run(time.Minute)
	starts := len(w.starts)
	w.fails(w.started(w.move("n1")), api.CodeHandoffMissed)
	equal(t, "the move's starts", w.startedOn(starts), "crashing-on-n1@n1 crashing-on-n1@n2")

	w.deploy(routed, flawed, on("n2", "n3", "n1"), replicas(2))
	w.run(time.Minute)
	w.ends(w.apply(routed, flawed, on("n1", "n2", "n3")).Operation)
	w.undisturbed(func() { w.run(5 * time.Minute) })
}

func TestDisableLeavesOneCopyAndStartTakesItBack(t *testing.T) {
	w := usual(t)
	w.deploy()
	w.do(w.move("n2"))
	w.undisturbed(func() {
		began := w.clock
		w.do(w.p.Disable(w.now(), "web"))
		within(t, "disabling", w.clock-began, 0, hold)
		w.run(2 * settle)
		equal(t, "placed", w.placed(), "n2")
		equal(t, "reason", w.reason().Code, api.CodeDisabled)
		w.do(w.p.Start(w.now(), "web"))
		w.reaches(lease.ModeLease, 2*time.Second)
		w.run(time.Second)
	})
	equal(t, "placed", w.placed(), "n1 n2 n3")

	w.deploy(replicas(3))
	w.do(w.p.Disable(w.now(), "web"))
	w.run(time.Second)
	equal(t, "placed", w.placed(), "n2")
	w.deploy(replicas(3))
	w.runsOn("n1 n2 n3", time.Minute)
}

func TestAdoptedPolicyEntersAtOnceWhereItRuns(t *testing.T) {
	w := usual(t)
	s := spec()
	s.Adopted = &cluster.Adoption{Node: w.host("n3").self.Node, ContainerID: "abc"}
	w.applySpec(s)
	equal(t, "mode", w.web().Lease.Mode, lease.ModeLegacy)
	w.reaches(lease.ModeLease, 2*time.Second)
	equal(t, "starts", len(w.starts), 1)
	equal(t, "running", w.running(), "n3")

	s.Policy.Name, s.Policy.Candidates = "other", []string{"n1"}
	w.refusesApply(api.CodeConflict, "policy web does", s)
	s.Adopted = &cluster.Adoption{Node: s.Adopted.Node, ContainerID: "def"}
	w.refusesApply(api.CodeAdoptFailed, "candidates", s)
}
