package plan

import "github.com/incumbent-ha/incumbent/controller/audit"

// logMirror puts each lasting change of a mirror's state into the audit log.
func (s *pass) logMirror() {
	if s.m.Deleted || !s.m.Mirrored() {
		s.pol.DataLogged, s.pol.spells = "", audit.Spells{}
		return
	}
	if s.fleet.since(s.fleet.started) < offlineAfter {
		return // A node that has yet to connect to a new controller is not news.
	}
	condition := s.fleet.evidence().Mirror(s.m)
	if !s.pol.spells.Due(s.fleet.now.Mono, s.pol.DataLogged, condition.State) {
		return
	}
	s.pol.DataLogged = condition.State
	s.journal.event(audit.DataEvent(s.name(), s.fleet.snapshot().Describe(s.m, condition)))
}
