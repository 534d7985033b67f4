package e2e

import (
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

// hogConnections makes the client host open idle connections to an ingress's
// echo, on port 7, until one is refused.
func (c *cluster) hogConnections(ingress string) (heal func()) {
	c.t.Helper()
	var open []net.Conn
	heal = func() {
		for _, conn := range open {
			_ = conn.Close()
		}
	}
	c.t.Cleanup(heal)
	for {
		conn, err := c.host("client").Dial(c.ctx(), "tcp", ingress+":7")
		if err == nil {
			open, err = append(open, conn), echoOnce(conn)
		}
		if os.IsTimeout(err) {
			c.t.Fatalf("after %d connections: %v, want a refusal", len(open), err)
		}
		if err != nil {
			return heal
		}
	}
}

func TestOneClientsIdleConnectionsShutOutNobodyElse(t *testing.T) {
	c := start(t, withSecondIngress("limits: {connections: 100}")...)
	c.serve(trafficRoutes)
	c.must(c.openEchoAt("edge2").Close())
	heal := c.hogConnections("edge2")

	conn, err := c.host("ctl").Dial(c.ctx(), "tcp", "edge2:7")
	c.must(err)
	c.must(echoOnce(conn))
	c.must(conn.Close())
	c.who("http://edge2/")
	c.awaitStatus("n1", "web", "the greedy client", func(s api.PolicyStatus) bool {
		return slices.ContainsFunc(s.Warnings, func(r api.Reason) bool {
			return r.Code == api.CodeConnectionsRefused && strings.Contains(r.Message, "client "+c.host("client").Addr().String()+" has the most, on tcp port 7 ")
		})
	})
	c.awaitCounter("edge2", "clients_refused", func(n uint64) bool { return n == 1 })

	heal()
	c.awaitCounter("edge2", "connections", func(n uint64) bool { return n <= 1 })
	c.openEchoAt("edge2")
}
