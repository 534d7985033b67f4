package lease

import "slices"

// Eligibility says whether a node would take a slot of a policy, and how soon.
type Eligibility uint8

// The degrees of eligibility.
const (
	// Ineligible claims nothing.
	Ineligible Eligibility = iota
	// Watching claims nothing either, but probes, and so reads the record.
	Watching
	// Needed claims even if it is barred, since no other candidate has the data.
	Needed
	// EligibleLast claims only after every other candidate has had its turn.
	EligibleLast
	// Eligible claims in the takeover order.
	Eligible
)

// search is a candidate's look-out for a free slot.
type search struct {
	eligibility Eligibility
	slots       []vacancy
	// resume is the end of a pause. Answers to earlier probes are out of date.
	resume Time
	// failures counts the claims given back in a row.
	failures int
}

// vacancy is what a candidate knows of one slot.
type vacancy struct {
	// frees has, for each voter, when its hold ends: never if it has ended,
	// and Forever if the voter has not said.
	frees []Time
	// told has what each voter last said of the record.
	told []told
	// probeAt is when to ask again, and probed has the last two times that it was asked.
	probeAt Time
	probed  [2]Time
	// askedAt is the first probe that no majority has answered, or Forever.
	askedAt Time
	// freeSince is when a majority first said that the slot is free, or Forever.
	freeSince Time
	// heldBy is whoever a voter last reported, until heldUntil.
	heldBy    NodeID
	heldUntil Time
	highest   Ballot
	// last is the latest holding known to have won. If it has released the
	// slot, released is the same, and named is the successor that it chose.
	last, released Holding
	named          NodeID
	// handedOver is the latest holding known to have been released by plan.
	handedOver Holding
	// serving is a node that serves with no majority, heard until servedUntil.
	serving     NodeID
	servedUntil Time
}

func (v *vacancy) forget() {
	for i := range v.frees {
		v.frees[i] = Forever
	}
}

// taken notes a holding that has won.
func (v *vacancy) taken(h Holding) {
	if v.last != h {
		v.last, v.named = h, 0
	}
	v.freeSince = Forever
}

// learn notes what a voter or a release says of a holding that is over.
func (v *vacancy) learn(h Holding, outcome Outcome) {
	// After a restart of every voter, their grants are all that there is to go by.
	guess := outcome == OutcomeUnknown && v.last.Token == 0
	latest := outcome.won() && h.Token >= v.last.Token
	if h != v.last && (latest || guess) {
		v.last, v.named = h, 0
	}
	if h == v.last && outcome == OutcomeHandedOver {
		v.handedOver = h
	}
}

// fit sizes the search to a configuration.
func (s *search) fit(now Time, p *policy) {
	for len(s.slots) < p.config.Slots {
		s.slots = append(s.slots, vacancy{heldUntil: never, servedUntil: never})
	}
	s.slots = s.slots[:p.config.Slots]
	for i := range s.slots {
		s.slots[i].frees, s.slots[i].told = make([]Time, len(p.quorum.voters)), make([]told, len(p.quorum.voters))
	}
	s.restart(max(s.resume, now))
}

// forgetReleases puts the candidates back in their order: who let a slot go in
// an earlier period of leases, and for whom, says nothing about this one.
func (s *search) forgetReleases() {
	for i := range s.slots {
		s.slots[i].released, s.slots[i].named = Holding{}, 0
	}
}

// restart drops what the voters have said, and asks again at the given time.
func (s *search) restart(at Time) {
	s.resume = at
	for i := range s.slots {
		v := &s.slots[i]
		v.forget()
		v.probeAt, v.probed, v.askedAt, v.freeSince = at, [2]Time{at, at}, Forever, Forever
	}
}

// SetEligibility says whether the node would take a slot of a configured policy. It must
// be Ineligible while a copy that has no lease may be running, unless that copy
// is the one assigned in ModeBootstrapping.
func (n *Node) SetEligibility(now Now, name string, eligibility Eligibility) {
	p := n.byName[name]
	s := &p.search
	if s.eligibility == eligibility {
		return
	}
	if s.eligibility == Ineligible {
		s.restart(max(s.resume, now.Boot))
	}
	s.eligibility = eligibility
	if c := p.claim; eligibility <= Watching && c != nil && !c.won {
		n.giveBack(now, p)
	}
	n.wakeAt(p, now.Boot)
	n.settle(now)
}

// searching reports whether the node is looking for a slot. A provisional
// holder looks for a majority.
func (n *Node) searching(p *policy) bool {
	c := p.config
	if p.search.eligibility == Ineligible || p.claim != nil || p.rank(n.self.Node) < 0 || !c.Mode.takesClaims() {
		return false
	}
	if p.lease != nil {
		return p.provisional()
	}
	// A bar keeps a node from a new slot, not from a lease on the one that it serves.
	serves := c.Mode == ModeBootstrapping && slices.ContainsFunc(c.Assigned, func(a Assignment) bool { return a.Holder == n.self })
	return serves || p.search.eligibility <= Needed || !p.barred(n.self.Node)
}

// open reports whether a slot is one that this node may ask for.
func (n *Node) open(p *policy, slot int) bool {
	if p.lease != nil {
		return slot == p.lease.Slot
	}
	if p.config.Mode != ModeBootstrapping {
		return true
	}
	free := true
	for _, a := range p.config.Assigned {
		if a.Holder == n.self {
			return a.Slot == slot
		}
		free = free && a.Slot != slot
	}
	return free
}

