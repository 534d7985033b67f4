package e2e

import (
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// Neither policy has a probe, and the ingress makes the only connections to their copies.
func TestACopyThatClosesItsRoutedPortIsHandedOver(t *testing.T) {
	c := start(t, mixed()...)
	c.apply(policy("bridged", "network: bridge", "routes: [{listen: 81, port: 8080}]", "candidates: [n1, n2]"))
	c.serve(webRoute, "candidates: [n1, n2]")
	c.awaitSettled("bridged")
	urls := map[string]string{"web": edgeURL, "bridged": "http://edge:81/"}
	first := map[string]trace.Run{}
	for name, url := range urls {
		first[name] = c.awaitCopy(name, 0)
		c.try("client", "", "curl", "-sm", "2", "-X", "POST", url+"close")
	}
	for name, url := range urls {
		next := c.AwaitTakeover(first[name])
		c.awaitEnded("ctl", first[name], api.CodeUnhealthy)
		if node := c.who(url); node != next.Node {
			t.Errorf("%s answers for %v", node, next)
		}
	}
}
