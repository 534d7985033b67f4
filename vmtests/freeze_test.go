//go:build vm

package vmtests

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/client"
	"github.com/incumbent-ha/incumbent/lab/trace"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

const (
	floating = "10.77.0.200"
	// early tells a copy that was ended on the sign of a freeze from one that served
	// out its term, of which it has all but one renewal left when it is frozen.
	early = term * 2 / 3
)

// freeze is one way to stop a guest and to wake it.
type freeze struct{ stop, wake func() }

// paused stops the guest's clock with it.
func paused(g *vm.Guest) freeze {
	return freeze{func() { g.QMP("stop", nil) }, func() { g.QMP("cont", nil) }}
}

// starved leaves the guest's clock running.
func starved(g *vm.Guest) freeze {
	return freeze{func() { g.Signal(syscall.SIGSTOP) }, func() { g.Signal(syscall.SIGCONT) }}
}

func suspended(g *vm.Guest) freeze {
	return freeze{func() {
		g.Launch("echo deep >/sys/power/mem_sleep; echo mem >/sys/power/state")
		g.AwaitState("suspended")
	}, func() { g.QMP("system_wakeup", nil) }}
}

// deaf also cuts n1 off from its peers' heartbeats, and from nothing else: a
// request that the ingress or the gate let by would be answered.
func (c *cluster) deaf(f freeze) freeze {
	return freeze{func() {
		f.stop()
		c.must(c.Impair(lab.Fault{From: "n1", Protocol: "udp", Loss: 100}, lab.Fault{To: "n1", Protocol: "udp", Loss: 100}))
	}, f.wake}
}

// isolated also drops all of n1's packets.
func (c *cluster) isolated(f freeze) freeze {
	return freeze{func() {
		f.stop()
		c.must(c.host("n1").Isolate())
	}, f.wake}
}

// waking is what became of a copy whose host woke after its slot had moved.
type waking struct {
	old, next trace.Run
	// lived is from the waking until the process was seen gone.
	lived time.Duration
	// answered counts the requests, sent straight to its host, that it answered.
	answered int
}

// outsleep freezes n1 until its slot has moved, and wakes it. The old copy must
// end, the new one must stay, and the ingress must lead only to the new one.
func (c *cluster) outsleep(f freeze) (w waking) {
	c.t.Helper()
	w.old = c.moveTo("n1")
	c.awaitAnswer("http://edge/", w.old)
	c.awaitAnswer("http://n1:8080/", w.old)
	through := c.load()
	c.excused = append(c.excused, w.old.Instance)
	f.stop()
	w.next = c.AwaitTakeover(w.old)
	c.awaitAnswer("http://edge/", w.next)

	straight := client.Start(c.t.Context(), c.host("client").HTTPClient(time.Second), "http://n1:8080/", 200*time.Millisecond)
	woke := time.Now()
	f.wake()
	w.old = c.AwaitGone(w.old)
	w.lived = time.Since(woke)
	w.answered = len(straight.Stop().From("n1"))
	c.t.Logf("after waking: last sign of life %v, seen gone %v, direct requests answered %d",
		max(0, w.old.Last.Sub(woke)).Round(time.Millisecond), w.lived.Round(time.Millisecond), w.answered)

	c.must(c.SetFaults())
	c.Keeps(w.next, time.Second)
	results := through.Stop()
	if stale := results.From("n1").Where(func(r client.Result) bool { return r.Ended.After(woke) }); len(stale) > 0 {
		c.t.Errorf("the ingress passed on %d answers of the woken copy", len(stale))
	}
	if len(results.Since(woke).From(w.next.Node)) == 0 {
		c.t.Errorf("the ingress served nothing after the waking: %v", results)
	}
	return w
}

func (c *cluster) endedEarly(w waking, reasons ...api.Code) {
	c.t.Helper()
	if w.lived > early {
		c.t.Errorf("the woken copy lived for %v", w.lived)
	}
	c.awaitEnded(w.old, reasons...)
}

