package sim

import (
	"testing"

	"github.com/incumbent-ha/incumbent/lease"
)

// backUpWhileClosing has the policy close, with a backup from before that is over.
func (s rig) backUpWhileClosing(o *operator) {
	setLeases(o, false)
	s.until(s.signer.patience(), ms, "it is closing", s.inMode(lease.ModeClosing))
	o.c.backUp()
	s.await("the policy has closed", s.inMode(lease.ModeLegacy))
}

func (s rig) restoreAndEnter(o *operator) {
	o.c.settings.NoLeases = false
	o.c.restore()
	s.await("the policy is under leases again", o.settled)
}

func TestBackupOfAClosingPolicyKeepsItNeitherFromLeasesNorItsCopy(t *testing.T) {
	play(t, 3, planned(hosts(3, ordinary)), func(s rig) {
		o, holder := s.operate()
		s.backUpWhileClosing(o)
		s.restoreAndEnter(o)
		s.require(holder.process == holder.run, "the copy was stopped: %s", holder.ended)
	})
}

func TestBackupOfAClosingPolicyLetsItBeMadeAgainAfterItsDeletion(t *testing.T) {
	play(t, 3, planned(hosts(3, ordinary)), func(s rig) {
		o, holder := s.operate()
		s.backUpWhileClosing(o)
		o.insists = false
		s.require(o.order("delete", o.c.planner.Delete, "p1"), "the policy is not deleted")
		s.await("the copy is gone", func() bool { return holder.process == nil })
		o.insists = true
		s.restoreAndEnter(o)
		s.serving(s.hold(), 1, 2, 3)
	})
}

func TestRemovedHolderThatRunsOnDisturbsNobody(t *testing.T) {
	play(t, 3, planned(hosts(4, ordinary)), func(s rig) {
		o, holder := s.operate()
		s.healed = false // Or the operator would switch the host off.
		o.remove(holder.host)
		s.await("n1 is off the roster", func() bool { return holder.host.removed })
		next := s.serving(s.hold(), 2, 3)
		s.keeps(next, 5*s.hold())
		s.require(holder.host.listens() && holder.process == nil, "n1 should be up, with no copy")
	})
}

func TestNodeThatWasRemovedSinceTheBackupCanBeConfirmedDown(t *testing.T) {
	play(t, 3, planned(hosts(5, ordinary)), func(s rig) {
		o, _ := s.operate()
		o.c.backUp()
		o.setCandidates(ids{1, 2, 5})
		s.await("n5 is a candidate", o.settled)
		o.insists, s.healed = false, false
		s.require(o.order("delete", o.c.planner.Delete, "p1"), "the policy is not deleted")
		s.until(s.signer.patience(), ms, "it is closing", s.inMode(lease.ModeClosing))
		o.remove(s.node(5))
		s.await("n5 is off the roster", func() bool { return s.node(5).removed })
		o.insists, s.healed = true, true
		s.restoreAndEnter(o)
	})
}

func TestNodeThatCameAndWentSinceTheBackupCanBeConfirmedDown(t *testing.T) {
	play(t, 3, withData(onlyHost, 4), func(s rig) {
		o, _ := s.own()
		o.c.backUp()
		for range 3 {
			o.join()
		}
		o.setVolume(false)
		o.setCandidates(ids{1, 2, 4})
		setLeases(o.operator, false)
		s.apply(o)
		s.servesWanted(o)
		o.insists = false
		s.await("the delete is accepted", func() bool { return o.order("delete", o.c.planner.Delete, "p1") })
		s.await("the copy is gone", func() bool { return s.placement(1).process == nil })
		s.await("n4 is off the roster", func() bool { o.remove(s.node(4)); return s.node(4).removed })
		o.setCandidates(ids{1, 2, 3})
		o.insists, s.healed = true, true
		s.restoreAndEnter(o.operator)
	})
}
