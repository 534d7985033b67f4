package plan

import (
	"github.com/incumbent-ha/incumbent/controller/audit"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/view"
	"github.com/incumbent-ha/incumbent/lease"
)

// logMirror puts each lasting change of a mirror's state into the audit log.
func (s *pass) logMirror() {
	if s.m.Deleted || !s.m.Mirrored() {
		s.pol.DataLogged, s.pol.spells = "", audit.Spells{}
		return
	}
	if s.fleet.since(s.fleet.started) < offlineAfter {
		return // A node that has yet to connect to a new controller is not news.
	}
	evidence := s.fleet.evidence()
	condition := evidence.Mirror(s.m)
	if !s.pol.spells.Due(s.fleet.now.Mono, s.pol.DataLogged, condition.State) {
		return
	}
	seen := view.Snapshot{Roster: &cluster.Roster{}, Reports: map[lease.NodeID]*cluster.Report{}}
	for _, n := range s.fleet.members {
		seen.Roster.Members = append(seen.Roster.Members, n.member)
		if r := evidence.Report(n.ID); r != nil {
			seen.Reports[n.ID] = r
		}
	}
	s.pol.DataLogged = condition.State
	s.journal.event(audit.DataEvent(s.name(), seen.Describe(s.m, condition)))
}
