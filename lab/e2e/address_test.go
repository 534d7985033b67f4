package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mdlayher/arp"
	"github.com/vishvananda/netlink"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
)

// arpAnswerers asks from the client host who has an address, and names the hosts that reply.
func (c *cluster) arpAnswerers(ip netip.Addr) []string {
	c.t.Helper()
	var asker *arp.Client
	c.must(c.host("client").InNetwork(func() error {
		ifi, err := net.InterfaceByName(lab.Interface)
		if err == nil {
			asker, err = arp.Dial(ifi)
		}
		return err
	}))
	defer asker.Close()
	c.must(asker.Request(ip))
	c.must(asker.SetReadDeadline(time.Now().Add(500 * time.Millisecond)))
	names := map[string]bool{}
	for {
		packet, _, err := asker.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return slices.Sorted(maps.Keys(names))
		}
		c.must(err)
		for _, h := range c.Hosts() {
			if packet.SenderIP == ip && slices.Equal(packet.SenderHardwareAddr, h.MAC()) {
				names[h.Name] = true
			}
		}
	}
}

// awaitServedAt waits until a request to an address reaches a node's copy. The
// client's cache is not flushed, so it takes an announcement to move it.
func (c *cluster) awaitServedAt(ip netip.Addr, node string) {
	c.t.Helper()
	labtest.AwaitFor(c.t, 10*time.Second, fmt.Sprint(node, " to serve at ", ip), func() error {
		out, _ := c.try("client", "", "timeout", "1", "workload", "get", fmt.Sprintf("http://%s/", netip.AddrPortFrom(ip, 8080)))
		if !strings.Contains(out, `"node":"`+node+`"`) {
			return errors.New(out)
		}
		return nil
	})
}

func (c *cluster) hasAddress(node string, ip netip.Addr) bool {
	return strings.Contains(c.run(node, "ip", "address"), ip.String()+"/")
}

func (c *cluster) awaitNoAddress(node string, ip netip.Addr) {
	c.t.Helper()
	labtest.Await(c.t, fmt.Sprint(node, " to remove ", ip), func() error {
		if c.hasAddress(node, ip) {
			return errors.New("it still has it")
		}
		return nil
	})
}

const stalePort = 53

// trackFlow gives a host a conntrack entry for a UDP flow to an address.
func (c *cluster) trackFlow(node string, to netip.Addr) {
	c.t.Helper()
	a, b := net.IP(c.host("client").Addr().AsSlice()), net.IP(to.AsSlice())
	c.must(c.host(node).InNetwork(func() error {
		return netlink.ConntrackCreate(netlink.ConntrackTable, syscall.AF_INET, &netlink.ConntrackFlow{
			FamilyType: syscall.AF_INET, TimeOut: 600,
			Forward: netlink.IPTuple{SrcIP: a, DstIP: b, SrcPort: 1000, DstPort: stalePort, Protocol: syscall.IPPROTO_UDP},
			Reverse: netlink.IPTuple{SrcIP: b, DstIP: a, SrcPort: stalePort, DstPort: 1000, Protocol: syscall.IPPROTO_UDP},
		})
	}))
}

func (c *cluster) tracksFlow(node string) bool {
	c.t.Helper()
	var flows []*netlink.ConntrackFlow
	c.must(c.host(node).InNetwork(func() (err error) {
		flows, err = netlink.ConntrackTableList(netlink.ConntrackTable, syscall.AF_INET)
		return err
	}))
	return slices.ContainsFunc(flows, func(f *netlink.ConntrackFlow) bool { return f.Forward.DstPort == stalePort })
}

func TestOnlyTheNewHolderAnswersARP(t *testing.T) {
	c := start(t)
	ip := netip.MustParseAddr("10.77.0.200")
	first := c.serve("address: 10.77.0.200/24")
	c.needsKernelKill(first.Node)
	c.awaitServedAt(ip, first.Node)
	for _, node := range c.runners(first.Node) {
		if c.trackFlow(node, ip); !c.tracksFlow(node) {
			t.Fatalf("%s does not track the flow", node)
		}
	}

	c.stopService(first.Node, lab.ServiceWatchdog, lab.ServiceDaemon)
	second := c.AwaitTakeover(first)
	c.awaitServedAt(ip, second.Node)
	if !c.hasAddress(first.Node, ip) {
		t.Fatal("something removed the address, so its address filter is not put to the test")
	}
	if got := c.arpAnswerers(ip); !slices.Equal(got, []string{second.Node}) {
		t.Fatalf("%v answer ARP, and %s holds", got, second.Node)
	}
	labtest.Await(t, "the stale flow to be cleared", func() error {
		if c.tracksFlow(second.Node) {
			return errors.New("the new holder still tracks it")
		}
		return nil
	})

	c.startService(first.Node, lab.ServiceWatchdog, lab.ServiceDaemon)
	c.awaitNoAddress(first.Node, ip)
}

// shutAt checks that neither a new connection nor a datagram is answered at an address.
func (c *cluster) shutAt(ip netip.Addr, when string) {
	c.t.Helper()
	echo := netip.AddrPortFrom(ip, testapp.EchoPort).String()
	flow, err := c.host("client").Dial(c.ctx(), "udp", echo)
	c.must(err)
	defer flow.Close()
	_, err = flow.Write([]byte(testapp.WhoAmI))
	c.must(err)
	ctx, cancel := context.WithTimeout(c.ctx(), 400*time.Millisecond)
	defer cancel()
	if conn, err := c.host("client").Dial(ctx, "tcp", echo); err == nil {
		conn.Close()
		c.t.Fatalf("a client connects %s", when)
	}
	c.must(flow.SetReadDeadline(time.Now().Add(50 * time.Millisecond)))
	if _, err := flow.Read(make([]byte, 1)); err == nil {
		c.t.Fatalf("a datagram is answered %s", when)
	}
}

