package lease

import "slices"

// claim is a request for a slot and, once it has won, the lease on it.
type claim struct {
	slot int
	// holding never changes. Its token is the claim's first ballot.
	holding Holding
	// ballot is the one that rounds ask with. It is never below the token, and
	// rises only to a raise that a majority has saved.
	ballot Ballot
	// raise is 0, or a higher ballot that is on its way to a majority.
	raise Ballot
	// won is set for good by the first round that a majority grants.
	won bool
	// answers has one entry for each voter of the present generation.
	answers []answer
	// generation is the one in which the last round was won.
	generation uint64
	// sent is the latest round, and next is when another goes out.
	sent, next Time
	// void is the last moment whose rounds do not count.
	void Time
	// giveUp ends a claim that has not won by then.
	giveUp Time
	// record is the last that was written, and goes with every renewal.
	record      *Record
	recordSaved bool
}

// answer is the best that one voter has said to a claim.
type answer struct {
	// sent is when the latest round that it granted was sent, or never.
	sent               Time
	ballot             Ballot
	confirmed, refused bool
	told               told
}

func newClaim(now Now, p *policy, slot int, h Holding) *claim {
	return &claim{
		slot: slot, holding: h, ballot: h.Token, answers: noAnswers(p), generation: p.config.Generation,
		sent: never, next: now.Boot, void: never, giveUp: now.Boot.Add(p.pace.patience()),
	}
}

func noAnswers(p *policy) []answer {
	return slices.Repeat([]answer{{sent: never}}, len(p.quorum.voters))
}

// hurry brings the next round forward, whatever becomes of the last.
func (c *claim) hurry(at Time) { c.sent, c.next = Forever, at }

// voidRounds discounts every round that has been sent.
func (c *claim) voidRounds(now Now, p *policy) {
	c.answers, c.void = noAnswers(p), now.Boot
	c.hurry(now.Boot + 1)
}

// advanceClaim sends the round that is due.
func (n *Node) advanceClaim(now Now, p *policy) {
	c := p.claim
	if c == nil {
		return
	}
	if now.Boot >= c.next {
		m := Message{Kind: KindClaim, Slot: p.slot(c.slot), Holding: c.holding, Ballot: c.ballot, Sent: now.Boot, Hold: p.pace.Hold()}
		if c.won {
			m.Kind, m.Raise, m.Close = KindRenew, c.raise, p.config.closesWith(c.slot, c.holding)
		}
		for i, v := range p.quorum.voters {
			m.Record, m.Era = c.record, c.answers[i].told.era
			n.send(p, v, m)
		}
		c.sent, c.next = now.Boot, now.Boot.Add(p.pace.resend())
	}
	n.wakeAt(p, c.next)
	if c.won {
		n.wakeAt(p, p.lease.Deadline)
	} else {
		n.wakeAt(p, c.giveUp)
	}
}

// RenewAfter brings the next round forward, unless one has gone out since the given time.
func (n *Node) RenewAfter(now Now, name string, since Time) {
	p := n.byName[name]
	if c := p.claim; c != nil && c.won && c.sent <= since {
		c.hurry(max(now.Boot, since+1))
		n.wakeAt(p, c.next)
	}
}

// counts reports whether a voter's grant supports this claim, or its lease.
func (c *claim) counts(p *policy, grant *Message) bool {
	return grant.Holding == c.holding && // A late grant may be for a claim that was given back, and whose hold has ended.
		grant.Slot.Index == c.slot && // A hold on one slot keeps nobody out of another.
		grant.Sent > c.void && // A round from before a freeze is older than the clock says. One from another generation had other voters.
		grant.Hold == p.pace.Hold() && // The last daemon may have asked for a shorter hold than the deadline needs.
		(c.won || grant.Generation >= p.config.ClaimsFrom) // A voter that is behind would still grant a claim under an older manifest.
}

func (n *Node) onGrant(now Now, p *policy, from Holder, m *Message) {
	c, voter := p.claim, p.quorum.index(from.Node)
	if c == nil || voter < 0 || !c.counts(p, m) {
		return
	}
	a := &c.answers[voter]
	*a = answer{sent: max(a.sent, m.Sent), ballot: max(a.ballot, m.Ballot), confirmed: a.confirmed || m.Close, told: a.told}
	n.hearRecord(p, &a.told, m)
	c.countRecord(p)
	if c.raise != 0 && p.quorum.outgoingAgree(func(i int) bool { return c.answers[i].ballot >= c.raise }) {
		c.ballot, c.raise = c.raise, 0
		c.hurry(now.Boot)
		n.wakeAt(p, c.next)
	}
	// The deadline must pass before a majority's holds do. Each voter holds from
	// its receipt of a round, so the deadline is counted from the sending.
	round := p.quorum.highest(func(i int) Time { return c.answers[i].sent })
	if round == never {
		return
	}
	if round >= c.sent {
		// Rounds keep to a grid, so that all slots share their datagrams.
		renew := Time(p.pace.Renew)
		c.next = (round/renew + 1) * renew
	}
	if !c.won {
		p.win(now)
	}
	c.generation = p.config.Generation
	if l := p.lease; round > l.Round {
		l.Round = round
		l.setEnds(max(l.termEnd(), round.Add(p.pace.Term)), max(l.Deadline, round.Add(p.pace.Span())))
		n.changed(p)
	}
	closed := p.config.closesWith(c.slot, c.holding) && // The controller has named this holding to run on.
		p.quorum.agree(func(i int) bool { return c.answers[i].confirmed }) // With fewer, a majority could report the slot as empty.
	if closed {
		p.claim, p.lease.Deadline = nil, Forever
		n.changed(p)
	}
	n.wakeAt(p, c.next)
}

