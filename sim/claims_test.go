package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestSlowHolderWithLateGrantsStopsInTime(t *testing.T) {
	for _, timing := range []lease.Timing{fast, ordinary, patient} {
		play(t, 10, hosts(3, timing), func(s rig) {
			s.node(1).setSlew(90)
			first := s.settled()
			s.network.intercept = func(g datagram) bool {
				if g.isFor(1) {
					s.deliver(timing.Term/2, g)
				}
				return g.isFor(1)
			}
			s.keeps(first, 2*timing.Term)
			s.cut(1, 2)
			s.cut(1, 3)
			s.serving(timing.Hold()+2*timing.Renew, 2)
		})
	}
}

func TestLateGrantsCompleteNoClaimThatWasGivenBack(t *testing.T) {
	l := hosts(3, ordinary)
	l.config().Barred = ids{2}
	play(t, 10, l, func(s rig) {
		var grants []datagram
		claims := map[lease.Holding]bool{}
		s.network.intercept = func(g datagram) bool {
			for _, m := range g.frame.messages {
				if m.Kind == lease.KindClaim {
					claims[m.Holding] = true
				}
			}
			if g.has(lease.KindGrant) && len(claims) == 1 {
				grants = append(grants, g)
			}
			return g.has(lease.KindGrant)
		}
		// They come once between two claims, and once during the next.
		s.until(s.hold(), ms, "the claim is given back", func() bool { return s.stats[GiveBacks] > 0 })
		s.require(len(grants) >= 2, "only %d grants were held back", len(grants))
		s.deliver(0, grants...)
		s.until(s.hold(), ms, "there is another claim", func() bool { return len(claims) == 2 })
		s.deliver(0, grants...)
		s.wait(s.hold())
		s.require(s.stats[Starts]+s.stats[Holdings] == 0, "a claim won with no grant of its own")

		s.network.intercept = nil
		s.serving(s.hold(), 1)
	})
}

func TestOldClaimsAndReleasesChangeNothing(t *testing.T) {
	play(t, 10, hosts(3, ordinary), func(s rig) {
		old := s.record(func(g datagram) bool { return g.has(lease.KindClaim, lease.KindRelease, lease.KindRenew) })
		holder := s.settled()
		for _, next := range (ids{2, 1}) {
			s.edit(func(m *cluster.Manifest) { m.Handoffs = []cluster.Handoff{{Token: holder.token, To: next}} })
			holder = s.serving(s.hold(), next)
			s.deliver(0, *old...)
			s.keeps(holder, 2*s.hold())
		}

		s.edit(func(m *cluster.Manifest) { m.Stopped = true })
		s.until(s.hold(), ms, "the slot is released", func() bool { return s.vote(3).Left == 0 })
		s.wait(ordinary.Renew)
		s.deliver(0, *old...)
		s.wait(ordinary.Renew)
		for _, id := range (ids{1, 2, 3}) {
			v := s.vote(id)
			s.require(v.Left == 0 && v.Holding.Token == holder.token, "an old message moved n%d to %+v", id, v)
		}
	})
}

func TestHolderThatWakesAfterItsSuccessorDiedGetsANewToken(t *testing.T) {
	for _, how := range []pause{stalled, frozen, suspended, stopped} {
		play(t, 10, hosts(3, ordinary), func(s rig) {
			first := s.settled()
			s.storm.backlog = s.below(2) * maxBacklog
			first.host.freeze(how)
			second := s.serving(2*s.hold(), 2)
			second.host.powerOff()
			s.wait(s.between(0, 2*s.hold()))
			first.host.thaw()
			// The first news from n3 is enough.
			s.until(2*ordinary.Renew, ms, "the old copy is gone", func() bool { return first.process != first.run && first.ended != "" })
			s.require(first.ended == api.CodeHostFrozen, "the reason given is %s", first.ended)
			third := s.serving(3*s.hold(), 1)
			s.require(first.token < second.token && second.token < third.token, "tokens %v, %v, %v", first.token, second.token, third.token)
		})
	}
}

// The relay has no vote, so all that it can tell is the time.
func TestWokenHolderStopsOnTheFirstFrameFromARelay(t *testing.T) {
	l := hosts(4, ordinary)
	l.hosts[3].relay = true
	play(t, 10, l, func(s rig) {
		first := s.settled()
		first.host.freeze(stopped)
		s.serving(2*s.hold(), 2)
		s.wait(s.hold())
		s.split(1, 4)
		first.host.thaw()
		s.until(2*ordinary.Renew, ms, "the old copy is gone", func() bool { return first.process == nil })
		s.until(ordinary.Term, ms, "its end is noted", func() bool { return first.ended != "" })
		s.require(first.ended == api.CodeHostFrozen, "the reason given is %s", first.ended)
	})
}

// The relay was out of touch from before a first, short freeze, so its evidence
// may be of that one. The holder has won rounds since, and is given the time to win another.
func TestEvidenceThatSpansTwoFreezesShortensTheLease(t *testing.T) {
	l := hosts(4, ordinary)
	l.hosts[3].relay = true
	play(t, 10, l, func(s rig) {
		first := s.settled()
		out, in := s.cut(1, 4), s.cut(4, 1)
		s.wait(10 * ms)
		first.host.freeze(stopped)
		s.wait(time.Second)
		first.host.thaw()
		s.keeps(first, time.Second)

		first.host.freeze(stopped)
		s.serving(2*s.hold(), 2)
		s.split(1, 4)
		out()
		in()
		first.host.thaw()
		s.until(ordinary.Term*2/3, ms, "the old copy is gone", func() bool { return first.process == nil })
	})
}