func TestTheAddressLeadsOnlyToAReadyCopy(t *testing.T) {
	c := start(t)
	ip := netip.MustParseAddr("10.77.0.200")
	restartDaemon := func() {
		c.must(c.host("n1").RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
		c.awaitStatus("n1", "web", "the new daemon to answer", func(api.PolicyStatus) bool { return true })
	}
	awaitReady := func(want int) {
		c.awaitStatus("n1", "web", fmt.Sprint(want, " ready"), func(s api.PolicyStatus) bool { return s.Ready == want })
	}
	// With one candidate an unhealthy copy keeps its slot.
	c.order("n1", testapp.Unhealthy)
	c.apply(policy("web", "address: 10.77.0.200/24", "candidates: [n1]", "ready: {http: /healthz, port: 8080, interval: 100ms}"))
	run := c.awaitCopy("web", 0)
	c.who("http://n1:8080/")
	c.run("n1", "workload", "get", "http://10.77.0.200:8080/")
	c.shutAt(ip, "before the copy is ready")
	restartDaemon()
	c.shutAt(ip, "after a restart of the daemon")

	c.withdraw("n1", testapp.Unhealthy)
	c.awaitServedAt(ip, "n1")
	open, err := c.host("client").Dial(c.ctx(), "tcp", netip.AddrPortFrom(ip, testapp.EchoPort).String())
	c.must(err)
	defer open.Close()
	load := c.load("http://10.77.0.200:8080/")
	restartDaemon()
	awaitReady(1)
	c.awaitAnswers(load, "n1")
	c.failedNoRequest(load)

	c.order("n1", testapp.Unhealthy)
	awaitReady(0)
	c.shutAt(ip, "to an unhealthy copy")
	_, err = open.Write([]byte("on"))
	c.must(errors.Join(err, open.SetReadDeadline(time.Now().Add(labtest.Patience))))
	_, err = io.ReadFull(open, make([]byte, 2))
	c.must(err)

	c.withdraw("n1", testapp.Unhealthy)
	c.awaitServedAt(ip, "n1")
	c.Keeps(run, 100*time.Millisecond)
}

func TestACopyThatBindsOnlyTheAddressGetsReady(t *testing.T) {
	c := start(t)
	ip := netip.MustParseAddr("10.77.0.200")
	c.apply(policy("web", "address: 10.77.0.200/24", "candidates: [n1, n2]", "routes: [{listen: 80, port: 8080}]",
		"command: [/workload, -bind, 10.77.0.200]", "ready: {http: /healthz, port: 8080}"))
	c.awaitServedAt(ip, "n1")
	c.awaitSettled("web")
	load := c.load("http://edge/")
	c.run("ctl", "incumbent", "move", "web", "--to", "n2")
	c.awaitServedAt(ip, "n2")
	c.awaitAnswers(load, "n2")
	c.failedNoRequest(load)
}

func TestTheAddressOfABridgedCopyOutlivesItsLease(t *testing.T) {
	c := start(t, mixed()...)
	ip := netip.MustParseAddr("10.77.0.200")
	c.serve("address: 10.77.0.200/24", "candidates: [n1, n2, n3]", "network: bridge", `ports: ["8080:8080"]`,
		"ready: {http: /healthz, port: 8080}")
	c.awaitServedAt(ip, "n1")
	c.run("ctl", "incumbent", "move", "web", "--to", "n2")
	c.awaitServedAt(ip, "n2")

	load := c.load("http://10.77.0.200:8080/")
	c.run("ctl", "incumbent", "disable", "web")
	c.must(c.host("n2").RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
	c.awaitStatus("n2", "web", "the new daemon to find the copy ready", func(s api.PolicyStatus) bool {
		return s.Lease.Mode == api.LeaseModeLegacy && s.Ready == 1
	})
	c.awaitAnswers(load, "n2")
	c.failedNoRequest(load)
}

func TestRoutesAndAnAddressOverIPv6WithASmallMTUAndNoFragments(t *testing.T) {
	c := startSpec(t, lab.Spec{Hosts: standard(), IPv6Only: true, MTU: 1280})
	c.must(c.Impair(lab.Fault{Fragments: true, Loss: 100}))
	ip := netip.MustParseAddr("fd77::200")
	first := c.serve(trafficRoutes, "address: fd77::200/64")
	c.awaitServedAt(ip, first.Node)
	c.who(edgeURL)
	c.must(c.download(8<<20, io.Discard))

	c.must(c.host(first.Node).RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
	c.Keeps(first, outlast)
	c.awaitServedAt(ip, first.Node)

	c.must(c.host(first.Node).Isolate())
	second := c.AwaitTakeover(first)
	c.awaitServedAt(ip, second.Node)
	c.awaitNoAddress(first.Node, ip)
	c.must(c.download(8<<20, io.Discard))

	c.must(c.host(first.Node).Heal())
	c.incumbent("delete", "web")
	c.awaitNoAddress(second.Node, ip)
}
