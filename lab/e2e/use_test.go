package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// containers lists what a runner's runtime has, started or not.
func (c *cluster) containers(node string) []string {
	c.t.Helper()
	if c.host(node).Runtime == lab.Docker {
		return strings.Fields(c.run(node, "docker", "ps", "--all", "--quiet"))
	}
	return strings.Fields(c.run(node, "ctr", "--namespace", "incumbent", "containers", "list", "--quiet"))
}

func TestStatusHasItsDocumentedShapeOnEveryNode(t *testing.T) {
	c := start(t)
	run := c.serve()
	c.stopService("ctl", lab.ServiceDaemon)
	// Each waits a while for the controller's report, so all are asked at once.
	hosts, ctx := []*lab.Host{c.host("edge"), c.host("n1"), c.host("n2"), c.host("n3")}, c.ctx()
	said := make([]string, len(hosts))
	c.must(lab.Each(hosts, func(h *lab.Host) (err error) {
		said[slices.Index(hosts, h)], err = h.Run(ctx, "incumbent", "status", "web", "--json")
		return err
	}))
	for i, h := range hosts {
		host := h.Name
		var status struct {
			Name  string
			Lease map[string]json.RawMessage
		}
		c.must(json.Unmarshal([]byte(said[i]), &status))
		for _, key := range []string{"mode", "reason", "holders", "excludedNodes", "retainedHolders", "voters", "witness", "voterMargin"} {
			if status.Lease[key] == nil {
				t.Errorf("%s: no lease.%s", host, key)
			}
		}
		var holders []map[string]any
		c.must(json.Unmarshal(status.Lease["holders"], &holders))
		if status.Name != "web" || string(status.Lease["mode"]) != `"lease"` || len(holders) != 1 {
			t.Fatalf("%s: name %q, mode %s, holders %v", host, status.Name, status.Lease["mode"], holders)
		}
		keys := slices.Sorted(maps.Keys(holders[0]))
		if !slices.Equal(keys, []string{"holderNodeId", "holderSince", "placementId", "ready", "slot", "token"}) ||
			holders[0]["holderNodeId"] != run.Node || holders[0]["token"] != float64(run.Token) {
			t.Errorf("%s names the holder %v, but %v runs", host, holders[0], run)
		}
		var margin api.VoterMargin
		if c.must(json.Unmarshal(status.Lease["voterMargin"], &margin)); margin != (api.VoterMargin{Voters: 3, Reachable: 3, Required: 2, Margin: 1}) {
			t.Errorf("%s: margin %+v", host, margin)
		}
	}
	nodes := c.run("n2", "incumbent", "nodes")
	for _, name := range []string{"ctl", "edge", "n1", "n2", "n3"} {
		if !strings.Contains(nodes, name) {
			t.Errorf("`incumbent nodes` leaves out %s:\n%s", name, nodes)
		}
	}
}

func TestCopyKnowsItsLeaseAndCannotChangeIt(t *testing.T) {
	onBothRuntimes(t, func(t *testing.T, c *cluster) {
		run := c.serve(`env: {GREETING: "a $b 'c' \"d\"; e"}`)
		for name, want := range map[string]string{"INCUMBENT_NODE": run.Node, "INCUMBENT_POLICY": "web", "GREETING": `a $b 'c' "d"; e`} {
			if got := c.run("client", "workload", "get", "http://"+run.Node+":8080/env/"+name); got != want {
				t.Errorf("%s is %q, want %q", name, got, want)
			}
		}
		if holder := c.status("ctl", "web").Lease.Holders[0]; run.Token == 0 || run.Token != holder.Token {
			t.Errorf("the copy read token %d, and status says %d", run.Token, holder.Token)
		}
		// Through the copy's own view of its files.
		script := `for p in /proc/[0-9]*; do [ "$(tr -d '\0' <$p/cmdline)" = /workload ] && echo >>$p/root/run/incumbent/lease.json; done`
		if out, _ := c.try(run.Node, "", "sh", "-c", script); !strings.Contains(out, "Read-only") {
			t.Errorf("writing the lease file: %q", out)
		}
	})
}

func TestBridgeNetwork(t *testing.T) {
	c := start(t, mixed()...)
	first := c.serve("network: bridge", `ports: ["9090:8080"]`)
	if node := c.who("http://" + first.Node + ":9090/"); node != first.Node {
		t.Errorf("%s answers as %s", first.Node, node)
	}
	if _, status := c.try(first.Node, "", "workload", "get", "http://127.0.0.1:8080/"); status == 0 {
		t.Error("the copy listens in the host's network")
	}
	c.must(c.host(first.Node).Kill())
	second := c.AwaitTakeover(first)
	if node := c.who("http://" + second.Node + ":9090/"); node != second.Node {
		t.Errorf("%s answers as %s", second.Node, node)
	}
}

func TestDeleteLeavesNothingAndTokensRiseAfterIt(t *testing.T) {
	c := start(t, mixed()...)
	first := c.serve()
	c.incumbent("delete", "web")
	c.AwaitGone(first)
	labtest.Await(t, "the containers and cgroups to go", func() error {
		for _, node := range c.runners() {
			cgroups, _ := filepath.Glob(c.host(node).LivePath("/sys/fs/cgroup/incumbent.slice/*web*"))
			if left := append(c.containers(node), cgroups...); len(left) > 0 {
				return fmt.Errorf("%s has %v", node, left)
			}
		}
		if out, status := c.try("n1", "", "incumbent", "status", "web"); status != 1 {
			return fmt.Errorf("status exits with %d: %s", status, out)
		}
		return nil
	})
	if second := c.serve(); second.Token <= first.Token {
		t.Errorf("the token did not rise:\n%v\n%v", first, second)
	}
}

func TestNodeThatMissedADeleteLearnsItFromPeers(t *testing.T) {
	c := start(t)
	first := c.serve()
	away := c.runners(first.Node)[0]
	c.must(c.host(away).Kill())
	_, err := c.api("ctl").Delete(c.ctx(), "web")
	c.must(err)
	c.AwaitGone(first)
	c.stopService("ctl", lab.ServiceDaemon)

	c.must(c.host(away).Boot(c.ctx()))
	labtest.Await(t, "its standby to go", func() error {
		if len(c.containers(away)) > 0 {
			return os.ErrExist
		}
		return nil
	})
	if runs := c.Trace(); len(runs) != 1 {
		t.Errorf("a deleted policy ran:\n%v", runs)
	}
}
