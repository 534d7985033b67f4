package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/release"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/watchdog"
)

// awaitVersions waits until every node answers with the version.
func (c *cluster) awaitVersions(version string) {
	c.t.Helper()
	poll(c, "every node to run "+version, func(nodes []api.NodeStatus) bool {
		return !slices.ContainsFunc(nodes, func(n api.NodeStatus) bool { return n.Version != version })
	}, c.api("ctl").Nodes)
}

func (c *cluster) daemonPIDs() map[string]int {
	pids := map[string]int{}
	for _, h := range c.Hosts() {
		pids[h.Name] = h.PID(lab.ServiceDaemon)
	}
	return pids
}

// watchWatchdogs samples a host's processes, and returns a function that ends
// that and says whether there was a moment with no watchdog among them.
func (c *cluster) watchWatchdogs(host string) (sawGap func() bool) {
	procs := filepath.Join(c.host(host).LivePath("/proc"), "[0-9]*", "comm")
	running := func() bool {
		paths, _ := filepath.Glob(procs)
		return slices.ContainsFunc(paths, func(path string) bool {
			name, _ := os.ReadFile(path)
			return string(name) == "incumbent-watch\n"
		})
	}
	stop, gap := make(chan struct{}), make(chan bool, 1)
	go func() {
		for running() {
			select {
			case <-stop:
				gap <- false
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
		gap <- true
	}()
	return func() bool {
		close(stop)
		return <-gap
	}
}

func TestUpgradesAndRollbacksRestartNoContainer(t *testing.T) {
	// The controller holds a slot too, as after a plain `incumbent init`, and is the first to try a release.
	hosts := lab.Standard(lab.Containerd, lab.Containerd)
	hosts[0].Runtime, hosts[0].Roles = lab.Containerd, append(hosts[0].Roles, "runner")
	c := start(t, hosts...)
	c.apply(policy("db", "candidates: [ctl, n1]"), "--wait")
	if c.awaitCopy("db", 0).Node != "ctl" {
		c.incumbent("move", "db", "--to", "ctl")
	}
	_, err := c.api("ctl").SetSecret(c.ctx(), "sample", []byte("not a secret"))
	c.must(err)
	holder := c.serve("routes: [{listen: 80, port: 8080}]", "secrets: {SAMPLE: sample}", "candidates: [n1, n2]")
	standby, onController := c.runners("ctl", holder.Node)[0], c.awaitCopy("db", 0)
	load := c.load("http://edge/")
	packaged := strings.TrimSpace(c.run("ctl", "incumbentd", "-version"))
	sawGap := c.watchWatchdogs(holder.Node)

	broken := labtest.BrokenRelease(t, c.Dir())
	c.refusesWrongChecksum(broken)
	out, status := c.try("ctl", "", "incumbent", "upgrade", "/lab/"+broken)
	if status != 1 || !strings.Contains(strings.Join(strings.Fields(out), " "), broken+" was rolled back to "+packaged) {
		t.Fatalf("a release that does not start gave status %d:\n%s", status, out)
	}
	c.awaitVersions(packaged)

	next, nextWatchdog := labtest.NextRelease(t, c.Dir(), packaged, watchdog.Version)
	began := time.Now()
	c.incumbent("upgrade", "/lab/"+next, "--no-wait")
	poll(c, "the standby's turn", func(u api.Upgrade) bool {
		return slices.ContainsFunc(u.Nodes, func(n api.NodeUpgrade) bool { return n.NodeID == standby && n.UpdatePhase == api.UpdateRestarting })
	}, c.api("ctl").Upgrade)
	c.signal("ctl", syscall.SIGKILL, lab.ServiceDaemon)
	poll(c, "the upgrade to be done", func(u api.Upgrade) bool { return u.State == api.OperationDone }, c.api("ctl").Upgrade)
	t.Logf("the upgrade took %v", time.Since(began))
	c.awaitVersions(next)
	c.restartedInOrder(next, "ctl", standby, holder.Node, "edge")
	c.watchdogIs(holder.Node, nextWatchdog)
	if got := c.run(standby, "incumbent", "--version"); !strings.Contains(got, next) {
		t.Errorf("the command line is still %s", got)
	}

	if dir := os.Getenv("INCUMBENT_SAMPLES"); dir != "" {
		c.recordSamples(dir, holder.Node)
	}

	t.Log(c.incumbent("upgrade", "--rollback"))
	c.awaitVersions(packaged)
	c.restartedInOrder(packaged, standby, holder.Node, "edge", "ctl")
	c.watchdogIs(holder.Node, watchdog.Version)

	if sawGap() {
		t.Error("the holder was without a watchdog")
	}
	c.Keeps(holder, 0)
	c.Keeps(onController, 0)
	c.awaitAnswers(load, holder.Node)
	t.Logf("the client saw %v", load.Results())
}

func (c *cluster) refusesWrongChecksum(version string) {
	c.t.Helper()
	path := filepath.Join(c.Dir(), version, release.ArchiveName(version, runtime.GOARCH))
	archive, err := os.ReadFile(path)
	c.must(err)
	c.must(os.WriteFile(path, append(slices.Clone(archive), 0), 0o644))
	before := c.daemonPIDs()
	if out, status := c.try("ctl", "", "incumbent", "upgrade", "/lab/"+version); status != 1 || !strings.Contains(out, "SHA-256") {
		c.t.Errorf("a wrong checksum gave status %d:\n%s", status, out)
	}
	if _, err := c.api("ctl").Upgrade(c.ctx()); api.CodeOf(err) != api.CodeNotFound || !maps.Equal(before, c.daemonPIDs()) {
		c.t.Errorf("a wrong checksum began something: %v", err)
	}
	c.must(os.WriteFile(path, archive, 0o644))
}

// restartedInOrder judges by when each host wrote the line that announces its restart.
func (c *cluster) restartedInOrder(version string, hosts ...string) {
	c.t.Helper()
	last := ""
	for _, host := range hosts {
		lines := regexp.MustCompile(`time=(\S+) .*restarting into .* to=`+regexp.QuoteMeta(version)).FindAllStringSubmatch(c.host(host).Log(lab.ServiceDaemon), -1)
		if len(lines) != 1 || lines[0][1] <= last {
			c.t.Fatalf("%s did not change to %s once, and in the order %v: %q", host, version, hosts, lines)
		}
		last = lines[0][1]
	}
}

// watchdogIs checks that the supervised process, and no stand-in, beats with the version.
func (c *cluster) watchdogIs(host, version string) {
	c.t.Helper()
	h := c.host(host)
	var beat struct{ Release string }
	text, err := os.ReadFile(h.LivePath("/run/incumbent/watchdog.json"))
	c.must(err)
	c.must(json.Unmarshal(text, &beat))
	running, err := release.VersionOf(c.ctx(), fmt.Sprintf("/proc/%d/exe", h.PID(lab.ServiceWatchdog)))
	if err != nil || running != version || beat.Release != version {
		c.t.Errorf("the watchdog of %s is %s (%v) and beats as %s, want %s", host, running, err, beat.Release, version)
	}
}

// recordSamples copies what the hosts have stored, for internal/release/testdata.
func (c *cluster) recordSamples(dir, holder string) {
	c.t.Helper()
	token, err := c.api("ctl").CreateJoinToken(c.ctx(), api.JoinTokenRequest{})
	c.must(err)
	c.incumbent("backup", "/lab/backup")
	c.run("ctl", "sh", "-ec", `mkdir -p "$0/controller"; cd /var/lib/incumbent; echo "$1" >"$0/join-token"
		cp /lab/backup "$0"; cp identity.json documents.json controller.db "$0/controller"`, dir, token.Token)
	c.run(holder, "sh", "-ec", `mkdir -p "$0/state" "$0/run"; cp /etc/incumbent/config.yaml "$0"
		cd /var/lib/incumbent; cp --parents *.json placements/web.json releases/state.json "$0/state"
		cd /run/incumbent; cp --parents *.json fences/web.json placements/web/record.json "$0/run"`, dir)
}
