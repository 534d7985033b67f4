package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/testapp"
)

// handoffs is how many gaps each figure is the median of.
const handoffs = 10

// BenchmarkHandoff measures the gaps that wait for no lease to run out.
func BenchmarkHandoff(b *testing.B) {
	for _, runtime := range []lab.Runtime{lab.Containerd, lab.Docker} {
		hosts := lab.Standard(runtime, runtime, runtime)
		b.Run(string(runtime)+"/move", func(b *testing.B) {
			c := start(b, hosts...)
			run, load := c.serve(webRoute), c.load("http://edge/")
			reportGaps(b, func(int) (gap time.Duration) {
				to := c.runners(run.Node)[0]
				c.awaitSettled("web")
				c.awaitPlacement("ctl", "web", to, api.PlacementStandby)
				c.incumbent("move", "web", "--to", to)
				run, gap = c.awaitHandoff(load, run, to)
				return gap
			})
			c.failedNoRequest(load)
			b.ReportMetric(load.Results().Slowest().Seconds(), "slowest-request-s")
		})
		b.Run(string(runtime)+"/crash", func(b *testing.B) {
			c := start(b, hosts...)
			// One policy that crashed ten times would be backing off.
			reportGaps(b, func(i int) time.Duration { return c.measureCrash(fmt.Sprint("job-", i)) })
		})
	}
}

func (c *cluster) measureCrash(name string) time.Duration {
	c.apply(policy(name))
	c.awaitSettled(name)
	old := c.awaitCopy(name, 0)
	c.order(old.Node, testapp.Crash)
	next := c.AwaitTakeover(old)
	c.incumbent("delete", name)
	c.AwaitGone(next)
	return c.Trace().Policy(name).Gap()
}

func reportGaps(b *testing.B, measure func(i int) time.Duration) {
	var gaps []time.Duration
	for b.Loop() {
		for range handoffs {
			gaps = append(gaps, measure(len(gaps)))
		}
	}
	b.ReportMetric(0, "ns/op")
	reportSpread(b, "gap", gaps)
}
