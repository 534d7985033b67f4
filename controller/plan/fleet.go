package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/view"
	"github.com/incumbent-ha/incumbent/lease"
)

// windowLife is how long a relay's window is believed.
const windowLife = 5 * time.Second

// fleet is the cluster as the controller sees it, apart from any policy. Its
// methods change nothing: only the [Planner]'s do.
type fleet struct {
	*clock
	settings   Settings
	keyPending bool
	// roster is only for names. The nodes are ahead of it while a step removes or drains one.
	roster cluster.Roster
	// nodes has exactly the members and the former members.
	nodes   map[lease.NodeID]*node
	members []*node // by name
	former  []*node // off the roster, but still named by a policy
}

// node never returns nil: a manifest from before a restore may name a stranger.
func (fl *fleet) node(id lease.NodeID) *node {
	if n := fl.nodes[id]; n != nil {
		return n
	}
	return &node{nodeRecord: nodeRecord{ID: id, Name: fl.roster.NameOf(id)}}
}

// isSelf reports whether the node is the one that plans.
func (fl *fleet) isSelf(n *node) bool {
	return n.has(api.RoleController) && n.ID == cmp.Or(fl.settings.Self, n.ID)
}

// isOnlyController reports whether the node's loss would leave no controller.
func (fl *fleet) isOnlyController(n *node) bool {
	return n.has(api.RoleController) && !slices.ContainsFunc(fl.members, func(other *node) bool { return other != n && other.has(api.RoleController) })
}

func (fl *fleet) member(name string) *node {
	if i, ok := slices.BinarySearchFunc(fl.members, name, func(n *node, name string) int { return cmp.Compare(n.Name, name) }); ok {
		return fl.members[i]
	}
	return nil
}

func (fl *fleet) findMember(name string) (*node, *api.Error) {
	if n := fl.member(name); n != nil {
		return n, nil
	}
	return nil, fl.roster.NoSuchNode(name)
}

// evidence is what the controller has heard of the members lately.
func (fl *fleet) evidence() view.Evidence {
	e := view.Evidence{
		Members: make([]lease.NodeID, len(fl.members)),
		Down:    func(id lease.NodeID) bool { return fl.node(id).Down },
		Report: func(id lease.NodeID) *cluster.Report {
			if n := fl.nodes[id]; n != nil && n.online {
				return n.report
			}
			return nil
		},
	}
	for i, n := range fl.members {
		e.Members[i] = n.ID
		if !n.online && fl.since(n.windowsAt) < windowLife {
			e.Windows = append(e.Windows, n.windows...)
		}
	}
	return e
}

// wantedBy are the runners that the policy names or, if it names none, those that have the software
// to run it. If none has, it wants them all, so that each says what it lacks.
func (fl *fleet) wantedBy(policy *api.Policy) []*node {
	allowed := fl.allowedBy(policy)
	equipped := func(n *node) bool { return !n.lacksSoftware(policy) }
	if len(policy.Candidates) > 0 || !slices.ContainsFunc(allowed, equipped) {
		return allowed
	}
	return slices.DeleteFunc(allowed, func(n *node) bool { return !equipped(n) })
}

func (fl *fleet) allowedBy(policy *api.Policy) []*node {
	var wanted []*node
	if len(policy.Candidates) == 0 {
		wanted = slices.Clone(fl.members)
	}
	for _, name := range policy.Candidates {
		if n := fl.member(name); n != nil {
			wanted = append(wanted, n)
		}
	}
	return slices.DeleteFunc(wanted, func(n *node) bool { return !n.has(api.RoleRunner) || n.removing() })
}

// absentFor is 0 for a node that is online.
func (fl *fleet) absentFor(n *node) time.Duration {
	if n.online {
		return 0
	}
	return fl.since(n.changed)
}

// incapable is why the node can take no part in leases. One that has just
// joined is taken to be capable, or a policy applied in that instant
// would start in legacy mode.
func (fl *fleet) incapable(n *node) api.Code {
	switch {
	case n.member.FaultDomain == "", !n.Reported && fl.absentFor(n) >= offlineAfter:
		return api.CodeIdentityPending
	case n.Reported && !n.Leases:
		return api.CodeDaemonOutdated
	}
	return ""
}

