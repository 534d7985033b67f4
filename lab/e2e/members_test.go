package e2e

import (
	"encoding/base64"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
)

func TestOnlyTheRosterSaysWhatANodeIs(t *testing.T) {
	hosts := append(lab.Standard(lab.Containerd, lab.Containerd), lab.HostSpec{Name: "hub", Roles: []string{"runner"}, Runtime: lab.Containerd, Unjoined: true})
	c := start(t, hosts...)
	c.run("hub", strings.Fields(c.incumbent("token", "--roles", "relay"))...)
	const value = "only-for-candidates"
	if out, status := c.try("ctl", value, "incumbent", "secret", "set", "db"); status != 0 {
		t.Fatal(out)
	}
	first := c.serve("secrets: {DB: db}")
	hasSecret := func(host string) bool {
		_, status := c.try(host, "", "grep", "-rqF", base64.StdEncoding.EncodeToString([]byte(value)), stateDir+"/documents.json")
		return status == 0
	}

	// A relay calls itself a runner.
	c.run("hub", "sed", "-i", "s/^roles:.*/roles: [relay, runner]/", "/etc/incumbent/config.yaml")
	c.must(c.host("hub").RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGTERM))
	hub := c.awaitNode("ctl", "hub", "a warning", func(n api.NodeStatus) bool { return hasReason(n.Warnings, api.CodeConfigIgnored, "hub") })
	if out := c.incumbent("nodes"); !strings.Contains(out, string(api.CodeConfigIgnored)) || slices.Contains(hub.Roles, api.RoleRunner) ||
		hasSecret("hub") || !hasSecret(first.Node) {
		t.Fatalf("the relay is %+v:\n%s", hub, out)
	}

	// It is granted the role, and the holder loses it, with no hand on either host.
	c.incumbent("node", "set", "hub", "--roles", "relay,runner")
	c.refused("ctl", "", []string{"incumbent", "node", "set", first.Node, "--roles", "relay"}, "drain "+first.Node)
	c.awaitNode("ctl", "hub", "its fences", func(n api.NodeStatus) bool { return n.Fences.Watchdog && len(n.Standbys) == 1 })
	c.awaitSettled("web")
	c.Keeps(first, 0)
	c.incumbent("move", "web", "--to", "hub")
	second := c.AwaitTakeover(first)
	c.incumbent("node", "set", first.Node, "--roles", "relay")
	c.awaitNode("ctl", first.Node, "it to drop the secret", func(n api.NodeStatus) bool {
		return len(n.Standbys) == 0 && !hasReason(n.Warnings, api.CodeConfigIgnored, first.Node) && !hasSecret(first.Node)
	})
	if events := c.incumbent("events"); !strings.Contains(strings.Join(strings.Fields(events), " "), `roles "relay,runner" in place of "relay" (by root on ctl)`) {
		t.Errorf("the log is:\n%s", events)
	}

	// A node is removed behind its back, after a backup. The controller's host is then made anew.
	c.awaitSettled("web")
	c.incumbent("backup", backupFile)
	c.stopService("edge", lab.ServiceDaemon)
	c.incumbent("node", "rm", "edge")
	for _, host := range []string{"n1", "n2", "hub"} {
		poll(c, host+" to drop it", func(nodes []api.NodeStatus) bool { return len(nodes) == 4 }, c.api(host).Nodes)
	}
	c.reset("ctl")
	c.must(c.Partition([]string{"ctl", "edge"}, []string{"n1", "n2", "hub"}))
	c.startService("edge", lab.ServiceDaemon)
	c.refused("ctl", "", []string{"incumbent", "restore", backupFile}, "--gone")
	c.must(c.SetFaults())
	c.incumbent("restore", backupFile)
	if nodes := c.incumbent("nodes"); strings.Contains(nodes, "edge") {
		t.Errorf("the removed node is back:\n%s", nodes)
	}
	c.Keeps(second, 0)
}
