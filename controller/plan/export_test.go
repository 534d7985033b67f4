package plan

import (
	"maps"

	"github.com/incumbent-ha/incumbent/lease"
)

// Behind lists the online nodes that have a manifest newer than the controller's.
func (p *Planner) Behind() []lease.NodeID {
	return idsOf(p.fleet.members, func(n *node) bool { return n.online && n.ahead(p.policies) })
}

// TokensAreStale reports whether HighestTokens has kept an answer for too long.
func (p *Planner) TokensAreStale() bool {
	kept := p.HighestTokens()
	p.highest = nil
	return !maps.Equal(kept, p.HighestTokens())
}