// advanceSearch claims a free slot when this node's turn has come, and
// otherwise probes each slot at the moment that it could be free.
func (n *Node) advanceSearch(now Now, p *policy) {
	if !n.searching(p) {
		return
	}
	s := &p.search
	if now.Boot < s.resume {
		n.wakeAt(p, s.resume)
		return
	}
	var room [MaxSlots]int
	free := room[:0]
	for i := range s.slots {
		if v := &s.slots[i]; n.open(p, i) && now.Boot < v.probeAt && p.freeAt(v) == never {
			free = append(free, i)
		}
	}
	if len(free) > 0 && s.eligibility != Watching {
		slot, wait := n.turn(now, p, free)
		v := &s.slots[slot]
		if due := v.freeSince.Add(wait); now.Boot < due {
			v.probeAt = min(v.probeAt, due) // Look again before claiming.
		} else if ballot, ok := above(v.highest, p.config.Generation); ok {
			v.highest = ballot
			p.claim = newClaim(now, p, slot, Holding{Holder: n.self, Token: ballot, Began: now.Boot})
			n.advanceClaim(now, p)
			return
		}
	}
	for i := range s.slots {
		if n.open(p, i) {
			n.probe(now, p, i)
		}
	}
	n.startProvisional(now, p)
}

func (p *policy) freeAt(v *vacancy) Time {
	return p.quorum.earliest(func(i int) Time { return v.frees[i] })
}

func (n *Node) probe(now Now, p *policy, slot int) {
	v := &p.search.slots[slot]
	if now.Boot >= v.probeAt {
		v.forget()
		v.probeAt, v.askedAt = now.Boot.Add(p.pace.Renew), min(v.askedAt, now.Boot)
		v.probed = [2]Time{now.Boot, v.probed[0]}
		for _, voter := range p.quorum.voters {
			n.send(p, voter, Message{Kind: KindProbe, Slot: p.slot(slot), Sent: now.Boot})
		}
	}
	n.wakeAt(p, v.probeAt)
}

func (n *Node) onState(now Now, p *policy, from Holder, m *Message) {
	voter := p.quorum.index(from.Node)
	if voter < 0 || m.Asker != n.self.Boot {
		return
	}
	if p.claim != nil {
		n.onRefusal(now, p, voter, m)
	}
	s := &p.search
	if m.Slot.Index >= len(s.slots) {
		return
	}
	v := &s.slots[m.Slot.Index]
	v.highest = max(v.highest, m.Ballot)
	if m.Sent < s.resume || now.Boot.Sub(m.Sent) > p.pace.Term {
		return
	}
	n.hearRecord(p, &v.told[voter], m)
	v.frees[voter] = never
	switch {
	case m.Hold > 0 && m.Holding.Holder != n.self && m.Holding != v.released:
		v.heldBy, v.heldUntil = m.Holding.Node, now.Boot.Add(m.Hold)
		v.frees[voter] = v.heldUntil
		if m.Outcome.won() {
			n.sawHolder(now, p, m.Slot.Index, m.Holding)
		}
	case m.Hold > 0 && m.Holding == v.released:
		v.frees[voter] = now.Boot.Add(min(m.Hold, p.pace.resend()/2)) // Its copy of the release is on the way.
	default:
		v.learn(m.Holding, m.Outcome)
	}
	if m.Wait > 0 {
		v.frees[voter] = max(v.frees[voter], now.Boot.Add(m.Wait))
	}
	n.replan(now, p, v)
}

// replan sets a slot's next probe from what the voters have said so far.
func (n *Node) replan(now Now, p *policy, v *vacancy) {
	switch at := p.freeAt(v); at {
	case Forever:
		return
	case never:
		// The choice waits for Tick, by when the other slots' answers are in.
		v.freeSince, v.heldUntil = min(v.freeSince, now.Boot), never
		v.probeAt = now.Boot.Add(p.pace.Renew)
		n.wakeAt(p, now.Boot)
	default:
		v.freeSince, v.probeAt = Forever, at
		// A hold that has only begun may be a claim that will be given back.
		if v.heldBy != v.last.Node {
			v.probeAt = min(at, now.Boot.Add(p.pace.Renew))
		}
		// The record changes while the slot is held, and status shows who could take over by it.
		if p.config.RecordsFrom != 0 {
			v.probeAt = min(v.probeAt, now.Boot.Add(p.pace.silence()))
		}
		n.wakeAt(p, v.probeAt)
	}
	v.askedAt = Forever
}

// sawRelease makes a candidate ask at once, rather than at the end of the hold.
func (n *Node) sawRelease(now Now, p *policy, m *Message) {
	if m.Slot.Index >= len(p.search.slots) {
		return
	}
	v := &p.search.slots[m.Slot.Index]
	if m.Holding.Token < v.last.Token {
		return
	}
	if m.Holding == v.last || m.Outcome.won() {
		v.learn(m.Holding, m.Outcome)
		v.released, v.named = m.Holding, m.Successor
	}
	if v.heldBy == m.Holding.Node {
		v.heldUntil = never
	}
	v.probeAt = now.Boot
	n.wakeAt(p, now.Boot)
}
