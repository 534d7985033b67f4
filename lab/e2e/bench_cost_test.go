package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/meter"
)

// BenchmarkIdleNode measures n1, which holds all of 10 policies, and n2, which
// stands by for them, over a time that has one check of the standbys.
func BenchmarkIdleNode(b *testing.B) {
	c := start(b)
	c.serveMany(0, 10, func(int) []string { return c.runners() })
	var pids []int
	for _, node := range []string{"n1", "n2"} {
		pids = append(pids, c.host(node).PID(lab.ServiceDaemon), c.host(node).PID(lab.ServiceWatchdog))
	}
	// The daemon keeps the kernel's BTF for 10 s after it has loaded a fence.
	starting, err := meter.Watch(11*time.Second, pids[0])
	c.must(err)
	costs, err := meter.Watch(15*time.Second, pids...)
	c.must(err)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(starting[0].MiB, "starting-daemon-MiB")
	for i, name := range []string{"holder-daemon", "holder-watchdog", "standby-daemon", "standby-watchdog"} {
		b.ReportMetric(costs[i].CPU, name+"-cpu-%")
		b.ReportMetric(costs[i].MiB, name+"-MiB")
	}
	if runs := c.Trace(); len(runs) != 10 || len(runs.Node("n1")) != 10 {
		b.Errorf("n1 did not hold every policy throughout:\n%v", runs)
	}
}

// serveMany adds the policies numbered from up to to, whose copies open no port
// and seldom wake, and waits until all serve with their standbys prepared.
func (c *cluster) serveMany(from, to int, candidates func(int) []string) {
	c.t.Helper()
	var files []string
	for i := from; i < to; i++ {
		lines := []string{`command: [/workload, --port, "0", --tick, 250ms]`}
		if named := candidates(i); named != nil {
			lines = append(lines, "candidates: ["+strings.Join(named, ", ")+"]")
		}
		files = append(files, policy(fmt.Sprintf("service-%03d", i), lines...))
	}
	c.apply(strings.Join(files, "---\n"))
	node := c.api("ctl")
	labtest.AwaitFor(c.t, labtest.Patience+time.Duration(to-from)*time.Second, "every policy to serve", func() error {
		time.Sleep(500 * time.Millisecond) // Each look asks every node.
		policies, err := node.Policies(c.t.Context())
		for _, p := range policies {
			if p.State != api.StateServing || !p.Settled {
				return fmt.Errorf("one is %+v", p)
			}
		}
		if err == nil && len(policies) != to {
			return fmt.Errorf("%d are listed", len(policies))
		}
		return err
	})
}
