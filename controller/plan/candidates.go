package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/lease"
)

// spares is how many prepared standbys a policy keeps.
const spares = 2

// advanceCandidates follows the policy and the roster. A holder that is no
// longer wanted stays, barred, until it has handed its slot over: to drop it
// would stop its copy before a successor is prepared.
func (s *pass) advanceCandidates() {
	if s.m.Deleted {
		return
	}
	candidates := idsOf(s.wanted, func(n *node) bool {
		if s.cfg.Mode == lease.ModeLegacy || s.p.capable(n) {
			return true
		}
		return slices.Contains(s.cfg.Candidates, n.ID) && (!s.p.lapsed(n) || s.holds(n.ID) || s.cfg.Mode != lease.ModeLease)
	})
	for _, id := range s.cfg.Candidates {
		if !slices.Contains(candidates, id) && s.holds(id) && s.p.node(id).onRoster {
			candidates = append(candidates, id)
		}
	}
	if len(candidates) > 0 {
		s.noteLeaving(without(s.cfg.Candidates, func(id lease.NodeID) bool { return slices.Contains(candidates, id) }))
		s.cfg.Candidates = candidates
	}
	// A node without a watchdog or the capability refuses slots by itself. A
	// bar would outlast the fault if the controller were down when it ended.
	s.cfg.Barred = without(s.cfg.Candidates, func(id lease.NodeID) bool {
		n := s.p.node(id)
		return slices.Contains(s.wanted, n) && !n.member.Drained && n.member.FaultDomain != "" && s.canHaveData(n)
	})
}

// wantedStandbys includes the holders, so that one that loses its slot while
// the controller is down still keeps its placement.
func (s *pass) wantedStandbys() []lease.NodeID {
	if s.m.Deleted || s.Disabled && s.cfg.Mode == lease.ModeLegacy {
		return nil
	}
	room := spares + s.cfg.Slots - len(s.serving())
	return idsOf(s.wanted, func(n *node) bool {
		had := slices.Contains(s.m.Standbys, n.ID)
		switch {
		case s.holds(n.ID), n.ID == s.Running.Move.To:
			return true
		case had && (!s.usable(n) || s.changingMode()):
			return true
		case !s.usable(n) && !s.expected(n), s.changingMode():
			return false
		}
		room--
		return room >= 0
	})
}

// expected reports whether the node has only just joined and is yet to report.
func (s *pass) expected(n *node) bool { return !n.Reported && s.p.capable(n) && !n.member.Drained }

func (s *pass) changingMode() bool {
	return s.cfg.Mode == lease.ModeBootstrapping || s.cfg.Mode == lease.ModeClosing
}
