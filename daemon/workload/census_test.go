package workload_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload/census"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

func originalCannotStartAgain(t *testing.T, n *node) {
	m := n.original()
	id := m.Adopted.ContainerID
	n.start(m).next(agent.Ready)
	// An earlier release adopted it and did no more.
	mounts := n.run("docker", "inspect", "-f", "{{.HostnamePath}}", id)
	mounts = strings.TrimSuffix(mounts, "hostname") + "mounts"
	labtest.Must(t, os.Remove(mounts))
	labtest.Must(t, os.Mkdir(mounts, 0o700))
	n.restart()
	labtest.Must(t, n.HoldAdopted(n.ctx, m))

	n.run("docker", "exec", "old", "/workload", "get", "http://127.0.0.1:8080/")
	n.run("docker", "cp", "old:/workload", t.TempDir())
	n.run("docker", "kill", "old")
	for _, name := range []string{"old", id} {
		if exec.Command("docker", "start", name).Run() == nil {
			t.Fatalf("the original starts as %s", name)
		}
	}
}

func originalWithNoRecord(t *testing.T, n *node) {
	// The node's runtime has been changed, too.
	census := census.Census{Self: n.self, StateDir: t.TempDir(), Runtime: runtimes.Containerd}
	m := n.original()
	n.run("docker", "update", "--restart=always", "old")
	labtest.Must(t, census.End(n.ctx, n.name, &cluster.Manifest{Deleted: true, Adopted: m.Adopted}))
	seen, err := census.Look(n.name, m)
	if err != nil || seen.Empty() || census.WillAdopt(seen, m) {
		t.Fatalf("the original was seen as %+v, %v", seen, err)
	}
	labtest.Must(t, census.End(n.ctx, n.name, m))
	if left := n.containers(); left != "" {
		t.Fatalf("a confirmed stop left %s", left)
	}

	m = n.original()
	n.start(m).next(agent.Ready)
	labtest.Must(t, os.WriteFile(census.Paths.Shared().RecordFile(n.name), []byte(`{"version":2}`), 0o600))
	labtest.Must(t, census.Mend(n.name, nil))
	if found := n.restart(); !found.Running || found.Fault != nil {
		t.Fatalf("the adopted copy was found as %+v", found)
	}
	labtest.Must(t, census.End(n.ctx, n.name, nil))
	labtest.Await(t, "Docker to see it exit", exec.CommandContext(n.ctx, "docker", "wait", "old").Run)
}
