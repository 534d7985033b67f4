package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
)

// The two that return are a majority of the old voters, and of the old controllers.
func TestHostsThatARebuildRemovedDoNoHarmWhenTheyReturn(t *testing.T) {
	var hosts []lab.HostSpec
	for _, name := range []string{"ctl", "n1", "n2"} {
		hosts = append(hosts, lab.HostSpec{Name: name, Runtime: lab.Containerd, Roles: []string{"controller", "relay", "runner"}})
	}
	c := start(t, hosts...)
	first, lost := c.serve("candidates: [ctl, n1, n2]"), []string{"ctl", "n1"}
	c.awaitSpare("n2")
	for _, name := range lost {
		c.must(c.host(name).Kill())
	}
	eventually := func(argv ...string) {
		poll(c, argv[1]+" to be taken", func(bool) bool { return true }, func(ctx context.Context) (bool, error) {
			_, err := c.host("n2").Run(ctx, argv...)
			return true, err
		})
	}
	// Each is refused until the two have been silent for long enough.
	eventually("incumbent", "controller", "rebuild", "--they-are-off")
	for _, name := range lost {
		eventually("incumbent", "confirm-down", name, "--it-is-off")
	}
	second := c.AwaitTakeover(first)
	for _, name := range lost {
		c.run("n2", "incumbent", "node", "rm", name)
	}

	for _, name := range lost {
		c.must(c.host(name).Boot(c.ctx()))
	}
	for _, name := range lost {
		c.awaitNode(name, name, "it to know of its removal", func(n api.NodeStatus) bool {
			return slices.ContainsFunc(n.Warnings, func(w api.Reason) bool { return w.Code == api.CodeNodeRemoved })
		})
	}
	c.Keeps(second, outlast+time.Second) // Voters that have booted grant nothing for a hold.
	c.refused("n1", "value", []string{"incumbent", "secret", "set", "lost"}, string(api.CodeNodeRemoved))
	c.reads("n1", "doctor", 1, "FAIL this host is a member", "run `incumbent reset`", "1 check failed")
	c.refused("n2", "", []string{"incumbent", "drain", "n1"}, "node n1 was removed")
	if out, _ := c.try("n1", "y\n", "incumbent", "reset", "--yes"); !strings.Contains(out, "ready for") || strings.Contains(out, "node rm") {
		t.Errorf("the reset of a removed node printed:\n%s", out)
	}
}
