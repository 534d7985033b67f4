package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/meter"
)

// BenchmarkTwentyHosts runs 10 and then 100 policies, each with three
// candidates, on 20 runners. Costs are sums over the daemons and watchdogs of
// the runners, the controller and the second relay. Any copy after a policy's
// first is a false takeover, those while policies are being added included.
func BenchmarkTwentyHosts(b *testing.B) {
	c := start(b, lab.Standard(slices.Repeat([]lab.Runtime{lab.Containerd}, 20)...)...)
	runners := c.runners()
	var pids []int
	for _, h := range c.Hosts() {
		for _, service := range []lab.Service{lab.ServiceDaemon, lab.ServiceWatchdog} {
			if slices.Contains(h.Services(), service) {
				pids = append(pids, h.PID(service))
			}
		}
	}
	candidates := func(i int) []string {
		first, step := 2*i+i/10, 1+i/len(runners)
		return []string{runners[first%len(runners)], runners[(first+step)%len(runners)], runners[(first+2*step)%len(runners)]}
	}
	policies := 0
	for _, size := range []struct {
		policies int
		measured time.Duration
	}{{10, 15 * time.Second}, {100, 45 * time.Second}} {
		c.serveMany(policies, size.policies, candidates)
		policies = size.policies
		costs, err := meter.Watch(size.measured, pids...)
		c.must(err)
		var sum meter.Cost
		for _, cost := range costs {
			sum.CPU, sum.MiB = sum.CPU+cost.CPU, sum.MiB+cost.MiB
		}
		b.ReportMetric(sum.CPU, fmt.Sprintf("cpu-%%-at-%d", policies))
		b.ReportMetric(sum.MiB, fmt.Sprintf("MiB-at-%d", policies))
		b.ReportMetric(costs[0].CPU, fmt.Sprintf("controller-cpu-%%-at-%d", policies))
	}
	runs := c.Trace()
	if alive := runs.Since(time.Now().Add(-2 * time.Second)); len(runs) != policies || len(alive) != policies {
		b.Errorf("%d policies have had %d copies, of which %d run", policies, len(runs), len(alive))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(runs)-policies), "false-takeovers")
}
