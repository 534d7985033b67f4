package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// windowLife is how long a relay's window is believed.
const windowLife = 5 * time.Second

// holding is the controller's belief about a slot. Plans are made from it, and
// no wait that keeps two copies apart is ever ended by it.
type holding struct {
	lease.Assignment
	// direct is set when the holder itself says so. The rest is known only then.
	direct   bool
	ready    bool
	workload string
}

func (h holding) vacant() bool { return h.Node == 0 }

func (s *pass) findHoldings() []holding {
	found := make([]holding, max(s.Widest, s.cfg.Slots))
	offer := func(h holding) {
		if h.Slot < 0 || h.Slot >= len(found) {
			return
		}
		if old := found[h.Slot]; old.vacant() || h.Token > old.Token || h.Token == old.Token && h.direct {
			found[h.Slot] = h
		}
	}
	for _, a := range s.cfg.Assigned {
		if s.cfg.Mode != lease.ModeClosing || !s.p.node(a.Node).online {
			offer(holding{Assignment: a})
		}
	}
	for _, n := range s.p.members {
		if !n.online {
			continue
		}
		placement := n.placement(s.name())
		if c := placement.Copy; c != nil {
			h := holding{Assignment: lease.Assignment{Slot: c.Slot, Holder: n.report.Holder, Token: c.Token}, direct: true, ready: c.Ready}
			if placement.State == api.PlacementRunning || placement.State == api.PlacementStarting || placement.State == api.PlacementWaitingForDisk {
				h.workload = placement.Workload
			}
			offer(h)
		}
	}
	if s.cfg.Mode != lease.ModeLegacy {
		s.hearsay(offer)
	}
	return found
}

// hearsay offers the holders that the controller knows of only through others.
func (s *pass) hearsay(offer func(holding)) {
	for _, n := range s.p.members {
		if n.online {
			for _, v := range n.part(s.name()).Votes {
				holder := s.p.node(v.Holding.Node)
				silent := !holder.online || holder.report.Blind(s.name())
				if v.Renewed && v.Left > 0 && silent && !holder.Down {
					offer(holding{Assignment: lease.Assignment{Slot: v.Slot, Holder: v.Holding.Holder, Token: v.Holding.Token}})
				}
			}
		} else if s.p.since(n.windowsAt) < windowLife {
			for _, w := range n.windows {
				if w.Slot.Policy == s.name() {
					offer(holding{Assignment: lease.Assignment{Slot: w.Slot.Index, Holder: lease.Holder{Node: n.ID}, Token: w.Token}})
				}
			}
		}
	}
}

// serving are the holdings of the slots that the policy has now.
func (s *pass) serving() []holding {
	return without(s.holdings[:min(s.cfg.Slots, len(s.holdings))], holding.vacant)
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
	return slices.ContainsFunc(s.holdings, func(h holding) bool { return !h.vacant() })
}

// anyOutdated reports whether a copy of another workload than the manifest's is seen.
func (s *pass) anyOutdated() bool {
	return slices.ContainsFunc(s.serving(), func(h holding) bool { return h.workload != "" && h.workload != s.m.Workload })
}

// readyCopies counts those that are ready with the manifest's workload, and
// those that there is room for.
func (s *pass) readyCopies() (ready, want int) {
	for _, h := range s.serving() {
		if h.ready && h.workload == s.m.Workload {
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
