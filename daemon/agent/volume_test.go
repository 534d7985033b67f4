package agent

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// diskRig returns a rig with a volume that has had a second to start, with the given commands held.
func diskRig(t *testing.T, onLoss string, hold ...Op) *rig {
	r := newRig(t, usual)
	r.sign(func(m *cluster.Manifest) { m.Policy.Volume = &api.Volume{OnDiskLoss: onLoss} })
	r.hold = hold
	r.run(time.Second)
	return r
}

func mountedRig(t *testing.T, onLoss string, hold ...Op) *rig {
	r := diskRig(t, onLoss, hold...)
	r.expect("prepare attach mount fill watch-disk start")
	r.observe(Ready)
	return r
}

func (r *rig) observeDisk(seen DiskNews) {
	r.ObserveDisk(r.now, "web", r.copy, seen, "")
	r.carryOut()
}

func (r *rig) stopPolicy() { r.sign(func(m *cluster.Manifest) { m.Stopped = true }) }

func (r *rig) expectChecks(app, instance bool) {
	r.t.Helper()
	if r.Serves("web") != app || r.Fit() != instance {
		r.t.Fatalf("app %v and instance %v, want %v and %v", r.Serves("web"), r.Fit(), app, instance)
	}
}

func TestAStopReversesTheOrderOfTheDisk(t *testing.T) {
	r := mountedRig(t, api.LossRelease, OpDetach)
	r.stopPolicy()
	r.run(10 * time.Second)
	r.expect("terminate close seal unmount detach")
	r.finishHeld(OpDetach, errors.New("the storage does not answer"))
	r.expect("stopped release prepare")
}

func TestASlowAttachRunsUnderARenewedLease(t *testing.T) {
	r := diskRig(t, api.LossRelease, OpAttach)
	token := r.pinned.Token
	r.run(4 * time.Minute)
	r.expect("prepare attach")
	if state := r.Report(r.now)["web"].Placement.State; state != api.PlacementWaitingForDisk || r.pinned.Deadline <= r.now.Boot {
		t.Fatalf("it is %s with the lease %+v", state, r.pinned)
	}
	r.expectChecks(false, true)
	r.finishHeld(OpAttach, nil)
	r.run(time.Second)
	r.expect("mount fill watch-disk start")
	if r.pinned.Token != token {
		t.Fatal("the token changed")
	}
}

func TestNothingIsMountedUnlessAMajorityAnswersAfterTheAttach(t *testing.T) {
	r := diskRig(t, api.LossRelease, OpAttach)
	r.cut = true
	r.finishHeld(OpAttach, nil)
	r.run(5 * time.Second)
	r.expect("prepare attach close seal unmount discard detach lease_expired prepare")
}

func TestAFailedMountStartsNothing(t *testing.T) {
	r := diskRig(t, api.LossReboot, OpMount)
	r.finishHeld(OpMount, errors.New("no file system"))
	r.expect("prepare attach mount close seal unmount detach disk_failed release prepare")
	if fault := r.Report(r.now)["web"].Placement.Fault; fault.Message != "no file system" {
		t.Fatalf("the fault is %+v", fault)
	}
}

func TestAnUnconfirmedUnmountReleasesNothing(t *testing.T) {
	r := mountedRig(t, api.LossRelease, OpUnmount)
	r.observe(Exited)
	r.Done(r.now, r.held[OpUnmount], errors.New("busy"))
	r.run(20 * time.Second)
	r.expect("close seal unmount seal unmount discard")
	r.expectChecks(false, false)
	if vote := r.voter.Votes(r.now, "web")[0]; vote.Left > 0 {
		t.Fatalf("the lease is still renewed: %+v", vote)
	}
	r.finishHeld(OpUnmount, nil)
	r.expect("detach workload_crashed prepare")
}

func TestAnUnmountHasTimeForAsLongAsItsFlushGetsOn(t *testing.T) {
	r := mountedRig(t, api.LossRelease, OpUnmount)
	r.observe(Exited)
	for range 20 {
		r.run(time.Second)
		r.Flushing(r.now, "web", r.held[OpUnmount].Copy)
	}
	r.expect("close seal unmount")
	if vote := r.voter.Votes(r.now, "web")[0]; vote.Left == 0 {
		t.Fatalf("the lease has run out: %+v", vote)
	}
	r.run(5 * time.Second)
	r.expect("discard")
}

