package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// loggedOnce checks that a node's daemon has said something exactly once.
func (c *cluster) loggedOnce(node, words string) {
	c.t.Helper()
	if times := strings.Count(c.host(node).Log(lab.ServiceDaemon), words); times != 1 {
		c.t.Errorf("%s logged %q %d times", node, words, times)
	}
}

func TestRunningContainerIsAdoptedAndFailsOver(t *testing.T) {
	labtest.OnBothSets(t, adoptedAndFailsOver)
}

func adoptedAndFailsOver(t *testing.T, set lab.RuntimeSet) {
	hosts := lab.WithRuntimes(set, lab.Standard(lab.Containerd, lab.Docker, lab.Docker))
	hosts[slices.IndexFunc(hosts, func(h lab.HostSpec) bool { return h.Name == "n2" })].Disabled = []lab.Service{lab.ServiceWatchdog}
	c := start(t, hosts...)
	c.run("n2", "docker", "run", "--detach", "--name", "old", "--restart", "always", "--publish", "9090:8080", "--volume", "/lab:/lab",
		"--env", "MODE=a=b", "--env", "INCUMBENT_NODE=n2", labtest.Image, "/workload", "--name", "web")
	original := c.awaitCopy("web", 0)
	pid := func() string { return c.run("n2", "docker", "inspect", "--format", "{{.State.Pid}}", "old") }
	pidBefore, load := pid(), c.load("http://n2:9090/")

	// Its restart policy is in the way. That must neither start a second copy nor stop this one.
	const remedy = "docker update --restart=no old"
	file := "name: web\nadopt: old\nunmanagedData: [/lab]\ncandidates: [n1, n2, n3]\n" + webRoute
	out, status := c.try("ctl", file, "incumbent", "apply", "--wait", "-f", "-")
	if said := strings.Join(strings.Fields(out), " "); status != 1 || !strings.Contains(said, remedy+"` [adopt_failed]; it stays applied") {
		t.Errorf("apply exited with %d, and did not stop for the restart policy:\n%s", status, out)
	}
	c.awaitStatus("ctl", "web", "n2 to have tried four times", func(s api.PolicyStatus) bool {
		return slices.ContainsFunc(s.Placements, func(p api.Placement) bool { return p.NodeID == "n2" && p.Failures >= 4 }) &&
			slices.ContainsFunc(s.Warnings, func(r api.Reason) bool { return strings.Contains(r.Message, remedy) })
	})
	c.Keeps(original, 0)
	c.run("n2", strings.Fields(remedy)...)

	c.awaitStatus("ctl", "web", "the missing watchdog to be all that is left", func(s api.PolicyStatus) bool {
		return s.State == api.StateServing && slices.Contains(s.Lease.ExcludedNodes, api.ExcludedNode{NodeID: "n2", Reason: api.CodeWatchdogMissing})
	})
	c.loggedOnce("n2", remedy)
	c.loggedOnce("n2", string(api.CodeWatchdogMissing))
	c.startService("n2", lab.ServiceWatchdog)
	c.awaitStatus("ctl", "web", "n2 to hold a lease", func(s api.PolicyStatus) bool {
		holders := s.Lease.Holders
		return s.Settled && s.Lease.Mode == api.LeaseModeLease && len(holders) == 1 && holders[0].HolderNodeID == "n2"
	})
	if node := c.who(edgeURL); node != "n2" {
		t.Errorf("the route leads to %s", node)
	}
	if out := c.apply(file); !strings.Contains(out, "unchanged") {
		t.Errorf("applying it again printed %q", out)
	}
	c.Keeps(original, outlast)
	if now := pid(); now != pidBefore {
		t.Errorf("its process id was %s and is %s", pidBefore, now)
	}
	t.Logf("across the adoption: %v", load.Results())
	c.failedNoRequest(load)

	c.must(c.host("n2").Isolate())
	second := c.AwaitTakeover(original)
	c.AwaitGone(original)
	if mode := c.page("http://" + second.Node + ":9090/env/MODE"); mode != "a=b" {
		t.Errorf("the successor has MODE=%s", mode)
	}
	c.must(c.host("n2").Heal())
	labtest.Await(t, "a standby in the original's place", func() error {
		if names := c.run("n2", "docker", "ps", "--all", "--format", "{{.Names}} {{.State}}"); names != "incumbent_web_old created\n" {
			return fmt.Errorf("n2 has %q", names)
		}
		return nil
	})
	c.Keeps(second, time.Second)
}
