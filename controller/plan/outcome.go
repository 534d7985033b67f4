package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// This file says whether an operation's copies have lasted and, if they have not, why and where they are.

const (
	steadyFor = cluster.SteadyAfter
	// lackPatience gives the nodes' checks time to pass again.
	lackPatience = 5 * time.Second
)

// timeCopies runs in every pass, so that no operation waits for a copy that has been ready for long already.
func (t *tracker) timeCopies() {
	for _, h := range t.holdings {
		t.steady(h)
	}
}

// steady reports whether the copy has stayed ready. Its token does not matter, since a change of mode renews that.
func (t *tracker) steady(h holding) bool {
	if !h.Ready {
		return false
	}
	n := t.fleet.node(h.Node)
	// A crash between two reports shows only in the count.
	since := t.timers.started(timerKey{"steady", uint64(h.Node), uint64(t.placement(n).Failures)}).Mono //nolint:gosec // only a key
	return t.fleet.since(since) >= steadyFor &&
		n.heard-since >= steadyFor/2 // A node that has died is taken to be online for a few seconds more.
}

// steadyCopies counts those of the manifest's workload.
func (t *tracker) steadyCopies() int {
	return len(only(t.serving(), func(h holding) bool { return h.Workload == t.m.Workload && t.steady(h) }))
}

// keepsFailing is the error of an operation whose copies have failed too often since it began.
func (t *tracker) keepsFailing() *api.Error {
	var last *node
	for _, n := range t.wanted {
		if p := t.placement(n); n.online && t.hasSeen(n, t.op.Revision) && p.Fault != nil && (last == nil || p.FailedAfter(t.placement(last))) {
			last = n
		}
	}
	if last == nil || t.failures(t.op.Revision) < t.op.Faults+patience {
		return nil
	}
	code := t.placement(last).Fault.Code
	return api.Errorf(code, "the copy keeps failing, as on %s%s", last.Name, faultOn(t.facts, last)).WithRemedy("%s", api.FaultRemedy(code, t.name()))
}

// blockedEverywhere is the error of an operation that waits for a copy which no candidate's checks let it start.
func (t *tracker) blockedEverywhere() *api.Error {
	able := func(n *node) bool { return !n.online || !t.blocked(n) } // One that is offline may be starting.
	candidates := without(t.wanted, func(n *node) bool { return n.member.Drained || n.Down })
	running := slices.ContainsFunc(t.serving(), func(h holding) bool { return h.Direct })
	if len(candidates) == 0 || running || slices.ContainsFunc(candidates, able) || !t.overdue("blocked", lackPatience) {
		return nil
	}
	return api.Errorf(t.lack(candidates[0]).Code, "no candidate can start a copy%s", lacksOn(t.facts, candidates)).
		WithRemedy("a copy starts by itself once that is mended")
}

// checkLack refuses to stop a copy for the sake of a node with a lack of that severity, or a worse one.
func checkLack(f *facts, n *node, least cluster.Severity) *api.Error {
	if lack := f.lack(n); lack.Severity >= least {
		return api.Errorf(lack.Code, "%s is not fit to start a copy of %s: %s", n.Name, f.name(), lack.Message)
	}
	return nil
}

func lacksOn(f *facts, nodes []*node) string {
	var all []string
	for _, n := range nodes {
		if n.online && f.blocked(n) {
			all = append(all, n.Name+": "+f.lack(n).Message)
		}
	}
	if len(all) == 0 {
		return ""
	}
	return " (" + strings.Join(all, "; ") + ")"
}

func faultOn(f *facts, n *node) string {
	switch fault := f.placement(n).Fault; {
	case fault == nil:
		return ""
	case fault.Code == api.CodeCrashed:
		return " (" + fault.Message + ", but a copy must keep running)"
	default:
		return " (" + fault.Message + ")"
	}
}

// causeOn is what is known to keep a copy from running on the node.
func causeOn(f *facts, n *node) string {
	if lack := f.lack(n); lack.Severity >= cluster.Blocking {
		return " (" + lack.Message + ")"
	}
	return faultOn(f, n)
}

// whereabouts says what has become of a slot's copy.
func (t *tracker) whereabouts(h holding) string {
	switch name := t.fleet.node(h.Node).Name; {
	case t.steady(h):
		return name + " serves it"
	case h.Vacant():
		return "no node serves it now"
	default:
		return fmt.Sprintf("no node serves it now, and %s is to run it", name)
	}
}
