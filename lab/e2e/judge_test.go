package e2e

import (
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/testapp"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// judge runs when a test ends. A test that needs a copy to have run waits for one.
func (c *cluster) judge() {
	runs := c.Trace()
	if len(runs) == 0 {
		return
	}
	c.t.Logf("gap %v, overlap %v, in:\n%v", runs.Gap().Round(time.Millisecond), runs.Overlap(), runs[max(0, len(runs)-12):])
	if err := runs.Check(); err != nil && !c.overlapExpected {
		c.t.Error(err)
	}
}

// awaitCopy returns the copy that runs a slot.
func (c *cluster) awaitCopy(name string, slot int) trace.Run {
	c.t.Helper()
	return c.AwaitRun(fmt.Sprintf("a copy of %s/%d", name, slot), func(r trace.Run) bool { return r.Policy == name && r.Slot == slot })
}

// staysDown watches for a while, in which no copy of the policy may show life.
func (c *cluster) staysDown(name string, while time.Duration) {
	c.t.Helper()
	since := time.Now()
	time.Sleep(while)
	if runs := c.Trace().Policy(name).Since(since); len(runs) > 0 {
		c.t.Fatalf("nothing may run, but:\n%v", runs)
	}
}

// awaitEnded waits until a host's history says why a copy ended, and checks the reason.
func (c *cluster) awaitEnded(host string, run trace.Run, reasons ...api.Code) {
	c.t.Helper()
	ended := func(t api.Transition) bool {
		return t.NodeID == run.Node && t.Slot == run.Slot && t.Token == run.Token && t.Ended != ""
	}
	history := c.awaitStatus(host, run.Policy, "the end of "+run.Node+"'s holding", func(s api.PolicyStatus) bool {
		return slices.ContainsFunc(s.History, ended)
	}).History
	if got := history[slices.IndexFunc(history, ended)].Ended; !slices.Contains(reasons, got) {
		c.t.Errorf("%v ended with %s, want %v", run, got, reasons)
	}
}

// awaitPlacement waits until a host says that a node's placement is in the state.
func (c *cluster) awaitPlacement(host, name, node string, state api.PlacementState) {
	c.t.Helper()
	c.awaitStatus(host, name, fmt.Sprint(node, " to be ", state), func(s api.PolicyStatus) bool {
		return slices.ContainsFunc(s.Placements, func(p api.Placement) bool { return p.NodeID == node && p.State == state })
	})
}

// needsKernelKill is for tests in which no process of ours is left to kill the
// copy. A kernel that cannot do so only cuts it off, as the promise says.
func (c *cluster) needsKernelKill(node string) {
	c.t.Helper()
	if !c.awaitNode(node, node, "its report", func(n api.NodeStatus) bool { return n.Online }).Fences.KernelKill {
		c.t.Log("this kernel has no kernel kill, so an overlap of processes is not judged")
		c.overlapExpected = true
	}
}

// order gives the workload on a node, or testapp.Everywhere, an order.
func (c *cluster) order(node string, order testapp.Order) {
	c.t.Helper()
	c.must(order.Give(c.Dir(), node))
}

func (c *cluster) withdraw(node string, order testapp.Order) {
	c.t.Helper()
	c.must(order.Withdraw(c.Dir(), node))
}

func onNode(node string) func(trace.Run) bool {
	return func(r trace.Run) bool { return r.Node == node }
}
