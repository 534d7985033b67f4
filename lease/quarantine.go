package lease

import (
	"slices"
	"time"
)

// This file is a voter that may have forgotten grants, because its disk or its
// memory is from the past. All that it forgot was granted before its quarantine
// began, so it can wait for that to run out.

// longestHold is above the hold of any timing that a policy may have.
const longestHold = 20 * time.Minute

// Quarantine says when a voter last had each kind of cause to think that its state
// is not current. The times are on the Raw clock, and zero means never. The
// caller hands it from one daemon to the next for as long as the boot lasts.
type Quarantine struct {
	// Booted is the first start of this boot. Any copy of a disk can be booted.
	Booted Time `json:"booted,string"`
	// Proven is the last proof that the files went back, or that the clock stood
	// still. A snapshot that was reverted looks just like a pause.
	Proven Time `json:"proven,string"`
	// Hinted is the last mere sign of either. It holds up claims, and no renewal.
	Hinted Time `json:"hinted,string"`
}

// Quarantine returns what the node's next start in this boot must be given.
func (n *Node) Quarantine() Quarantine { return n.quarantine }

// provenQuarantine is when the voter last had proof that it may have forgotten a grant of the policy.
func (n *Node) provenQuarantine(p *policy) Time {
	if slices.Contains(p.config.Founders, n.self) {
		return n.quarantine.Proven // No earlier boot had a vote in this period of leases.
	}
	return max(n.quarantine.Proven, n.quarantine.Booted)
}

// anyQuarantine is provenQuarantine, or a hint since.
func (n *Node) anyQuarantine(p *policy) Time { return max(n.provenQuarantine(p), n.quarantine.Hinted) }

// left is what remains of a wait that began with a quarantine.
func left(now Now, since Time, wait time.Duration) time.Duration {
	if since == 0 {
		return 0
	}
	return max(0, since.Add(wait).Sub(now.Raw))
}

// claimWait is how much longer the voter refuses every claim: a hold that it
// has forgotten may be running.
func (n *Node) claimWait(now Now, p *policy, asked *Message) time.Duration {
	since := n.anyQuarantine(p)
	wait := left(now, since, p.config.Hold())
	if asked.Generation > p.config.Generation && left(now, since, longestHold) > 0 {
		// The manifest that it lacks may have a longer hold, and is on its way.
		return max(wait, p.pace.resend())
	}
	return wait
}

// mayRenew reports whether a renewal can be granted in spite of a quarantine.
//
// Only a holder whose lease is running renews, so no rival has won. But a rival
// may have a forgotten grant for a claim that is still under way, and would win
// with it if this voter kept the lease alive meanwhile.
func (n *Node) mayRenew(now Now, p *policy, v *vote, m *Message) bool {
	if v.vouched == m.Holding {
		return true
	}
	claimLife := p.config.claimLife()
	if m.Generation > p.config.Generation {
		claimLife = max(claimLife, m.Hold/2)
	}
	return left(now, n.provenQuarantine(p), claimLife) == 0
}

// quarantineAfterFreeze acts on proof that the clock stood still for at least this long.
func (n *Node) quarantineAfterFreeze(now Now, lost time.Duration) {
	for _, p := range n.policies {
		if p.config == nil {
			continue
		}
		for _, v := range p.votes {
			// A short pause costs the holder nothing.
			unbroken := n.mayRenew(now, p, v, &Message{Holding: v.grant.Holding}) && // No earlier quarantine hides a rival.
				v.until.Add(-lost) > now.Raw // The hold outlasts the lost time, so it kept every rival out.
			if v.vouched = (Holding{}); unbroken {
				v.vouched = v.grant.Holding
			}
		}
	}
	n.quarantine.Proven = now.Raw
	n.recallAll(now)
}

// quarantineAfterHint acts on a jump of a clock that can be set. One that keeps
// jumping must not hold up claims for good, so a hint counts only after the
// voter has had as long without a wait as it had with one.
func (n *Node) quarantineAfterHint(now Now) {
	var hold time.Duration
	for _, p := range n.policies {
		if p.config != nil {
			hold = max(hold, p.config.Hold())
		}
	}
	if left(now, n.quarantine.Hinted, 2*hold) == 0 {
		n.quarantine.Hinted = now.Raw
		n.recallAll(now)
	}
}
