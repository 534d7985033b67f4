package sim

import (
	"cmp"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func withMirror(n int) layout {
	l := hosts(n, ordinary)
	l.driver, l.ownWire, l.rebuildAfter = api.DriverMirror, true, time.Minute
	return l
}

// mirroring waits until a copy on one of the nodes writes to two disks, and the voters know it.
func (s rig) mirroring(nodes ...lease.NodeID) copyOn {
	c := s.serving(4*s.hold(), nodes...)
	s.until(4*s.hold(), 10*ms, "the mirror is protected", s.protected)
	s.keeps(c, 2*time.Second)
	s.writes(c)
	return c
}

// writes has a copy acknowledge a write now.
func (s rig) writes(c copyOn) {
	before := s.policies[0].kept[0].writes
	c.write(storesOf(c.made))
	s.require(s.policies[0].kept[0].writes > before, "%s acknowledges no write", c.host.name)
}

// leavesBehind cuts a peer off, and has the holder go on without it.
func (s rig) leavesBehind(c copyOn, peer lease.NodeID) {
	s.node(peer).mirrorCut++
	s.keeps(c, s.hold())
	s.writes(c)
}

// nobodyServes sees that no copy starts, and that the node says whom it waits for.
func (s rig) nobodyServes(id, waitsFor lease.NodeID) {
	starts := s.stats[Starts]
	s.wait(5 * s.hold())
	s.require(s.stats[Starts] == starts, "a copy has started")
	h := s.node(id)
	report := h.daemon.agent.Report(h.now())["p1"]
	s.require(!report.Mirror.Promotable && report.Mirror.WaitsFor == waitsFor, "%s reports %+v", h.name, report.Mirror)
	s.require(report.Placement.Failures == 0, "%s has claimed the slot in vain", h.name)
}

func (s rig) editMirror(change func(*cluster.Manifest)) { s.signer.(*script).editMirror(change) }

func (s rig) newGeneration(change func(*cluster.Manifest)) {
	s.editMirror(func(m *cluster.Manifest) {
		s.signer.(*script).newGeneration(m)
		change(m)
	})
}

func TestMirrorFollowsAPowerCutAndHealsWithWhatWasMissed(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		s.mirroring(1).host.powerOff()
		s.writes(s.serving(2*s.hold(), 2))
		s.node(1).powerOn()
		s.mirroring(2).host.powerOff()
		s.writes(s.serving(2*s.hold(), 1))
		s.require(s.stats[WholeResyncs] == 0, "a disk was refilled whole")
	})
}

func TestLossOfThePeerOnlyPausesWrites(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		holder := s.mirroring(1)
		s.node(2).powerOff()
		s.keeps(holder, s.hold())
		s.writes(holder)
		// It needs no peer to come back, even with every voter restarted.
		cutPower(s.world, s.node(3))()
		cutPower(s.world, holder.host)()
		s.writes(s.serving(3*s.hold(), 1))
	})
}

func TestRestartsAndHandoffsLeaveTheLinkUp(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		holder := s.mirroring(1)
		wire := holder.host.drbd.wire
		for _, id := range (ids{1, 2, 3}) {
			s.restart(id)
			s.keeps(holder, s.hold())
		}
		s.edit(func(m *cluster.Manifest) { m.Handoffs = []cluster.Handoff{{Token: holder.token, To: 2}} })
		s.mirroring(2)
		s.require(holder.host.drbd.wire == wire, "the link was cut")
	})
}

func TestPeerThatWasCutOffIsNotPromoted(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		holder := s.mirroring(1)
		s.leavesBehind(holder, 2)
		holder.host.powerOff()
		s.nobodyServes(2, 1)
		holder.host.powerOn()
		s.writes(s.serving(3*s.hold(), 1))
	})
}

func TestHolderThatIsCutOffFromAllAcknowledgesNothing(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		first := s.mirroring(1)
		first.host.mirrorCut++
		s.split(1)
		for first.process != nil {
			first.write(storesOf(first.made))
			s.wait(20 * ms)
		}
		s.writes(s.serving(2*s.hold(), 2))
	})
}

func TestWinnerThatDiesAtOnceLeavesTheOldHolderOut(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		first := s.mirroring(1)
		first.host.mirrorCut++
		mend := s.split(1)
		for next := s.placement(2); next.process == nil; {
			s.wait(ms / 4)
		}
		s.node(2).powerOff()
		mend()
		s.wait(5 * s.hold())
		s.require(first.process == nil, "n1 serves")
	})
}

