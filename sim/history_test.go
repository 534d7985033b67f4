package sim

import (
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// lastStart is how the latest holder told of its start.
func (s rig) lastStart() cluster.Change {
	history := s.policies[0].history
	return history[len(history)-1].start
}

func TestOnlyAHolderThatLeavesByPlanHandsOver(t *testing.T) {
	for name, c := range map[string]struct {
		end     func(*world, *host) func()
		planned bool
	}{"a shutdown": {shutDown, true}, "a crash": {crashCopy, false}} {
		t.Run(name, func(t *testing.T) {
			play(t, 5, hosts(3, ordinary), func(s rig) {
				first := s.settled()
				c.end(s.world, first.host)
				s.serving(s.hold()+s.stopTimeout(), 2)
				start := s.lastStart()
				s.require(start.Planned == c.planned && start.Previous.Token == first.token, "n2 tells of %+v", start)
			})
		})
	}
}

func TestVotersTellOfAShutdownThatTheSuccessorMissed(t *testing.T) {
	l := hosts(4, ordinary)
	l.config().Voters = ids{1, 3, 4}
	play(t, 5, l, func(s rig) {
		first := s.settled()
		s.node(2).powerOff()
		shutDown(s.world, first.host)
		s.wait(s.stopTimeout() + time.Second)
		first.host.powerOff()
		s.restart(3)
		s.restart(4)
		s.node(2).powerOn()
		s.serving(s.hold(), 2)
		start := s.lastStart()
		s.require(start.Planned && start.Previous.Token == first.token, "n2 tells of %+v", start)
	})
}

func TestAContestedFirstStartTakesOverFromNobody(t *testing.T) {
	for _, restart := range []bool{false, true} {
		play(t, 20, hosts(3, ordinary), func(s rig) {
			// The rivals do not hear each other, and no claim of theirs can win yet.
			s.network.intercept = func(g datagram) bool { return g.has(lease.KindGrant) || (!g.isFrom(3) && !g.isFor(3)) }
			s.until(4*s.hold(), ms, "claims have been given back", func() bool { return s.stats[GiveBacks] > 20 })
			if restart {
				s.network.intercept = func(g datagram) bool { return g.has(lease.KindClaim, lease.KindGrant) }
				s.until(4*s.hold(), ms, "a give-back is saved", func() bool { return s.node(3).disk.grants[0].Ended })
				s.restart(3)
			}
			s.network.intercept = nil
			s.serving(2*s.hold(), 1, 2)
			s.require(s.lastStart().Previous == lease.Holding{}, "the first holder tells of %+v", s.lastStart())
		})
	}
}

func TestAVoterDoesNotTakeAClaimForTheRivalThatWonWithItsBallot(t *testing.T) {
	l := hosts(4, ordinary)
	l.config().Candidates, l.config().Barred = ids{1, 4}, ids{4}
	play(t, 5, l, func(s rig) {
		token := lease.FirstBallot(1) + 1
		s.network.intercept = func(g datagram) bool { return g.isFrom(1) && g.isFor(3) && g.has(lease.KindClaim) }
		s.until(s.hold(), ms/10, "n1 claims", func() bool { return s.node(1).disk.grant(lease.Slot{Policy: "p1"}) != nil })
		s.say(4, 3, lease.Message{Kind: lease.KindClaim, Generation: 1, Holding: lease.Holding{Token: token}, Ballot: token})
		s.keeps(s.serving(s.hold(), 1), time.Second)
		vote := s.vote(3)
		s.require(vote.Holding.Node == 4 && !vote.Renewed, "n3 has the vote %+v", vote)
	})
}
