package lease

// This file is available mode: serving with no majority, under token 0.

func (p *policy) provisional() bool {
	return p.lease != nil && p.lease.Ended == 0 && p.lease.Token == 0
}

// advanceProvisional lets a holder that is about to lapse serve on, and
// extends a provisional holding by its own word.
func (n *Node) advanceProvisional(now Now, p *policy) {
	l := p.lease
	if !l.ticking() {
		return
	}
	if !p.config.Available {
		n.wakeAt(p, l.Deadline)
		return
	}
	if l.Token != 0 {
		if last := l.termEnd().Add(-p.pace.Renew); now.Boot < last {
			n.wakeAt(p, last)
			return
		}
		p.claim, l.Token, p.announce = nil, 0, now.Boot
		p.search.restart(now.Boot)
	}
	if now.Boot >= p.announce {
		l.Round, l.Deadline, l.Grace = now.Boot, now.Boot.Add(p.pace.Span()), p.pace.Grace
		n.changed(p)
		n.broadcast(p, Message{Kind: KindProvisional, Slot: p.slot(l.Slot)})
		p.announce = now.Boot.Add(p.pace.Renew)
	}
	n.wakeAt(p, p.announce)
}

// startProvisional serves a slot on a side that has neither a majority nor a
// holder. The probes pace it.
func (n *Node) startProvisional(now Now, p *policy) {
	allowed := p.config.Available && // A strict policy would rather have no copy than two.
		p.config.Mode == ModeLease && // While it enters leases, a legacy copy may still serve.
		now.Boot.Sub(n.heardAny) <= p.pace.silence() // A node that hears nobody is no side at all.
	if !allowed || p.lease != nil {
		return
	}
	var room [MaxSlots]int
	unserved := room[:0]
	for i := range p.search.slots {
		if now.Boot >= p.unservedAt(i) {
			unserved = append(unserved, i)
		}
	}
	if len(unserved) == 0 {
		return
	}
	// The steps are stretched, because the probes look only once a round.
	if slot, wait := n.turn(now, p, unserved); now.Boot >= p.unservedAt(slot).Add(4*wait) {
		p.lease = &LeaseState{Lease: Lease{Slot: slot, Began: now.Boot, Deadline: now.Boot.Add(p.pace.Span())}}
		p.announce = now.Boot
		n.advanceProvisional(now, p)
	}
}

// unservedAt is when a slot counts as unserved, if nothing more is heard of it.
func (p *policy) unservedAt(slot int) Time {
	v := &p.search.slots[slot]
	if v.askedAt == Forever {
		return Forever
	}
	return max(v.askedAt.Add(p.pace.silence()), v.heldUntil, v.servedUntil, p.configured.Add(p.pace.Hold()))
}

// onProvisional notes a provisional holder. Of two, the better ranked stays.
func (n *Node) onProvisional(now Now, p *policy, from Holder, m *Message) {
	rank := p.rank(from.Node)
	if rank < 0 {
		n.Ignored++
		return
	}
	if from.Node == n.self.Node || m.Slot.Index >= len(p.search.slots) {
		return
	}
	v := &p.search.slots[m.Slot.Index]
	v.serving, v.servedUntil = from.Node, now.Boot.Add(p.pace.Hold())
	if p.provisional() && p.lease.Slot == m.Slot.Index && rank < p.rank(n.self.Node) {
		n.end(now, p, Superseded)
	}
}
