package sim

import (
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// routed adds n4, an ingress that has no vote.
func routed(timing lease.Timing) layout {
	l := hosts(4, timing)
	l.hosts[3].ingress, l.policies[0].routed = true, true
	return l
}

func (s rig) admitted() (nodes ids) {
	ingress := s.node(4)
	for _, w := range ingress.daemon.windows {
		if w.Until > ingress.now().Boot {
			nodes = append(nodes, w.Node)
		}
	}
	return nodes
}

func (s rig) admits(id lease.NodeID) func() bool {
	return func() bool { nodes := s.admitted(); return len(nodes) == 1 && nodes[0] == id }
}

// The ingress hears only the woken holder, and so has no higher token to go by.
func TestWokenHolderOpensNoWindow(t *testing.T) {
	play(t, 10, routed(ordinary), func(s rig) {
		notices := s.record(func(g datagram) bool { return g.isFrom(1) && g.has(lease.KindNotice) })
		first := s.settled()
		s.require(s.admits(1)(), "the ingress admits %v", s.admitted())
		s.cut(2, 4)
		first.host.freeze(stopped)
		s.serving(2*s.hold(), 2)
		s.cutLinks(func(_, to *host) bool { return to == first.host })
		first.host.thaw()
		s.deliver(0, *notices...)
		s.until(s.hold(), ms, "its own timer stops the woken copy", func() bool {
			s.require(len(s.admitted()) == 0, "the ingress admits %v", s.admitted())
			return first.process == nil
		})
		s.require(s.stats[StoppedClockOverlaps] == 1, "the exception was counted %d times", s.stats[StoppedClockOverlaps])
	})
}

func TestHigherTokenClosesAWindowWhoseOwnCloseWasLost(t *testing.T) {
	play(t, 10, routed(ordinary), func(s rig) {
		first := s.settled()
		s.cut(1, 4)
		s.edit(func(m *cluster.Manifest) { m.Handoffs = []cluster.Handoff{{Token: first.token, To: 2}} })
		s.serving(s.hold(), 2)
		s.until(ordinary.Renew, ms, "the ingress admits only n2", s.admits(2))
	})
}

func TestSilentHolderIsCutOffSoonAtAnyTiming(t *testing.T) {
	for _, timing := range []lease.Timing{fast, ordinary, patient} {
		play(t, 5, routed(timing), func(s rig) {
			holder := s.settled()
			s.until(timing.Renew, ms, "the ingress admits n1", s.admits(1))
			holder.host.powerOff()
			s.until(min(timing.Term, 3500*time.Millisecond), ms, "the window closes", func() bool { return len(s.admitted()) == 0 })
		})
	}
}
