package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/gcetest"
)

// serveCloud gives the lab a Compute Engine API, for hosts with the key /lab/key.json.
func (c *cluster) serveCloud(act func(verb, host string) error) *gcetest.Server {
	c.t.Helper()
	server, err := gcetest.New(act)
	c.must(err)
	c.must(os.WriteFile(filepath.Join(c.Dir(), "key.json"), server.Key(gcetest.LabURL), 0o600))
	c.must(server.ServeIn(c.t.Context(), c.host("client")))
	return server
}

// denyInCloud takes permissions from every host.
func (*cluster) denyInCloud(cloud *gcetest.Server, permissions ...string) (heal func()) {
	return cloud.Change(func(p *gcetest.Project) { p.Denied = append(p.Denied, permissions...) })
}

// loseVM has the cloud know no VM of a host.
func (*cluster) loseVM(host string, cloud *gcetest.Server) (heal func()) {
	return cloud.Change(func(p *gcetest.Project) { p.VMs[host] = gcetest.Missing })
}

// staleReplica leaves the regional disk's replica in a zone behind.
func (*cluster) staleReplica(zone string, cloud *gcetest.Server) (heal func()) {
	return cloud.Change(func(p *gcetest.Project) { p.Replicas[zone] = "OutOfSync" })
}

// awaitExclusion waits until a node is excluded for a reason or, with none, is not.
func (c *cluster) awaitExclusion(name, node string, want api.Code) {
	c.t.Helper()
	c.awaitStatus("ctl", name, fmt.Sprintf("the exclusion of %s to be %q", node, want), func(s api.PolicyStatus) bool {
		i := slices.IndexFunc(s.Lease.ExcludedNodes, func(e api.ExcludedNode) bool { return e.NodeID == node })
		return (i < 0 && want == "") || (i >= 0 && s.Lease.ExcludedNodes[i].Reason == want)
	})
}

func TestACandidateKnowsBeforehandWhatTheCloudWouldRefuse(t *testing.T) {
	hosts := lab.Standard(lab.Containerd, lab.Containerd)
	for i := range hosts {
		hosts[i].Config = gcetest.LabConfig("/lab/key.json")
	}
	c := start(t, hosts...)
	disk := c.san(64 << 20)
	cloud := c.serveCloud(func(verb, host string) error {
		disk.mu.Lock()
		defer disk.mu.Unlock()
		if verb == "detachDisk" {
			return disk.unplug(host)
		}
		disk.calls = append(disk.calls, "attach "+host)
		return disk.attach(host)
	})
	// A new daemon checks at once, which saves waiting out the interval.
	checkNow := func(host string) { c.must(c.host(host).RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGKILL)) }

	heal := c.loseVM("n2", cloud)
	c.apply(policy("web", job, "candidates: [n1, n2]", "witness: edge",
		fmt.Sprintf("instances: {n1: %s, n2: %s}", gcetest.Instance("n1"), gcetest.InstanceIn("r1-b", "n2")),
		fmt.Sprintf("volume: {driver: gce, disk: %s, device: %s, path: /data, format: true}", gcetest.Disk, sanDevice)))
	first := c.awaitCopy("web", 0)
	c.awaitExclusion("web", "n2", api.CodeDiskRefused)
	heal()
	c.awaitExclusion("web", "n2", "")
	c.awaitSettled("web")

	t.Log("a holder that could not attach again runs on")
	heal = c.loseVM("n1", cloud)
	checkNow("n1")
	c.awaitExclusion("web", "n1", api.CodeDiskRefused)
	c.Keeps(first, outlast)
	heal()

	t.Log("a standby whose replica is behind does not touch the disk")
	c.staleReplica("r1-b", cloud)
	checkNow("n2")
	c.awaitExclusion("web", "n2", api.CodeDiskDegraded)
	disk.takeCalls()
	disk.cutPower("n1")
	c.staysDown("web", outlast+time.Second)
	if calls := disk.takeCalls(); calls != "" {
		t.Fatalf("the cloud was asked to %s", calls)
	}

	t.Log("an account that may attach, and may not check, takes over")
	c.denyInCloud(cloud, "compute.instances.list", "compute.disks.list", "compute.disks.get", "monitoring.timeSeries.list")
	checkNow("n2")
	c.AwaitTakeover(first)
}
