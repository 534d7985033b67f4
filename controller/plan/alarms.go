package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/audit"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/view"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file logs the events that a person should hear of: each spell of an outage,
// of a failover that would not work, of a node's absence, and of controllers with no host to spare.

const (
	alarmEvery = time.Second
	// alarmAfter outlasts a daemon's restart. A policy gets its hold on top, and so a takeover is no outage.
	alarmAfter = 5 * time.Second
	// controllersAfter outlasts the restarts of the other controllers, one after another, in an upgrade.
	controllersAfter = 2 * alarmAfter
	// setUpAfter is for what is only being set up: the first copy, or a standby's image.
	setUpAfter = 2 * time.Minute
)

// alarmRecord is what the audit log was last told of a policy.
type alarmRecord struct {
	DownLogged bool `json:"downLogged,omitempty"`
	RiskLogged bool `json:"riskLogged,omitempty"`
}

// policyAlarms are lost at a restart.
type policyAlarms struct {
	down, risk audit.Alarm
	// cause is the telling one of this outage. Between two tries a failing copy is only starting.
	cause *api.Reason
}

func (p *Planner) soundAlarms() {
	if p.now.Mono < p.alarmsAt || p.journal.counters.Recovering {
		return
	}
	p.alarmsAt = p.now.Mono + alarmEvery
	for _, n := range p.fleet.members {
		p.watchNode(n)
	}
	seen := p.fleet.snapshot()
	p.watchControllers(seen.Controllers())
	for _, pol := range p.policies {
		if pol.Manifest.Deleted {
			pol.alarmRecord, pol.alarms = alarmRecord{}, policyAlarms{}
		} else {
			health := seen.Health(&pol.Manifest)
			p.watchService(pol, health)
			p.watchFailover(pol, health)
		}
		if pol.alarmRecord != pol.saved.alarmRecord {
			p.journal.commit(pol)
		}
	}
}

// snapshot is the cluster as the controller sees it.
func (fl *fleet) snapshot() *view.Snapshot {
	seen := &view.Snapshot{Roster: &cluster.Roster{Removed: fl.roster.Removed}, Reports: map[lease.NodeID]*cluster.Report{}}
	for _, n := range fl.members {
		seen.Roster.Members = append(seen.Roster.Members, n.member)
		if n.online {
			seen.Reports[n.ID] = n.report
		}
		if fl.isSelf(n) {
			seen.Self = n.ID
		}
	}
	return seen
}

// watchControllers ends a spell only once a host can be lost again, so not when the lost ones are merely removed.
func (p *Planner) watchControllers(c api.Controllers) {
	logged := &p.journal.counters.ControllersRiskLogged
	if c.State != api.ControllersReady && c.State != api.ControllersAtRisk {
		p.controllersRisk = audit.Alarm{}
		return
	}
	if !p.controllersRisk.Due(p.now.Mono, *logged, c.State == api.ControllersAtRisk, controllersAfter) {
		return
	}
	e := api.Event{Type: api.EventControllersReady, Message: "the controllers have a host to spare again: " + c.Summary}
	if *logged = !*logged; *logged {
		e = api.Event{Type: api.EventControllersAtRisk, Reason: c.Reason.Code, Message: c.Reason.Message + "; " + c.Remedy}
		if len(c.Reason.NodeIDs) == 1 {
			e.NodeID = c.Reason.NodeIDs[0]
		}
	}
	p.journal.event(e)
}

func (p *Planner) watchService(pol *policy, h view.Health) {
	a, patience := &pol.alarms, alarmAfter+pol.Manifest.Lease.Hold()
	if pol.Manifest.Stopped {
		a.down, a.cause = audit.Alarm{}, nil
		return
	}
	if h.Outage != nil && h.Outage.Code == api.CodeHolderUnreachable && pol.Manifest.Lease.Mode == lease.ModeLease {
		return // Its voters still renew its lease, so it may well serve. If it is dead, that ends within a hold.
	}
	if h.State == api.StateStarting && a.cause == nil && pol.Running.is(api.OperationCreate, api.OperationStart) {
		patience = setUpAfter
	}
	if h.Outage != nil && h.State != api.StateStarting {
		a.cause = h.Outage
	}
	due := a.down.Due(p.now.Mono, pol.DownLogged, h.Outage != nil, patience)
	switch {
	case due && pol.DownLogged:
		p.tell(api.EventPolicyRecovered, pol, nil, "%s serves again, on %s", pol.name(), strings.Join(h.Holders, ", "))
	case due && a.cause != nil:
		p.tell(api.EventPolicyDown, pol, a.cause, "%s is down: %s", pol.name(), a.cause.Message)
	case due:
		p.tell(api.EventPolicyDown, pol, h.Outage, "%s is down: %s", pol.name(), h.Outage.Message)
	}
	if pol.DownLogged = pol.DownLogged != due; !a.down.Troubled() {
		a.cause = nil
	}
}

func (p *Planner) watchFailover(pol *policy, h view.Health) {
	f, patience := h.Failover, alarmAfter+pol.Manifest.Lease.Hold()
	if h.Outage != nil || (f.State != api.FailoverReady && f.State != api.FailoverAtRisk) {
		pol.alarms.risk = audit.Alarm{} // An outage has its own event, and says nothing of the next takeover.
		return
	}
	if f.Reason != nil && f.Reason.Code == api.CodePreparing {
		patience = setUpAfter
	}
	if !pol.alarms.risk.Due(p.now.Mono, pol.RiskLogged, f.Reason != nil, patience) {
		return
	}
	if pol.RiskLogged = !pol.RiskLogged; pol.RiskLogged {
		p.tell(api.EventFailoverAtRisk, pol, f.Reason, "%s has no working failover: %s", pol.name(), f.Reason.Message)
	} else {
		p.tell(api.EventFailoverRestored, pol, nil, "%s can fail over again", pol.name())
	}
}

func (p *Planner) tell(kind api.EventType, pol *policy, cause *api.Reason, format string, args ...any) {
	e := api.Event{Type: kind, Policy: pol.name(), Message: fmt.Sprintf(format, args...)}
	if cause != nil {
		if e.Reason = cause.Code; len(cause.NodeIDs) == 1 {
			e.NodeID = cause.NodeIDs[0]
		}
	}
	p.journal.event(e)
}

func (p *Planner) watchNode(n *node) {
	// A cold standby is meant to be off.
	resting := !n.online && slices.ContainsFunc(p.policies, func(pol *policy) bool {
		return !pol.Manifest.Deleted && pol.Manifest.Policy.ColdStandby.Has(n.Name)
	})
	if resting || !n.absence.Due(p.now.Mono, n.OfflineLogged, !n.online, alarmAfter) {
		return
	}
	e := api.Event{Type: api.EventNodeOnline, NodeID: n.Name, Message: n.Name + " answers again"}
	if n.OfflineLogged = !n.OfflineLogged; n.OfflineLogged {
		e.Type, e.Reason, e.Message = api.EventNodeOffline, api.CodeOffline, n.Name+" does not answer, and no other node hears it: its host or its daemon is down, or it is cut off"
		if other := p.fleet.heardBy(n.ID); other != nil {
			e.Reason, e.Message = api.CodeLinkLost, fmt.Sprintf("%s does not answer the controller, though %s still hears it", n.Name, other.Name)
		}
	}
	p.journal.event(e)
	p.journal.saveNode(n)
}
