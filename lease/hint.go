package lease

import "time"

// suspicion is what a hint has taken off a deadline. It lasts until a round is won.
type suspicion struct {
	round Time
	taken time.Duration
}

func (t *LeaseState) suspected() bool { return t.suspicion.taken > 0 && t.suspicion.round == t.Round }

// credit returns how much of a proven loss a hint has already taken off.
func (t *LeaseState) credit(lost time.Duration) time.Duration {
	if !t.suspected() {
		return 0
	}
	credit := min(lost, t.suspicion.taken)
	t.suspicion.taken -= credit
	return credit
}

// Suspect reports that the Boot clock may have stood still for this long, at
// some time after it read since. The source can be stepped, so it ends nothing:
// a round goes out at once, and the deadline always leaves time to win it.
// The voter grants no claim for a hold.
func (n *Node) Suspect(now Now, since Time, gap time.Duration) {
	if since <= n.thawed {
		return // There is evidence of this freeze, and it has been charged.
	}
	n.quarantineAfterHint(now)
	for _, p := range n.policies {
		n.suspect(now, p, gap)
	}
	n.settle(now)
}

func (n *Node) suspect(now Now, p *policy, gap time.Duration) {
	c, t := p.claim, p.lease
	// A source that keeps jumping must not void every round before it is won.
	if c == nil || !c.won || t.suspected() {
		return
	}
	// The last won round's age stands for a round trip, however slow the network is.
	soonest := now.Boot.Add(max(3*p.pace.Renew, p.pace.Term/4) + now.Boot.Sub(t.Round))
	shorten := func(end Time) Time { return min(end, max(end.Add(-gap), soonest)) }
	term, deadline := shorten(t.Deadline.Add(-t.Grace)), shorten(t.Deadline)
	if deadline == t.Deadline {
		return
	}
	t.suspicion = suspicion{round: t.Round, taken: t.Deadline.Sub(deadline)}
	t.Deadline, t.Grace = deadline, deadline.Sub(term)
	c.voidRounds(now, p)
	n.changed(p)
	n.advance(now, p)
}
