package traffic_test

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

const (
	greedy, modest = "127.0.0.9", "127.0.0.10"
	tightLimit     = 60
)

var tight = config.Limits{Connections: tightLimit}

// routes gives the policy these routes, and waits until they listen.
func (w *world) routes(routes ...api.Route) {
	m := *w.manifest
	m.Policy.Routes = routes
	for name, n := range w.nodes {
		n.SetManifest(&m)
		w.awaitUnserved(name)
	}
}

func (w *world) dialFrom(from string, to api.Route) client {
	w.t.Helper()
	var local net.Addr = &net.TCPAddr{IP: net.ParseIP(from)}
	if to.Protocol == api.ProtocolUDP {
		local = &net.UDPAddr{IP: net.ParseIP(from)}
	}
	conn, err := (&net.Dialer{LocalAddr: local}).Dial(to.Protocol, to.Listen.Address())
	if errors.Is(err, syscall.ECONNRESET) {
		return client{nil, bufio.NewReader(failing{err})}
	}
	must(w.t, err)
	w.t.Cleanup(func() { _ = conn.Close() })
	must(w.t, conn.SetDeadline(time.Now().Add(labtest.Patience)))
	return client{conn, bufio.NewReader(conn)}
}

// hog opens idle connections from the greedy client until one is refused.
func (w *world) hog(to api.Route) (open []client) {
	w.t.Helper()
	for len(open) <= tightLimit {
		c := w.dialFrom(greedy, to)
		if _, err := c.ReadString('\n'); err != nil {
			equal(w.t, errors.Is(err, syscall.ECONNRESET), true)
			return open
		}
		open = append(open, c)
	}
	w.t.Fatal("the limit was passed")
	return nil
}

func TestAGreedyClientShutsOutNobodyElse(t *testing.T) {
	t.Parallel()
	for at, members := range map[string][]spec{
		"edge": {{"edge ingress", tight}, {words: "n1 runner"}},
		"n1":   {{words: "edge ingress"}, {"n1 runner", tight}},
		"hub":  {{words: "edge ingress"}, {"hub relay", tight}, {words: "n1 runner nat"}},
	} {
		t.Run("at "+at, func(t *testing.T) {
			w := newWorld(t, api.Route{}, members)
			busy, other := tcpRoute(t), tcpRoute(t)
			w.routes(busy, other)
			w.hold("n1", 1, echo(t, "n1"))
			open := w.hog(busy)
			if len(open) < tightLimit*2/3 {
				t.Fatalf("a lone client got only %d of %d", len(open), tightLimit)
			}
			for _, c := range []client{w.dialFrom(modest, busy), w.dialFrom(modest, other), w.dialFrom(greedy, other)} {
				equal(t, c.line(t), "n1")
			}
			route := fmt.Sprintf("tcp port %s of policy web", busy.Listen)
			w.awaitProblem("edge", api.CodeConnectionsRefused, route+" refuses", at+"'s limits.connections", "client "+greedy+" has the most, on "+route)
			equal(t, w.nodes["edge"].Counters()["clients_refused"], 1)
			w.awaitUnserved("edge")

			for _, c := range open {
				c.echoes(t, "unharmed")
				must(t, c.Close())
			}
			w.awaitCount(at, "connections", 3)
			equal(t, w.dialFrom(greedy, busy).line(t), "n1")
		})
	}
}

func TestAHolderKnowsAGreedyClientBehindEveryIngress(t *testing.T) {
	w := newWorld(t, api.Route{}, []spec{{words: "a ingress"}, {words: "b ingress"}, {words: "c ingress"}, {"n1 runner", tight}})
	routes := []api.Route{tcpRoute(t, "a"), tcpRoute(t, "b"), tcpRoute(t, "c")}
	w.routes(routes...)
	w.hold("n1", 1, echo(t, "n1"))
	for _, r := range routes {
		w.hog(r)
	}
	equal(t, w.dialFrom(modest, routes[0]).line(t), "n1")
}

func TestAClientThatOneReplicaRefusesGoesToAnother(t *testing.T) {
	w := newWorld(t, api.Route{}, []spec{{words: "edge ingress"}, {"n1 runner", config.Limits{Connections: 1}}, {words: "n2 runner"}})
	w.hold("n1", 1, echo(t, "n1"))
	w.hold("n2", 1, echo(t, "n2"))
	for range 8 {
		w.greeted()
	}
	equal(t, w.nodes["edge"].Counters()["clients_refused"], 0)
}

func TestAGreedyClientLeavesRoomToBeHeld(t *testing.T) {
	w := newWorld(t, api.Route{}, []spec{{"edge ingress", config.Limits{HeldConnections: 20, HoldTimeout: api.Duration(time.Hour)}}, {words: "n1 runner"}})
	route := w.manifest.Policy.Routes[0]
	w.routes(route)
	for range 20 {
		w.dialFrom(greedy, route)
	}
	w.awaitCount("edge", "clients_refused", 5)
	w.awaitProblem("edge", api.CodeConnectionsRefused, "limits.heldConnections", greedy)
	c := w.dialFrom(modest, route)
	w.awaitCount("edge", "held", 16)
	w.hold("n1", 1, echo(t, "n1"))
	equal(t, c.line(t), "n1")
}

func TestAGreedyClientLeavesRoomForOtherFlows(t *testing.T) {
	w := newWorld(t, api.Route{Protocol: api.ProtocolUDP}, []spec{{"edge ingress", tight}, {words: "n1 runner"}})
	route := w.manifest.Policy.Routes[0]
	w.routes(route)
	w.hold("n1", 1, udpEcho(t, ""))
	for range tightLimit / 2 {
		fmt.Fprintln(w.dialFrom(greedy, route), "mine")
	}
	w.awaitCount("edge", "clients_refused", 7)
	w.awaitProblem("edge", api.CodeConnectionsRefused, "udp port", greedy)
	w.dialFrom(modest, route).echoes(t, "mine too")
}