func TestFrozenHolderThatLostItsLeaseServesAgainWithoutItsPeer(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		s.mirroring(1)
		s.node(2).powerOff()
		mend := s.split(1)
		s.until(3*s.hold(), 10*ms, "the frozen writes have failed", func() bool { return s.stats[MirrorAborts] > 0 })
		s.restart(1)
		mend()
		s.writes(s.serving(3*s.hold(), 1))
	})
}

// failsUnseen has a disk fail under a write, which is acknowledged before the holder's daemon can know.
func (s rig) failsUnseen(holder copyOn, id lease.NodeID) {
	holder.host.freeze(stalled)
	s.node(id).storageFails++
	s.writes(holder)
	s.node(id).storageFails--
}

func TestPeerWhoseDiskFailedUnseenIsNotPromoted(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		holder := s.mirroring(1)
		s.failsUnseen(holder, 2)
		holder.host.powerOff()
		s.nobodyServes(2, 1)
		holder.host.powerOn()
		s.mirroring(1)
	})
}

func TestHolderWhoseDiskFailsHandsOver(t *testing.T) {
	for _, linkIsCut := range []bool{false, true} {
		play(t, 5, withMirror(3), func(s rig) {
			holder := s.mirroring(1)
			s.failsUnseen(holder, 1)
			if linkIsCut {
				holder.host.drbd.loseLink(mirror.StandAlone)
			}
			holder.host.storageFails++
			holder.host.thaw()
			s.wait(time.Second)
			holder.host.powerOff()
			s.writes(s.serving(3*s.hold(), 2))
		})
	}
}

// Between the end of a resync and its record, the set's only member can lose writes to its peer.
func TestOnlyMemberThatWentDownConnectedWaitsForItsPeer(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		holder, peer := s.mirroring(1), s.node(2)
		s.leavesBehind(holder, 2)
		peer.mirrorCut--
		s.until(s.hold(), ms/4, "a resync begins", func() bool { return peer.drbd.state == cluster.ReplicaInconsistent })
		holder.host.freeze(stalled)
		s.until(s.hold(), ms, "it ends", func() bool { return peer.drbd.state == cluster.ReplicaUpToDate })
		s.failsUnseen(holder, 1)
		peer.powerOff()
		cutPower(s.world, holder.host)()
		s.nobodyServes(1, 2)
		peer.powerOn()
		s.mirroring(2)
	})
}

func TestAfterAPowerCutEverywhereBothDisksAreNeeded(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		s.mirroring(1)
		for _, h := range s.hosts {
			h.powerOff()
		}
		s.node(2).powerOn()
		s.node(3).powerOn()
		s.nobodyServes(2, 1)
		s.node(1).powerOn()
		s.mirroring(1, 2)
		s.require(s.stats[WholeResyncs] == 0, "a disk was refilled whole")
	})
}

func TestVoterFromABackupLetsNoStalePeerIn(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		holder := s.mirroring(1)
		old, mend := s.node(3).backUp(), s.split(2)
		s.leavesBehind(holder, 2)
		holder.host.powerOff()
		s.restore(old, 3)
		mend()
		s.nobodyServes(2, 1)
	})
}

func (s rig) changeVoters(voters ...lease.NodeID) {
	s.signer.(*script).change(s.policies[0], voters, ordinary)
	s.until(3*s.hold(), 10*ms, "the voters have changed", s.signer.settled)
	s.wait(time.Second)
}

func TestRecordSurvivesAChangeOfVoters(t *testing.T) {
	play(t, 5, withMirror(5), func(s rig) {
		holder := s.mirroring(1)
		s.changeVoters(1, 4, 5)
		holder.host.powerOff()
		s.writes(s.serving(2*s.hold(), 2))
	})
}

func TestFormerVotersThatComeBackLetNoStalePeerIn(t *testing.T) {
	play(t, 5, withMirror(5), func(s rig) {
		holder := s.mirroring(1)
		s.changeVoters(1, 4, 5)
		s.leavesBehind(holder, 2)
		holder.host.powerOff()
		s.changeVoters(1, 2, 3)
		s.nobodyServes(2, 1)
	})
}

