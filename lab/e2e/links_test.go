package e2e

import (
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/meter"
)

const linkPort = 7442

// startRelayed makes a cluster in which traffic can only go edge, hub, runner.
// Heartbeats go anywhere.
func startRelayed(t *testing.T) *cluster {
	hosts := append(standard(), lab.HostSpec{Name: "hub", Roles: []string{"relay"}})
	hosts[slices.IndexFunc(hosts, func(h lab.HostSpec) bool { return h.Name == "edge" })].Roles = []string{"ingress"}
	c := start(t, hosts...)
	for _, node := range append(c.runners(), "ctl") {
		c.must(c.Impair(lab.Fault{From: "edge", To: node, Protocol: "tcp", Port: linkPort, Loss: 100}))
	}
	return c
}

var socketMemory = regexp.MustCompile(`(?m)^(\d+) .*\s+skmem:\(.*,d(\d+)\)`)

// fullestLinkSocket asks a host's kernel for the link socket with the most
// unread bytes, and for the packets that it has dropped on it.
func (c *cluster) fullestLinkSocket(host string) (unread, dropped int) {
	for _, socket := range socketMemory.FindAllStringSubmatch(c.run(host, "ss", "-Htnm", "state", "established", "sport", strconv.Itoa(linkPort)), -1) {
		if n, _ := strconv.Atoi(socket[1]); n > unread {
			unread = n
			dropped, _ = strconv.Atoi(socket[2])
		}
	}
	return unread, dropped
}

func TestKernelClosesALinkOnAStoppedRelay(t *testing.T) {
	c := startRelayed(t)
	run := c.serve(trafficRoutes, "timing: patient")
	open := c.openEcho()
	c.signal("hub", syscall.SIGSTOP, lab.ServiceDaemon)
	stopped := time.Now()
	// The ingress still hears the holder, so it sends on, and the relay's socket
	// has room for far more. A needless retransmission counts as a drop too, so
	// the link filter is closed only when drops go on and no byte arrives.
	var passed, arrivals, droppedBefore int
	var lastArrival time.Time
	c.must(open.SetDeadline(time.Time{}))
	labtest.Await(t, "the link filter to close", func() error {
		_, err := open.Write([]byte("x"))
		c.must(err)
		unread, dropped := c.fullestLinkSocket("hub")
		if unread != passed {
			passed, arrivals, droppedBefore, lastArrival = unread, arrivals+1, dropped, time.Now()
		}
		if arrivals < 3 || dropped < droppedBefore+3 || time.Since(lastArrival) < time.Second {
			return fmt.Errorf("%d bytes have passed and %d packets were dropped", unread, dropped)
		}
		return nil
	})
	t.Logf("the last byte passed %v after the daemon stopped", lastArrival.Sub(stopped))

	// What waited in the socket is not delivered late. It would be echoed.
	c.signal("hub", syscall.SIGCONT, lab.ServiceDaemon)
	awaitReset(t, open)
	c.awaitCounter("hub", "gate_drops", func(n uint64) bool { return n >= 3 })
	c.openEcho()
	c.Keeps(run, 0)
}

