package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func withData(how opening, n int) layout {
	l := withVolume(api.DriverReservation, planned(hosts(n, ordinary)))
	l.opening = how
	return l
}

// own waits until the first version has proved itself. The owner repeats no apply.
func (s rig) own() (*owner, copyOn) {
	s.await("the first version is ready", func() bool { return s.policies[0].kept[0].writes > 0 && !s.manifest().Data.OnTrial })
	return s.signer.(*owner), s.serving(s.hold(), s.layout.nodes()...)
}

func (s rig) manifest() *cluster.Manifest { return s.policies[0].signed }

func (s rig) apply(o *owner) {
	s.await("the apply is accepted", func() bool { return o.c.planner != nil && o.apply() == nil })
}

func (s rig) refuses(o *owner, code api.Code) {
	err := o.apply()
	s.require(api.CodeOf(err) == code, "the apply ends with %v", err)
}

// giveVolume applies a volume and three candidates, of which n1 is the last.
func (s rig) giveVolume(o *owner, withPath bool) {
	o.setVolume(withPath)
	o.setCandidates(ids{3, 2, 1})
	s.apply(o)
}

// servesWanted waits until the owner's version acknowledges a write where the owner wants the data.
func (s rig) servesWanted(o *owner) *host {
	p := s.policies[0]
	kept, before := &p.kept[0], p.kept[0].writes
	s.await("the wanted version writes", func() bool {
		return kept.writes > before && kept.version == p.versions[o.wanted.Image].number && (kept.device == nil) == (o.wanted.Volume == nil)
	})
	return kept.host
}

func (s rig) deafen(id lease.NodeID) (mend func()) { return withholdManifests(s.world, s.node(id)) }

// atSigning acts once, just before the first manifest that matches is published.
func (s rig) atSigning(o *owner, match func(cluster.Manifest) bool, action func()) {
	done := false
	o.c.crashAt = func(out plan.Output) crashPoint {
		if !done && slices.ContainsFunc(out.Manifests, match) {
			done = true
			action()
		}
		return noCrash
	}
	s.until(s.signer.patience(), ms, "the manifest is signed", func() bool { return done })
}

func (s rig) folderIs(state folderState) func() bool {
	return func() bool {
		return slices.ContainsFunc(s.policies[0].meant().folders[:], func(f folder) bool { return f.state == state })
	}
}

func TestLocalDataMovesOntoAVolumeWhateverFailsAtEachStep(t *testing.T) {
	steps := []func(rig) bool{
		func(s rig) bool { return s.placement(1).process == nil || s.placement(1).process.stopping },
		func(s rig) bool { return s.placement(1).doing(agent.OpMount) },
		func(s rig) bool { return s.folderIs(halfFilled)() },
		func(s rig) bool { return s.folderIs(filled)() },
		func(s rig) bool { return s.manifest().Data.Filesystem != "" },
		func(s rig) bool { return s.folderIs(served)() },
	}
	for name, fault := range map[string]func(rig, *owner){
		"daemon":     func(s rig, _ *owner) { s.restart(1) },
		"host":       func(s rig, _ *owner) { s.lasting(s.hold(), cutPower(s.world, s.node(1))) },
		"controller": func(_ rig, o *owner) { o.c.crash() },
		"storage": func(s rig, _ *owner) {
			s.lasting(s.hold(), counted(func(h *host) *int { return &h.storageHung })(s.world, s.node(1)))
			s.after(s.hold()/2, func() { s.restart(1) })
		},
	} {
		for i, reached := range steps {
			t.Run(fmt.Sprintf("%s at step %d", name, i), func(t *testing.T) {
				play(t, 2, withData(oneCandidate, 3), func(s rig) {
					o, _ := s.own()
					s.giveVolume(o, i%2 == 1)
					s.until(s.signer.patience(), ms/2, "the step has come", func() bool { return reached(s) || s.policies[0].kept[0].device != nil })
					fault(s, o)
					s.healed = true
					s.await("the policy is under leases", o.settled)
					first := s.servesWanted(o)
					first.powerOff()
					s.require(s.servesWanted(o) != first, "the copy has not moved")
				})
			})
		}
	}
}

