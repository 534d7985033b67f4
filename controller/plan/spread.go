package plan

import (
	"cmp"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file gives a takeover order to a policy that names no candidates, so that
// the hosts share the copies, and the survivors share those of a host that dies.

// spread works the order out when the policy is made, and again when the runners
// change. Nobody gets ahead of a holder then, so that no copy moves because of it.
func (s *pass) spread(policy *api.Policy) (changed bool) {
	if len(policy.Candidates) > 0 {
		s.pol.Order = nil
		return false
	}
	runners := idsOf(s.fleet.wantedBy(policy), nil)
	if sameSet(runners, s.pol.Order) {
		return false
	}
	before := s.pol.takeoverOrder()
	slices.SortStableFunc(runners, byPlaceIn(before))
	var others [][]lease.NodeID
	for _, other := range s.policies {
		if other != s.pol && !other.Manifest.Deleted {
			others = append(others, other.takeoverOrder())
		}
	}
	fixed := min(1, len(before))
	for place, id := range runners {
		if s.holds(id) {
			fixed = place + 1
		}
	}
	s.pol.Order = leastUsedOrder(runners, fixed, others)
	return true
}

func (pol *policy) takeoverOrder() []lease.NodeID {
	if pol.Order != nil {
		return pol.Order
	}
	return pol.Manifest.Lease.Candidates
}

// leastUsedOrder leaves the first few nodes where they are. Each later place goes to the node
// that has it in the fewest of the orders that begin the same way, and of those to the earliest.
func leastUsedOrder(nodes []lease.NodeID, fixed int, others [][]lease.NodeID) []lease.NodeID {
	for place := range nodes {
		uses := map[lease.NodeID]int{}
		others = only(others, func(order []lease.NodeID) bool { return len(order) > place })
		for _, order := range others {
			uses[order[place]]++
		}
		if place >= fixed {
			best := slices.MinFunc(nodes[place:], func(a, b lease.NodeID) int { return cmp.Compare(uses[a], uses[b]) })
			nodes = slices.Concat(nodes[:place], []lease.NodeID{best}, except(nodes[place:], []lease.NodeID{best}))
		}
		others = only(others, func(order []lease.NodeID) bool { return order[place] == nodes[place] })
	}
	return nodes
}

// byPlaceIn puts the nodes that are not in the order last.
func byPlaceIn(order []lease.NodeID) func(a, b lease.NodeID) int {
	place := func(id lease.NodeID) int {
		if i := slices.Index(order, id); i >= 0 {
			return i
		}
		return len(order)
	}
	return func(a, b lease.NodeID) int { return cmp.Compare(place(a), place(b)) }
}

// inOrder sorts a policy's candidates into its takeover order.
func (f *facts) inOrder(policy *api.Policy, nodes []*node) []*node {
	if compare := byPlaceIn(f.mode.Order); len(policy.Candidates) == 0 {
		slices.SortStableFunc(nodes, func(a, b *node) int { return compare(a.ID, b.ID) })
	}
	return nodes
}
