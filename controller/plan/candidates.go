package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/lease"
)

// spares is how many prepared standbys a policy keeps.
const spares = 2

// wantedCandidates follows the policy and the roster. A holder that is no
// longer wanted stays, barred, until it has handed its slot over: to drop it
// would stop its copy before a successor is prepared. So does one with a mirror that no other has yet.
func wantedCandidates(f *facts) []lease.NodeID {
	candidates := idsOf(f.wanted, func(n *node) bool {
		if f.cfg.Mode == lease.ModeLegacy || f.fleet.capable(n) {
			return true
		}
		return slices.Contains(f.cfg.Candidates, n.ID) && (!f.fleet.lapsed(n) || f.holds(n.ID) || f.cfg.Mode != lease.ModeLease)
	})
	for _, id := range f.cfg.Candidates {
		if n := f.fleet.node(id); !slices.Contains(candidates, id) && n.onRoster && (f.holds(id) || neededForData(f, n)) {
			candidates = append(candidates, id)
		}
	}
	return candidates
}

// wantedBars leaves out a node without a watchdog or the capability, which refuses
// slots by itself. A bar would outlast the fault if the controller were down when it ended.
func wantedBars(f *facts) []lease.NodeID {
	return without(f.cfg.Candidates, func(id lease.NodeID) bool {
		n := f.fleet.node(id)
		return slices.Contains(f.wanted, n) && !n.member.Drained && n.member.FaultDomain != "" && canHaveData(f, n)
	})
}

// wantedStandbys includes the holders, so that one that loses its slot while
// the controller is down still keeps its placement.
func wantedStandbys(f *facts, successor lease.NodeID) []lease.NodeID {
	if f.m.Deleted || (f.mode.Disabled && f.cfg.Mode == lease.ModeLegacy) {
		return nil
	}
	room := spares + f.cfg.Slots - len(f.serving())
	peers := without(pair(f), f.holds)
	room -= len(peers)
	return idsOf(f.wanted, func(n *node) bool {
		had := slices.Contains(f.m.Standbys, n.ID)
		switch {
		case f.holds(n.ID), n.ID == successor, slices.Contains(peers, n.ID):
			return true
		case had && (!f.usable(n) || f.changingMode()):
			return true
		case !f.usable(n) && !f.fleet.expected(n), f.changingMode():
			return false
		}
		room--
		return room >= 0
	})
}
