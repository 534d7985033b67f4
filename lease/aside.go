package lease

import "time"

// This file tells the other candidates that a node would take no slot of one
// policy. That only orders the queue and spares a useless handover: a word that
// is lost or late keeps no two holders apart.

const (
	asideInterval = 400 * time.Millisecond
	// asideLife is how long the word counts. Several fit in it, so a lost one changes nothing.
	asideLife = 4 * asideInterval
)

// aside is who stands aside for a policy.
type aside struct {
	// repeatAt is when this node next says that it does, or 0 if it does not.
	repeatAt Time
	until    map[NodeID]Time
}

// StandAside says whether the others should count this node out for a configured policy.
func (n *Node) StandAside(now Now, name string, yes bool) {
	switch p := n.byName[name]; {
	case yes == (p.aside.repeatAt != 0):
	case yes:
		p.aside.repeatAt = now.Boot
		n.advanceAside(now, p)
	default:
		p.aside.repeatAt = 0
		n.tellAside(p, 0)
	}
}

func (n *Node) advanceAside(now Now, p *policy) {
	if p.aside.repeatAt == 0 {
		return
	}
	if now.Boot >= p.aside.repeatAt {
		p.aside.repeatAt = now.Boot.Add(asideInterval)
		n.tellAside(p, asideLife)
	}
	n.wakeAt(p, p.aside.repeatAt)
}

func (n *Node) tellAside(p *policy, life time.Duration) {
	for _, id := range p.config.Candidates {
		if id != n.self.Node {
			n.send(p, id, Message{Kind: KindAside, Slot: p.slot(0), Hold: life})
		}
	}
}

func (n *Node) onAside(now Now, p *policy, from Holder, m *Message) {
	if p.rank(from.Node) < 0 {
		return // One of the two has an older list of candidates.
	}
	if p.aside.until == nil {
		p.aside.until = map[NodeID]Time{}
	}
	p.aside.until[from.Node] = now.Boot.Add(min(m.Hold, asideLife))
}

func (p *policy) standsAside(now Now, id NodeID) bool { return now.Boot < p.aside.until[id] }
