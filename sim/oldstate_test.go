package sim

import (
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// forgetfulWitness has n1 hold by its own vote and n3's, while n2 has heard of
// neither for long. Then n3 goes back in time, and n2 can reach only n3.
func (s rig) forgetfulWitness(goBack func()) {
	holder := s.serving(3*s.hold(), 1)
	mend := s.split(2)
	s.keeps(holder, 2*s.hold())
	s.split(1)
	mend()
	goBack()
	s.serving(s.hold()+2*time.Second, 2)
}

func (s rig) restore(b backup, id lease.NodeID) {
	h := s.node(id)
	h.powerOff()
	h.putBack(b)
	h.powerOn()
}

// withRelay adds n4, which sees every token.
func withRelay(l layout) layout {
	l.hosts, l.policies[0].routed = append(l.hosts, hostLayout{relay: true}), true
	return l
}

func TestVoterWithOldFilesGrantsNoRival(t *testing.T) {
	for _, down := range []func(*world, *host) func(){cutPower, crashDaemon} {
		play(t, 5, withRelay(hosts(3, patient)), func(s rig) {
			witness := s.node(3)
			old := witness.backUp()
			s.forgetfulWitness(func() {
				up := down(s.world, witness)
				witness.putBack(old)
				up()
				s.wait(time.Second)
				s.restart(3) // That ends no quarantine.
			})
		})
	}
}

// snapshot returns the way to revert a host that runs no copy. Another daemon
// lives through the time between, and the first one then carries on unawares.
func (s rig) snapshot(id lease.NodeID) (revert func()) {
	h := s.node(id)
	d, files, memory, reading := h.daemon, h.backUp(), h.memory, h.now()
	s.restart(id)
	return func() {
		h.killDaemon()
		h.putBack(files)
		h.daemon, h.memory, h.wake = d, memory, s.now
		h.clock.since, h.clock.base, h.stoppedAt = s.now, reading, lease.Forever
	}
}

func TestRevertedVoterGrantsNoRival(t *testing.T) {
	for _, rivalReboots := range []bool{false, true} {
		play(t, 5, hosts(3, patient), func(s rig) {
			s.settled()
			s.stopped()
			revert := s.snapshot(3)
			s.wait(time.Second)
			s.started()
			holder := s.serving(3*s.hold(), 1, 2)
			rival := 3 - holder.host.id
			if s.wait(time.Second); rivalReboots {
				// The snapshot has no anchor for this boot. Only its echo shows the revert.
				cutPower(s.world, s.node(rival))()
				s.wait(2 * time.Second)
			}
			mend := s.split(rival)
			s.keeps(holder, 2*s.hold())
			s.split(holder.host.id)
			revert()
			mend()
			if !rivalReboots {
				s.serving(3*s.hold()/2, rival)
				return
			}
			s.until(2*time.Second, 10*ms, "n3 is in quarantine", func() bool { return s.node(3).daemon.agent.Quarantine().Proven != 0 })
			s.wait(s.hold())
		})
	}
}

// stopped stops the policy, and waits until every voter has saved that its slot is free.
func (s rig) stopped() {
	s.edit(func(m *cluster.Manifest) { m.Stopped = true })
	s.wait(s.hold())
}

func (s rig) started() { s.edit(func(m *cluster.Manifest) { m.Stopped = false }) }

func TestRebootedVoterRenewsTheHolderThatNeedsIt(t *testing.T) {
	play(t, 10, hosts(3, ordinary), func(s rig) {
		holder := s.settled()
		s.node(2).powerOff()
		s.lasting(300*ms, cutPower(s.world, s.node(3)))
		s.keeps(holder, 3*s.hold())
	})
}

func TestShortPauseOfANeededVoterCostsNothing(t *testing.T) {
	play(t, 10, hosts(3, ordinary), func(s rig) {
		holder := s.settled()
		s.node(2).powerOff()
		s.lasting(1800*ms, pausing(stopped)(s.world, s.node(3)))
		s.keeps(holder, 3*s.hold())
	})
}

func TestAllServeOneHoldAfterAPowerCut(t *testing.T) {
	play(t, 10, hosts(3, ordinary), func(s rig) {
		s.settled()
		for _, h := range s.hosts {
			cutPower(s.world, h)()
		}
		s.serving(s.hold()+2*ordinary.Renew, 1, 2)
	})
}

// The old copy has the fast timing, and so would end its wait too soon.
func TestVoterWithAnOldManifestWaitsForTheRivalsOne(t *testing.T) {
	play(t, 5, withRelay(hosts(3, fast, patient)), func(s rig) {
		s.settled()
		witness := s.node(3)
		old := witness.backUp()
		s.signer.(*script).change(s.policies[0], ids{1, 2, 3}, patient)
		s.await("the change ends", s.signer.settled)
		s.forgetfulWitness(func() {
			s.lasting(5*time.Second, withholdManifests(s.world, witness))
			s.restore(old, 3)
		})
	})
}

// outliveBackups backs up n1 to n3, and has two more holdings begin.
func (s rig) outliveBackups() (backups []backup) {
	for _, h := range s.hosts[:3] {
		backups = append(backups, h.backUp())
	}
	for range 2 {
		holder := s.serving(s.hold(), 1, 2, 3)
		holder.exit()
		s.wait(s.hold())
	}
	s.serving(s.hold(), 1, 2, 3)
	return backups
}

func (s rig) restoreAll(backups []backup) {
	for i, b := range backups {
		s.restore(b, lease.NodeID(i+1))
	}
}

func (s rig) restoreRunners() {
	s.restoreAll(s.outliveBackups())
	s.keeps(s.serving(2*s.hold(), 1, 2, 3), s.hold())
}

func TestRelayKeepsTokensRisingPastRestoredRunners(t *testing.T) {
	play(t, 5, withRelay(hosts(3, ordinary)), func(s rig) {
		s.settled()
		s.restoreRunners()
	})
}

func TestControllerKeepsTokensRisingPastRestoredRunners(t *testing.T) {
	play(t, 5, planned(hosts(3, ordinary)), func(s rig) {
		s.operate()
		s.restoreRunners()
	})
}

func TestNewPolicyWaitsForNoVoterThatHasJustBooted(t *testing.T) {
	play(t, 3, planned(hosts(3, patient)), func(s rig) {
		for _, h := range s.hosts {
			cutPower(s.world, h)()
		}
		o := s.signer.(*operator)
		o.c.beforeStep = func() {}
		s.wait(patient.Term / 2)
		s.require(o.apply() == nil, "the policy is refused")
		o.c.step()
		s.serving(s.hold()/2, 1, 2, 3)
	})
}

// No member in reach remembers, so the token falls. The next one is above all again.
func TestControllerThatReturnsLateRaisesTheNextToken(t *testing.T) {
	play(t, 3, planned(hosts(3, ordinary)), func(s rig) {
		o, _ := s.operate()
		backups := s.outliveBackups()
		o.c.planner = nil
		p := s.policies[0]
		highest := p.slot(0).Token
		p.slots, p.history = nil, nil
		s.restoreAll(backups)
		holder := s.serving(2*s.hold(), 1, 2, 3)
		s.require(holder.token < highest, "the token %v did not fall from %v", holder.token, highest)
		o.c.start()
		s.keeps(holder, 3*s.hold())
		holder.exit()
		s.wait(s.hold())
		next := s.serving(s.hold(), 1, 2, 3)
		s.require(next.token.Generation() > highest.Generation(), "the token %v is not of a generation after %v", next.token, highest)
	})
}

func TestAMoveStopsNoCopyUntilTheVotersWouldGrant(t *testing.T) {
	play(t, 3, planned(hosts(3, patient)), func(s rig) {
		o, _ := s.operate()
		holder := s.serving(s.hold(), 1, 2, 3)
		var to *host
		for _, h := range s.hosts[:3] {
			if h != holder.host {
				s.lasting(time.Second, pausing(stopped)(s.world, h))
				s.wait(3 * time.Second)
				to = h
			}
		}
		s.keeps(holder, patient.Term/2)
		_, err := o.c.planner.Move(o.c.clock(), api.MoveRequest{Policy: s.policies[0].name, To: to.name})
		s.require(err == nil, "the move is refused: %v", err)
		s.keeps(holder, patient.Term/2)
		s.serving(2*s.hold(), to.id)
	})
}
