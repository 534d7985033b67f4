package agent

import (
	"errors"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func stopped(m *cluster.Manifest) { m.Stopped = true }

func TestReleaseWaitsForTheEmptyCgroup(t *testing.T) {
	r := servingRig(t, usual)
	r.hold = []Op{OpSeal}
	r.sign(stopped)
	r.run(2 * time.Second)
	r.expect("terminate close seal")
	r.finishHeld(OpSeal, nil)
	r.expect("stopped release prepare")
}

func TestCopyThatIgnoresSIGTERMIsKilledAfterTheStopTimeout(t *testing.T) {
	r := servingRig(t, usual)
	r.hold = []Op{OpTerminate}
	r.sign(stopped)
	r.run(10*time.Second - beat)
	r.expect("terminate")
	r.run(beat)
	r.expect("close seal stopped release prepare")
}

func TestUnconfirmedKillReleasesNothingAndLetsTheLeaseLapse(t *testing.T) {
	r := servingRig(t, usual)
	r.hold = []Op{OpSeal}
	r.observe(Exited)
	r.run(usual.Term + usual.Hold())
	r.expect("close seal")
	if left := r.voter.Votes(r.now, "web")[0].Left; left != 0 {
		t.Fatalf("the slot is still held, for %v", left)
	}
	r.finishHeld(OpSeal, errors.New("still there"))
	r.run(sealRetry)
	r.expect("seal workload_crashed prepare")
}

func TestGraceComesBeforeTheDeadline(t *testing.T) {
	r := servingRig(t, patient)
	r.cut, r.hold = true, []Op{OpTerminate}
	r.run(r.pinned.Deadline.Sub(r.now.Boot) - patient.Grace - beat)
	r.expect("")
	r.run(beat)
	r.expect("terminate")
	r.run(patient.Grace)
	r.expect("close seal lease_expired prepare")
}

func TestPauses(t *testing.T) {
	r := servingRig(t, usual)
	r.pause(2 * time.Second)
	r.run(time.Minute)
	r.expect("")
	r.pause(usual.Term)
	r.run(beat)
	r.expect("close seal host_frozen release prepare")
}

func TestWatchdogSilence(t *testing.T) {
	r := servingRig(t, patient)
	for _, stall := range []time.Duration{2 * time.Second, 8 * time.Second} {
		r.watchdogStalled = true
		r.run(stall)
		r.watchdogStalled = false
		r.run(time.Second)
	}
	// The watchdog may be the last to run after the whole host was paused.
	r.watchdogStalled = true
	r.pause(15 * time.Second)
	r.run(time.Second)
	r.expect("")

	r.run(time.Minute)
	r.expect("terminate close seal watchdog_missing release prepare")
	r.watchdogStalled = false
	r.run(time.Second)
	r.expect("start")
}

func TestNoClaimWhileAnOldStartMayLand(t *testing.T) {
	r := newRig(t, usual)
	r.hold = []Op{OpStart}
	r.run(time.Second)
	r.cut = true
	r.run(5 * time.Second)
	r.cut = false
	r.run(10 * time.Second)
	r.expect("prepare start close seal lease_expired")
	r.finishHeld(OpStart, nil)
	r.run(time.Second)
	r.expect("prepare start")
}

func TestCrashesBackOff(t *testing.T) {
	r := servingRig(t, usual)
	for _, pause := range []int{250, 500, 1000, 2000, 4000, 8000, 16000, 30000, 30000} {
		r.observe(Exited)
		r.run(time.Duration(pause)*time.Millisecond - beat)
		r.expect("close seal workload_crashed release prepare")
		r.run(3 * beat)
		r.expect("start")
	}
	r.run(ranWell)
	r.observe(Exited)
	r.run(cluster.FirstPause + 3*beat)
	r.expect("close seal workload_crashed release prepare start")
}

func TestUnhealthyCopyStaysUntilAnotherNodeCanTakeOver(t *testing.T) {
	r := servingRig(t, usual)
	r.observe(Unhealthy)
	r.run(10 * time.Second)
	r.expect("")
	r.otherAble = true
	r.run(usual.Renew)
	r.expect("terminate close seal workload_unhealthy release prepare")
}

func TestRestartedDaemonKeepsALiveCopyAndKillsAnyOther(t *testing.T) {
	r := servingRig(t, usual)
	token := r.pinned.Token
	r.pause(time.Second)
	r.restart(Found{Policy: "web", Workload: "one", Lease: r.pinned, Running: true})
	r.run(time.Minute)
	r.expect("watch")
	if r.pinned.Token != token || r.pinned.Deadline <= r.now.Boot {
		t.Fatalf("the lease is now %+v", r.pinned)
	}

	r.pause(usual.Term)
	r.restart(Found{Policy: "web", Workload: "one", Lease: r.pinned, Running: true})
	r.expect("close seal lease_expired release prepare")
}

func TestHolderRunsItsOldWorkloadUntilItIsHandedOff(t *testing.T) {
	r := servingRig(t, usual)
	r.sign(func(m *cluster.Manifest) { m.Workload = "two" })
	r.run(time.Minute)
	r.expect("")
	r.sign(func(m *cluster.Manifest) { m.Handoffs = []cluster.Handoff{{Token: r.pinned.Token, To: me}} })
	r.run(time.Minute)
	r.expect("terminate close seal handoff release prepare start")
}

func TestModesChangeUnderARunningCopy(t *testing.T) {
	r := servingRig(t, usual)
	enter := func(mode lease.Mode) {
		r.sign(func(m *cluster.Manifest) {
			c := &m.Lease
			c.Generation, c.Mode = c.Generation+1, mode
			c.Assigned = []lease.Assignment{{Holder: r.self, Token: r.pinned.Token}}
			if mode == lease.ModeBootstrapping {
				c.Since = c.Generation
			}
		})
		r.run(time.Minute)
	}
	enter(lease.ModeClosing)
	r.expect("disarm")
	enter(lease.ModeLegacy)
	enter(lease.ModeBootstrapping)
	r.expect("arm publish")
	enter(lease.ModeLease)
	r.expect("")
}

func TestLegacyAssignmentFromAnotherBootStartsNothing(t *testing.T) {
	r := newRig(t, usual)
	r.cut = true
	for boot, want := range []string{"prepare", "start"} {
		r.sign(func(m *cluster.Manifest) {
			m.Lease.Generation, m.Lease.Mode = 2, lease.ModeLegacy
			m.Lease.Assigned = []lease.Assignment{{Holder: lease.Holder{Node: me, Boot: lease.BootID(boot)}, Token: 1}}
		})
		r.run(time.Minute)
		r.expect(want)
	}
}

func TestWindows(t *testing.T) {
	r := newRig(t, patient)
	r.cut = true
	r.sign(func(m *cluster.Manifest) { m.Lease.Candidates = []lease.NodeID{other, relay} })
	notice := func(from lease.NodeID, token lease.Ballot, stampAge time.Duration) map[lease.NodeID]time.Duration {
		holder := lease.Holder{Node: from, Boot: 1}
		r.windows = nil
		r.Receive(r.now, lease.Peer{Holder: holder}, []lease.Message{{
			Kind: lease.KindNotice, Slot: lease.Slot{Policy: "web"}, Holding: lease.Holding{Holder: holder, Token: token},
			Asker: 1, Sent: r.now.Boot.Add(-stampAge), Hold: patient.Term,
		}})
		r.carryOut()
		open := map[lease.NodeID]time.Duration{}
		for _, w := range r.windows {
			open[w.Node] = max(0, w.Until.Sub(r.now.Boot))
		}
		return open
	}
	if got := notice(other, 5, patient.Term); len(got) != 0 {
		t.Errorf("a notice that is a term late did %v", got)
	}
	if got := notice(other, 5, patient.Term-time.Second); got[other] != time.Second {
		t.Errorf("a late notice gave %v, want the rest of the term from its stamp", got)
	}
	if got := notice(other, 5, 0); got[other] != silenceLimit {
		t.Errorf("a fresh notice gave %v, want %v", got, silenceLimit)
	}
	if got := notice(relay, 6, 0); len(got) != 2 || got[other] != 0 || got[relay] == 0 {
		t.Errorf("a higher token did %v, want the lower one closed", got)
	}
	for _, lower := range []lease.Ballot{5, 0} {
		if got := notice(other, lower, 0); len(got) != 1 || got[other] != 0 {
			t.Errorf("token %d did %v beside a higher one", lower, got)
		}
	}
}