// The candidates cannot hear each other, so n3 alone keeps them apart.
func TestVoterFailsAtEachStepOfAClaim(t *testing.T) {
	for name, fail := range map[string]func(rig, *host){
		"restart": func(s rig, h *host) { s.restart(h.id) },
		"reboot":  func(_ rig, h *host) { h.powerOff(); h.powerOn() },
		"failed save, then restart": func(s rig, h *host) {
			h.disk.failing++
			s.wait(5 * ms)
			h.disk.failing--
			s.restart(h.id)
		},
	} {
		t.Run(name, func(t *testing.T) {
			// A claim's two trips and its save take 4 ms at most.
			for offset := time.Duration(0); offset <= 6*ms; offset += ms / 4 {
				play(t, 4, hosts(3, ordinary), func(s rig) {
					s.cut(1, 2)
					s.cut(2, 1)
					claims := s.record(func(g datagram) bool { return g.has(lease.KindClaim) })
					s.until(s.hold(), ms/8, "n1 claims", func() bool { return len(*claims) > 0 })
					s.wait(offset)
					s.cut(1, 3)
					fail(s, s.node(3))
					// With no memory of n1, and no turn to wait for, n2 asks at once.
					s.restart(2)
					s.serving(3*s.hold(), 2)
				})
			}
		})
	}
}

func TestHigherBallotAloneStopsNoHolder(t *testing.T) {
	l := hosts(4, ordinary)
	l.config().Candidates = ids{1, 4}
	play(t, 10, l, func(s rig) {
		holder := s.settled()
		mend := s.cut(1, 3)
		s.keeps(holder, 2*s.hold())
		rival := lease.Message{Kind: lease.KindClaim, Generation: 1, Ballot: holder.token + 5, Hold: ordinary.Hold()}
		rival.Holding.Token = rival.Ballot
		s.say(4, 3, rival)
		s.wait(10 * ms)
		s.require(s.vote(3).Holding.Node == 4, "n3 did not grant the rival")
		mend()
		s.keeps(holder, 2*s.hold())

		// It has won n3 back, and so can do without n2.
		s.node(2).powerOff()
		s.keeps(holder, 2*s.hold())
	})
}

func TestHugeBallotFromAnotherPolicysMemberIsIgnoredAndCounted(t *testing.T) {
	l := hosts(4, ordinary)
	other := *l.config()
	other.Policy, other.Candidates = "p2", ids{4, 3}
	l.policies = append(slices.Clone(l.policies), policyLayout{config: other})
	play(t, 5, l, func(s rig) {
		holder := s.settled()
		huge := lease.FirstBallot(lease.MaxGeneration) + 1
		kinds := []lease.Kind{lease.KindProbe, lease.KindClaim, lease.KindRenew, lease.KindRelease, lease.KindProvisional}
		for _, voter := range l.config().Voters {
			for _, kind := range kinds {
				s.say(4, voter, lease.Message{Kind: kind, Generation: lease.MaxGeneration, Holding: lease.Holding{Token: huge}, Ballot: huge, Hold: time.Hour})
			}
			s.keeps(holder, s.hold())
			ignored := s.node(voter).daemon.agent.Ignored()
			s.require(ignored == uint64(len(kinds)), "n%d counted %d messages", voter, ignored)
		}
		holder.host.powerOff()
		next := s.serving(2*s.hold(), 2)
		s.require(next.token == holder.token+1, "token %v follows %v", next.token, holder.token)
	})
}

func TestServiceReturnsWithNoController(t *testing.T) {
	play(t, 20, hosts(3, ordinary), func(s rig) {
		first := s.settled()
		for _, h := range s.hosts {
			h.offline++
		}
		s.node(2).powerOff()
		s.node(3).powerOff()
		s.wait(2 * s.hold())
		s.require(first.process == nil, "the copy runs with no majority")
		s.node(3).powerOn()
		second := s.serving(2*s.hold(), 1)

		for _, h := range s.hosts {
			h.powerOff()
			s.after(s.between(0, s.hold()), h.powerOn)
		}
		third := s.serving(3*s.hold(), 1, 2)
		s.require(first.token < second.token && second.token < third.token, "tokens %v, %v, %v", first.token, second.token, third.token)
		s.keeps(third, 2*s.hold())
	})
}

func TestRestartsAndAShortFreezeKeepTheCopyAndItsToken(t *testing.T) {
	play(t, 10, hosts(3, ordinary), func(s rig) {
		holder := s.settled()
		for range 20 {
			holder.host.killDaemon()
			s.wait(s.between(0, time.Second))
			holder.host.startDaemon()
			s.keeps(holder, s.between(10*ms, time.Second))
		}
		for _, how := range []pause{stalled, frozen, suspended, stopped} {
			holder.host.freeze(how)
			s.wait(2 * time.Second)
			holder.host.thaw()
			s.keeps(holder, s.hold())
		}
	})
}

func TestUnkillableCopyIsNotReleased(t *testing.T) {
	play(t, 10, hosts(3, ordinary), func(s rig) {
		first := s.settled()
		first.host.unkillable++
		s.edit(func(m *cluster.Manifest) { m.Handoffs = []cluster.Handoff{{Token: first.token, To: 2}} })
		s.serving(3*s.hold(), 2)
		s.require(s.stats[Releases] == 0 && first.process == first.run && !first.gateOpen(), "the slot did not pass on by expiry, behind a closed gate")
	})
}

// Only the node knows that it is backing off, so the next one still leaves it its turn.
func TestANodeThatIsBackingOffGoesLast(t *testing.T) {
	l := hosts(3, ordinary)
	l.config().Candidates = ids{1, 2, 3}
	play(t, 20, l, func(s rig) {
		s.settled()
		s.node(1).placements[0].exit()
		s.serving(s.hold(), 2)
		s.wait(time.Second)
		s.node(2).powerOff()
		s.serving(2*s.hold(), 3)
	})
}