func (fl *fleet) capable(n *node) bool { return n.onRoster && fl.incapable(n) == "" }

func (fl *fleet) voting(n *node) bool { return n.online && fl.capable(n) }

// expected reports whether the node has only just joined and is yet to report.
func (fl *fleet) expected(n *node) bool { return !n.Reported && fl.capable(n) && !n.member.Drained }

// lapsed reports whether the node has been incapable for long enough to lose its place.
func (fl *fleet) lapsed(n *node) bool {
	return fl.incapable(n) != "" && fl.since(max(n.capabilitySince, fl.started)) >= fl.settings.Settle
}

// lost reports whether nobody has heard the node for so long that it should
// not be counted on to vote. Being out of the controller's sight is not enough.
func (fl *fleet) lost(n *node) bool {
	return fl.absentFor(n) >= fl.settings.Settle && fl.heardBy(n.ID) == nil
}

// heardBy is an online member that hears the node, or nil.
func (fl *fleet) heardBy(id lease.NodeID) *node {
	return fl.reporting(func(r cluster.PeerReport) bool { return r.Node == id && r.Heard })
}

// cloned reports whether two hosts use the node's key, so that its report may
// be about the wrong one.
func (fl *fleet) cloned(id lease.NodeID) bool {
	return fl.reporting(func(r cluster.PeerReport) bool { return r.Node == id && r.Cloned }) != nil
}

func (fl *fleet) reporting(match func(cluster.PeerReport) bool) *node {
	n, _ := find(fl.members, func(n *node) bool { return n.online && slices.ContainsFunc(n.report.Peers, match) })
	return n
}

func (fl *fleet) all(ids []lease.NodeID, match func(*node) bool) bool {
	return !fl.any(ids, func(n *node) bool { return !match(n) })
}

func (fl *fleet) any(ids []lease.NodeID, match func(*node) bool) bool {
	return slices.ContainsFunc(ids, func(id lease.NodeID) bool { return match(fl.node(id)) })
}

func (fl *fleet) majorityOf(voters []lease.NodeID, match func(*node) bool) bool {
	return lease.MajorityOf(voters, func(id lease.NodeID) bool { return match(fl.node(id)) })
}

// bootsOf names the boot from which each of the nodes last reported.
func (fl *fleet) bootsOf(ids []lease.NodeID) []lease.Holder {
	var boots []lease.Holder
	for _, id := range ids {
		if n := fl.node(id); n.report != nil {
			boots = append(boots, n.report.Holder)
		}
	}
	return boots
}

func (fl *fleet) nodeNames(ids []lease.NodeID) []string {
	list := make([]string, len(ids))
	for i, id := range ids {
		list[i] = fl.node(id).Name
	}
	return list
}

func (fl *fleet) list(ids []lease.NodeID) string { return strings.Join(fl.nodeNames(ids), ", ") }

// bringBack is the remedy for nodes that the controller waits for. One that was removed cannot come back.
func (fl *fleet) bringBack(ids []lease.NodeID) string {
	if id, found := find(ids, func(id lease.NodeID) bool { return !fl.node(id).onRoster }); found {
		return fmt.Sprintf("%s was removed, so make sure that it is off, and run %s", fl.node(id).Name, fl.confirmDown(id))
	}
	return fmt.Sprintf("bring %s back or, for a host that is off for good, run %s", fl.list(ids), fl.confirmDown(ids[0]))
}

func (fl *fleet) confirmDown(id lease.NodeID) string {
	return fmt.Sprintf("`incumbent confirm-down %s --it-is-off`", fl.node(id).Name)
}

func (fl *fleet) reason(code api.Code, nodes, relays []lease.NodeID, format string, args ...any) *api.Reason {
	return &api.Reason{Code: code, Message: fmt.Sprintf(format, args...), NodeIDs: fl.nodeNames(nodes), RelayIDs: fl.nodeNames(relays)}
}
