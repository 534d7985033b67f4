package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
)

// expectDoctor checks doctor's exit status, and that it says all the words.
func (c *cluster) expectDoctor(status int, words ...string) {
	c.t.Helper()
	out, got := c.try("ctl", "", "incumbent", "doctor")
	said := strings.Join(strings.Fields(out), " ")
	if got != status || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(said, word) }) {
		c.t.Errorf("doctor exited with %d, want %d and %q:\n%s", got, status, words, out)
	}
}

func (c *cluster) awaitFailover(name string, state api.FailoverState) api.PolicyStatus {
	c.t.Helper()
	return c.awaitStatus("ctl", name, "failover to be "+string(state), func(s api.PolicyStatus) bool {
		return s.State == api.StateServing && s.Failover.State == state
	})
}

func (c *cluster) awaitEvent(kind api.EventType) (found api.Event) {
	c.t.Helper()
	node := c.api("ctl")
	poll(c, "the event "+string(kind), func(events []api.Event) bool {
		i := slices.IndexFunc(events, func(e api.Event) bool { return e.Type == kind })
		if i >= 0 {
			found = events[i]
		}
		return i >= 0
	}, func(ctx context.Context) ([]api.Event, error) { return node.Events(ctx, api.EventQuery{}) })
	return found
}

func TestGreenMeansThatItWouldWork(t *testing.T) {
	c := start(t)
	first := c.serve("routes: [{listen: 80, port: 8080}]", "timing: fast")
	c.awaitFailover("web", api.FailoverReady)
	c.expectDoctor(0, "ok policies serve", "ok failover would work")

	// With one standby drained and the other's runtime dead, nothing promises a takeover.
	c.incumbent("drain", "n2")
	c.stopService("n3", lab.ServiceContainerd)
	if st := c.awaitFailover("web", api.FailoverAtRisk); len(st.Failover.Standbys) > 0 {
		t.Errorf("the standbys are %v", st.Failover.Standbys)
	}
	if why := c.incumbent("why", "web"); strings.Contains(why, "takes over") || !strings.Contains(why, "n2 is drained") {
		t.Errorf("why says:\n%s", why)
	}
	c.expectDoctor(1, "FAIL failover would work", "no other candidate can take over")
	c.incumbent("undrain", "n2")
	c.startService("n3", lab.ServiceContainerd)
	c.awaitFailover("web", api.FailoverReady)

	// The copy runs on without the only ingress, and that is an outage.
	c.must(c.host("edge").Kill())
	if e := c.awaitEvent(api.EventPolicyDown); e.Reason != api.CodeNoIngress || e.NodeID != "edge" {
		t.Errorf("the event is %+v", e)
	}
	if st := c.status("n2", "web"); st.State != api.StateDown || c.awaitEvent(api.EventNodeOffline).NodeID != "edge" {
		t.Errorf("web is %s", st.State)
	}
	c.expectDoctor(1, "FAIL policies serve", "bring back edge")
	c.Keeps(first, 0)
}
