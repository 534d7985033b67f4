package sim

import (
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestLegacyCopyOnAnUnfitHostIsReplacedOnlyOnceItIsGone(t *testing.T) {
	l := planned(hosts(2, ordinary))
	l.config().Candidates, l.config().Voters = ids{1, 2}, ids{1, 2}
	play(t, 5, l, func(s rig) {
		o := s.signer.(*operator)
		s.await("it has no lease", func() bool { return s.manifest() != nil && s.manifest().Lease.Mode == lease.ModeLegacy })
		holder := s.serving(s.signer.patience(), 1)
		s.keeps(holder, s.hold())
		n1 := s.node(1)
		n1.unfit = true
		s.restart(1)
		s.keeps(holder, s.hold())

		n1.unkillable++
		_, err := o.c.planner.Move(o.c.clock(), api.MoveRequest{Policy: "p1", To: "n2"})
		s.require(err == nil, "the move is refused: %v", err)
		s.wait(10 * s.hold())
		n1.unkillable--
		n1.unblock()
		s.serving(s.signer.patience(), 2)
	})
}
