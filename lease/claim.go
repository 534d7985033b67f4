package lease

// claim is a request for a slot and, once it has won, the lease on it.
type claim struct {
	slot    int
	holding Holding
	ballot  Ballot
	// raise is a higher ballot that is on its way to a majority.
	raise   Ballot
	won     bool
	answers []answer
	// generation is the one in which the last round was won.
	generation uint64
	// sent is the latest round, and next is when another goes out.
	sent, next Time
	// void is the last moment whose rounds no longer count.
	void Time
	// giveUp ends a claim that has not won by then.
	giveUp Time
}

// answer is the best that one voter has said to a claim.
type answer struct {
	sent      Time
	ballot    Ballot
	confirmed bool
	refused   bool
}

func (c *claim) forgetAnswers(p *policy) {
	c.answers = make([]answer, len(p.quorum.voters))
	for i := range c.answers {
		c.answers[i].sent = never
	}
}

// hurry brings the next round forward, whatever becomes of the last.
func (c *claim) hurry(at Time) { c.sent, c.next = Forever, at }

// voidRounds discounts every round that has been sent.
func (c *claim) voidRounds(now Now, p *policy) {
	c.forgetAnswers(p)
	c.void = now.Boot
	c.hurry(now.Boot + 1)
}

func (n *Node) startClaim(now Now, p *policy, slot int, ballot Ballot) {
	p.claim = &claim{
		slot: slot, ballot: ballot, generation: p.config.Generation,
		holding: Holding{Holder: n.self, Token: ballot, Began: now.Boot},
		sent:    never, next: now.Boot, void: never, giveUp: now.Boot.Add(p.pace.patience()),
	}
	p.claim.forgetAnswers(p)
	n.advanceClaim(now, p)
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
			m.Kind, m.Raise, m.Close = KindRenew, c.raise, p.closes(c)
		}
		for _, v := range p.quorum.voters {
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

// closes reports whether a closing configuration names this holding.
func (p *policy) closes(c *claim) bool {
	named, ok := p.config.Assignment(c.slot)
	return ok && p.config.Mode == ModeClosing && named.Holder == c.holding.Holder && named.Token == c.holding.Token
}

func (n *Node) onGrant(now Now, p *policy, from Holder, m *Message) {
	c, i := p.claim, p.quorum.index(from.Node)
	if c == nil || i < 0 || m.Holding != c.holding || m.Slot.Index != c.slot || m.Sent <= c.void || m.Hold != p.pace.Hold() {
		return
	}
	if !c.won && m.Generation < p.config.ClaimsFrom {
		return // This voter would still grant a claim under an older manifest.
	}
	a := &c.answers[i]
	*a = answer{sent: max(a.sent, m.Sent), ballot: max(a.ballot, m.Ballot), confirmed: a.confirmed || m.Close}
	if c.raise != 0 && p.quorum.outgoingAgree(func(i int) bool { return c.answers[i].ballot >= c.raise }) {
		c.ballot, c.raise = c.raise, 0
		c.hurry(now.Boot)
		n.wakeAt(p, c.next)
	}
	// Each voter holds from its receipt of a round, which is after the sending.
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
		n.win(now, p)
	}
	c.generation = p.config.Generation
	if t := p.lease; round > t.Round {
		term := max(t.Deadline.Add(-t.Grace), round.Add(p.pace.Term))
		t.Round, t.Deadline = round, max(t.Deadline, round.Add(p.pace.Span()))
		t.Grace = t.Deadline.Sub(term)
		n.changed(p)
	}
	if p.closes(c) && p.quorum.agree(func(i int) bool { return c.answers[i].confirmed }) {
		p.claim, p.lease.Deadline = nil, Forever
		n.changed(p)
	}
	n.wakeAt(p, c.next)
}

func (n *Node) win(now Now, p *policy) {
	c := p.claim
	t := &LeaseState{Slot: c.slot, Holding: c.holding, Round: never}
	if c.slot < len(p.search.slots) {
		s := &p.search.slots[c.slot]
		t.Previous, t.Planned = s.last, s.last.Token != 0 && s.last == s.handedOver
		s.taken(c.holding)
	}
	p.search.failures = 0
	// The first renewal tells the voters that the claim won.
	c.won, p.lease = true, t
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
	blocked := m.Ballot >= c.ballot || m.Wait > 0 || m.Hold > 0 && m.Holding.Holder != n.self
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
	if m.Hold == 0 && m.Ballot >= max(c.ballot, c.raise) && p.config.Mode != ModeClosing {
		if raise, ok := above(m.Ballot, p.config.Generation); ok {
			c.raise = raise
			c.hurry(now.Boot)
			n.wakeAt(p, c.next)
		}
	}
}

// giveBack abandons a claim for good, and only then tells the voters, so that
// a late grant can never complete it.
func (n *Node) giveBack(now Now, p *policy) {
	c := p.claim
	p.claim = nil
	n.part(now, p, Message{Kind: KindRelease, Slot: p.slot(c.slot), Holding: c.holding, Ballot: c.ballot, Outcome: OutcomeClaimed})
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

// parting is a release that is repeated, since nothing answers it.
type pendingRelease struct {
	message Message
	left    int
	next    Time
}

const releaseSends = 3

func (n *Node) part(now Now, p *policy, m Message) {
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
