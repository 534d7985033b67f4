package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
)

// truncate cuts state files to a size, and restarts the daemon on them.
func (c *cluster) truncate(host, size string, files ...string) {
	c.t.Helper()
	c.stopService(host, lab.ServiceDaemon)
	for _, file := range files {
		c.run(host, "truncate", "--size", size, stateDir+"/"+file)
	}
	c.startService(host, lab.ServiceDaemon)
}

func (c *cluster) reset(host string) (done api.Reset) {
	c.t.Helper()
	c.must(json.Unmarshal([]byte(c.run(host, "incumbent", "reset", "--yes", "--json")), &done))
	if left := c.run(host, "sh", "-c", "ls -A /sys/fs/bpf/incumbent/fences /run/incumbent/placements 2>/dev/null | grep -v '^/\\|^$'; true"); left != "" {
		c.t.Errorf("the reset of %s left %s", host, left)
	}
	return done
}

func TestDamagedStateCostsNoDataAndNoKey(t *testing.T) {
	c := start(t)
	c.must(os.WriteFile(filepath.Join(c.Dir(), "compose.yaml"), []byte(`
services:
  web: {image: `+labtest.Image+`, volumes: ["/lab:/lab", "rows:/rows"]}
volumes: {rows: }
`), 0o644))
	c.must(os.WriteFile(filepath.Join(c.Dir(), "web.yaml"), []byte(`
name: web
compose: compose.yaml
candidates: [n1, n2, n3]
unmanagedData: [/lab, rows]
timing: {renew: 500ms, term: 8s}
`), 0o644))
	c.incumbent("apply", "-f", "/lab/web.yaml")
	c.awaitSettled("web")
	run := c.awaitCopy("web", 0)
	node := run.Node
	volume := strings.TrimSpace(c.run(node, "sh", "-c", "find /var/lib/incumbent* -type d -name '*rows'"))
	c.run(node, "sh", "-c", `echo acknowledged >"$0/row"`, volume)
	serves := func(host string) {
		t.Helper()
		c.awaitStatus(host, "web", host+" to know the holder", func(s api.PolicyStatus) bool { return s.State == api.StateServing })
		c.Keeps(run, 0)
	}

	// The spare needs no controller. With that lost too, each node finds the controller, or is it.
	c.stopService("ctl", lab.ServiceDaemon)
	c.truncate(node, "10", "documents.json", "placements/web.json", "history.json")
	serves(node)
	c.truncate("ctl", "0", "documents.json", "documents.json.new")
	serves("ctl")
	c.truncate(node, "0", "documents.json", "documents.json.new")
	serves(node)
	c.awaitSettled("web")

	// A runner whose daemon cannot start, with its copy still running.
	c.run(node, "truncate", "--size", "10", stateDir+"/identity.json")
	c.stopService(node, lab.ServiceDaemon) // Each try of the service has the socket for a moment.
	c.refused(node, "", []string{"incumbentd"}, "identity.json", "incumbent reset")
	c.must(c.host(node).AllowService(lab.ServiceDaemon))
	c.refused(node, "no\n", []string{"incumbent", "reset"}, "cannot start", "web", "nothing was changed")
	c.Keeps(run, 0)
	c.reset(node)
	if left := c.run(node, "ctr", "-n", "incumbent", "containers", "list", "-q"); left != "" {
		t.Errorf("containers are left: %s", left)
	}

	// The controller, which has the only signing key.
	c.refused("ctl", "", []string{"incumbent", "reset"}, "only signing key", "nothing was changed")
	c.run("ctl", "truncate", "--size", "0", stateDir+"/identity.json")
	c.signal("ctl", syscall.SIGKILL, lab.ServiceDaemon)
	c.incumbent("restore", c.reset("ctl").Backup)
	c.run(node, append(strings.Fields(c.incumbent("token")), "--name", "again")...)
	second := c.AwaitTakeover(run)

	// A healthy holder.
	if out, status := c.try(second.Node, "yes\n", "incumbent", "reset"); status != 0 || !strings.Contains(out, "incumbent node rm "+second.Node) {
		t.Errorf("reset exited with %d:\n%s", status, out)
	}
	c.AwaitGone(second)
	c.refused(second.Node, "", []string{"incumbent", "status"}, string(api.CodeNotJoined))
	if row := c.run(node, "cat", volume+"/row"); row != "acknowledged\n" {
		t.Errorf("the volume has %q", row)
	}
}

func TestResetWithNoDaemonGivesUpTheDisk(t *testing.T) {
	c := start(t)
	disk := c.san(64 << 20)
	run := c.serve(job, disk.volume("path: /data", "format: true"))
	saved := c.awaitProgress(run, testapp.Progress{})
	c.stopService(run.Node, lab.ServiceDaemon)
	c.run(run.Node, "incumbentd", "-reset")
	if mount := c.mountOf(run.Node, "web"); mount != "" {
		t.Errorf("the reset left %s", mount)
	}
	c.awaitProgress(c.AwaitTakeover(run), saved)
}
