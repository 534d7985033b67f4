package e2e

import (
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

	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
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
		t.Fatal("something removed the address, so its gate is not put to the test")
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
