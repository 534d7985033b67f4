package e2e

import (
	"regexp"
	"time"

	"github.com/incumbent-ha/incumbent/lab/trace"
)

// explainsTakeover pastes a power cut's time from `events` into `why --at`, and holds the gap against the trace.
func (c *cluster) explainsTakeover(host string, old, next trace.Run) {
	c.t.Helper()
	events := c.run(host, "incumbent", "events", "--since", "10m")
	at := regexp.MustCompile(`(?m)^(\S+) (\S+) +lease_failover`).FindStringSubmatch(events)
	if at == nil {
		c.t.Fatalf("the log is:\n%s", events)
	}
	why := c.run(host, "incumbent", "why", old.Policy, "--at", at[1], at[2])
	c.t.Log(why)
	said := regexp.MustCompile(`Gap +at most (\S+),`).FindStringSubmatch(why)
	if said == nil || !says(why, "Held by "+old.Node) || !says(why, "went silent") || !says(why, "Taken by "+next.Node) {
		c.t.Fatal("the takeover is not explained")
	}
	gap, err := time.ParseDuration(said[1])
	c.must(err)
	// The trace's gap has the copy's start in it, and a report comes only each second.
	if traced := next.First.Sub(c.AwaitGone(old).Last); gap < traced/3 || gap > traced+2*time.Second {
		c.t.Errorf("the trace has a gap of %v", traced)
	}
}
