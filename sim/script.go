package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// script is the least controller that keeps the rules. It makes changes that
// the real one would not, such as a wholly new set of voters, and is far
// cheaper to run.
type script struct {
	*world
	revision, generation uint64
	// busy is true while a change of several steps is under way.
	busy bool
}

func (w *world) stopTimeout() time.Duration { return w.layout.timings[0].Term / 2 }

func (s *script) begin() {
	for i, l := range s.layout.policies {
		m := &cluster.Manifest{Lease: l.config, Workload: "w", Standbys: l.config.Candidates[:2]}
		m.Policy = api.Policy{Name: l.config.Policy, StopTimeout: api.Duration(s.stopTimeout())}
		if l.routed {
			m.Policy.Routes = []api.Route{{Port: 80}}
		}
		if i == 0 && s.mirrored() {
			s.giveMirror(m)
		} else if i == 0 && s.layout.driver != "" {
			s.giveVolume(m)
		}
		m.Lease.Mode = lease.ModeLease
		s.newSince(m)
		s.publish(m)
	}
}

// giveVolume gives a policy a disk whose file system is already recorded.
func (s *script) giveVolume(m *cluster.Manifest) {
	p := s.policy(m.Policy.Name)
	p.meant().uuid = p.storage.newUUID()
	m.Policy.Volume = &api.Volume{Driver: s.layout.driver, Path: targets[0], OnDiskLoss: api.LossRelease}
	m.Data = cluster.Data{Filesystem: p.meant().uuid, Places: []api.Place{{Key: api.PlaceDisk, Kind: api.PlaceDisk, Target: targets[0], Folder: "."}}}
}

func (s *script) heal() {
	if s.mirrored() {
		s.healMirror()
	}
}

func (s *script) settled() bool { return !s.busy }

func (s *script) patience() time.Duration { return 6*s.layout.longestHold() + 2*time.Second }

func (s *script) draft(p *policy) *cluster.Manifest {
	m := *p.signed
	m.Handoffs = nil
	return &m
}

func (s *script) newGeneration(m *cluster.Manifest) {
	s.generation++
	m.Lease.Generation = s.generation
}

func (s *script) newSince(m *cluster.Manifest) {
	s.newGeneration(m)
	m.Lease.Since = m.Lease.Generation
}

func (s *script) publish(m *cluster.Manifest) {
	s.revision++
	m.Revision = s.revision
	s.sign(m)
}

func (s *script) meddle() {
	if s.busy {
		return
	}
	if s.mirrored() && s.percent(25) {
		s.meddleWithMirror()
		return
	}
	d, p := &s.dice, pick(&s.dice, s.policies...)
	m := s.draft(p)
	c := &m.Lease
	switch s.below(10) {
	case 0, 1:
		slot := s.below(c.Slots)
		m.Handoffs = []cluster.Handoff{{Slot: slot, Token: p.slot(slot).Token, To: pick(d, append(c.Candidates[:len(c.Candidates):len(c.Candidates)], 0)...)}}
		m.Workload = pick(d, m.Workload, strconv.FormatUint(s.revision, 10))
	case 2:
		c.Candidates = s.layout.drawCandidates(d)
		m.Standbys = c.Candidates[:2]
		s.newGeneration(m)
	case 3:
		c.Slots, c.Barred = 1+s.below(3), some(d, s.below(2), c.Candidates)
		if m.Policy.Volume != nil {
			c.Slots = 1
		}
	case 4:
		s.stopAndStart(p)
		return
	case 5:
		s.remake(p, s.layout.drawVoters(d), pick(d, s.layout.timings...))
		return
	default:
		s.change(p, pick(d, c.Voters, s.layout.drawVoters(d)), pick(d, s.layout.timings...))
		return
	}
	s.publish(m)
}

func (s *script) stopAndStart(p *policy) {
	m := s.draft(p)
	m.Stopped, s.busy = true, true
	s.publish(m)
	s.after(s.scale(s.layout.latency, m.Lease.Hold()), func() {
		m := s.draft(p)
		m.Stopped, s.busy = false, false
		s.publish(m)
	})
}

// change goes through a joint manifest to new voters and timing.
func (s *script) change(p *policy, voters []lease.NodeID, timing lease.Timing) {
	joint, old := s.draft(p), p.signed.Lease
	joint.Lease.Outgoing = &lease.Outgoing{Voters: old.Voters, Timing: old.Timing, Since: old.Since}
	joint.Lease.Voters, joint.Lease.Timing = voters, timing
	s.newSince(joint)
	s.publish(joint)
	saved := func(r cluster.PolicyReport) bool { return r.Generation >= joint.Lease.Generation }
	s.await(p, [][]lease.NodeID{old.Voters, voters}, saved, old.Hold(), func(final *cluster.Manifest) {
		final.Lease.Outgoing = nil
		s.newGeneration(final)
	})
}

// remake deletes a policy and makes another of the same name.
func (s *script) remake(p *policy, voters []lease.NodeID, timing lease.Timing) {
	tombstone, old := s.draft(p), p.signed.Lease
	tombstone.Deleted, tombstone.Lease.Mode = true, lease.ModeClosing
	s.newGeneration(tombstone)
	s.publish(tombstone)
	refused := func(r cluster.PolicyReport) bool {
		return r.Generation >= tombstone.Lease.Generation && len(r.Votes) > 0 && !slices.ContainsFunc(r.Votes, func(v lease.Vote) bool { return !v.Refused })
	}
	s.await(p, [][]lease.NodeID{old.Voters}, refused, old.Hold(), func(m *cluster.Manifest) {
		s.stats[Remakes]++
		m.Deleted, m.Lease.Mode, m.Lease.Voters, m.Lease.Timing = false, lease.ModeLease, voters, timing
		if s.newSince(m); m.Mirrored() {
			m.Lease.RecordsFrom = m.Lease.Generation
		}
	})
}

// await signs the next step a hold after a majority of each set has reported what it needs.
func (s *script) await(p *policy, sets [][]lease.NodeID, enough func(cluster.PolicyReport) bool, hold time.Duration, edit func(*cluster.Manifest)) {
	s.busy = true
	var reported [maxHosts + 1]bool
	hasReported := func(id lease.NodeID) bool {
		if h := s.node(id); !reported[id] && h.listens() && h.offline == 0 {
			reported[id] = enough(h.daemon.agent.Report(h.now())[p.name])
		}
		return reported[id]
	}
	var poll func()
	poll = func() {
		for _, set := range sets {
			if !lease.MajorityOf(set, hasReported) {
				s.after(s.scale(s.layout.latency, s.layout.timings[0].Renew), poll)
				return
			}
		}
		s.after(hold, func() {
			m := s.draft(p)
			edit(m)
			s.busy = false
			s.publish(m)
		})
	}
	poll()
}
