package lease

import (
	"slices"
	"time"
)

// This file keeps tokens rising past voters that have forgotten them. A token
// was granted by a majority, so any majority that would grant a lower one has a
// voter in quarantine. That voter asks every member what it remembers while it waits.

// recallPause is the time between questions once the voter's wait is over.
const recallPause = 5 * time.Second

// recall is a voter's inquiry into one policy's tokens. One token stands for all slots.
type recall struct {
	// answered are the members that have answered a question sent at since or later.
	answered    []NodeID
	since, next Time
	// floor is the highest token that any has named. It never falls, and claims must be above it.
	floor Ballot
}

// SetMembers says whom a voter in quarantine asks. The node keeps the slice.
func (n *Node) SetMembers(members []NodeID) { n.members = members }

// Remember notes a token that has won, for the voters that may come to forget it.
func (n *Node) Remember(name string, token Ballot) {
	p := n.policy(name)
	p.remembered = max(p.remembered, token)
}

// highestToken is the highest that the node knows to have won in any slot, or that may yet.
func (p *policy) highestToken() Ballot {
	highest := max(p.remembered, p.recall.floor)
	if p.claim != nil {
		highest = max(highest, p.claim.holding.Token)
	}
	for _, v := range p.votes {
		highest = max(highest, v.grant.Holding.Token, v.proven.Token)
	}
	for i := range p.search.slots {
		highest = max(highest, p.search.slots[i].last.Token)
	}
	return highest
}

func (n *Node) recallAll(now Now) {
	for _, p := range n.policies {
		if p.config != nil {
			p.recall = recall{since: now.Boot, floor: p.recall.floor}
			n.wakeAt(p, now.Boot)
		}
	}
}

// advanceRecall asks the members that have not answered, this node among them.
func (n *Node) advanceRecall(now Now, p *policy) {
	r := &p.recall
	if !p.config.Mode.takesClaims() || n.abstain || n.anyQuarantine(p) == 0 || p.quorum.index(n.self.Node) < 0 {
		return
	}
	unanswered := func(id NodeID) bool { return !slices.Contains(r.answered, id) }
	if !slices.ContainsFunc(n.members, unanswered) {
		return
	}
	if now.Boot >= r.next {
		question := Message{Kind: KindRecall, Slot: p.slot(0), Sent: now.Boot}
		for _, id := range n.members {
			if unanswered(id) {
				n.send(p, id, question)
			}
		}
		r.next = now.Boot.Add(recallPause)
		if n.claimWait(now, p, &question) > 0 {
			r.next = now.Boot.Add(p.pace.Renew)
		}
	}
	n.wakeAt(p, r.next)
}

func (n *Node) onRecall(p *policy, from Holder, m *Message) {
	if p.remembered.Generation() > p.config.Generation {
		return // No claim could get above it unless its manifest turns up. The voter will ask again.
	}
	n.send(p, from.Node, Message{Kind: KindReminder, Slot: m.Slot, Sent: m.Sent, Asker: from.Boot, Proven: p.highestToken()})
}

func (n *Node) onReminder(p *policy, from Holder, m *Message) {
	r := &p.recall
	current := m.Asker == n.self.Boot && // Sent is on the clock of the boot that asked.
		m.Sent >= r.since // An answer to an earlier question lacks the tokens that have won since.
	if current && !slices.Contains(r.answered, from.Node) {
		r.floor, r.answered = max(r.floor, m.Proven), append(r.answered, from.Node)
	}
}