func TestOnlyMemberFromASnapshotWaitsToBeForced(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		holder := s.mirroring(1)
		s.leavesBehind(holder, 2)
		snapshot := holder.host.disk.mirror
		s.edit(func(m *cluster.Manifest) { m.Handoffs = []cluster.Handoff{{Token: holder.token, To: 1}} })
		s.wait(s.hold())
		s.writes(s.serving(s.hold(), 1))
		s.swapMirror(holder.host, snapshot)()
		s.nobodyServes(1, 2)
		s.node(2).mirrorCut--
		s.signer.force(s.node(2))
		s.mirroring(2)
	})
}

func TestOnlyMemberFromASnapshotOfTheSameHoldingIsToldToo(t *testing.T) {
	play(t, 3, withMirror(3), func(s rig) {
		holder := s.mirroring(1)
		s.leavesBehind(holder, 2)
		snapshot := holder.host.disk.mirror
		s.keeps(holder, 35*time.Second)
		s.swapMirror(holder.host, snapshot)()
		s.nobodyServes(1, 2)
	})
}

func TestPeerFromASnapshotIsRefilledWhole(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		holder := s.mirroring(1)
		snapshot := s.node(2).disk.mirror
		s.keeps(holder, 4*time.Second)
		powerOn := s.swapMirror(s.node(2), snapshot)
		s.keeps(holder, s.hold())
		powerOn()
		s.mirroring(1).host.powerOff()
		s.writes(s.serving(2*s.hold(), 2))
	})
}

// The invitation that n2 took came to nothing, and must not have made it forget what n1 had.
func TestFormerHolderFromASnapshotIsRefilledWholeByAPeerThatItNeverMetAgain(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		holder := s.mirroring(1)
		snapshot := holder.host.disk.mirror
		s.keeps(holder, 4*time.Second)
		s.leavesBehind(holder, 2)
		s.until(s.hold(), ms, "n2 dials", func() bool { return s.node(2).drbd.link == mirror.Connecting })
		s.swapMirror(holder.host, snapshot)()
		s.wait(2 * s.hold())
		s.policies[0].forfeit = s.signer.force(s.node(2))
		s.serving(2*s.hold(), 2)
		s.node(2).mirrorCut--
		s.mirroring(2)
		s.require(!holder.host.disk.mirror.torn, "n1 has kept old blocks")
	})
}

func TestAResyncThatIsCutOffGoesOnWhereItWas(t *testing.T) {
	play(t, 40, withMirror(3), func(s rig) {
		holder, peer := s.mirroring(1), s.node(2)
		s.leavesBehind(holder, 2)
		peer.mirrorCut--
		s.until(2*s.hold(), ms/4, "a resync begins", func() bool { return peer.drbd.state == cluster.ReplicaInconsistent })
		peer.drbd.wire.unsynced = 1 << 20
		s.wait(3*second + time.Duration(s.below(1000))*ms)
		before := s.stats[WholeResyncs]
		peer.mirrorCut++
		s.wait(3 * second)
		peer.mirrorCut--
		s.mirroring(1)
		if s.stats[WholeResyncs] > before {
			t.Error("the peer was refilled whole")
		}
	})
}

func TestOnlyMemberThatMayNotRunFillsItsPeer(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		holder := s.mirroring(1)
		s.leavesBehind(holder, 2)
		s.edit(func(m *cluster.Manifest) { m.Lease.Barred = ids{1} })
		s.wait(time.Second)
		cutPower(s.world, holder.host)()
		starts := s.stats[Starts]
		s.node(2).mirrorCut--
		s.writes(s.serving(4*s.hold(), 2))
		s.require(s.stats[Starts] == starts+1, "n1 has run a copy")
	})
}

func TestPairThatMayNotRunFillsAThirdCandidate(t *testing.T) {
	l := withMirror(3)
	l.config().Candidates = ids{1, 2, 3}
	play(t, 5, l, func(s rig) {
		holder := s.mirroring(1)
		peer := holder.host.drbd.peer.id
		s.stopped()
		s.edit(func(m *cluster.Manifest) { m.Lease.Barred = ids{1, peer} })
		s.started()
		s.mirroring(5 - peer)
	})
}

