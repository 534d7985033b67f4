package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

func TestEachDirectionOfEachLinkIsLostInTurn(t *testing.T) {
	for _, relay := range []bool{false, true} {
		l := hosts(4, ordinary)
		l.hosts[3].relay = relay
		play(t, 3, l, func(s rig) {
			holder := s.settled()
			for _, link := range [][2]lease.NodeID{{1, 2}, {2, 1}, {1, 3}, {3, 1}, {2, 3}, {3, 2}} {
				from, to := link[0], link[1]
				mend := s.cut(from, to)
				s.keeps(holder, 3*s.hold())
				sender, receiver := s.view(from, to), s.view(to, from)
				s.require(!sender.DirectOut && sender.DirectIn && !receiver.DirectIn && receiver.Heard == relay,
					"with n%d to n%d lost, the two report %+v and %+v", from, to, sender, receiver)
				mend()
				s.keeps(holder, s.hold())
				s.require(s.view(from, to).DirectOut && s.view(to, from).DirectIn, "n%d to n%d is still reported lost", from, to)
			}
		})
	}
}

func TestAnyOneOfThreeRelaysIsEnough(t *testing.T) {
	l := hosts(6, fast)
	for i := 3; i < 6; i++ {
		l.hosts[i].relay = true
	}
	for live := lease.NodeID(4); live <= 6; live++ {
		play(t, 5, l, func(s rig) {
			holder := s.settled()
			s.node(2).powerOff()
			s.cutLinks(func(from, to *host) bool { return (from.id == 3 || to.id == 3) && from.id != live && to.id != live })
			s.keeps(holder, 10*time.Second)
			s.require(slices.Equal(s.view(1, 3).Relays, ids{live}), "n1 reports %+v", s.view(1, 3))
		})
	}
}

func TestBadWeatherAndAThrottledNodeCauseNoTakeover(t *testing.T) {
	l := hosts(4, ordinary)
	l.config().Candidates = ids{1, 4, 2}
	play(t, 10, l, func(s rig) {
		s.node(4).powerOff()
		holder := s.settled()
		s.network.weather = weather{loss: 20, duplication: 20, delay: 50, longest: ordinary.Renew}
		s.keeps(holder, time.Minute)
		s.network.intercept = func(g datagram) bool {
			throttled := g.isFrom(4) || g.isFor(4)
			if throttled {
				s.deliver(s.between(0, s.hold()), g)
			}
			return throttled
		}
		s.node(4).disk.slow++
		s.node(4).powerOn()
		s.keeps(holder, time.Minute)
		s.require(s.stats[Holdings] == 1, "%d holdings", s.stats[Holdings])
	})
}

// The checker of freezes objects to any evidence on a host whose clock ran.
func TestOldFramesAndAPeersFreezeAreNotOurFreeze(t *testing.T) {
	play(t, 10, hosts(3, ordinary), func(s rig) {
		s.node(1).setSlew(90)
		s.node(2).setSlew(110)
		old := s.record(func(g datagram) bool { return g.isFor(1) })
		holder := s.settled()
		s.keeps(holder, 20*time.Second)
		s.deliver(0, some(&s.dice, len(*old), *old)...)
		s.keeps(holder, s.hold())

		s.storm.backlog = maxBacklog
		for _, how := range []pause{stalled, frozen, suspended, stopped} {
			s.node(2).freeze(how)
			s.keeps(holder, 10*time.Second)
			s.node(2).thaw()
			s.keeps(holder, s.hold())
		}
		s.require(s.stats[FreezesSeen] > 0, "n2 never noticed its own freeze")
	})
}

// Each hears the other's last boot, then its new one, and then the last again.
func TestTwoNewBootsFindEachOtherAmidLateFramesOfTheOldOnes(t *testing.T) {
	play(t, 5, hosts(3, ordinary), func(s rig) {
		s.settled()
		s.node(3).powerOff()
		withhold := func() (held []datagram) {
			s.network.intercept = func(g datagram) bool {
				held = append(held, g)
				return true
			}
			s.until(time.Second, ms, "both have sent a frame", func() bool {
				return slices.ContainsFunc(held, func(g datagram) bool { return g.isFor(1) }) &&
					slices.ContainsFunc(held, func(g datagram) bool { return g.isFor(2) })
			})
			return held
		}
		early, late := withhold(), withhold()
		for _, id := range (ids{1, 2}) {
			s.node(id).powerOff()
			s.node(id).powerOn()
		}
		s.deliver(0, slices.Concat(early, withhold(), late)...)
		s.wait(ms)
		s.network.intercept = nil
		s.serving(2*s.hold(), 1, 2)
	})
}

// A clone that gets past the daemon's own check of the machine.
func TestCloneIsDetectedAndNotCounted(t *testing.T) {
	l := hosts(3, ordinary)
	l.config().Candidates = ids{1, 2, 3}
	for _, id := range (ids{1, 3}) {
		play(t, 10, l, func(s rig) {
			holder, original := s.settled(), s.node(id)
			clone := s.addHost(id, original.hostLayout)
			clone.disk.grants, clone.disk.manifests = slices.Clone(original.disk.grants), slices.Clone(original.disk.manifests)
			clone.powerOn()
			s.disturb(original)
			s.until(s.hold(), ms, "n2 raises the alarm", func() bool { return s.view(2, id).Cloned })
			if id == holder.host.id {
				holder = s.serving(2*s.hold(), 2, 3)
			}
			s.keeps(holder, 5*s.hold())
			s.require(clone.placements[0].lease.Token == 0 && s.view(2, id).Cloned, "the clone has come to count")

			clone.powerOff()
			s.until(time.Minute, time.Second, "the alarm ends", func() bool { return !s.view(2, id).Cloned })
			s.keeps(holder, s.hold())
			holder.host.powerOff()
			s.serving(2*s.hold(), 1, 2, 3)
		})
	}
}

func TestNodeThatWasAwayForAnHourVotesWithinASecond(t *testing.T) {
	l := hosts(4, ordinary)
	l.hosts[2].behindNAT, l.hosts[3].relay = true, true
	play(t, 1, l, func(s rig) {
		holder := s.settled()
		mend := s.split(3)
		s.keeps(holder, time.Hour)
		rebind(s.world, s.node(3))
		mend()
		s.until(time.Second, ms, "n3 renews the holder", func() bool { return s.vote(3).Left > 0 })
	})
}

func TestFiveHundredSlotsFailOverTogether(t *testing.T) {
	l := hosts(3, ordinary)
	for i := 2; i <= 500; i++ {
		c := *l.config()
		c.Policy = fmt.Sprintf("p%d", i)
		l.policies = append(l.policies, policyLayout{config: c})
	}
	play(t, 1, l, func(s rig) {
		served := func() bool { return s.unserved() == nil }
		s.until(s.hold(), ordinary.Renew, "every slot is served", served)
		s.wait(time.Second)
		before := s.stats[Frames]
		s.wait(10 * ordinary.Renew)
		// The slots share their frames, which the mesh then cuts into datagrams.
		s.require(s.stats[Frames]-before < 500, "ten rounds took %d frames", s.stats[Frames]-before)
		s.node(1).powerOff()
		s.until(s.hold()+3*ordinary.Renew, ordinary.Renew/2, "every slot is served again", served)
	})
}