func TestIntakeThatWasNotRecordedLeavesTheDataAtHome(t *testing.T) {
	play(t, 3, withData(oneCandidate, 3), func(s rig) {
		o, _ := s.own()
		local := o.wanted
		s.giveVolume(o, false)
		s.until(s.signer.patience(), ms/2, "n1 is copying", s.folderIs(halfFilled))
		mend := s.deafen(1)
		s.wait(s.hold())
		s.require(s.folderIs(filled)(), "the copying has not ended")
		o.wanted = local
		s.apply(o)
		s.await("the volume is taken away", func() bool { return s.manifest().Policy.Volume == nil })
		mend()
		s.servesWanted(o)
	})
}

func TestRolloutStartsNothingOnAnotherDisk(t *testing.T) {
	play(t, 3, withData(carryingVolume, 3), func(s rig) {
		o, holder := s.own()
		for _, h := range s.hosts {
			h.misnamed++
		}
		o.release(flawless)
		s.apply(o)
		s.await("the other disks have been refused", func() bool { return s.stats[WrongDisks] > 1 })
		holder.host.misnamed--
		s.healed = true
		s.servesWanted(o)
	})
}

func TestNewcomersAreNoRivalsOfAHostWithLocalData(t *testing.T) {
	play(t, 3, withData(onlyHost, 3), func(s rig) {
		o, holder := s.own()
		o.join()
		o.join()
		s.keeps(holder, 3*s.hold())
		s.refuses(o, api.CodeLocalData)
		mend := isolate(s.world, holder.host)
		s.restart(1)
		s.keeps(holder, 5*s.hold())
		mend()

		// It also starts again with no controller.
		o.c.planner = nil
		holder.host.powerOff()
		s.wait(3 * s.hold())
		holder.host.powerOn()
		s.require(s.servesWanted(o) == holder.host, "the copy has moved")
	})
}

func TestUpgradeKeepsLocalDataOnItsNode(t *testing.T) {
	play(t, 10, withData(upgraded, 3), func(s rig) {
		o, home := s.signer.(*owner), s.policies[0].localHost()
		s.require(home != nil, "nothing was written before the upgrade")
		home.powerOff()
		s.wait(3 * s.hold())
		o.order("start", o.c.planner.Start, "p1")
		s.wait(3 * s.hold())
		home.powerOn()
		s.require(s.servesWanted(o) == home, "the copy has moved")
	})
}

// witnessed has the candidates n1 and n2, with a volume, and the witness n3.
func witnessed() layout {
	l := withData(volumeWithPath, 3)
	l.config().Candidates = ids{1, 2}
	return l
}

// n1 wins the slot under the old manifest, and gets the new one before its containers are made.
func TestNodesThatMissedARolloutStartNoOldVersion(t *testing.T) {
	play(t, 3, witnessed(), func(s rig) {
		o, holder := s.own()
		s.node(2).powerOff()
		holder.host.runtimeHung++
		holder.exit()
		s.await("n1 has won again", func() bool { return len(s.policies[0].history) > 1 })
		s.node(2).powerOn()
		s.wait(s.hold())
		mends := []func(){s.deafen(2), s.deafen(3)}
		o.release(flawless)
		s.apply(o)
		s.await("n1 has the new manifest", func() bool { return holder.host.daemon.manifests[0].Policy.Image == image(2) })
		holder.host.runtimeHung--
		holder.host.unblock()
		s.wait(2 * s.hold())
		holder.host.powerOff()
		s.wait(5 * s.hold())
		for _, mend := range mends {
			mend()
		}
		holder.host.powerOn()
		s.healed = true
		s.servesWanted(o)
	})
}

// The controller rolls back without n2's word, since the old copy still serves.
func TestNodeThatMissedARollbackStartsNoNewVersion(t *testing.T) {
	play(t, 3, witnessed(), func(s rig) {
		o, holder := s.own()
		o.release(cannotBePulled)
		s.apply(o)
		var mend func()
		s.atSigning(o, func(m cluster.Manifest) bool { return m.Data.Halted }, func() { mend = s.deafen(2) })
		s.await("it is rolled back", func() bool { return s.node(3).daemon.manifests[0].Policy.Image == image(1) })
		s.policies[0].versions[image(2)] = version{number: 2, overrides: 2}
		holder.host.powerOff()
		s.wait(30 * time.Second)
		mend()
		o.wanted.Image = image(1)
		s.servesWanted(o)
	})
}

