package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/view"
	"github.com/incumbent-ha/incumbent/lease"
)

// windowLife is how long a relay's window is believed.
const windowLife = 5 * time.Second

// holding is the controller's belief about a slot.
type holding = view.Holding

func (s *pass) findHoldings() []holding {
	return s.p.evidence().Occupants(s.m, max(s.Widest, s.cfg.Slots))
}

// evidence is what the controller has heard of the members lately.
func (p *Planner) evidence() view.Evidence {
	e := view.Evidence{
		Members: idsOf(p.members, nil),
		Down:    idsOf(slices.Concat(p.members, p.former), func(n *node) bool { return n.Down }),
		Report: func(id lease.NodeID) *cluster.Report {
			if n := p.nodes[id]; n != nil && n.online {
				return n.report
			}
			return nil
		},
	}
	for _, n := range p.members {
		if p.since(n.windowsAt) < windowLife {
			e.Windows = append(e.Windows, n.windows...)
		}
	}
	return e
}

// serving are the holdings of the slots that the policy has now.
func (s *pass) serving() []holding {
	return without(s.holdings[:min(s.cfg.Slots, len(s.holdings))], holding.Vacant)
}

func (s *pass) heldBy(id lease.NodeID) (holding, bool) {
	if i := slices.IndexFunc(s.holdings, func(h holding) bool { return h.Node == id }); i >= 0 {
		return s.holdings[i], true
	}
	return holding{}, false
}

func (s *pass) holds(id lease.NodeID) bool {
	_, yes := s.heldBy(id)
	return yes
}

func (s *pass) anyHeld() bool {
	return slices.ContainsFunc(s.holdings, func(h holding) bool { return !h.Vacant() })
}

// anyOutdated reports whether a copy of another workload than the manifest's is seen.
func (s *pass) anyOutdated() bool {
	return slices.ContainsFunc(s.serving(), func(h holding) bool { return h.Workload != "" && h.Workload != s.m.Workload })
}

// readyCopies counts those that are ready with the manifest's workload, and
// those that there is room for.
func (s *pass) readyCopies() (ready, want int) {
	for _, h := range s.serving() {
		if h.Ready && h.Workload == s.m.Workload {
			ready++
		}
	}
	room := len(idsOf(s.wanted, func(n *node) bool { return s.usable(n) || s.holds(n.ID) }))
	return ready, max(1, min(s.cfg.Slots, room))
}

// exclusion is why a candidate is given no standby and no slot.
func (s *pass) exclusion(n *node) api.Code {
	var why api.Code
	if s.cfg.Mode != lease.ModeLegacy {
		why = s.p.incapable(n)
	}
	switch {
	case why == api.CodeIdentityPending:
		return why
	case !n.online:
		return api.CodeOffline
	case s.cfg.Mode != lease.ModeLegacy && n.lacksWatchdog():
		return cmp.Or(why, n.unfit(), api.CodeWatchdogMissing)
	}
	return cmp.Or(why, n.unfit())
}

// usable reports whether the controller may plan a copy on the node.
func (s *pass) usable(n *node) bool {
	return slices.Contains(s.wanted, n) && !n.member.Drained && s.exclusion(n) == "" && s.canHaveData(n)
}

// free are the usable candidates that hold no slot, best first.
func (s *pass) free() []*node {
	return without(s.wanted, func(n *node) bool { return !s.usable(n) || s.holds(n.ID) })
}

func (s *pass) prepared(n *node) bool {
	placement := n.placement(s.name())
	return placement.State == api.PlacementStandby && placement.Workload == s.m.Workload
}

// rank is a node's place in the takeover order. One that is not wanted is last.
func (s *pass) rank(id lease.NodeID) int {
	if i := slices.IndexFunc(s.wanted, func(n *node) bool { return n.ID == id }); i >= 0 {
		return i
	}
	return len(s.wanted)
}

func (s *pass) worstHolder() (holding, bool) {
	serving := s.serving()
	if len(serving) == 0 {
		return holding{}, false
	}
	return slices.MaxFunc(serving, func(a, b holding) int { return cmp.Compare(s.rank(a.Node), s.rank(b.Node)) }), true
}
