package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/gcetest"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
)

// cloud gives the lab a Compute Engine API, and returns a function that waits
// for its next call. The test carries each one out.
func (c *cluster) cloud() (server *gcetest.Server, expect func(call string)) {
	c.t.Helper()
	calls := make(chan string, 100)
	server = c.serveCloud(func(verb, host string) error {
		calls <- verb + " " + host
		return nil
	})
	return server, func(want string) {
		c.t.Helper()
		select {
		case call := <-calls:
			if call != want {
				c.t.Fatalf("the cloud was asked to %s, not to %s", call, want)
			}
		case <-time.After(labtest.Patience):
			c.t.Fatalf("the cloud was not asked to %s", want)
		}
	}
}

func TestAColdStandbyIsStartedServesAndIsStoppedAgain(t *testing.T) {
	hosts := append(lab.Standard(lab.Containerd, lab.Containerd), lab.HostSpec{Name: "n3", Roles: []string{"runner"}})
	for i := range hosts {
		hosts[i].Config = gcetest.LabConfig("/lab/key.json")
	}
	c := start(t, hosts...)
	disk := c.san(64 << 20)
	cloud, expect := c.cloud()
	grant := c.denyInCloud(cloud, "compute.instances.start")

	tooMany := policy("web", "candidates: [n1, n2, n3]", "coldStandby: {nodes: [n2, n3]}", gcetest.Instances("n1", "n2", "n3"))
	if out, status := c.try("ctl", tooMany, "incumbent", "apply", "-f", "-"); status == 0 || !strings.Contains(out, "majority") {
		t.Fatalf("a policy whose running voters are no majority gave %d: %s", status, out)
	}

	first := c.serve(job, disk.volume("path: /data", "format: true"), "candidates: [n1, n2]", "witness: edge", "failbackAfter: 500ms",
		gcetest.Instances("n1", "n2"), "coldStandby: {nodes: [n2], resetFailed: true, startAfter: 1s, stopAfter: 2s}")
	c.awaitStatus("ctl", "web", "the witness to say that it could not start n2", func(s api.PolicyStatus) bool {
		return hasReason(s.Warnings, api.CodePowerFailed, "edge")
	})
	grant()
	c.awaitStatus("ctl", "web", "the warning to end", func(s api.PolicyStatus) bool { return !hasReason(s.Warnings, api.CodePowerFailed) })
	expect("stop n2")
	c.must(c.host("n2").Kill())
	progress := c.awaitProgress(first, testapp.Progress{})

	c.stopService("ctl", lab.ServiceDaemon)
	disk.cutPower("n1")
	expect("start n2")
	c.must(c.host("n2").Boot(c.ctx()))
	second := c.AwaitTakeover(first)
	progress = c.awaitProgress(second, progress)

	expect("reset n1")
	c.must(c.host("n1").Boot(c.ctx()))
	c.startService("ctl", lab.ServiceDaemon)
	third := c.AwaitTakeover(second)
	c.awaitProgress(third, progress)
	c.awaitEnded("ctl", second, api.CodeHandoff)

	expect("stop n2")
	c.must(c.host("n2").Kill())
	c.Keeps(third, outlast)
	if status := c.status("n1", "web"); status.Placements[0].NodeState != api.NodeRunning || status.Placements[1].NodeState != api.NodeDown ||
		hasReason(status.Warnings, api.CodeNodeUnreachable) {
		t.Errorf("the status is %+v", status)
	}
	c.reads("n1", "why web", 0, "n1 no copy serves until the cold standby n2 has been started")
}
