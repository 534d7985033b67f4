package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// onSecondNetwork puts the client and the runners among the hosts on the second network.
func onSecondNetwork(hosts []lab.HostSpec) []lab.HostSpec {
	for i, h := range hosts {
		hosts[i].SecondNetwork = h.Name == "client" || h.HasRole("runner")
	}
	return hosts
}

// loseLink takes the carrier from a host's card on the second network.
func (c *cluster) loseLink(host string) (heal func()) {
	c.t.Helper()
	c.must(c.host(host).SetSecondLink(false))
	return func() { c.must(c.host(host).SetSecondLink(true)) }
}

// awaitUnusable waits until just these nodes are excluded for their address.
func (c *cluster) awaitUnusable(nodes ...string) {
	c.t.Helper()
	c.awaitStatus("ctl", "web", fmt.Sprint("the address to be unusable on ", nodes), func(s api.PolicyStatus) bool {
		var got []string
		for _, n := range s.Lease.ExcludedNodes {
			if n.Reason == api.CodeAddressUnusable {
				got = append(got, n.NodeID)
			}
		}
		slices.Sort(got)
		return slices.Equal(got, nodes)
	})
}

func TestTheAddressFollowsTheLinks(t *testing.T) {
	const hold = 3 * time.Second
	c := start(t, onSecondNetwork(standard())...)
	ip := netip.MustParseAddr("10.78.0.200")
	first := c.serve("address: 10.78.0.200/24", "candidates: [n1, n2, n3]")
	c.awaitServedAt(ip, "n1")

	// The next in order has no link, so the copy passes it over.
	healN2 := c.loseLink("n2")
	c.awaitUnusable("n2")
	lost := time.Now()
	healN1 := c.loseLink("n1")
	second := c.AwaitTakeover(first)
	labtest.Await(t, "the client to connect", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		conn, err := c.host("client").Dial(ctx, "tcp", "10.78.0.200:8080")
		if err == nil {
			err = conn.Close()
		}
		return err
	})
	gap := time.Since(lost)
	if t.Logf("the client connected %v after the link was lost", gap); second.Node != "n3" || gap > hold {
		t.Fatalf("it moved to %s, in %v", second.Node, gap)
	}
	c.awaitServedAt(ip, "n3")
	c.awaitEnded("n1", first, api.CodeAddressUnusable)
	c.awaitNoAddress("n1", ip)

	// With no link anywhere the copy runs on, also through a restart of its daemon.
	c.run("n3", "ip", "address", "flush", "dev", lab.SecondInterface)
	c.awaitUnusable("n1", "n2", "n3")
	c.must(c.host("n3").RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
	c.Keeps(second, outlast)
	c.run("n3", "ip", "address", "add", "10.78.0.50/24", "dev", lab.SecondInterface)
	c.awaitServedAt(ip, "n3")

	// A link that blinks is no cause to move.
	healN1()
	healN2()
	c.awaitUnusable()
	c.awaitSettled("web")
	c.loseLink("n3")()
	c.Keeps(second, hold/2)
	c.awaitServedAt(ip, "n3")

	// An address that a standby has for itself keeps the copy from there.
	c.run("n1", "ip", "address", "add", "10.78.0.200/32", "dev", "lo")
	c.awaitUnusable("n1")
	c.run("n1", "ip", "address", "del", "10.78.0.200/32", "dev", "lo")
	c.awaitUnusable()
}
