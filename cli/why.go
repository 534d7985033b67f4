package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

// explanation is a policy's last takeover, and its next.
type explanation struct {
	Policy string `json:"policy"`
	// LastTakeover is the latest start, and Ended the end of the holding
	// before it. Each is null if no node in reach recalls one.
	LastTakeover *api.Transition `json:"lastTakeover"`
	Ended        *api.Transition `json:"ended"`
	IfLost       []forecast      `json:"ifLost"`
}

// forecast is what the loss of one node would do now.
type forecast struct {
	NodeID string `json:"nodeId"`
	// Outage is true if some slot would stay unserved.
	Outage  bool   `json:"outage"`
	Message string `json:"message"`
}

func (a *app) whyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "why POLICY",
		Short: "Explain the last takeover, and what each host's loss would do",
		RunE: a.connected(func(ctx context.Context, c *api.Client, args []string) error {
			st, err := c.Policy(ctx, args[0])
			if err != nil {
				return err
			}
			overview, err := c.Overview(ctx)
			if err != nil {
				return err
			}
			e := explain(st, overview.Nodes, overview.Paths...)
			return a.show(e, func() { a.out.explanation(st, e) })
		}),
	}
}

func explain(st api.PolicyStatus, nodes []api.NodeStatus, paths ...api.Path) explanation {
	e := explanation{Policy: st.Name, IfLost: []forecast{}}
	for i, t := range st.History {
		// A running copy's new token is no takeover, but may be all that is left of one.
		onlyNewToken := t.Planned && t.FromNodeID == "" && slices.ContainsFunc(st.History[:i], func(earlier api.Transition) bool {
			return earlier.Slot == t.Slot && earlier.NodeID == t.NodeID && earlier.Ended == ""
		})
		if t.Ended == "" && !onlyNewToken {
			e.LastTakeover = &t
		}
	}
	var before *api.Transition
	for _, t := range st.History {
		if last := e.LastTakeover; last != nil && t.Slot == last.Slot && t.NodeID == last.FromNodeID && t.Token < last.Token {
			before = &t
		}
	}
	if before != nil && before.Ended != "" {
		e.Ended = before
	}
	for _, n := range nodes {
		if n.Online && len(st.Lease.Holders) > 0 {
			outage, message := ifLost(st, nodes, paths, n)
			if cold, helps := coldRescue(st, nodes, paths, n); outage && helps {
				outage, message = false, fmt.Sprintf("no copy serves until the cold standby %s has been started", cold)
			}
			if !outage && onlyIngress(st, nodes, n) {
				outage, message = true, message+", but a route has no other ingress"
			}
			e.IfLost = append(e.IfLost, forecast{n.Name, outage, message})
		}
	}
	return e
}

func ifLost(st api.PolicyStatus, nodes []api.NodeStatus, paths []api.Path, lost api.NodeStatus) (outage bool, message string) {
	l := st.Lease
	left := slices.DeleteFunc(slices.Clone(nodes), func(n api.NodeStatus) bool { return !n.Online || n.Name == lost.Name })
	holds, leased := slices.Contains(holders(st), lost.Name), l.Mode == api.LeaseModeLease
	outvoted := func(name string) bool {
		votes := 0
		for _, n := range left {
			if n.Leases && slices.Contains(l.Voters, n.Name) && inTouch(paths, name, n.Name, lost.Name) {
				votes++
			}
		}
		return leased && l.PartitionMode == api.PartitionStrict && votes <= len(l.Voters)/2
	}
	cut := slices.IndexFunc(holders(st), func(name string) bool { return name != lost.Name && outvoted(name) })
	next, found := successor(st, slices.DeleteFunc(slices.Clone(left), func(n api.NodeStatus) bool { return outvoted(n.Name) }))
	switch {
	case !slices.ContainsFunc(st.Placements, func(p api.Placement) bool { return !outvoted(p.NodeID) }):
		return true, "the majority is lost, and every copy stops"
	case cut >= 0 && found:
		return false, fmt.Sprintf("%s is cut off from a majority, and %s takes over in %s", holders(st)[cut], next.NodeID, brief(l.Takeover))
	case cut >= 0:
		return true, fmt.Sprintf("%s is cut off from a majority, and its copy stops", holders(st)[cut])
	case !holds && onlyIngress(st, nodes, lost):
		return true, "the copy runs on, but a route has no other ingress"
	case !holds && slices.Contains(lost.Roles, api.RoleController):
		return false, "the copy serves on; changes wait for the controller"
	case !holds:
		return false, "the copy serves on"
	case l.Reason != nil && l.Reason.Code == api.CodeDisabled:
		return true, "its copy is lost, since failover is disabled"
	case !found:
		return true, "its copy is lost, and no other candidate can take over"
	case !leased && slices.Contains(lost.Roles, api.RoleController):
		return true, "its copy is lost, and so is the controller that would replace it"
	case !leased && l.LegacyFailover != api.LegacyAuto:
		return true, fmt.Sprintf("its copy is replaced only after `incumbent confirm-down %s`", lost.Name)
	case !leased:
		return false, "the controller replaces its copy 15s later"
	case next.State != api.PlacementStandby:
		return false, fmt.Sprintf("%s takes over in %s, and must first prepare its containers", next.NodeID, brief(l.Takeover))
	}
	return false, fmt.Sprintf("%s takes over in %s, from its standby", next.NodeID, brief(l.Takeover))
}