func TestMirrorIsRebuiltOnAThirdCandidateOnlyAfterTheWait(t *testing.T) {
	l := withMirror(3)
	l.config().Candidates = ids{1, 2, 3}
	play(t, 3, l, func(s rig) {
		holder := s.mirroring(1)
		peer := holder.host.drbd.peer
		third := s.node(5 - peer.id)
		peer.powerOff()
		s.keeps(holder, l.rebuildAfter-time.Second)
		s.require(third.disk.mirror.volume == 0, "%s was filled early", third.name)
		s.mirroring(1)
		peer.powerOn()
		s.keeps(holder, 2*s.hold())
		holder.host.powerOff()
		s.writes(s.serving(2*s.hold(), third.id))
	})
}

func TestHandoffWaitsUntilTheSuccessorIsFilled(t *testing.T) {
	l := withMirror(3)
	l.config().Candidates = ids{1, 2, 3}
	play(t, 3, l, func(s rig) {
		holder := s.mirroring(1)
		third := 5 - holder.host.drbd.peer.id
		s.edit(func(m *cluster.Manifest) { m.Handoffs = []cluster.Handoff{{Token: holder.token, To: third}} })
		s.keeps(holder, s.hold())
		s.editMirror(func(m *cluster.Manifest) {
			m.Handoffs, m.Data.Mirror.Next = []cluster.Handoff{{Token: holder.token, To: third}}, third
		})
		s.mirroring(third)
	})
}

// leavesLeases has the holder run on with no lease, lose its peer, and write.
func (s rig) leavesLeases() {
	holder := s.mirroring(1)
	s.assign(holder.host, holder.token)
	s.wait(time.Second)
	s.leavesBehind(holder, 2)
	holder.host.powerOff()
}

func (s rig) assign(h *host, token lease.Ballot) {
	s.newGeneration(func(m *cluster.Manifest) {
		named := lease.Assignment{Holder: lease.Holder{Node: h.id, Boot: h.boot}, Token: cmp.Or(token, lease.FirstBallot(m.Lease.Generation))}
		m.Lease.Mode, m.Lease.Assigned = lease.ModeLegacy, []lease.Assignment{named}
	})
}

func TestOutsideLeasesTheCopyStaysOnItsHolder(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		s.leavesLeases()
		s.assign(s.node(2), 0)
		s.nobodyServes(2, 1)
		s.node(1).powerOn()
		s.assign(s.node(1), 0)
		holder := s.serving(s.hold(), 1)
		s.node(2).powerOff()
		s.keeps(holder, 3*s.hold())
		cutPower(s.world, holder.host)()
		s.assign(s.node(1), 0)
		s.writes(s.serving(s.hold(), 1))
	})
}

// n1's note that it was alone outlasts a takeover that its own word allowed.
func TestFormerHolderWhoseDiskFailedOutsideLeasesStaysOut(t *testing.T) {
	l := withMirror(3)
	l.config().Candidates = ids{1, 2, 3}
	play(t, 5, l, func(s rig) {
		first := s.mirroring(1)
		second := first.host.drbd.peer
		third := s.node(5 - second.id)
		s.assign(first.host, first.token)
		s.wait(time.Second)
		s.failsUnseen(first, 1)
		cutPower(s.world, first.host)()
		s.editMirror(func(m *cluster.Manifest) { m.Data.Mirror.Next = third.id })
		s.assign(second, 0)
		s.writes(s.serving(s.hold(), second.id))
		s.until(s.hold(), ms, "the third node is filled", func() bool { return third.drbd.state == cluster.ReplicaUpToDate })
		third.powerOff()
		second.powerOff()
		second.disk.mirror.stamp.Count = 1 // As if all that took under a second, so that it is not plainly ahead.
		second.powerOn()
		s.assign(first.host, 0)
		s.nobodyServes(1, second.id)
	})
}

func TestRecordFromBeforeLeasesClosedIsVoid(t *testing.T) {
	play(t, 5, withMirror(3), func(s rig) {
		s.leavesLeases()
		s.newGeneration(func(m *cluster.Manifest) {
			m.Lease.Mode, m.Lease.Assigned, m.Lease.RecordsFrom = lease.ModeLease, nil, m.Lease.Generation
		})
		s.nobodyServes(2, 1)
		s.node(2).mirrorCut--
		s.node(1).powerOn()
		s.mirroring(1)
	})
}
