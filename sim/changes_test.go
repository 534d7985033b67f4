package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// planned gives a layout to the real planner, which makes voters of the candidates.
func planned(l layout) layout {
	l.planned, l.config().Candidates = true, ids{1, 2, 3}
	return l
}

// operate waits for the first copy, and returns an operator who repeats each
// command until it has taken effect.
func (s rig) operate() (*operator, copyOn) {
	o := s.signer.(*operator)
	s.healed = true
	s.await("the policy is applied", o.settled)
	holder := s.serving(2*s.hold(), 1, 2, 3)
	s.keeps(holder, s.hold())
	s.require(holder.host.id == 1, "the first holder is %s", holder.host.name)
	return o, holder
}

func (s rig) await(what string, condition func() bool) {
	s.until(s.signer.patience(), s.layout.timings[0].Renew/2, what, condition)
}

func (s rig) inMode(mode lease.Mode) func() bool {
	return func() bool { return s.policies[0].signed.Lease.Mode == mode }
}

func TestVotersAndTimingChangeWhileTheHolderIsCutOff(t *testing.T) {
	for _, voters := range []ids{{1, 2, 3}, {2, 4, 5}, {4, 5, 6}} {
		for _, timings := range [][]lease.Timing{{patient, fast}, {fast, patient}} {
			l := hosts(6, timings...)
			l.config().Candidates = ids{1, 4}
			play(t, 3, l, func(s rig) {
				isolate(s.world, s.settled().host)
				s.signer.(*script).change(s.policies[0], voters, timings[1])
				next := s.serving(3*s.hold(), 4)
				s.await("the change ends", s.signer.settled)
				s.keeps(next, timings[1].Hold())
			})
		}
	}
}

func TestPlannerChangesVotersAndTimingWhileTheHolderIsCutOff(t *testing.T) {
	play(t, 3, planned(hosts(6, patient, ordinary)), func(s rig) {
		o, holder := s.operate()
		isolate(s.world, holder.host)
		o.setCandidates(ids{4, 5, 6})
		o.setTiming(ordinary)
		s.await("the change ends", o.settled)
		s.serving(s.signer.patience(), 4, 5, 6)
	})
}

// n1 and n2 were a majority. n1 never heard of the change, and n2 has either
// its tombstone or, wiped, another key: then it is n6.
func TestRemovedVotersWinNothing(t *testing.T) {
	l := hosts(6, ordinary)
	l.config().Candidates = ids{4, 1}
	for _, companion := range (ids{2, 6}) {
		play(t, 10, l, func(s rig) {
			holder, outdated := s.settled(), s.node(1)
			outdated.offline++
			for i := range outdated.daemon.nextPull {
				outdated.daemon.nextPull[i] = never
			}
			mend := s.split(1, 6)
			s.node(6).offline++
			s.signer.(*script).change(s.policies[0], ids{3, 4, 5}, ordinary)
			s.await("the change ends", s.signer.settled)
			mend()
			s.split(1, companion)
			s.keeps(holder, 5*s.hold())
			s.require(outdated.daemon.manifests[0].Lease.Generation == 1, "n1 has heard of the change")
			s.require(s.stats[Holdings] == 1, "%d holdings", s.stats[Holdings])
		})
	}
}

func TestTokensRiseWhenAPolicyIsMadeAgain(t *testing.T) {
	t.Run("with voters that never saw it", func(t *testing.T) {
		play(t, 10, hosts(6, ordinary), func(s rig) {
			first := s.settled()
			isolate(s.world, first.host)
			s.signer.(*script).remake(s.policies[0], ids{4, 5, 6}, ordinary)
			second := s.serving(4*s.hold(), 2)
			s.require(second.token > first.token && s.stats[Remakes] == 1, "token %v follows %v", second.token, first.token)
		})
	})
	t.Run("by the planner", func(t *testing.T) {
		play(t, 10, planned(hosts(6, ordinary)), func(s rig) {
			o, first := s.operate()
			o.insists = false
			o.order("delete", o.c.planner.Delete, "p1")
			s.await("the copy is gone", func() bool { return first.process == nil })
			o.c.crash()
			o.setCandidates(ids{4, 5, 6})
			o.insists = true
			second := s.serving(s.signer.patience(), 4, 5, 6)
			s.require(second.token > first.token, "token %v follows %v", second.token, first.token)
		})
	})
}

// The voters keep the slot for a copy that has no deadline, however long it is silent.
func TestEnteringKeepsTheSlotForACutOffLegacyCopy(t *testing.T) {
	play(t, 5, planned(hosts(3, ordinary)), func(s rig) {
		o, holder := s.operate()
		setLeases(o, false)
		s.await("the policy has closed", s.inMode(lease.ModeLegacy))
		mend := s.split(1)
		setLeases(o, true)
		s.await("it is entering", s.inMode(lease.ModeBootstrapping))
		s.wait(3 * s.hold())
		mend()
		s.await("it has entered", o.settled)
		s.require(holder.process == holder.run && !holder.run.stopping, "the copy was stopped")
	})
}