func (p *policy) win(now Now) {
	c := p.claim
	l := &LeaseState{Lease: Lease{Slot: c.slot, Token: c.holding.Token, Began: c.holding.Began}, Round: never}
	if c.slot < len(p.search.slots) {
		s := &p.search.slots[c.slot]
		l.Previous, l.Planned = s.last, s.last.Token != 0 && s.last == s.handedOver
		s.taken(c.holding)
	}
	p.search.failures = 0
	// The first renewal tells the voters that the claim won.
	c.won, p.lease = true, l
	c.hurry(now.Boot)
}

// onRefusal handles a voter's state while a claim or a holding is under way.
func (n *Node) onRefusal(now Now, p *policy, voter int, m *Message) {
	c := p.claim
	if m.Slot.Index != c.slot {
		return
	}
	if c.won {
		n.onRefusedRenewal(now, p, m)
		return
	}
	// The answer to the last probe can bear the same time as the claim. It
	// refuses only if it shows a reason to.
	blocked := m.Ballot >= c.ballot || // The voter has seen this ballot, or a higher one.
		m.Wait > 0 || // It is in quarantine.
		(m.Hold > 0 && m.Holding.Holder != n.self) // It holds the slot for a rival.
	if m.Sent < c.holding.Began || !blocked || m.Holding == c.holding {
		return
	}
	c.answers[voter].refused = true
	if !p.quorum.agree(func(i int) bool { return !c.answers[i].refused }) {
		n.giveBack(now, p)
		return
	}
	// Perhaps a split vote, with the deciding voter dead. The wait grows in
	// case the others are merely slow to save.
	c.giveUp = min(c.giveUp, now.Boot.Add(p.pace.step()<<min(p.search.failures, 4)))
	n.wakeAt(p, c.giveUp)
}

func (n *Node) onRefusedRenewal(now Now, p *policy, m *Message) {
	c := p.claim
	if m.Proven > c.holding.Token {
		n.end(now, p, Superseded)
		return
	}
	// A higher ballot alone is a rival that failed. Win that voter back.
	winnable := m.Hold == 0 && // While it holds for the rival, no ballot helps.
		m.Ballot >= max(c.ballot, c.raise) && // Otherwise the raise under way is enough.
		p.config.Mode != ModeClosing // A closing voter grants nothing new.
	if raise, ok := above(m.Ballot, p.config.Generation); ok && winnable {
		c.raise = raise
		c.hurry(now.Boot)
		n.wakeAt(p, c.next)
	}
}

// giveBack abandons a claim for good, and only then tells the voters, so that
// a late grant can never complete it.
func (n *Node) giveBack(now Now, p *policy) {
	c := p.claim
	p.claim = nil
	n.sendRelease(now, p, Message{Kind: KindRelease, Slot: p.slot(c.slot), Holding: c.holding, Ballot: c.ballot, Outcome: OutcomeClaimed})
	s := &p.search
	s.failures++
	spread := uint64(p.pace.step()) << min(s.failures, 3)
	s.restart(now.Boot + 1 + Time(n.jitter.Uint64()%spread))
	n.wakeAt(p, s.resume)
}

// reconfigureClaim carries a claim or a holding into a new generation.
func (n *Node) reconfigureClaim(now Now, p *policy) {
	c := p.claim
	switch {
	case c == nil:
	case !c.won:
		n.giveBack(now, p)
	case c.generation < p.config.floor():
		// A whole change went by without this holder, so its lease ran out,
		// whatever its own clock says.
		n.end(now, p, Superseded)
	default:
		c.voidRounds(now, p)
	}
}

// pendingRelease is a release that is repeated, since nothing answers it.
type pendingRelease struct {
	message Message
	left    int
	next    Time
}

const releaseSends = 3

func (n *Node) sendRelease(now Now, p *policy, m Message) {
	p.pendingRelease = pendingRelease{message: m, left: releaseSends, next: now.Boot}
	n.advanceRelease(now, p)
}

func (n *Node) advanceRelease(now Now, p *policy) {
	r := &p.pendingRelease
	if r.left > 0 && now.Boot >= r.next {
		n.broadcast(p, r.message)
		r.left, r.next = r.left-1, now.Boot.Add(p.pace.resend()/2)
	}
	if r.left > 0 {
		n.wakeAt(p, r.next)
	}
}