func TestALostLeaseDiscardsWhatIsUnwritten(t *testing.T) {
	r := mountedRig(t, api.LossReboot)
	r.cut = true
	r.run(5 * time.Second)
	r.expect("close seal discard unmount detach lease_expired prepare")
}

func TestALostDiskStopsUnmountsReleasesAndThenHalts(t *testing.T) {
	for onLoss, halt := range map[string]string{api.LossRelease: "", api.LossReboot: " power-reboot", api.LossPoweroff: " power-poweroff"} {
		r := mountedRig(t, onLoss)
		r.expectChecks(true, true)
		r.observeDisk(DiskFailing)
		r.expectChecks(false, false)
		r.expect("")
		r.observeDisk(DiskLost)
		r.expect("close seal discard unmount detach disk_lost release prepare" + halt)
	}
}

func TestAHostThatCannotUnmountALostDiskStillHalts(t *testing.T) {
	r := mountedRig(t, api.LossReboot, OpUnmount)
	r.observeDisk(DiskLost)
	r.run(10 * time.Second)
	r.expect("close seal discard unmount power-reboot")
}

func TestACopyThatDiesOfItsDiskIsNotBlamed(t *testing.T) {
	r := mountedRig(t, api.LossRelease, OpUnmount)
	r.observe(Exited)
	r.observeDisk(DiskLost)
	r.finishHeld(OpUnmount, nil)
	r.expect("close seal unmount discard detach disk_lost release prepare")
}

func TestAFullDiskIsHandedOverOnceAndHaltsNothing(t *testing.T) {
	r := mountedRig(t, api.LossReboot)
	r.otherAble = true
	r.observeDisk(DiskFull)
	r.run(time.Second)
	r.expect("")
	r.expectChecks(false, true)
	r.observeDisk(DiskFilled)
	r.expect("terminate close seal unmount detach disk_full release prepare")
}

func TestARestartKeepsAMountOnlyUnderALiveLease(t *testing.T) {
	r := mountedRig(t, api.LossRelease)
	r.restart(Found{Policy: "web", Workload: "one", Lease: r.pinned, Running: true, Disk: true, Mounted: true})
	r.run(5 * time.Second)
	r.expect("watch watch-disk")

	r.cut = true
	r.restart(Found{Policy: "web", Workload: "one", Disk: true, Mounted: true})
	r.expect("discard close seal unmount detach lease_expired prepare")
}

// restartInAttach has a new daemon find an attach that the last one had begun.
func restartInAttach(t *testing.T, change func(*rig, *Found)) *rig {
	r := diskRig(t, api.LossRelease, OpAttach)
	r.expect("prepare attach")
	found := Found{Policy: "web", Workload: "one", Lease: r.pinned, Disk: true}
	r.hold, r.otherAble = nil, true
	change(r, &found)
	r.restart(found)
	return r
}

func TestARestartDuringAnAttachKeepsTheSlotAndAttachesAgain(t *testing.T) {
	var token lease.Ballot
	// A new daemon has yet to hear from the runtime.
	r := restartInAttach(t, func(r *rig, f *Found) { r.runtimeHung, token = true, f.Lease.Token })
	r.run(time.Second)
	r.expect("")
	r.runtimeHung = false
	r.run(time.Minute)
	r.expect("attach mount fill watch-disk start")
	if r.pinned.Token != token {
		t.Fatalf("the token %v became %v", token, r.pinned.Token)
	}
}

func TestAnAttachThatCannotGoOnAfterARestartIsUndone(t *testing.T) {
	for want, change := range map[api.Code]func(*rig, *Found){
		api.CodeLeaseExpired:   func(r *rig, _ *Found) { r.pause(usual.Term) },
		api.CodeStopped:        func(r *rig, _ *Found) { r.manifest.Stopped = true },
		api.CodeRuntimeMissing: func(r *rig, _ *Found) { r.runtimeHung = true },
		api.CodeStartFailed:    func(r *rig, _ *Found) { r.manifest.Workload = "two" },
		api.CodeCrashed:        func(_ *rig, f *Found) { f.Mounted = true },
	} {
		t.Run(string(want), func(t *testing.T) {
			r := restartInAttach(t, change)
			for end := r.now.Boot.Add(time.Minute); len(r.steps) == 0 && r.now.Boot < end; {
				r.run(beat)
			}
			r.steps = slices.DeleteFunc(r.steps, func(step string) bool { return step == "prepare" || step == "discard" })
			r.expect("close seal unmount detach " + string(want) + " release")
		})
	}
}

