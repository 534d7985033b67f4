package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/lease"
)

// outrankForgottenTokens begins a new generation if the voters may have gone
// back behind a token that the audit log has. Every ballot of that generation is
// higher. It reaches them while they wait out their doubt.
func (s *pass) outrankForgottenTokens() {
	if s.cfg.Mode != lease.ModeLease && s.cfg.Mode != lease.ModeBootstrapping {
		return
	}
	for slot := range s.cfg.Slots {
		highest := s.p.log.Highest(lease.Slot{Policy: s.name(), Index: slot})
		// Claims under the token's generation are refused already once ClaimsFrom is past it.
		if highest != 0 && highest.Generation() >= s.cfg.ClaimsFrom && s.mayBeForgotten(slot, highest) {
			s.outdateManifests()
		}
	}
}

// mayBeForgotten reports whether the voters could grant the token again, or a lower one.
func (s *pass) mayBeForgotten(slot int, token lease.Ballot) bool {
	held := s.holdings[slot]
	if held.Token >= token {
		return false
	}
	if held.Token != 0 && s.lasted("lower token", uint64(held.Token), uint64(slot)) >= s.holdWait() { //nolint:gosec // only a key
		return true // They have, while the controller was away. A report that is merely late does not last so long.
	}
	anyVote := func(match func(lease.Vote) bool) bool {
		return slices.ContainsFunc(s.cfg.AllVoters(), func(id lease.NodeID) bool {
			n := s.p.node(id)
			return n.online && slices.ContainsFunc(n.part(s.name()).Votes, func(v lease.Vote) bool { return v.Slot == slot && match(v) })
		})
	}
	renewed := anyVote(func(v lease.Vote) bool { return v.Holding.Token >= token && v.Renewed && v.Left > 0 })
	return !renewed && anyVote(func(v lease.Vote) bool { return v.Holding.Token < token && v.Quarantined })
}

// HighestTokens has, by policy, the highest token that the audit log knows of.
func (p *Planner) HighestTokens() map[string]lease.Ballot {
	tokens := map[string]lease.Ballot{}
	for _, pol := range p.policies {
		for slot := range pol.Manifest.Lease.Slots {
			tokens[pol.name()] = max(tokens[pol.name()], p.log.Highest(lease.Slot{Policy: pol.name(), Index: slot}))
		}
	}
	return tokens
}

// bootsOf names the boot from which each of the nodes last reported.
func (p *Planner) bootsOf(ids []lease.NodeID) []lease.Holder {
	var boots []lease.Holder
	for _, id := range ids {
		if n := p.node(id); n.report != nil {
			boots = append(boots, n.report.Holder)
		}
	}
	return boots
}
