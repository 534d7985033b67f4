//go:build vm

package vmtests

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// judge runs when a test ends. A test that needs a copy to have run waits for one.
func (c *cluster) judge() {
	runs := c.Trace()
	if len(runs) == 0 {
		return
	}
	c.t.Logf("the copies:\n%v", runs)
	for i, run := range runs {
		if slices.Contains(c.excused, run.Instance) {
			runs[i].Last = run.First
		}
	}
	if err := runs.Check(); err != nil {
		c.t.Error(err)
	}
}

// awaitEnded waits until the history says why a copy ended, and checks the reason.
func (c *cluster) awaitEnded(run trace.Run, reasons ...api.Code) {
	c.t.Helper()
	ended := func(t api.Transition) bool { return t.NodeID == run.Node && t.Token == run.Token && t.Ended != "" }
	history := c.awaitStatus("the end of "+run.Node+"'s holding", func(s api.PolicyStatus) bool { return slices.ContainsFunc(s.History, ended) }).History
	if got := history[slices.IndexFunc(history, ended)].Ended; !slices.Contains(reasons, got) {
		c.t.Errorf("%v ended with %s, want %v", run, got, reasons)
	}
}
