package lease

import "time"

// Lease is a node's right to run one slot's copy until a deadline. The fences
// enforce it, and it is all that a restarted daemon needs to resume its holding.
type Lease struct {
	Slot  int
	Token Ballot
	Began Time
	// Deadline is on the Boot clock. Zero lets nothing run, and Forever is a
	// legacy copy, which has no deadline.
	Deadline Time
}

// Live says whether the copy may run at the given time.
func (l Lease) Live(now Time) bool { return now < l.Deadline }

// Cause is why a lease ended under its holder.
type Cause uint8

// The causes.
const (
	// Expired is a deadline that passed with no round won.
	Expired Cause = iota + 1
	// Superseded is proof of another holder.
	Superseded
	// Frozen is either of those, when the host had stood still.
	Frozen
)

// LeaseState is this node's right to run a slot's copy. It stays, even once it has
// ended, until [Node.Release] or [Node.Abandon], and until then the node claims
// no other slot of the policy.
type LeaseState struct {
	Slot int
	// Holding has token 0 while it is provisional.
	Holding Holding
	// Deadline is on the Boot clock. It is Forever once a close is confirmed.
	Deadline Time
	// Grace is the time from the end of the term to the deadline. A change of
	// timing brings neither of them forward.
	Grace time.Duration
	// Round is when the latest round that won was sent.
	Round Time
	// Ended is set once the lease is over.
	Ended Cause
	// Previous is the holding before, and Planned is true if that was released by plan.
	Previous Holding
	Planned  bool

	// charged is how much of the latest freeze has come off the deadline.
	charged   time.Duration
	suspicion suspicion
}

// LeaseState returns the node's tenure in a policy, or nil. The caller only reads it.
func (n *Node) LeaseState(name string) *LeaseState {
	if p := n.byName[name]; p != nil {
		return p.lease
	}
	return nil
}

func (n *Node) changed(p *policy) { n.Changed = append(n.Changed, p.name) }

// expire ends what has run out. It comes before all else that is done for a
// policy, so that a late grant revives nothing.
func (n *Node) expire(now Now, p *policy) {
	if c := p.claim; c != nil && !c.won && now.Boot >= c.giveUp {
		n.giveBack(now, p)
	}
	if t := p.lease; t != nil && t.Ended == 0 && now.Boot >= t.Deadline {
		cause := Expired
		if now.Boot.Sub(p.wake) > p.pace.Term/2 {
			cause = Frozen // The clock ran, and this node did not.
		}
		n.end(now, p, cause)
	}
}

func (n *Node) end(now Now, p *policy, cause Cause) {
	if now.Boot.Sub(n.thawed) < p.pace.Span() && p.lease.Round <= n.thawed || p.lease.suspected() {
		cause = Frozen
	}
	if c := p.claim; c != nil && !c.won {
		n.giveBack(now, p)
	}
	p.claim, p.lease.Ended = nil, cause
	n.changed(p)
}

// Resume takes up a holding that this boot's last daemon left, after Configure.
func (n *Node) Resume(now Now, name string, slot int, holding Holding, deadline Time) {
	p := n.byName[name]
	p.lease = &LeaseState{Slot: slot, Holding: holding, Deadline: deadline, Round: min(now.Boot, deadline.Add(-p.pace.Span()))}
	if deadline.Sub(now.Boot) > p.pace.Grace {
		p.lease.Grace = p.pace.Grace
	}
	if holding.Token != 0 {
		p.claim = &claim{
			slot: slot, holding: holding, ballot: holding.Token, won: true,
			generation: p.config.Generation, sent: never, next: now.Boot, void: never,
		}
		p.claim.forgetAnswers(p)
	}
	p.wake = now.Boot
	n.advance(now, p)
	n.settle(now)
}

// Release ends the tenure and frees the slot at once. The copy must be
// confirmed gone. A successor other than 0 gets a head start. Planned says
// that no fault ended the holding.
func (n *Node) Release(now Now, name string, successor NodeID, planned bool) {
	p := n.byName[name]
	t := p.lease
	if t == nil {
		return
	}
	m := Message{Kind: KindRelease, Slot: p.slot(t.Slot), Holding: t.Holding, Ballot: t.Holding.Token, Successor: successor, Outcome: OutcomeWon}
	if c := p.claim; c != nil && c.won {
		m.Ballot = c.ballot
	}
	if planned {
		m.Outcome = OutcomeHandedOver
	}
	n.drop(now, p)
	if t.Holding.Token != 0 {
		n.part(now, p, m)
	}
	n.settle(now)
}

// Abandon ends the tenure and tells nobody, so the slot is free only once the
// voters' holds run out.
func (n *Node) Abandon(now Now, name string) {
	if p := n.byName[name]; p.lease != nil {
		n.drop(now, p)
		n.settle(now)
	}
}

func (n *Node) drop(now Now, p *policy) {
	if c := p.claim; c != nil && !c.won {
		n.giveBack(now, p)
	}
	p.claim, p.lease = nil, nil
	// The next claim must begin later than this one did.
	p.search.restart(now.Boot + 1)
	n.wakeAt(p, p.search.resume)
}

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
		if c := p.claim; c != nil && fresh {
			if c.won {
				c.voidRounds(now, p)
			} else {
				n.giveBack(now, p)
			}
		}
		if t := p.lease; t != nil && t.Ended == 0 && t.Deadline != Forever {
			if fresh {
				t.charged = 0
			}
			n.charge(p, since, lost)
			// Evidence that spans an earlier freeze cannot say whether the rest
			// came before the last won round or after it, so that is only a hint.
			if t.Round > n.thawed && more > p.pace.Renew {
				n.suspect(now, p, more)
			}
			n.advance(now, p)
		}
	}
	n.settle(now)
}

// charge takes lost time off a deadline that may be older than the freeze.
// Evidence from a peer that was out of touch for a term before the last round
// is passed over: that freeze may have ended before the lease was won.
func (n *Node) charge(p *policy, since Time, lost time.Duration) {
	t := p.lease
	if t.Round > n.thawed || t.Round.Sub(since) > p.pace.Term || lost <= t.charged {
		return
	}
	t.Deadline, t.charged = t.Deadline.Add(t.charged-lost+t.credit(lost-t.charged)), lost
	n.changed(p)
}

// sawHolder handles proof that a holding has won and is being renewed.
func (n *Node) sawHolder(now Now, p *policy, slot int, h Holding) {
	if h.Holder == n.self || slot >= len(p.search.slots) {
		return
	}
	s := &p.search.slots[slot]
	if h.Token < s.last.Token || h == s.released {
		return
	}
	s.taken(h)
	if t := p.lease; t != nil && t.Ended == 0 && t.Slot == slot && t.Deadline != Forever && h.Token > t.Holding.Token {
		n.end(now, p, Superseded)
	}
}
