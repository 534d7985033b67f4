package sim

import (
	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// giveMirror gives a new policy a mirror that its first candidate is to make.
func (s *script) giveMirror(m *cluster.Manifest) {
	m.Policy.Volume = s.mirrorVolume()
	m.Policy.Volume.Path = targets[0]
	m.Data = cluster.Data{
		Mirror: &cluster.Mirror{ID: 0xda7a, Creator: m.Lease.Candidates[0]}, Intake: &cluster.Intake{ID: 1},
		Places: []api.Place{{Key: api.PlaceDisk, Kind: api.PlaceDisk, Target: targets[0], Folder: "."}},
	}
	m.Lease.RecordsFrom = s.generation + 1
	s.after(0, s.recordFirstUse)
}

func (w *world) mirrorVolume() *api.Volume {
	return &api.Volume{
		Driver: api.DriverMirror, Size: 1 << 30, OnDiskLoss: api.LossRelease,
		RebuildAfter: api.Duration(w.layout.rebuildAfter), AttachTimeout: api.Duration(60 * second),
	}
}

func (s *script) recordFirstUse() {
	p := s.policies[0]
	for _, h := range s.hosts {
		if h.boot == 0 || h.offline > 0 || s.busy {
			continue
		}
		if mount := h.placements[0].volume.mount; mount != nil && mount.checked {
			s.editMirror(func(m *cluster.Manifest) {
				s.newGeneration(m)
				m.Data.Filesystem, m.Data.Intake, m.Data.Mirror.Creator, m.Lease.ClaimsFrom = mount.cache.uuid, nil, 0, m.Lease.Generation
			})
			return
		}
	}
	s.after(p.signed.Lease.Timing.Renew, s.recordFirstUse)
}

func (s *script) editMirror(edit func(*cluster.Manifest)) {
	m := s.draft(s.policies[0])
	m.Data.Mirror, m.Policy.Volume = new(*m.Data.Mirror), new(*m.Policy.Volume)
	edit(m)
	s.publish(m)
}

// meddleWithMirror grows the volume, or asks for another peer.
func (s *script) meddleWithMirror() {
	s.editMirror(func(m *cluster.Manifest) {
		if s.percent(25) {
			m.Policy.Volume.Size += 1 << 30
		} else {
			m.Data.Mirror.Next = pick(&s.dice, m.Lease.Candidates...)
		}
	})
}

// healMirror makes a candidate of every node, since the script drops them with no thought for the data.
func (s *script) healMirror() {
	s.editMirror(func(m *cluster.Manifest) {
		m.Lease.Candidates, m.Data.Mirror.Next = s.layout.nodes(), 0
		if m.Data.Mirror.Creator != 0 {
			m.Lease.Barred = nil
		}
		s.newGeneration(m)
	})
}

func (s *script) force(h *host) bool {
	s.editMirror(func(m *cluster.Manifest) {
		s.newGeneration(m)
		m.Lease.RecordsFrom, m.Lease.ClaimsFrom, m.Lease.Barred = m.Lease.Generation, m.Lease.Generation, nil
		m.Data.Mirror.Forced, m.Data.Mirror.ForcedIn = h.id, m.Lease.Generation
	})
	return true
}
