package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/audit"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// busyLag is the lateness of a daemon's loop at which it is given no repair.
const busyLag = time.Second

// nodeRecord is what is saved of a node, so that being offline changes nothing.
type nodeRecord struct {
	ID   lease.NodeID `json:"id,string"`
	Name string       `json:"name"`
	// Reported is set by the node's first report, and Leases by its latest.
	Reported bool `json:"reported,omitempty"`
	Leases   bool `json:"leases,omitempty"`
	// Features and Without are those of its latest report.
	Features []string               `json:"features,omitempty"`
	Without  []cluster.WorkloadKind `json:"without,omitempty"`
	// Down is the operator's word. It lapses when the node is heard again.
	Down    bool          `json:"down,omitempty"`
	Removal api.Operation `json:"removal,omitzero"`
	// OfflineLogged is set from the node's api.EventNodeOffline until its api.EventNodeOnline.
	OfflineLogged bool `json:"offlineLogged,omitempty"`
}

type node struct {
	nodeRecord
	member   cluster.Member
	onRoster bool

	// report is the latest. It outlives the connection, since what a node has
	// saved stays true.
	report *cluster.Report
	online bool
	// heard is when the report came, and changed when online last changed.
	heard, changed time.Duration
	// steadySince is when the node last connected, restarted or changed its
	// capability. watchdogSince is that, or when its watchdog came or went.
	steadySince, watchdogSince time.Duration
	// capabilitySince is when the node last gained or lost the lease capability.
	capabilitySince time.Duration
	removingSince   time.Duration
	windows         []lease.Window
	windowsAt       time.Duration
	absence         audit.Alarm
}

// SetRoster takes in the members. It must be called before anything else.
func (p *Planner) SetRoster(now Now, roster cluster.Roster) {
	p.now = now
	known := slices.Concat(p.fleet.members, p.fleet.former)
	for _, n := range known {
		n.onRoster = false
	}
	p.fleet.roster, p.fleet.members = roster, nil
	for _, m := range roster.Members {
		n := p.fleet.nodes[m.ID]
		if n == nil {
			n = &node{nodeRecord: nodeRecord{ID: m.ID, Name: m.Name}, changed: now.Mono, capabilitySince: now.Mono}
			p.fleet.nodes[m.ID] = n
			p.journal.saveNode(n)
		}
		if n.member.FaultDomain != "" && m.FaultDomain == "" {
			n.capabilitySince = now.Mono
		}
		n.member, n.onRoster, n.Name = m, true, m.Name
		p.fleet.members = append(p.fleet.members, n)
	}
	slices.SortFunc(p.fleet.members, func(a, b *node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	p.fleet.former = slices.DeleteFunc(known, func(n *node) bool { return n.onRoster })
	for _, n := range p.fleet.former {
		n.online = false
	}
}

// Observe takes in a report that has just arrived, and marks its node online.
func (p *Planner) Observe(now Now, report *cluster.Report) {
	p.now = now
	n := p.fleet.nodes[report.Holder.Node]
	if n == nil || !n.onRoster {
		return
	}
	last := n.report
	if !n.online || last.Process != report.Process || last.Holder != report.Holder || last.Leases != report.Leases {
		n.steadySince, n.watchdogSince = now.Mono, now.Mono
	} else if last.Fences.Watchdog != report.Fences.Watchdog {
		n.watchdogSince = now.Mono
	}
	if !n.online {
		n.changed = now.Mono
		for _, pol := range p.policies {
			pol.pauseUntil = 0
		}
	}
	if !n.Reported || n.Leases != report.Leases {
		n.capabilitySince = now.Mono
	}
	n.report, n.online, n.heard = report, true, now.Mono
	if !n.Reported || n.Leases != report.Leases || n.Down || !slices.Equal(n.Features, report.Features) || !slices.Equal(n.Without, report.Without) {
		n.Reported, n.Leases, n.Features, n.Without, n.Down = true, report.Leases, report.Features, report.Without, false
		p.journal.saveNode(n)
	}
	p.log.Observe(now, report)
}

// Disconnected marks a node offline.
func (p *Planner) Disconnected(now Now, id lease.NodeID) {
	p.now = now
	if n := p.fleet.nodes[id]; n != nil && n.online {
		n.online, n.changed = false, now.Mono
	}
}

// ObserveWindows takes in windows of the controller's local relay. They name
// the holders before any node has connected.
func (p *Planner) ObserveWindows(now Now, windows []lease.Window) {
	p.now = now
	for _, w := range windows {
		n := p.fleet.nodes[w.Node]
		if n == nil {
			continue
		}
		n.windows = slices.DeleteFunc(n.windows, func(old lease.Window) bool { return old.Slot.Policy == w.Slot.Policy })
		if w.Until != 0 {
			n.windows, n.windowsAt = append(n.windows, w), now.Mono
			p.log.Notice(now, w.Slot, w.Token, w.Node)
		}
	}
}

func (n *node) has(role api.Role) bool { return n.onRoster && n.member.Has(role) }
func (n *node) is(other *node) bool    { return n == other }
func (n *node) removing() bool         { return n.Removal.ID != 0 }
func (n *node) staying() bool          { return n.onRoster && !n.removing() }
func (n *node) answeredOrDown() bool   { return n.report != nil || n.Down }
func (n *node) onlineOrDown() bool     { return n.online || n.Down }
func (n *node) isOnline() bool         { return n.online }
func (n *node) notDown() bool          { return !n.Down }

// part is the node's latest report on a policy.
func (n *node) part(policy string) cluster.PolicyReport {
	if n.report == nil {
		return cluster.PolicyReport{}
	}
	return n.report.Policies[policy]
}

func (n *node) placement(policy string) cluster.PlacementReport {
	if placement := n.part(policy).Placement; placement != nil {
		return *placement
	}
	return cluster.PlacementReport{}
}

// hasStray reports whether the node has said that it may run a copy whose slot
// it does not know.
func (n *node) hasStray(policy string) bool {
	placement := n.placement(policy)
	return placement.State == api.PlacementUnknown && placement.Copy != nil && placement.Copy.Token == 0 && !n.Down
}

// lacksSoftware reports whether the node is known to have nothing installed that could run the policy.
func (n *node) lacksSoftware(policy *api.Policy) bool {
	return slices.Contains(n.Without, cluster.KindOf(policy))
}

func (n *node) lacksWatchdog() bool { return n.report != nil && !n.report.Fences.Watchdog }

func (n *node) busy() bool {
	return n.report.Problem(api.CodeDaemonBusy) != "" || (n.report != nil && n.report.Lag >= busyLag)
}

// unmetBy is a need that the node's release is known not to meet.
func (n *node) unmetBy(needs []cluster.Need) (cluster.Need, bool) {
	need, unmet := cluster.Unmet(needs, n.Features, false)
	return need, unmet && n.Reported
}

func idsOf(nodes []*node, keep func(*node) bool) []lease.NodeID {
	var ids []lease.NodeID
	for _, n := range nodes {
		if keep == nil || keep(n) {
			ids = append(ids, n.ID)
		}
	}
	return ids
}
