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

// Holding names the lease as one node's.
func (l Lease) Holding(h Holder) Holding { return Holding{Holder: h, Token: l.Token, Began: l.Began} }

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

// LeaseState is this node's lease on a slot, and how it stands. It stays, even
// once it has ended, until [Node.Release] or [Node.Abandon], and until then the
// node claims no other slot of the policy.
type LeaseState struct {
	// Lease has token 0 while it is provisional. Under any other token, only a won
	// round puts its deadline off, and only a confirmed close makes that Forever.
	Lease
	// Grace is the time from the end of the term to the deadline. A change of
	// timing brings neither of them forward.
	Grace time.Duration
	// Round is when the latest round that won was sent. It never goes back.
	Round Time
	// Ended is set once the lease is over, and nothing revives it.
	Ended Cause
	// Previous is the holding before, and Planned is true if that was released by plan.
	Previous Holding
	Planned  bool

	// charged is how much of the latest freeze has come off the deadline.
	charged   time.Duration
	suspicion suspicion
}

// ticking reports whether there is a lease that has yet to end, and that has a deadline.
func (l *LeaseState) ticking() bool { return l != nil && l.Ended == 0 && l.Deadline != Forever }

func (l *LeaseState) termEnd() Time { return l.Deadline.Add(-l.Grace) }

func (l *LeaseState) setEnds(term, deadline Time) { l.Deadline, l.Grace = deadline, deadline.Sub(term) }

// LeaseState returns the node's lease in a policy, or nil. The caller only reads it.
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
	if l := p.lease; l != nil && l.Ended == 0 && now.Boot >= l.Deadline {
		cause := Expired
		if now.Boot.Sub(p.wake) > p.pace.Term/2 {
			cause = Frozen // The clock ran, and this node did not.
		}
		n.end(now, p, cause)
	}
}

func (n *Node) end(now Now, p *policy, cause Cause) {
	justWoke := now.Boot.Sub(n.thawed) < p.pace.Span() && p.lease.Round <= n.thawed
	if justWoke || p.lease.suspected() {
		cause = Frozen
	}
	if c := p.claim; c != nil && !c.won {
		n.giveBack(now, p)
	}
	p.claim, p.lease.Ended = nil, cause
	n.changed(p)
}

// Resume takes up a lease that this boot's last daemon left, after Configure.
func (n *Node) Resume(now Now, name string, l Lease) {
	p := n.byName[name]
	p.lease = &LeaseState{Lease: l, Round: min(now.Boot, l.Deadline.Add(-p.pace.Span()))}
	if l.Deadline.Sub(now.Boot) > p.pace.Grace {
		p.lease.Grace = p.pace.Grace
	}
	if l.Token != 0 {
		p.claim = newClaim(now, p, l.Slot, l.Holding(n.self))
		p.claim.won = true
	}
	p.wake = now.Boot
	n.advance(now, p)
	n.settle(now)
}

// Release ends the lease and frees the slot at once. The copy must be
// confirmed gone. A successor other than 0 gets a head start. Planned says
// that no fault ended the holding.
func (n *Node) Release(now Now, name string, successor NodeID, planned bool) {
	p := n.byName[name]
	l := p.lease
	if l == nil {
		return
	}
	m := Message{Kind: KindRelease, Slot: p.slot(l.Slot), Holding: l.Holding(n.self), Ballot: l.Token, Successor: successor, Outcome: OutcomeWon}
	if c := p.claim; c != nil && c.won {
		m.Ballot = c.ballot
	}
	if planned {
		m.Outcome = OutcomeHandedOver
	}
	n.drop(now, p)
	if l.Token != 0 {
		n.sendRelease(now, p, m)
	}
	n.settle(now)
}

// Abandon ends the lease and tells nobody, so the slot is free only once the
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
	if l := p.lease; l.ticking() && l.Slot == slot && h.Token > l.Token {
		n.end(now, p, Superseded) // Only a winner renews, and once a token has won, every lower one is over.
	}
}