func TestADiskIsTakenOnlyOnARoundThatWasSentSinceAsking(t *testing.T) {
	r := diskRig(t, api.LossRelease, OpAttach)
	confirmed := func(since lease.Time) bool { return r.Confirmed(r.now, "web", r.copy, since) }
	since := r.now.Boot
	if confirmed(since) {
		t.Fatal("an earlier round counts")
	}
	if r.run(beat); !confirmed(since) {
		t.Fatal("no round was sent at once")
	}
	// The clock shows a live lease, as it does after it has stood still.
	r.cut, since = true, r.now.Boot
	for range 2 * usual.Term / beat {
		if r.run(beat); confirmed(since) {
			t.Fatal("no majority has answered")
		}
	}
}

// coldRig has this node and the other as candidates, and the relay as a cold standby.
func coldRig(t *testing.T) *rig {
	r := newRig(t, usual)
	r.SetRoster(&cluster.Roster{Members: []cluster.Member{{ID: me, Name: "me"}, {ID: other, Name: "other"}, {ID: relay, Name: "spare"}}})
	r.sign(func(m *cluster.Manifest) {
		m.Lease.Candidates = []lease.NodeID{me, other, relay}
		m.Policy.ColdStandby = &api.ColdStandby{
			Nodes: []string{"spare"}, ResetFailed: true, StartAfter: api.Duration(5 * time.Second), StopAfter: api.Duration(time.Minute),
		}
	})
	return r
}

func (r *rig) runHearingSpare(d time.Duration) {
	for range d / beat {
		r.Receive(r.now, lease.Peer{Holder: lease.Holder{Node: relay, Boot: 1}}, nil)
		r.run(beat)
	}
}

func (r *rig) becomeWitness() {
	r.sign(func(m *cluster.Manifest) {
		m.Lease.Generation++
		m.Lease.Candidates, m.Lease.Voters = []lease.NodeID{other, relay}, []lease.NodeID{other, relay, me}
	})
	r.steps = nil
}

func TestAVoterStartsTheStandbyOnlyWhenNoCandidateIsUp(t *testing.T) {
	r := coldRig(t)
	r.becomeWitness()
	r.otherAble = true
	r.run(time.Minute)
	r.cut = true
	r.run(5 * time.Second)
	r.expect("")
	r.run(time.Minute)
	r.expect("power-start")
	r.run(90 * time.Second)
	r.expect("power-start")

	r.stopPolicy()
	r.run(5 * time.Minute)
	r.expect("")
}

func TestACandidateStartsTheStandbyWhoseVoteItLacks(t *testing.T) {
	r := coldRig(t)
	r.cut = true
	r.sign(func(m *cluster.Manifest) {
		m.Lease.Generation++
		m.Lease.Voters = []lease.NodeID{me, relay, other}
	})
	r.run(10 * time.Second)
	r.expect("prepare power-start")
}

func TestTheHolderStopsAStandbyThatItCanSpare(t *testing.T) {
	r := coldRig(t)
	r.runHearingSpare(2 * time.Minute)
	r.expect("prepare start")
	r.observe(Ready)
	r.runHearingSpare(59 * time.Second)
	r.expect("")
	r.runHearingSpare(2 * time.Second)
	r.expect("power-stop")
}

func TestOnlyAHolderThatServesResetsAHostThatIsStillSilent(t *testing.T) {
	const formerCandidate lease.NodeID = 9
	for silent, want := range map[lease.NodeID]string{relay: "power-reset", other: "", formerCandidate: ""} {
		r := coldRig(t)
		r.hold = []Op{OpStart}
		r.run(time.Second)
		r.byName["web"].copy.failed = silent
		r.run(time.Second)
		r.expect("prepare start")
		r.finishHeld(OpStart, nil)
		r.run(5 * time.Second)
		r.expect(want)
	}
}

func TestACopyOnTrialIsNotHandedOverBeforeItHasBeenReady(t *testing.T) {
	r := newRig(t, usual)
	r.otherAble = true
	r.sign(func(m *cluster.Manifest) { m.Data.OnTrial = true })
	r.run(2 * time.Second)
	r.expect("prepare start")
	r.observe(Unhealthy)
	r.run(time.Minute)
	r.expect("")
	r.observe(Ready)
	r.observe(Unhealthy)
	r.expect("terminate close seal workload_unhealthy release prepare")
}