func TestLinksOutliveALateRelayTheControllerAndRestarts(t *testing.T) {
	c := startRelayed(t)
	run := c.serve(trafficRoutes)
	load, open := c.load(edgeURL), c.openEcho()
	// Several rounds are won in the time that the relay takes to answer one.
	line, err := c.DelayLine(200*time.Millisecond, 400*time.Millisecond)
	c.must(err)
	defer line.Close()
	c.must(c.Impair(lab.Fault{From: "hub", Protocol: "udp", Delay: 100}, lab.Fault{To: "hub", Protocol: "udp", Delay: 100}))
	c.stopService("ctl", lab.ServiceDaemon)
	c.Keeps(run, outlast+time.Second)
	c.must(c.host("hub").Heal())
	c.startService("ctl", lab.ServiceDaemon)
	c.awaitSettled("web")
	open.works()
	c.must(load.Stop().Check())

	c.stopService("ctl", lab.ServiceDaemon)
	for _, node := range []string{"hub", "edge", run.Node} {
		began := time.Now()
		c.must(c.host(node).RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
		c.who(edgeURL)
		t.Logf("traffic was back %v after %s's daemon was killed", time.Since(began), node)
		c.awaitCounter("hub", "links_registered", func(n uint64) bool { return n == 3 })
	}
	c.Keeps(run, 0)

	// The relay misses a move, and is right as soon as it is back.
	c.startService("ctl", lab.ServiceDaemon)
	c.awaitSettled("web")
	c.must(c.host("hub").Isolate())
	c.incumbent("move", "web", "--to", c.runners(run.Node)[0])
	run = c.AwaitTakeover(run)
	c.must(c.host("hub").Heal())
	began := time.Now()
	if node := c.who(edgeURL); node != run.Node {
		t.Errorf("%s answered, not %s", node, run.Node)
	}
	t.Logf("traffic was back %v after the relay's network", time.Since(began))
}

func TestHoldersThatOnlyDialOutAndChangePorts(t *testing.T) {
	hosts := standard()
	for i := range hosts {
		hosts[i].BehindNAT = hosts[i].HasRole("runner")
	}
	c := start(t, hosts...)
	first := c.serve(trafficRoutes)
	load := c.load(edgeURL)
	for _, node := range c.runners() {
		c.must(c.host(node).RebindNAT())
	}
	rebound := time.Now()
	c.Keeps(first, outlast)
	c.awaitAnswers(load, first.Node)
	t.Logf("after the ports changed, the slowest request took %v", load.Results().Slowest())

	c.must(c.host(first.Node).Kill())
	dead := time.Now()
	c.awaitAnswers(load, c.AwaitTakeover(first).Node)
	results := load.Stop()
	t.Logf("since the ports changed: %v", results.Since(rebound))
	c.must(results.Since(dead).Check())
}

func TestBlockedServicePathIsAvoidedThenLeft(t *testing.T) {
	c := start(t)
	first := c.serve(trafficRoutes)
	load, open := c.load(edgeURL), c.openEcho()
	c.must(c.Impair(lab.Fault{From: "edge", To: first.Node, Protocol: "tcp", Loss: 100}))
	blocked := time.Now()
	c.awaitAnswers(load, first.Node)
	t.Logf("a connection on the blocked path was reset after %v", awaitReset(t, open).Sub(blocked))
	c.Keeps(first, 0)
	c.must(load.Results().Since(blocked).Check())

	c.must(c.Impair(lab.Fault{To: first.Node, Protocol: "tcp", Port: linkPort, Loss: 100}))
	blocked = time.Now()
	second := c.AwaitTakeover(first)
	t.Logf("the slot moved %v after the last path was blocked", second.First.Sub(blocked))
	c.awaitEnded(second.Node, first, api.CodeUnreachable)
	c.awaitAnswers(load, second.Node)
	c.must(load.Stop().Since(blocked).Check())

	// An ingress that reaches nobody has a fault of its own, which no move would cure.
	c.must(c.SetFaults(lab.Fault{From: "edge", Protocol: "tcp", Port: linkPort, Loss: 100}))
	blocked = time.Now()
	c.awaitStatus("ctl", "web", "a warning", func(s api.PolicyStatus) bool { return hasReason(s.Warnings, api.CodeUnreachable, "edge") })
	c.Keeps(second, 8*time.Second-time.Since(blocked))
	c.must(c.SetFaults())
	c.who(edgeURL)
	c.Keeps(second, 0)
}

// download reads bytes from a copy through the ingress.
func (c *cluster) download(size int64, progress io.Writer) error {
	response, err := c.host("client").HTTPClient(labtest.Patience).Get(fmt.Sprint(edgeURL, "bulk/", size))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.CopyN(progress, response.Body, size)
	return err
}

func TestBulkTrafficThatFillsALinkCausesNoTakeover(t *testing.T) {
	c := start(t)
	run := c.serve(trafficRoutes)
	open := c.openEcho()
	// Heartbeats share one queue with the downloads, which keep it overflowing.
	c.run(run.Node, "tc", "qdisc", "add", "dev", lab.Interface, "root", "tbf", "rate", "20mbit", "burst", "32kb", "latency", "200ms")
	var downloads errgroup.Group
	for range 16 {
		downloads.Go(func() error { return c.download(800<<10, io.Discard) })
	}
	c.must(downloads.Wait())
	t.Log(c.run(run.Node, "tc", "-s", "qdisc", "show", "dev", lab.Interface))
	open.works()
	c.Keeps(run, 0)
}

// ownMiB is the memory that a service has taken for its own use.
func (c *cluster) ownMiB(host string, service lab.Service) int {
	memory, err := meter.MemoryOf(c.host(host).PID(service))
	c.must(err)
	return memory.Own >> 20
}

// A connection takes two descriptors on each node that it passes, and a test
// machine may allow a process only 20,000. So two ingresses and two replicas share them.
func TestTenThousandConnectionsCauseNoTakeoverAndMemoryReturns(t *testing.T) {
	const connections = 10_000
	c := start(t, withSecondIngress("")...)
	a := c.serve(trafficRoutes, "mode: replicated", "replicas: 2")
	b := c.awaitCopy("web", 1)
	nodes := []string{"edge", "edge2", a.Node, b.Node}
	before, peak := map[string]int{}, map[string]int{}
	c.who(edgeURL)
	c.who("http://edge2/")
	for _, node := range nodes {
		before[node] = c.ownMiB(node, lab.ServiceDaemon)
	}

	conns := make([]net.Conn, connections)
	closeAll := sync.OnceFunc(func() {
		for _, conn := range conns {
			if conn != nil {
				_ = conn.Close()
			}
		}
	})
	defer closeAll()
	each := func(f func(i int) error) {
		var next atomic.Int64
		var workers errgroup.Group
		for range 200 {
			workers.Go(func() (err error) {
				for i := int(next.Add(1)) - 1; i < connections && err == nil; i = int(next.Add(1)) - 1 {
					err = f(i)
				}
				return err
			})
		}
		c.must(workers.Wait())
	}
	began, from := time.Now(), c.host("client")
	each(func(i int) (err error) {
		if conns[i], err = from.Dial(t.Context(), "tcp", nodes[i%2]+":7"); err != nil {
			return err
		}
		return echoOnce(conns[i])
	})
	t.Logf("%d connections opened in %v", connections, time.Since(began))
	each(func(i int) error { return echoOnce(conns[i]) })
	for _, node := range nodes {
		peak[node] = c.ownMiB(node, lab.ServiceDaemon)
	}

	closeAll()
	for _, node := range nodes {
		c.awaitCounter(node, "connections", func(n uint64) bool { return n == 0 })
		labtest.Await(t, node+"'s memory to return", func() error {
			if now := c.ownMiB(node, lab.ServiceDaemon); now > before[node]+(peak[node]-before[node])/4 {
				return fmt.Errorf("%d MiB before, %d at the peak and %d now", before[node], peak[node], now)
			}
			return nil
		})
		t.Logf("%s: %d MiB before, %d at the peak, %d after", node, before[node], peak[node], c.ownMiB(node, lab.ServiceDaemon))
	}
	c.Keeps(a, outlast)
	c.Keeps(b, 0)
}
