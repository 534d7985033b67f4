package lease

// This file is available mode: serving with no majority, under token 0.

func (p *policy) provisional() bool {
	t := p.lease
	return t != nil && t.Ended == 0 && t.Holding.Token == 0
}

// advanceProvisional lets a holder that is about to lapse serve on, and
// extends a provisional holding by its own word.
func (n *Node) advanceProvisional(now Now, p *policy) {
	t := p.lease
	if t == nil || t.Ended != 0 || t.Deadline == Forever {
		return
	}
	if !p.config.Available {
		n.wakeAt(p, t.Deadline)
		return
	}
	if t.Holding.Token != 0 {
		if last := t.Deadline.Add(-t.Grace - p.pace.Renew); now.Boot < last {
			n.wakeAt(p, last)
			return
		}
		p.claim, t.Holding.Token, p.announce = nil, 0, now.Boot
		p.search.restart(now.Boot)
	}
	if now.Boot >= p.announce {
		t.Round, t.Deadline, t.Grace = now.Boot, now.Boot.Add(p.pace.Span()), p.pace.Grace
		n.changed(p)
		n.broadcast(p, Message{Kind: KindProvisional, Slot: p.slot(t.Slot)})
		p.announce = now.Boot.Add(p.pace.Renew)
	}
	n.wakeAt(p, p.announce)
}

// startProvisional serves a slot on a side that has neither a majority nor a
// holder. A node that hears nobody is no side at all. The probes pace it.
func (n *Node) startProvisional(now Now, p *policy) {
	if !p.config.Available || p.config.Mode != ModeLease || p.lease != nil || now.Boot.Sub(n.heardAny) > p.pace.silence() {
		return
	}
	var room [MaxSlots]int
	dark := room[:0]
	for i := range p.search.slots {
		if now.Boot >= p.darkAt(i) {
			dark = append(dark, i)
		}
	}
	if len(dark) == 0 {
		return
	}
	// The steps are stretched, because the probes look only once a round.
	if slot, wait := n.turn(now, p, dark); now.Boot >= p.darkAt(slot).Add(4*wait) {
		p.lease = &LeaseState{Slot: slot, Holding: Holding{Holder: n.self, Began: now.Boot}, Deadline: now.Boot.Add(p.pace.Span())}
		p.announce = now.Boot
		n.advanceProvisional(now, p)
	}
}

// darkAt is when a slot counts as unserved, if nothing more is heard of it.
func (p *policy) darkAt(slot int) Time {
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
