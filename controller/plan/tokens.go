package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/controller/audit"
	"github.com/incumbent-ha/incumbent/lease"
)

// outrankForgottenTokens begins a new generation if the voters may have gone
// back behind a token that the audit log has. Every ballot of that generation is
// higher. It reaches them while they are in quarantine.
func outrankForgottenTokens(f *facts, timers *timers, log *audit.Log) {
	if f.cfg.Mode != lease.ModeLease && f.cfg.Mode != lease.ModeBootstrapping {
		return
	}
	for slot := range f.cfg.Slots {
		highest := log.Highest(lease.Slot{Policy: f.name(), Index: slot})
		// Claims under the token's generation are refused already once ClaimsFrom is past it.
		if highest != 0 && highest.Generation() >= f.cfg.ClaimsFrom && mayBeForgotten(f, timers, slot, highest) {
			outdateManifests(f)
		}
	}
}

// mayBeForgotten reports whether the voters could grant the token again, or a lower one.
func mayBeForgotten(f *facts, timers *timers, slot int, token lease.Ballot) bool {
	held := f.holdings[slot]
	if held.Token >= token {
		return false
	}
	if held.Token != 0 && timers.lasted("lower token", uint64(held.Token), uint64(slot)) >= f.holdWait() { //nolint:gosec // only a key
		return true // They have, while the controller was away. A report that is merely late does not last so long.
	}
	anyVote := func(match func(lease.Vote) bool) bool {
		return f.fleet.any(f.cfg.AllVoters(), func(n *node) bool {
			return n.online && slices.ContainsFunc(n.part(f.name()).Votes, func(v lease.Vote) bool { return v.Slot == slot && match(v) })
		})
	}
	renewed := anyVote(func(v lease.Vote) bool { return v.Holding.Token >= token && v.Renewed && v.Left > 0 })
	return !renewed && // a holder that is being renewed tells the voters its token
		anyVote(func(v lease.Vote) bool { return v.Holding.Token < token && v.Quarantined }) // its disk may be an old copy
}

// HighestTokens has, by policy, the highest token that the audit log knows of.
func (p *Planner) HighestTokens() map[string]lease.Ballot {
	if p.highest == nil || p.log.Changed() || !p.journal.out.Empty() {
		p.highest = map[string]lease.Ballot{}
		for _, pol := range p.policies {
			for slot := range pol.Manifest.Lease.Slots {
				p.highest[pol.name()] = max(p.highest[pol.name()], p.log.Highest(lease.Slot{Policy: pol.name(), Index: slot}))
			}
		}
	}
	return p.highest
}
