package sim

import (
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// These scenes are about an owner who changes course while the data is on its way.

// remake deletes the policy, and applies the owner's file again.
func (s rig) remake(o *owner) {
	o.insists = false
	s.await("the delete is accepted", func() bool { return o.order("delete", o.c.planner.Delete, "p1") })
	s.await("the policy is deleted", func() bool { return s.manifest().Deleted })
	o.insists = true
}

// The volume has an older copy, which looks as if it had been served.
func TestPolicyThatIsMadeAgainAfterARollbackBringsItsDataInAfresh(t *testing.T) {
	play(t, 3, withData(oneCandidate, 3), func(s rig) {
		o, _ := s.own()
		local := o.wanted
		s.rollBackFromVolume(o)
		carried := o.wanted
		o.wanted = local
		s.servesWanted(o)
		o.wanted = carried
		o.release(flawless)
		s.remake(o)
		s.servesWanted(o)
	})
}

func TestPolicyThatIsMadeAgainKeepsDataThatWasBroughtInAndNotYetServed(t *testing.T) {
	play(t, 3, withData(oneCandidate, 3), func(s rig) {
		o, _ := s.own()
		s.giveVolume(o, false)
		s.atSigning(o, func(m cluster.Manifest) bool { return m.Data.Filesystem != "" }, s.node(1).powerOff)
		s.remake(o)
		s.node(1).powerOn()
		s.servesWanted(o)
	})
}

func TestPolicyThatIsMadeAgainCannotLeaveItsVolumeBeforeItHasMountedIt(t *testing.T) {
	play(t, 3, withData(carryingVolume, 3), func(s rig) {
		o, _ := s.own()
		s.remake(o)
		s.atSigning(o, func(m cluster.Manifest) bool { return !m.Deleted }, func() {})
		o.wanted.Volume, o.wanted.Candidates = nil, o.wanted.Candidates[:1]
		s.refuses(o, api.CodeDataLeftBehind)
	})
}

func TestDataOnItsWayToAVolumesPathKeepsItsHome(t *testing.T) {
	play(t, 3, withData(oneCandidate, 3), func(s rig) {
		o, _ := s.own()
		local := o.wanted
		s.require(o.order("stop", o.c.planner.Stop, "p1"), "the policy is not stopped")
		s.giveVolume(o, true)
		s.await("the data is on its way", func() bool { return s.manifest().Data.Intake != nil })
		s.wait(s.hold())
		o.litter(s.node(2))
		o.wanted = local
		o.setCandidates(ids{2})
		s.refuses(o, api.CodeLocalData)

		s.giveVolume(o, false)
		s.await("it is on its way to a folder", func() bool { return s.manifest().Policy.Volume.Path == "" })
		s.wait(s.hold())
		o.setCandidates(ids{3})
		s.refuses(o, api.CodeDataLeftBehind)
	})
}

func TestVolumesPathDoesNotGiveWayToTheFolderThatItCameFrom(t *testing.T) {
	play(t, 3, withData(oneCandidate, 3), func(s rig) {
		o, _ := s.own()
		s.giveVolume(o, true)
		s.servesWanted(o)
		s.await("the rollout has ended", func() bool { return !s.manifest().Data.OnTrial })
		o.setVolume(false)
		s.refuses(o, api.CodeDataLeftBehind)
	})
}

func TestPolicyThatIsMadeAgainStartsNothingOnAnotherDisk(t *testing.T) {
	play(t, 3, withData(carryingVolume, 3), func(s rig) {
		o, holder := s.own()
		for _, h := range s.hosts {
			h.misnamed++
		}
		s.remake(o)
		s.await("the other disks have been refused", func() bool { return s.stats[WrongDisks] > 1 })
		holder.host.misnamed--
		s.healed = true
		s.servesWanted(o)
	})
}
