package lease

import "time"

// This file is a holder whose clock has stood still, so that its deadline is
// later than the voters take it to be.

// Lost reports that the Boot clock has stood still for at least this long, at
// some time after it read since. Evidence of one freeze may come many times.
func (n *Node) Lost(now Now, since Time, lost time.Duration) {
	fresh := since > n.thawed
	if fresh {
		n.thawed, n.lost = now.Boot, 0
	}
	more := lost - n.lost
	n.lost = max(n.lost, lost)
	if more > 0 {
		n.quarantineAfterFreeze(now, lost)
	}
	for _, p := range n.policies {
		switch c := p.claim; {
		case c == nil || !fresh:
		case c.won:
			c.voidRounds(now, p)
		default:
			n.giveBack(now, p)
		}
		l := p.lease
		if !l.ticking() {
			continue
		}
		if fresh {
			l.charged = 0
		}
		owes := l.Round <= n.thawed && // A round that was sent after waking gives a true deadline.
			l.Round.Sub(since) <= p.pace.Term && // A peer that was long out of touch may show a freeze from before the lease.
			lost > l.charged // Each peer shows the same freeze, and it is charged once.
		if owes {
			due := lost - l.charged
			l.Deadline, l.charged = l.Deadline.Add(l.credit(due)-due), lost
			n.changed(p)
		}
		// Evidence that spans an earlier freeze cannot say whether the rest
		// came before the last won round or after it, so that is only a hint.
		if l.Round > n.thawed && more > p.pace.Renew {
			n.suspect(now, p, more)
		}
		n.advance(now, p)
	}
	n.settle(now)
}

// suspicion is what a hint has taken off a deadline. It lasts until a round is won.
type suspicion struct {
	round Time
	taken time.Duration
}

func (l *LeaseState) suspected() bool { return l.suspicion.taken > 0 && l.suspicion.round == l.Round }

// credit returns how much of a proven loss a hint has already taken off.
func (l *LeaseState) credit(lost time.Duration) time.Duration {
	if !l.suspected() {
		return 0
	}
	credit := min(lost, l.suspicion.taken)
	l.suspicion.taken -= credit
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
	c, l := p.claim, p.lease
	// A source that keeps jumping must not void every round before it is won.
	if c == nil || !c.won || l.suspected() {
		return
	}
	// The last won round's age stands for a round trip, however slow the network is.
	soonest := now.Boot.Add(max(3*p.pace.Renew, p.pace.Term/4) + now.Boot.Sub(l.Round))
	shorten := func(end Time) Time { return min(end, max(end.Add(-gap), soonest)) }
	term, deadline := shorten(l.termEnd()), shorten(l.Deadline)
	if deadline == l.Deadline {
		return
	}
	l.suspicion = suspicion{round: l.Round, taken: l.Deadline.Sub(deadline)}
	l.setEnds(term, deadline)
	c.voidRounds(now, p)
	n.changed(p)
	n.advance(now, p)
}
