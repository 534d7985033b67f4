package agent

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

// This file is the relay's and the ingress's side of link windows.

// silenceLimit ends a window after its holder was last heard, at any timing.
// It leaves 100 ms of the promised 3.5 s for resetting the connections.
const silenceLimit = 3400 * time.Millisecond

// link is the last word of one candidate on its copy.
type link struct {
	lease.Window
	boot lease.BootID
	// clock is the candidate's own, and puts its notices in order.
	clock lease.Time
	// outranks is how long the token keeps lower ones out, open or closed.
	outranks lease.Time
}

func (a *Agent) onNotice(now lease.Now, from lease.Peer, m *lease.Message) {
	p := a.byName[m.Slot.Policy]
	if p == nil || p.manifest == nil || m.Asker != a.self.Boot {
		return
	}
	at := slices.IndexFunc(p.links, func(l link) bool { return l.Node == from.Node })
	allowed := m.Holding.Holder == from.Holder && // Nobody speaks for another node's copy.
		m.Sent <= now.Boot && // A stamp from the future would make the window outlast the lease.
		(at >= 0 || slices.Contains(p.manifest.Lease.Candidates, from.Node)) // A node that has ceased to be a candidate may still drain its copy.
	if !allowed {
		a.node.Ignored++
		return
	}
	a.node.Remember(p.name, m.Holding.Token)
	if at < 0 {
		at, p.links = len(p.links), append(p.links, link{Window: lease.Window{Node: from.Node}})
	}
	l := &p.links[at]
	if l.boot == from.Boot && from.Clock < l.clock {
		return
	}
	end := m.Sent.Add(m.Hold)
	next := lease.Window{Slot: m.Slot, Node: from.Node, Token: m.Holding.Token}
	if m.Hold > 0 {
		if l.Slot == next.Slot && l.Token == next.Token && l.Until != 0 {
			end = max(end, l.outranks)
		}
		if end <= now.Boot {
			return
		}
		if a.makeWay(now, p, next) {
			next.Until, next.Ready = min(end, now.Boot.Add(silenceLimit)), m.Ready
		}
		l.outranks = end
	}
	a.Windows = append(a.Windows, next)
	if l.Until != 0 && (l.Slot != next.Slot || l.Token != next.Token) {
		// The notice that closed the node's last window was lost.
		a.Windows = append(a.Windows, lease.Window{Slot: l.Slot, Node: l.Node, Token: l.Token})
	}
	l.Window, l.boot, l.clock = next, from.Boot, from.Clock
}

// makeWay closes the slot's other windows, unless one of them outranks this.
func (a *Agent) makeWay(now lease.Now, p *placement, w lease.Window) bool {
	rival := func(l *link) bool { return l.Node != w.Node && l.Slot == w.Slot }
	for i := range p.links {
		l := &p.links[i]
		outranks := (l.Token > w.Token && l.outranks > now.Boot) || // A late notice must not bring a replaced copy back.
			(l.Token == w.Token && l.Until > now.Boot) // Of two provisional holders, the one that is being served stays.
		if rival(l) && outranks {
			return false
		}
	}
	for i := range p.links {
		if l := &p.links[i]; rival(l) && l.Until != 0 {
			l.Until, l.Ready = 0, false
			a.Windows = append(a.Windows, l.Window)
		}
	}
	return true
}
