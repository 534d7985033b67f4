package agent

import (
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// longestLead bounds how long before a slot comes free its start is staged.
	longestLead = 500 * time.Millisecond
	// claimAllowance is how long a staged start outlasts that moment.
	claimAllowance = time.Second
)

// advanceStage gives the runtime a head start on the node that is about to take
// over. It waits for the holder's own lease to have run out, so a holder that
// is only late adds no load to a host that may be the cause.
func (a *Agent) advanceStage(now lease.Now, p *placement) {
	if p.copy != nil {
		p.stagedUntil = 0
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
	pace := p.manifest.Lease.Pace()
	// The wake-up is a little late, or a Boot clock that runs fast would need many.
	if due := outlook.Free.Add(-min(pace.Hold()-pace.Span(), longestLead)); now.Boot < due {
		a.wakeAt(p, due.Add(time.Millisecond))
		return
	}
	a.wakeAt(p, outlook.Free.Add(time.Millisecond))
	if outlook.Next && now.Boot >= p.stagedUntil {
		p.stagedUntil = outlook.Free.Add(claimAllowance)
		p.checkAt = max(p.checkAt, p.stagedUntil) // Preparing again would undo it.
		a.Commands = append(a.Commands, Command{Op: OpStage, Policy: p.name, Manifest: p.manifest, Until: p.stagedUntil})
	}
}