// A holder that only its own voter has confirmed stays under its deadline.
func TestClosingHolderNeedsAMajoritysConfirmation(t *testing.T) {
	play(t, 5, planned(hosts(3, ordinary)), func(s rig) {
		o, holder := s.operate()
		o.c.beforeStep = func() {}
		o.c.settings.Settle = ms
		o.c.crashAt = func(out plan.Output) crashPoint {
			if len(out.Manifests) > 0 && len(out.Manifests[0].Lease.Assigned) > 0 && holder.host.offline == 0 {
				// The manifest still reaches it, and nothing does after that.
				s.split(1)
				s.after(0, func() { holder.host.offline++ })
			}
			return noCrash
		}
		setLeases(o, false)
		s.await("the policy has closed", s.inMode(lease.ModeLegacy))
		s.require(s.vote(1).Confirmed, "n1 never confirmed itself")
		s.serving(s.signer.patience(), 2, 3)
	})
}

func setLeases(o *operator, on bool) {
	o.c.settings.NoLeases = !on
	o.c.crash()
}

// Each change is played once to count the planner's steps, and then again with
// a crash at each point of each step.
func TestControllerDiesAtEachStep(t *testing.T) {
	for name, change := range map[string]func(rig, *operator){
		"voters and timing": func(s rig, o *operator) {
			o.setCandidates(ids{1, 4, 5})
			o.setTiming(s.layout.timings[1])
			s.await("the change ends", o.settled)
			s.require(s.stats[JointChanges] > 0, "there was no joint manifest")
		},
		"closing and entering": func(s rig, o *operator) {
			setLeases(o, false)
			s.await("the policy has closed", s.inMode(lease.ModeLegacy))
			setLeases(o, true)
			s.await("it has entered", o.settled)
		},
		"disable and start": func(s rig, o *operator) {
			o.c.beforeStep = func() { _, _ = o.c.planner.Disable(o.c.clock(), "p1") }
			s.await("the policy has closed", s.inMode(lease.ModeLegacy))
			o.c.beforeStep = o.pursue
			s.await("it has entered", o.settled)
		},
	} {
		t.Run(name, func(t *testing.T) {
			steps := 0
			run := func(t *testing.T, step int, point crashPoint) {
				play(t, 1, planned(hosts(5, ordinary, lease.Timing{Renew: 100 * ms, Term: 1500 * ms, Margin: 100 * ms})), func(s rig) {
					o, holder := s.operate()
					steps = 0
					o.c.crashAt = func(plan.Output) crashPoint {
						if steps++; steps == step {
							return point
						}
						return noCrash
					}
					change(s, o)
					s.wait(2*s.hold() + time.Second)
					s.require(steps >= step, "the planner took only %d steps", steps)
					s.require(holder.process == holder.run && holder.serves() && holder.lease.Deadline != lease.Forever, "the copy does not serve on under a lease")
				})
			}
			run(t, 0, noCrash)
			for step := range steps {
				for point, when := range map[crashPoint]string{beforeSaving: "before saving", beforePublishing: "before publishing", afterPublishing: "after publishing"} {
					t.Run(fmt.Sprintf("step %d %s", step+1, when), func(t *testing.T) { run(t, step+1, point) })
				}
			}
		})
	}
}

// n4 and n5 are about to be most of the new voters, and neither will take the
// holder's ballot: a rival's give-back has barred it, or an older holding's hold runs.
func TestIncomingVotersThatRefuseTheHolderAreWonOver(t *testing.T) {
	l := hosts(5, ordinary)
	for _, kind := range []lease.Kind{lease.KindRelease, lease.KindClaim} {
		play(t, 5, l, func(s rig) {
			holder := s.settled()
			s.edit(func(m *cluster.Manifest) { m.Handoffs = []cluster.Handoff{{Token: holder.token, To: 2}} })
			holder = s.serving(s.hold(), 2)
			old := lease.Message{Kind: kind, Generation: 1, Ballot: holder.token, Hold: patient.Hold()}
			if kind == lease.KindClaim {
				old.Ballot--
			}
			old.Holding.Token = old.Ballot
			s.say(1, 4, old)
			s.say(1, 5, old)
			s.wait(10 * ms)
			s.signer.(*script).change(s.policies[0], ids{2, 4, 5}, ordinary)
			s.await("the change ends", s.signer.settled)
			s.keeps(holder, s.hold())
		})
	}
}

