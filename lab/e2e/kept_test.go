package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// kept is `volume ls` as a node that is not the controller prints it.
func (c *cluster) kept(args ...string) (kept []api.KeptData, rows []string) {
	c.t.Helper()
	c.must(json.Unmarshal([]byte(c.run("edge", append([]string{"incumbent", "volume", "ls", "--json"}, args...)...)), &kept))
	for _, k := range kept {
		rows = append(rows, strings.Join(strings.Fields(fmt.Sprintln(k.NodeID, k.Policy, k.Name, k.State)), " "))
	}
	return kept, rows
}

func (c *cluster) keeps(want ...string) []api.KeptData {
	c.t.Helper()
	kept, rows := c.kept()
	if !slices.Equal(rows, want) {
		c.t.Fatalf("the nodes keep %q, want %q", rows, want)
	}
	return kept
}

func TestVolumesStayUntilTheyAreRemoved(t *testing.T) {
	c := start(t, lab.Standard(lab.Docker, lab.Containerd)...)
	c.must(os.WriteFile(c.host("ctl").Path("/srv/compose.yaml"), fmt.Appendf(nil, `services:
  db: {image: %s, volumes: ["/lab:/lab", "rows:/rows", "/scratch"]}
volumes: {rows: {name: shop_rows}}
`, labtest.Image), 0o600))
	c.run("n1", "docker", "volume", "create", "not_ours")
	c.apply("name: shop\ncompose: /srv/compose.yaml\ncandidates: [n1, n2]\nunmanagedData: [/lab, rows, /scratch]\n", "--wait")
	kept := c.keeps("n1 shop /scratch in_use", "n1 shop rows in_use", "n2 shop /scratch in_use", "n2 shop rows in_use")
	for _, k := range kept {
		c.run(k.NodeID, "dd", "if=/dev/urandom", "of="+k.Path+"/file", "bs=1M", "count=1", "conv=fsync")
	}
	rm := func(args ...string) []string { return append([]string{"incumbent", "volume", "rm"}, args...) }
	c.refused("ctl", "", rm("shop", "--yes"), "in use by shop")

	c.incumbent("delete", "shop")
	for _, answer := range []string{"", "\n", "no\n", "yesterday\n"} {
		c.refused("ctl", answer, rm("shop"), "Delete 4 volumes", kept[0].Path, "nothing was removed")
	}
	c.refused("n1", "", rm("shop", "--yes"), string(api.CodeNotController))
	for _, k := range c.keeps("n1 shop /scratch unused", "n1 shop rows unused", "n2 shop /scratch unused", "n2 shop rows unused") {
		if k.Size == nil || *k.Size < 1<<20 {
			t.Errorf("%+v has lost its file", k)
		}
	}
	if out, status := c.try("ctl", "yes\n", rm("shop", "/scratch")...); status != 0 {
		t.Fatalf("it exited with %d: %s", status, out)
	}
	c.keeps("n1 shop rows unused", "n2 shop rows unused")

	// A dockerd that is killed while it removes a network cannot start again.
	labtest.Await(t, "n1 to have removed its placement", func() error {
		_, err := c.host("n1").Run(c.ctx(), "test", "!", "-e", stateDir+"/placements/shop.json")
		return err
	})
	c.stopService("n1", lab.ServiceDockerd)
	c.keeps("n1 unknown", "n2 shop rows unused")
	c.refused("ctl", "", rm("shop", "--yes"), "what n1 keeps is unknown")
	c.run("ctl", rm("shop_rows", "--node", "n2", "--yes")...)
	c.startService("n1", lab.ServiceDockerd)
	labtest.Await(t, "dockerd", func() error { _, err := c.host("n1").Run(c.ctx(), "docker", "info"); return err })
	c.run("ctl", rm("shop", "--yes")...)
	c.keeps()
	for _, k := range kept {
		c.run(k.NodeID, "test", "!", "-e", k.Path)
	}
	c.run("n1", "docker", "volume", "inspect", "not_ours")
	if events := c.incumbent("events", "shop", "--json"); strings.Count(events, string(api.EventVolumeRemoved)) != len(kept) {
		t.Errorf("the audit log has:\n%s", events)
	}
}
