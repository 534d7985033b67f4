package agent

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// longestLead bounds how long before a slot comes free its prestart begins.
	longestLead = 500 * time.Millisecond
	// claimAllowance is how long a prestart outlasts that moment.
	claimAllowance = time.Second
)

// advancePrestart gives the runtime a head start on the node that is about to take
// over. Unless that is planned, it waits for the holder's own lease to have run
// out, so a holder that is only late adds no load to a host that may be the cause.
func (a *Agent) advancePrestart(now lease.Now, p *placement) {
	if p.copy != nil {
		p.prestartUntil = 0
		return
	}
	// A container must not be set up before its volume is mounted.
	if p.busy != 0 || !p.prepared() || p.manifest.Policy.Volume != nil {
		return
	}
	outlook, looking := a.node.Outlook(now, p.name)
	if !looking {
		return
	}
	if a.awaitsHandoff(now, p) {
		a.prestart(now, p, now.Boot.Add(time.Duration(p.manifest.Policy.StopTimeout)))
	}
	pace := p.manifest.Lease.Pace()
	// The wake-up is a little late, or a Boot clock that runs fast would need many.
	if due := outlook.Free.Add(-min(pace.Hold()-pace.Span(), longestLead)); now.Boot < due {
		a.wakeAt(p, due.Add(time.Millisecond))
		return
	}
	a.wakeAt(p, outlook.Free.Add(time.Millisecond))
	if outlook.Next {
		a.prestart(now, p, outlook.Free)
	}
}

// awaitsHandoff reports whether a present holder has been asked to make way for this node.
func (a *Agent) awaitsHandoff(now lease.Now, p *placement) bool {
	return slices.ContainsFunc(p.manifest.Handoffs, func(h cluster.Handoff) bool {
		return h.To == a.self.Node && slices.ContainsFunc(a.node.Votes(now, p.name), func(v lease.Vote) bool {
			return v.Slot == h.Slot && v.Holding.Token == h.Token && v.Left > 0
		})
	})
}

func (a *Agent) prestart(now lease.Now, p *placement, free lease.Time) {
	if now.Boot < p.prestartUntil {
		return
	}
	p.prestartUntil = free.Add(claimAllowance)
	p.checkAt = max(p.checkAt, p.prestartUntil) // Preparing again would undo it.
	a.Commands = append(a.Commands, Command{Op: OpPrestart, Policy: p.name, Manifest: p.manifest, Until: p.prestartUntil})
}