func TestVersionThatStartedIsNotRolledBack(t *testing.T) {
	for _, how := range []opening{oneCandidate, carryingVolume} {
		for _, f := range []flaw{crashes, isNeverReady} {
			play(t, 2, withData(how, 3), func(s rig) {
				o, _ := s.own()
				o.release(f)
				s.apply(o)
				s.servesWanted(o)
				s.wait(2 * time.Minute)
				s.require(s.manifest().Policy.Image == o.wanted.Image && !s.manifest().Data.Halted, "the new version is not left in force")
				o.wanted.Image = image(1)
				s.apply(o)
				s.servesWanted(o)
			})
		}
	}
}

func TestVersionIsNotRolledBackOnceTheNodeThatStartedItHasLeft(t *testing.T) {
	play(t, 3, withData(carryingVolume, 4), func(s rig) {
		o, _ := s.own()
		o.release(crashes)
		s.apply(o)
		tried := s.servesWanted(o)
		// Nobody else gets as far as a start.
		s.policies[0].versions[image(2)] = version{number: 2, overrides: 2, flaw: cannotStart}
		s.await("the node is off the roster", func() bool { o.remove(tried); return tried.removed })
		tried.powerOff()
		s.wait(2 * time.Minute)
		s.require(s.manifest().Policy.Image == image(2) && !s.manifest().Data.Halted, "the new version is not left in force")
	})
}

func TestRolloutThatAlsoChangesTheCandidatesIsRolledBack(t *testing.T) {
	play(t, 3, withData(carryingVolume, 4), func(s rig) {
		o, holder := s.own()
		o.release(cannotStart)
		o.setCandidates(slices.DeleteFunc(s.layout.nodes(), func(id lease.NodeID) bool { return id == holder.host.id }))
		s.apply(o)
		s.await("the old copy is gone", func() bool { return holder.process == nil })
		o.wanted.Image = image(1)
		s.servesWanted(o)
	})
}

// The version could start after all, and the rollback is slow to arrive.
func TestVersionThatNeverStartedStaysSoUntilItIsRolledBack(t *testing.T) {
	play(t, 3, withData(oneCandidate, 3), func(s rig) {
		o, _ := s.own()
		o.release(cannotStart)
		s.apply(o)
		s.await("the rollout has begun", func() bool { return s.manifest().Policy.Image == image(2) })
		var mend func()
		s.atSigning(o, func(m cluster.Manifest) bool { return m.Policy.Image == image(1) }, func() { mend = s.deafen(1) })
		s.policies[0].versions[image(2)] = version{number: 2, overrides: 2}
		s.wait(10 * time.Second)
		mend()
		o.wanted.Image = image(1)
		s.servesWanted(o)
	})
}

// rollBackFromVolume has a version that cannot start fail once the data is on the
// volume. By then n1 has failed so often that another node has the slot.
func (s rig) rollBackFromVolume(o *owner) {
	o.release(cannotStart)
	s.giveVolume(o, false)
	s.await("the intake is recorded", func() bool { return s.manifest().Data.Filesystem != "" })
	var mend func()
	s.atSigning(o, func(m cluster.Manifest) bool { return m.Data.Halted }, func() { mend = s.deafen(2) })
	away := func() bool { named, _ := s.manifest().Lease.Assignment(0); return named.Node > 1 }
	s.await("another node has the slot", away)
	mend()
	s.atSigning(o, func(m cluster.Manifest) bool { return m.Policy.Volume == nil }, func() {})
	s.require(away(), "the slot is back on n1")
}

func TestRollbackFromAVolumeStartsOnlyAtHome(t *testing.T) {
	for _, again := range []bool{false, true} {
		play(t, 3, withData(oneCandidate, 3), func(s rig) {
			o, _ := s.own()
			local := o.wanted
			s.rollBackFromVolume(o)
			if !again {
				o.wanted = local
				s.servesWanted(o)
				return
			}
			o.release(flawless)
			s.apply(o)
			s.servesWanted(o)
		})
	}
}
