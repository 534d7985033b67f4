package plan

import "github.com/incumbent-ha/incumbent/lease"

// Behind lists the online nodes that have a manifest newer than the controller's.
func (p *Planner) Behind() []lease.NodeID {
	return idsOf(p.fleet.members, func(n *node) bool { return n.online && n.ahead(p.policies) })
}
