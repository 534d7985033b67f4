package e2e

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/client"
	"github.com/incumbent-ha/incumbent/lab/peers"
	"github.com/incumbent-ha/incumbent/lab/testapp"
)

var (
	customRenew  = flag.Duration("renew", 10*time.Millisecond, "the custom timing's renew")
	customTerm   = flag.Duration("term", 100*time.Millisecond, "the custom timing's term")
	customMargin = flag.Duration("margin", 50*time.Millisecond, "the custom timings' margin")
)

func customTiming(renew, term time.Duration) api.Timing {
	return api.Timing{Renew: api.Duration(renew), Term: api.Duration(term), Margin: api.Duration(*customMargin)}
}

// BenchmarkFailover gives Incumbent and its peers the same workload, faults and
// judge. Package chart knows the results by the last part of their names.
func BenchmarkFailover(b *testing.B) {
	usual, _ := api.NamedTiming(api.TimingDefault)
	fast, _ := api.NamedTiming(api.TimingFast)
	for _, row := range []struct {
		name     string
		runtime  lab.Runtime
		timing   api.Timing
		overlaps bool
	}{
		{"incumbent-default", lab.Containerd, usual, true},
		{"incumbent-docker", lab.Docker, usual, false},
		{"incumbent-fast", lab.Containerd, fast, true},
		{"incumbent-custom", lab.Containerd, customTiming(*customRenew, *customTerm), true},
	} {
		b.Run(row.name, func(b *testing.B) {
			c := start(b, lab.Standard(row.runtime, row.runtime, row.runtime)...)
			c.measureFailover(b, c.startProduct("web", row.timing, testapp.HTTPPort), row.overlaps).report(b)
		})
	}
	b.Run("keepalived-default", func(b *testing.B) { measureKeepalived(b, time.Second) })
	b.Run("keepalived-fast", func(b *testing.B) { measureKeepalived(b, 100*time.Millisecond) })
	b.Run("pacemaker-and-swarm", measureSlowPeers)
}

func (c *cluster) startProduct(name string, timing api.Timing, port int) peers.Incumbent {
	product := peers.Incumbent{Group: peers.Group{Lab: c.Lab, Name: name}, Timing: timing, Port: port}
	for _, runner := range c.runners() {
		product.Hosts = append(product.Hosts, c.host(runner))
	}
	c.must(product.Start(c.ctx()))
	return product
}

// measureFailover works with the controller down and a client at the ingress.
// The cluster's judge fails the benchmark for any overlap.
func (c *cluster) measureFailover(b *testing.B, product peers.Incumbent, overlaps bool) (o outcome) {
	c.stopService("ctl", lab.ServiceDaemon)
	t := newTrial(b, product.Group, product)
	load := c.load(fmt.Sprintf("http://edge:%d/", product.Port))
	before := len(c.Trace().Policy(product.Name))
	c.must(o.addDeaths(t))
	c.awaitAnswers(load, c.awaitCopy(product.Name, 0).Node)
	b.ReportMetric(float64(len(c.Trace().Policy(product.Name))-before-len(o.deaths)), "false-takeovers")
	b.ReportMetric(time.Duration(product.Timing.Term).Seconds(), "term-s")

	answers := load.Stop().Answered()
	for _, d := range o.deaths {
		first := slices.IndexFunc(answers, func(r client.Result) bool { return r.From.Token >= d.next.Token })
		if first < 1 {
			b.Fatalf("the client did not see the change to %v: %v", d.next, answers)
		}
		o.outages = append(o.outages, answers[first-1:first+1].Outage())
	}
	if overlaps {
		c.must(o.addOverlaps(t))
	}
	return o
}

// outcome is what is known of one product with one setting.
type outcome struct {
	memory   int
	deaths   []death
	outages  []time.Duration
	overlaps map[string]time.Duration
}

func (o *outcome) addDeaths(t *trial) (err error) {
	if o.memory, err = t.memory(); err == nil {
		o.deaths, err = t.deaths()
	}
	return err
}

func (o *outcome) addOverlaps(t *trial) (err error) {
	o.overlaps, err = t.overlaps()
	return err
}

func (o outcome) report(b *testing.B) {
	var gaps []time.Duration
	leaders := 0
	for _, d := range o.deaths {
		gaps = append(gaps, d.gap)
		if d.leader {
			leaders++
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(o.memory)/(1<<20), "rss-MiB")
	b.ReportMetric(float64(len(gaps)), "deaths")
	b.ReportMetric(float64(leaders), "leader-deaths")
	reportSpread(b, "gap", gaps)
	reportSpread(b, "outage", o.outages)
	for name, overlap := range o.overlaps {
		b.ReportMetric(overlap.Seconds(), name+"-overlap-s")
	}
}

func reportSpread(b *testing.B, what string, samples []time.Duration) {
	if len(samples) > 0 {
		b.ReportMetric(median(samples).Seconds(), "median-"+what+"-s")
		b.ReportMetric(slices.Min(samples).Seconds(), "min-"+what+"-s")
		b.ReportMetric(slices.Max(samples).Seconds(), "max-"+what+"-s")
	}
}

func median[T time.Duration | float64](samples []T) T {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