// coldRescue names the cold standbys that are off, and reports whether a voter
// would be left to start them and the slot would then be served.
func coldRescue(st api.PolicyStatus, nodes []api.NodeStatus, paths []api.Path, lost api.NodeStatus) (names string, helps bool) {
	var off []string
	starter, woken := false, slices.Clone(nodes)
	for i, n := range nodes {
		starter = starter || n.Online && n.Leases && n.Name != lost.Name && slices.Contains(st.Lease.Voters, n.Name)
		if !n.Online && !n.Drained && slices.ContainsFunc(st.Placements, func(p api.Placement) bool { return p.Cold && p.NodeID == n.Name }) {
			off, woken[i].Online, woken[i].Leases = append(off, n.Name), true, true
		}
	}
	// Nothing is known of the paths to a host that is off.
	paths = slices.DeleteFunc(slices.Clone(paths), func(p api.Path) bool { return slices.Contains(off, p.A) || slices.Contains(off, p.B) })
	outage, _ := ifLost(st, woken, paths, lost)
	return strings.Join(off, " or "), starter && st.Lease.Mode == api.LeaseModeLease && !outage
}

// inTouch reports whether two nodes would hear each other without a third, which may be their only relay.
func inTouch(paths []api.Path, a, b, without string) bool {
	i := slices.IndexFunc(paths, func(p api.Path) bool { return p.A == min(a, b) && p.B == max(a, b) })
	if i < 0 || (paths[i].AToB && paths[i].BToA) {
		return true
	}
	return paths[i].Heard && !slices.Equal(paths[i].Relays, []string{without})
}

// onlyIngress reports whether some route would be left with no ingress, wherever the copy goes.
func onlyIngress(st api.PolicyStatus, nodes []api.NodeStatus, lost api.NodeStatus) bool {
	return slices.ContainsFunc(st.Routes, func(r api.Route) bool {
		return carries(lost, r) && !slices.ContainsFunc(nodes, func(n api.NodeStatus) bool { return n.Online && n.Name != lost.Name && carries(n, r) })
	})
}

func carries(n api.NodeStatus, r api.Route) bool {
	return slices.Contains(n.Roles, api.RoleIngress) && r.On(n.Name)
}

// successor is the first candidate that is free and fit. Those that are backing off come last.
func successor(st api.PolicyStatus, left []api.NodeStatus) (api.Placement, bool) {
	able := slices.DeleteFunc(slices.Clone(st.Placements), func(p api.Placement) bool {
		return slices.Contains(holders(st), p.NodeID) ||
			!slices.ContainsFunc(left, func(n api.NodeStatus) bool { return n.Name == p.NodeID && !n.Drained }) ||
			slices.ContainsFunc(st.Lease.ExcludedNodes, func(e api.ExcludedNode) bool {
				return e.NodeID == p.NodeID && e.Reason != api.CodeOffline
			})
	})
	if len(able) == 0 {
		return api.Placement{}, false
	}
	return able[max(0, slices.IndexFunc(able, func(p api.Placement) bool { return p.BackOff == 0 }))], true
}

func (s *screen) explanation(st api.PolicyStatus, e explanation) {
	s.printf("%s: %s\n", styled{st.Name, bold}, summary(st))
	if r := st.Lease.Reason; r != nil {
		s.reason(plain("  "), "", *r)
	}
	s.printf("\n%s\n", styled{"The last takeover", bold})
	s.paragraph(plain("  "), e.story(st.Lease))
	if len(e.IfLost) > 0 {
		s.printf("\n%s\n", styled{"If a host died now", bold})
		t := &table{}
		for _, f := range e.IfLost {
			t.add("  "+f.NodeID, styled{f.Message, map[bool]style{true: red}[f.Outage]})
		}
		s.table(t)
	}
}

func (e explanation) story(l api.LeaseStatus) string {
	t := e.LastTakeover
	if t == nil {
		return "No node in reach has held a slot."
	}
	at := fmt.Sprintf("At %s (%s), %s", t.At.Local().Format("2006-01-02 15:04:05.000"), ago(t.At), t.NodeID)
	switch {
	case t.FromNodeID == "":
		return fmt.Sprintf("%s took slot %d, which nobody was known to hold.", at, t.Slot)
	case t.FromNodeID == t.NodeID:
		at += fmt.Sprintf(" took slot %d again.", t.Slot)
	case t.Planned:
		at += fmt.Sprintf(" was handed slot %d by %s.", t.Slot, t.FromNodeID)
	default:
		at += fmt.Sprintf(" took slot %d over from %s.", t.Slot, t.FromNodeID)
	}
	if e.Ended == nil && t.Planned {
		return at + fmt.Sprintf(" %s had released it as planned, as a host does to shut down.", t.FromNodeID)
	}
	if e.Ended == nil {
		at += fmt.Sprintf(" There is no word from %s of why its holding ended, as when a host dies or is cut off.", t.FromNodeID)
		if t.Token == 0 || l.Mode != api.LeaseModeLease {
			return at
		}
		return at + fmt.Sprintf(" Unless it had released the slot, the voters had by then heard no renewal for %s, and its lease had run out after %s.",
			brief(l.Takeover), brief(l.Timing.Term+l.Timing.Grace))
	}
	gap, order := t.At.Sub(e.Ended.At), "earlier"
	if gap < 0 {
		order = "later"
	}
	return at + fmt.Sprintf(" By its own clock, %s recorded the end of its holding %s %s: %s.",
		t.FromNodeID, brief(gap.Abs()), order, e.Ended.Ended)
}
