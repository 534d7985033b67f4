//go:build released

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// startReleased makes a cluster with the programs that `make upgrade-test` has built.
func startReleased(t *testing.T, hosts []lab.HostSpec) *cluster {
	programs := map[string]string{}
	for _, name := range []string{"incumbent", "incumbentd", "incumbent-watchdog"} {
		programs[name] = filepath.Join(os.Getenv("INCUMBENT_BIN"), "released", name)
	}
	return startSpec(t, lab.Spec{Hosts: hosts, Programs: programs})
}

func (c *cluster) upgradeToThisCheckout() {
	c.t.Helper()
	labtest.ThisRelease(c.t, c.Dir(), api.Version)
	c.incumbent("upgrade", "/lab/"+api.Version)
	c.awaitVersions(api.Version)
}

func TestAReleasedClusterKeepsItsCopiesAndItsData(t *testing.T) {
	for name, runtime := range map[string]lab.Runtime{"containerd": lab.Containerd, "docker": lab.Docker} {
		t.Run(name, func(t *testing.T) {
			c := startReleased(t, lab.Standard(runtime, runtime, runtime))
			c.loadJob("1")
			c.loadInstalled("lab.invalid/redis:1", "redis-server", "redis-cli")
			_, err := c.api("ctl").SetSecret(c.ctx(), "sample", []byte("kept"))
			c.must(err)

			// web has an image's VOLUME, shop a named volume, and plain no data at all.
			web := strings.Replace(jobPolicy("secrets: {SAMPLE: sample}", "candidates: [n2, n1, n3]"), "unmanagedData: [/lab]\n", "", 1)
			const compose = "services:\n  app: {image: " + labtest.Image + ", environment: {REDIS: 'redis:6379'}, ports: ['8001:8080'], volumes: ['/lab:/lab']}\n" +
				"  redis: {image: 'lab.invalid/redis:1', command: '--dir /data --protected-mode no --appendonly yes', volumes: ['counts:/data']}\nvolumes: {counts: }\n"
			const shop = "name: shop\ncompose: /srv/deploy/compose.yaml\nstopTimeout: 1s\n"
			const plain = "name: plain\nimage: " + labtest.Image + "\ncommand: [/workload, --port, '0', --dir, /dev/shm]\n"
			c.run("ctl", "mkdir", "/srv/deploy")
			c.must(os.WriteFile(c.host("ctl").Path("/srv/deploy/compose.yaml"), []byte(compose), 0o644))
			c.apply(web+"---\n"+shop+"---\n"+plain, "--wait")
			r := &resumer{cluster: c}
			r.first()
			store, home := c.awaitCopy("shop", 0), r.copy.Node
			count := func(node, want string) {
				t.Helper()
				if got := c.page("http://" + node + ":8001/count"); got != want {
					t.Fatalf("Redis counts %s, want %s", got, want)
				}
			}
			count(store.Node, "1")
			plainToken := c.awaitSettled("plain").Lease.Holders[0].Token

			c.upgradeToThisCheckout()
			for _, run := range []trace.Run{r.copy, store} {
				c.awaitStatus("ctl", run.Policy, "it to be kept on its node", func(s api.PolicyStatus) bool {
					return hasReason(s.Warnings, api.CodeLocalData, run.Node) && len(s.Placements) == 1 && len(s.Data.Places) == 2 && s.Settled
				})
				c.Keeps(run, 0)
			}
			if st := c.awaitSettled("plain"); len(st.Placements) != 3 || st.Lease.Holders[0].Token != plainToken {
				t.Errorf("a policy with no data became %+v", st)
			}
			c.saysAll(c.apply(plain), "plain: unchanged")
			c.applyFails(web, string(api.CodeLocalData))

			_, err = c.api("ctl").SetSecret(c.ctx(), "sample", []byte("changed"))
			c.must(err)
			r.resumesOn(home)
			c.must(c.host(home).Kill())
			c.staysDown("web", 2*outlast)
			c.must(c.host(home).Boot(c.ctx()))
			r.resumesOn(home)
			if got := c.page("http://" + home + ":8080/env/SAMPLE"); got != "changed" {
				t.Errorf("its secret is %q", got)
			}

			// The way back to failover.
			c.Keeps(c.awaitCopy("shop", 0), time.Second)
			c.apply(shop+"unmanagedData: [/lab]\n"+c.san(64<<20).volume("format: true"), "--wait")
			to := c.runners(c.awaitSettled("shop").Lease.Holders[0].HolderNodeID)[0]
			c.incumbent("move", "shop", "--to", to)
			count(to, "2")
		})
	}
}
