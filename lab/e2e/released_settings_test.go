//go:build released

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

func TestWhatAReleasedClusterLeftOnOtherNodesIsCleaned(t *testing.T) {
	c := startReleased(t, mixed())
	c.setSecret("db", "planted-secret")
	plain := "name: plain\nimage: " + labtest.Image + "\ncommand: [/workload, --port, '0', --dir, /dev/shm]\nenv: {A: planted-env}\ncandidates: [n2, n1]\n"
	project := strings.Replace(c.plantProject("1"), "unmanagedData: [/lab]\n", "", 1)
	c.apply(project + "---\n" + plain + "---\nname: gone\nimage: " + labtest.Image + "\nenv: {A: planted-gone}\n")
	c.incumbent("delete", "gone")
	c.awaitSettled("shop")
	token, shop := c.awaitSettled("plain").Lease.Holders[0].Token, c.awaitCopy("shop", 0)
	standbys := c.containers(shop.Node)
	if c.plantedOn([]string{"edge"}) == nil {
		t.Fatal("the release left nothing to clean")
	}

	c.upgradeToThisCheckout()
	c.awaitNonePlanted([]string{"edge", "n3"})
	c.awaitNonePlanted([]string{"ctl"}, "controller.db")
	c.saysAll(c.apply(plain), "plain: unchanged")
	c.Keeps(shop, time.Second)
	if got := c.awaitSettled("plain").Lease.Holders[0].Token; got != token || !slices.Equal(c.containers(shop.Node), standbys) {
		t.Errorf("the token went from %d to %d, and the containers from %v to %v", token, got, standbys, c.containers(shop.Node))
	}
	c.hasVariable(shop.Node, 8002, "DB_PASSWORD", "planted-secret")

	c.incumbent("delete", "shop")
	c.incumbent("delete", "plain")
	c.incumbent("secret", "rm", "db")
	c.awaitNonePlanted([]string{"ctl", "edge", "n1", "n2", "n3"})
	c.tellsNonePlanted()
}

// runReleasedDaemon puts the released daemon in the place of a host's own.
func (c *cluster) runReleasedDaemon(host string) {
	c.t.Helper()
	program, err := os.ReadFile(filepath.Join(os.Getenv("INCUMBENT_BIN"), "released", "incumbentd"))
	c.must(err)
	c.must(os.WriteFile(filepath.Join(c.Dir(), "released-"+host), program, 0o755))
	c.stopService(host, lab.ServiceDaemon)
	daemon := c.host(host).Command(c.t.Context(), "sh", "-c", "exec /lab/released-"+host+" >>/var/log/daemon.log 2>&1")
	c.must(daemon.Start())
	c.t.Cleanup(func() { _ = daemon.Wait() })
	c.awaitNode("ctl", host, "the released daemon", func(n api.NodeStatus) bool { return n.Version == "0.0.1" })
}

func TestReleasedNodesWorkBesideEncryptedSettings(t *testing.T) {
	c := start(t)
	c.runReleasedDaemon("edge")
	c.apply("name: web\nimage: "+labtest.Image+"\nenv: {A: planted-env}\ncandidates: [n1, n2]\nwitness: edge\n"+webRoute, "--wait")
	c.awaitSettled("web")
	if node := c.who(edgeURL); node != "n1" {
		t.Fatalf("%s serves", node)
	}
	c.must(c.plantedOn([]string{"edge", "n3"}))

	// A candidate that cannot decrypt gets a manifest that it can run.
	c.runReleasedDaemon("n2")
	c.awaitStatus("ctl", "web", "the warning", func(s api.PolicyStatus) bool {
		return hasReason(s.Warnings, api.CodeSettingsExposed, "n2") && s.Settled
	})
	c.must(c.host("n1").Kill())
	if node := c.who(edgeURL); node != "n2" || c.page(edgeURL+"env/A") != "planted-env" {
		t.Errorf("%s serves, with %q", node, c.page(edgeURL+"env/A"))
	}
}

func TestAClusterThatGoesBackToTheReleasedMainCanStillFailOver(t *testing.T) {
	for name, way := range map[string]string{"rollback": "--rollback", "folder": "/lab/0.0.1"} {
		t.Run(name, func(t *testing.T) {
			c := startReleased(t, lab.Standard(lab.Containerd, lab.Containerd, lab.Containerd))
			c.apply("name: web\nimage: "+labtest.Image+"\nenv: {A: planted-env}\nready: {http: /healthz, port: 8080}\ncandidates: [n1, n2]\n"+webRoute, "--wait")
			token := c.awaitSettled("web").Lease.Holders[0].Token
			c.upgradeToThisCheckout()
			c.awaitNonePlanted([]string{"edge", "n3"})
			labtest.ReleaseOf(t, filepath.Join(os.Getenv("INCUMBENT_BIN"), "released"), c.Dir(), "0.0.1")

			c.apply("name: db\nimage: "+labtest.Image+"\nmounts: [/srv:/data]\ncandidates: [n3]\n"+c.san(64<<20).volume("format: true"), "--wait")
			c.refused("ctl", "", []string{"incumbent", "upgrade", way}, "policy db has a volume with no path")
			c.awaitVersions(api.Version)
			c.incumbent("delete", "db")

			c.incumbent("upgrade", way)
			c.awaitVersions("0.0.1")
			if got := c.awaitSettled("web").Lease.Holders[0].Token; got != token {
				t.Errorf("the token went from %d to %d", token, got)
			}
			c.must(c.host("n1").Kill())
			if node := c.who(edgeURL); node != "n2" || c.page(edgeURL+"env/A") != "planted-env" {
				t.Errorf("%s serves, with %q", node, c.page(edgeURL+"env/A"))
			}
		})
	}
}