// The planner names a slot's holder, and then hears that it has moved to another.
func TestClosingKeepsACopyWhoseNodeIsAlsoNamedForASlotThatItLeft(t *testing.T) {
	l := hosts(3, ordinary)
	l.config().Slots = 2
	play(t, 5, l, func(s rig) {
		holder := s.serving(s.hold(), 2)
		s.edit(func(m *cluster.Manifest) {
			self := lease.Holder{Node: 2, Boot: holder.host.boot}
			m.Lease.Mode, m.Lease.Generation = lease.ModeClosing, 2
			m.Lease.Assigned = []lease.Assignment{
				{Slot: 1 - holder.lease.Slot, Holder: self, Token: holder.token},
				{Slot: holder.lease.Slot, Holder: self, Token: holder.token},
			}
		})
		s.keeps(holder, s.hold())
		s.require(holder.lease.Deadline == lease.Forever, "the close was not confirmed")
	})
}

func TestBarredNodeEntersWithTheCopyThatItServes(t *testing.T) {
	play(t, 5, hosts(3, ordinary), func(s rig) {
		holder := s.settled()
		for i, mode := range []lease.Mode{lease.ModeClosing, lease.ModeLegacy, lease.ModeBootstrapping} {
			s.edit(func(m *cluster.Manifest) {
				m.Lease.Mode, m.Lease.Generation, m.Lease.Barred = mode, uint64(2+i), ids{1}
				m.Lease.Assigned = []lease.Assignment{{Holder: lease.Holder{Node: 1, Boot: holder.host.boot}, Token: holder.token}}
			})
			s.wait(s.hold())
		}
		s.require(holder.process == holder.run && holder.lease.Deadline != lease.Forever && holder.lease.Token > holder.token, "the copy has no lease")
	})
}

// The planner last saw a legacy copy. Unseen, that wins a lease, and loses it in the close.
func TestTokenRisesWhenAnUnseenEntryIsClosedAgain(t *testing.T) {
	play(t, 5, planned(hosts(3, ordinary)), func(s rig) {
		o, holder := s.operate()
		setLeases(o, false)
		s.await("the policy has closed", s.inMode(lease.ModeLegacy))
		setLeases(o, true)
		s.until(s.signer.patience(), ms, "it is entering", s.inMode(lease.ModeBootstrapping))
		holder.host.offline++
		s.await("the copy has a lease", func() bool { return holder.lease.Token > holder.token })
		won, mend := holder.lease.Token, s.split(1)
		s.await("it has closed again", s.inMode(lease.ModeLegacy))
		mend()
		again := s.serving(2*s.hold(), 1)
		s.require(again.token > won, "token %v follows %v", again.token, won)
	})
}

func TestEnteringWaitsForALegacyCopyThatCanNeitherBeArmedNorKilled(t *testing.T) {
	play(t, 5, planned(hosts(3, ordinary)), func(s rig) {
		o, holder := s.operate()
		setLeases(o, false)
		s.await("the policy has closed", s.inMode(lease.ModeLegacy))
		holder.host.armsFail++
		holder.host.unkillable++
		setLeases(o, true)
		s.await("it is entering", s.inMode(lease.ModeBootstrapping))
		s.wait(3 * s.hold())
		s.require(holder.process == holder.run && holder.gateOpen() && s.stats[Starts] == 1, "the copy is not alone behind an open gate")
	})
}

// The controller used to give the slot to the node that it had just stopped for
// failing, and stop it again before its disk was mounted.
func TestRestartOfAFailingLegacyCopyComesToRest(t *testing.T) {
	play(t, 3, withData(volumeWithPath, 3), func(s rig) {
		o, _ := s.own()
		setLeases(o.operator, false)
		s.await("the policy has closed", s.inMode(lease.ModeLegacy))
		holder := s.serving(s.signer.patience(), 1, 2, 3)
		// With two faults behind it, the node is failing before the restart has seen enough faults to give up.
		for range 2 {
			holder.exit()
			holder = s.serving(10*time.Second, holder.host.id)
			s.keeps(holder, 2*time.Second)
		}
		holder.host.storageFails++
		s.await("the restart is accepted", func() bool { return o.order("restart", o.c.planner.Restart, "p1") })
		s.until(3*s.hold(), ms, "the copy is gone", func() bool { return holder.process == nil })
		tries := map[lease.Ballot]bool{}
		s.until(10*time.Second, ms, "another node is given the slot", func() bool {
			a, named := s.manifest().Lease.Assignment(0)
			if named && a.Node == holder.host.id {
				tries[a.Token] = true
			}
			return named && a.Node != holder.host.id
		})
		s.require(len(tries) == 1, "the failing node was given the slot %d times", len(tries))
		next := slices.DeleteFunc(ids{1, 2, 3}, func(id lease.NodeID) bool { return id == holder.host.id })
		s.serving(10*time.Second, next...)
	})
}
