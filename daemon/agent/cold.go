package agent

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// coldInterval is how often the need for a cold standby is looked at.
	coldInterval = 250 * time.Millisecond
	// powerWait is how long a host has to come up or go down before the next
	// order, and powerRetry follows an order that failed.
	powerWait  = 2 * time.Minute
	powerRetry = 10 * time.Second
)

// PowerAction is something to do to a host.
type PowerAction string

// The actions. The last two are for this host, after it has lost a disk.
const (
	PowerStart  PowerAction = "start"
	PowerStop   PowerAction = "stop"
	PowerReset  PowerAction = "reset"
	PowerReboot PowerAction = api.LossReboot
	PowerOff    PowerAction = api.LossPoweroff
)

// PowerOrder is answered by [Agent.PowerDone].
type PowerOrder struct {
	Action   PowerAction
	Manifest *cluster.Manifest
	Node     lease.NodeID
}

// cold is a node's watch over a policy's cold standbys.
type cold struct {
	// due is the start or stop that has been called for, unbroken, from since.
	due   PowerAction
	since lease.Time
	// ordered is the order under way. None follows before next.
	ordered PowerAction
	next    lease.Time
	// orders moves on to another standby when one does not answer.
	orders int
	// problem is why the last order failed.
	problem string
}

// advanceCold starts and stops a policy's cold standbys.
func (a *Agent) advanceCold(now lease.Now, p *placement) {
	m, k := p.manifest, &p.cold
	settings := m.Policy.ColdStandby
	if settings == nil || m.Deleted || m.Lease.Mode != lease.ModeLease {
		*k = cold{ordered: k.ordered}
		return
	}
	a.wakeAt(p, now.Boot.Add(coldInterval))
	a.resetFailed(now, p)

	var on, off []lease.NodeID
	for _, name := range settings.Nodes {
		switch member, ok := a.roster.ByName(name); {
		case !ok:
		case a.node.Hears(now, p.name, member.ID):
			on = append(on, member.ID)
		case !slices.Contains(m.Lease.Barred, member.ID):
			off = append(off, member.ID)
		}
	}
	var due PowerAction
	targets, after := off, settings.StartAfter
	if len(off) > 0 && a.needsStandby(now, p) {
		due = PowerStart
	} else if len(on) > 0 && a.canSpare(now, p, on) {
		due, targets, after = PowerStop, on, settings.StopAfter
	}
	if due != k.due {
		*k = cold{due: due, since: now.Boot, ordered: k.ordered}
	}
	// A stop that is under way must not hold up the start that undoes it.
	if due != "" && k.ordered != due && now.Boot >= max(k.next, k.since.Add(time.Duration(after))) {
		a.Power = append(a.Power, PowerOrder{Action: due, Manifest: m, Node: targets[k.orders%len(targets)]})
		k.ordered, k.orders = due, k.orders+1
	}
}

// hearsMajority counts the voters that this node hears, but for some.
func (a *Agent) hearsMajority(now lease.Now, p *placement, except []lease.NodeID) bool {
	return lease.MajorityOf(p.manifest.Lease.Voters, func(id lease.NodeID) bool {
		return a.node.Hears(now, p.name, id) && !slices.Contains(except, id)
	})
}

// needsStandby reports whether this node, as a voter, sees nobody who could take
// the slot. A voter that is only cut off starts a host for nothing, which is safe.
func (a *Agent) needsStandby(now lease.Now, p *placement) bool {
	votes := a.node.Votes(now, p.name)
	if p.manifest.Stopped || len(votes) == 0 || p.copy != nil || (votes[0].Renewed && votes[0].Left > 0) {
		return false
	}
	if a.candidate(p) && a.Able() && a.canRun(p) && !a.blocked(p) && !slices.Contains(p.manifest.Lease.Barred, a.self.Node) {
		return !a.hearsMajority(now, p, nil) // It is the standby's vote that is missing.
	}
	return !a.node.HasSuccessor(now, p.name)
}

// canSpare reports whether this node serves, and would go on with the standbys off.
func (a *Agent) canSpare(now lease.Now, p *placement, on []lease.NodeID) bool {
	return a.Serves(p.name) && // Otherwise a standby may be about to take over.
		!slices.Contains(on, a.self.Node) && // A standby that serves must not stop itself.
		len(p.manifest.Handoffs) == 0 && // The slot may be on its way to one.
		p.manifest.Lease.Outgoing == nil && // A change of voters may need their votes.
		a.hearsMajority(now, p, on) // The lease must go on without them.
}

// resetFailed has the new holder, once it serves, reset a host that lost the slot and is still silent.
func (a *Agent) resetFailed(now lease.Now, p *placement) {
	c := p.copy
	if c == nil || c.phase != serving || c.failed == 0 {
		return
	}
	// A host that is no longer a candidate has no cause to speak to this one.
	m := p.manifest
	if m.Policy.ColdStandby.ResetFailed && slices.Contains(m.Lease.Candidates, c.failed) && !a.node.Hears(now, p.name, c.failed) {
		a.Power = append(a.Power, PowerOrder{Action: PowerReset, Manifest: m, Node: c.failed})
	}
	c.failed = 0
}

// PowerDone reports the end of an order.
func (a *Agent) PowerDone(now lease.Now, order PowerOrder, err error) {
	k := &a.byName[order.Manifest.Policy.Name].cold
	if order.Action != k.ordered {
		return
	}
	k.ordered = ""
	switch {
	case order.Action != k.due:
	case err != nil:
		k.next, k.problem = now.Boot.Add(powerRetry), err.Error()
	default:
		k.next, k.problem = now.Boot.Add(powerWait), ""
	}
}
