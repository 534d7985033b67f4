package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

const (
	// hopelessFailures on each candidate end a wait early: the nodes will try on, but a person should look.
	hopelessFailures = 2
	// lastLines is how many of each service a wait that has failed prints, and lastLinesTimeout how long it waits for them.
	lastLines        = 20
	lastLinesTimeout = 10 * time.Second
)

// oldFailures has, by node, those that a wait found when it first heard of the node.
// They say nothing of the version that it waits for, nor of what has been mended since.
type oldFailures map[string]int

func (old oldFailures) note(st api.PolicyStatus) {
	for _, p := range st.Placements {
		switch before, heard := old[p.NodeID]; {
		case p.State == api.PlacementUnknown:
		case !heard:
			old[p.NodeID] = p.Failures
		case p.Failures < before: // The node has begun to count afresh.
			old[p.NodeID] = 0
		}
	}
}

// onAll reports whether a policy is down for a cause all of whose nodes have a fault that matches.
func onAll(st api.PolicyStatus, why api.Reason, matches func(api.Placement) bool) bool {
	failed := slices.DeleteFunc(slices.Clone(st.Placements), func(p api.Placement) bool {
		return p.Fault == nil || !slices.Contains(why.NodeIDs, p.NodeID) || !matches(p)
	})
	return st.State == api.StateDown && len(failed) > 0 && len(failed) == len(why.NodeIDs)
}

// hopeless returns an error once the workload has failed often enough on each candidate, and during the wait.
func (old oldFailures) hopeless(st api.PolicyStatus) error {
	for _, why := range causes(st) {
		if !onAll(st, why, func(p api.Placement) bool { return p.Failures >= hopelessFailures && p.Failures > old[p.NodeID] }) {
			continue
		}
		cause := coded(why.Message, why.Code)
		if why.Code == api.CodeCrashed {
			cause += "; a copy must keep running"
		}
		return fmt.Errorf("%s: %s; the nodes keep trying, %s", st.Name, cause, api.FaultRemedy(why.Code, st.Name))
	}
	return nil
}

// awaitsRetry says which nodes a policy waits for, if it is down only by failures from before the wait.
func (old oldFailures) awaitsRetry(st api.PolicyStatus) string {
	for _, why := range causes(st) {
		if onAll(st, why, func(p api.Placement) bool { return p.Failures > 0 && p.Failures == old[p.NodeID] }) && why.Code != api.CodeUnhealthy {
			return "waiting for " + commas(why.NodeIDs) + " to try again"
		}
	}
	return ""
}

// printLastLines shows the end of a copy that failed during the wait or, with none, of one that is not ready.
// It only adds to an error, so it has none of its own.
func (w waiter) printLastLines(ctx context.Context, policy string) {
	ctx, cancel := context.WithTimeout(ctx, lastLinesTimeout)
	defer cancel()
	p := logPrinter{app: w.app, query: api.LogQuery{Policy: policy, Lines: lastLines, Previous: true}}
	logs, _ := w.c.Logs(ctx, p.query)
	if len(logs) == 1 && logs[0].Failure != nil && time.Duration(logs[0].Failure.Ago) <= time.Since(w.began) {
		p.printEnd(logs[0], describeFailure(logs[0]), "`incumbent logs "+policy+" --previous`")
		return
	}
	st, _ := w.c.Policy(ctx, policy)
	for _, h := range st.Lease.Holders {
		if h.Ready {
			continue
		}
		p.query.Previous, p.query.Node = false, h.HolderNodeID
		if logs, _ := w.c.Logs(ctx, p.query); len(logs) == 1 && logs[0].Error == nil {
			p.printEnd(logs[0], "The copy on "+h.HolderNodeID+" is not ready", "`incumbent logs "+policy+" --node "+h.HolderNodeID+"`")
			return
		}
	}
}

func (p logPrinter) printEnd(l api.Log, heading, command string) {
	if l.Text == "" {
		p.err.printf("%s. It has written nothing.\n", heading)
		return
	}
	p.err.printf("%s. The end of %s:\n", heading, command)
	for _, line := range linesOf(l) {
		p.print(p.err, line, true)
	}
}
