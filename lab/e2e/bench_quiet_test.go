package e2e

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/lab/peers"
	"github.com/incumbent-ha/incumbent/lab/testapp"
)

var quietFor = flag.Duration("quiet", 10*time.Minute, "how long BenchmarkQuiet leaves the cluster alone")

// quietTerms go down to the shortest that a policy may have. Each is renewed ten times a term.
var quietTerms = []time.Duration{
	400 * time.Millisecond, 300 * time.Millisecond, 200 * time.Millisecond, 150 * time.Millisecond, 100 * time.Millisecond,
}

// BenchmarkQuiet runs a policy for each of a ladder of short timings, injects no
// fault, and counts the copies that each replaced. It then measures failover at the
// shortest timing that replaced none, provided that no longer one did.
func BenchmarkQuiet(b *testing.B) {
	c := start(b)
	var ladder []peers.Incumbent
	for i, term := range quietTerms {
		ladder = append(ladder, c.startProduct(fmt.Sprint("term-", term), customTiming(term/10, term), testapp.HTTPPort+2*i))
	}
	for _, rung := range ladder {
		c.awaitSettled(rung.Name)
	}
	began := time.Now()
	time.Sleep(*quietFor)
	ended := time.Now()

	var takeovers []int
	for _, rung := range ladder {
		c.awaitCopy(rung.Name, 0) // every copy that was lost has had a successor
		lost := 0
		for _, run := range c.Trace().Policy(rung.Name).Since(began) {
			if run.Last.Before(ended) {
				lost++
				b.Logf("%v after the start, lost %v", run.Last.Sub(began).Round(time.Second), run)
			}
		}
		takeovers = append(takeovers, lost)
		b.Run(rung.Name, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(quietFor.Seconds(), "quiet-s")
			b.ReportMetric(float64(lost), "false-takeovers")
		})
	}
	quiet := slices.IndexFunc(append(takeovers, 1), func(n int) bool { return n > 0 })
	if quiet == 0 {
		b.Log("not even the longest timing stayed quiet")
		return
	}
	shortest := ladder[quiet-1]
	for _, rung := range ladder {
		if rung.Name != shortest.Name {
			c.incumbent("delete", rung.Name)
		}
	}
	b.Run("incumbent-custom", func(b *testing.B) {
		defer func(parent testing.TB) { c.t = parent }(c.t)
		c.t = b
		c.measureFailover(b, shortest, true).report(b)
	})
}