// gated is for a guest whose clock ran on, so that its gate is shut when it wakes.
func (c *cluster) gated(w waking) {
	c.t.Helper()
	c.endedEarly(w, api.CodeLeaseExpired, api.CodeHostFrozen)
	if w.answered > 0 {
		c.t.Errorf("the woken copy answered %d requests", w.answered)
	}
}

// configure adds lines to a node's config, and restarts its daemon.
func configure(g *vm.Guest, lines string) {
	g.Pipe([]byte(lines+"\n"), "cat >>/etc/incumbent/config.yaml; systemctl restart incumbentd")
}

func (c *cluster) awaitFences(what string, wanted func(api.Fences) bool) {
	c.t.Helper()
	c.awaitStatus("n1 to have "+what, func(s api.PolicyStatus) bool { return s.Placements[0].Fences.Gate && wanted(s.Placements[0].Fences) })
}

// serving is a cluster in which the guest n1 runs the copy.
func serving(t *testing.T, setup func(testing.TB) vm.Setup, runtime lab.Runtime, policy ...string) (c *cluster, g *vm.Guest, run trace.Run) {
	t.Helper()
	c = start(t)
	c.step("restore a guest", func() { g = c.guest("n1", setup(t)) })
	c.step("install", func() { c.install(g) })
	c.step("join", func() { c.join(g, "--runtime "+string(runtime)) })
	c.step("serve", func() { run = c.serve(policy...) })
	return c, g, run
}

func TestFreezes(t *testing.T) {
	c, g, run := serving(t, vm.Containerd, lab.Containerd, "address: "+floating+"/24")
	c.awaitFences("the RTC's hint", func(f api.Fences) bool { return f.RTC })

	c.step("a pause shorter than the term, then the wall clock and the RTC an hour ahead", func() {
		g.QMP("stop", nil)
		time.Sleep(2 * time.Second)
		g.QMP("cont", nil)
		g.Run("date -s '+1 hour'; busybox hwclock -w")
		c.Keeps(run, outlast)
	})
	c.step("both clocks an hour behind", func() {
		g.Run("date -s '-2 hours'; busybox hwclock -w")
		c.Keeps(run, outlast)
		c.awaitAnswer("http://edge/", run)
	})
	c.step("paused and cut off, with the RTC's hint", func() {
		c.endedEarly(c.outsleep(c.isolated(paused(g))), api.CodeHostFrozen)
	})
	c.step("QEMU stopped by a signal", func() { c.gated(c.outsleep(c.deaf(starved(g)))) })

	configure(g, `freeze: {rtc: ""}`)
	c.awaitFences("no hint", func(f api.Fences) bool { return !f.RTC })
	c.step("paused, with peers in reach", func() { c.endedEarly(c.outsleep(paused(g)), api.CodeHostFrozen) })
	c.step("paused and cut off, with no reference clock", func() {
		f := c.deaf(paused(g))
		w := c.outsleep(freeze{f.stop, func() {
			f.wake()
			// As if the woken holder had answered a question for the address.
			c.inClient("ip", "neighbour", "replace", floating, "dev", lab.Interface, "lladdr", c.host("n1").MAC().String(), "nud", "reachable")
		}})
		if w.lived < early || w.lived > term+term/3 || w.answered == 0 {
			t.Errorf("the copy should have served out its term and no more, but lived for %v and answered %d requests", w.lived, w.answered)
		}
		c.await("the winner to announce the address again", func() error {
			if entry := c.inClient("ip", "neighbour", "show", floating); !strings.Contains(entry, c.host("n2").MAC().String()) {
				return fmt.Errorf("the client has %s", entry)
			}
			return nil
		})
	})
	c.step("suspended to RAM", func() { c.gated(c.outsleep(c.deaf(suspended(g)))) })
}

func (c *cluster) inClient(argv ...string) string {
	c.t.Helper()
	out, err := c.host("client").Run(c.ctx(), argv...)
	c.must(err)
	return out
}
