package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// meddle runs a script on a host while its daemon is down.
func (c *cluster) meddle(host, script string) {
	c.t.Helper()
	c.stopService(host, lab.ServiceDaemon)
	c.run(host, "sh", "-ec", script)
	c.startService(host, lab.ServiceDaemon)
}

// runsOnAs waits until n1 itself gives its copy a state, and sees that it is still the same copy.
func (c *cluster) runsOnAs(run trace.Run, state api.PlacementState) api.PolicyStatus {
	c.t.Helper()
	status := c.awaitStatus("n1", "web", "n1 to call its copy "+string(state), func(s api.PolicyStatus) bool {
		return s.Placements[0].NodeID == "n1" && s.Placements[0].State == state
	})
	c.Keeps(run, 200*time.Millisecond)
	return status
}

// empty checks, with no wait, that nothing is left in n1's cgroups.
func (c *cluster) empty(after string) {
	c.t.Helper()
	if events := c.run("n1", "sh", "-c", "cat /sys/fs/cgroup/incumbent.slice/cgroup.events || true"); strings.Contains(events, "populated 1") {
		c.t.Fatalf("the copy on n1 still runs after %s", after)
	}
}

func TestNoSecondCopyBesideOneThatItsDaemonCannotTakeUp(t *testing.T) {
	c := start(t,
		lab.HostSpec{Name: "ctl", Runtime: lab.Containerd, Roles: []string{"controller", "relay", "runner"}},
		lab.HostSpec{Name: "n1", Runtime: lab.Docker, Roles: []string{"runner"}})
	run := c.serve("candidates: [n1]")
	stopAndStart := func(mend func()) {
		t.Helper()
		c.incumbent("stop", "web")
		c.empty("stop")
		mend()
		c.incumbent("start", "web")
		run = c.AwaitSuccessor(run)
	}
	const (
		fence, record = "/run/incumbent/fences/web.json", "/run/incumbent/placements/web/record.json"
		pins          = "/sys/fs/bpf/incumbent/fences/web"
		later         = `echo '{"version":99}' >`
		unfit         = "mount -t tmpfs none /sys/fs/bpf"
	)

	for _, damage := range []string{later + fence, "echo >" + fence, "mv " + pins + "/lease_v1 " + pins + "/lease_v99"} {
		c.meddle("n1", damage)
		c.runsOnAs(run, api.PlacementRunning)
	}
	c.editConfig("n1", func(s *config.Config) { s.Runtime = config.RuntimeContainerd })
	c.runsOnAs(run, api.PlacementRunning)
	stopAndStart(func() { c.editConfig("n1", func(s *config.Config) { s.Runtime = config.RuntimeDocker }) })

	c.meddle("n1", later+record)
	if s := c.runsOnAs(run, api.PlacementUnknown); s.State != api.StateUnknown || !strings.Contains(s.Lease.Reason.Message, "record.json") {
		t.Errorf("it is %s, because %+v", s.State, s.Lease.Reason)
	}
	stopAndStart(func() {})
	c.awaitNode("n1", "n1", "a word of the restart", func(n api.NodeStatus) bool {
		return slices.ContainsFunc(n.Warnings, func(w api.Reason) bool { return strings.Contains(w.Message, "systemctl restart incumbentd") })
	})
	c.meddle("n1", "true")
	c.awaitNode("n1", "n1", "the warning to end", func(n api.NodeStatus) bool { return !hasReason(n.Warnings, api.CodeFenceFailed) })

	c.meddle("n1", unfit)
	c.runsOnAs(run, api.PlacementUnknown)
	stopAndStart(func() { c.meddle("n1", "umount /sys/fs/bpf") })

	c.meddle("n1", "rm -r "+fence+" "+pins+" "+stateDir+"/placements; exec incumbentd -retire")
	c.AwaitGone(run)
	run = c.AwaitSuccessor(run)

	c.apply(policy("web", "candidates: [n1, ctl]"))
	c.awaitSettled("web")
	c.editConfig("n1", func(s *config.Config) { s.Roles = []api.Role{api.RoleRelay} })
	c.runsOnAs(run, api.PlacementRunning)
	c.incumbent("move", "web", "--to", "ctl")
	c.empty("the move")
	run = c.AwaitSuccessor(run)

	// An earlier release left copies running on a node that was no runner any more.
	c.incumbent("node", "set", "n1", "--roles", "relay")
	c.awaitStatus("n1", "web", "n1 to have no placement", func(s api.PolicyStatus) bool { return len(s.Placements) == 1 })
	labtest.Await(t, "the end of the placement's removal, which status does not wait for", func() error {
		_, err := c.host("n1").Run(c.ctx(), "test", "!", "-e", stateDir+"/placements/web.json")
		return err
	})
	c.meddle("n1", `cd /sys/fs/cgroup/incumbent.slice; mkdir incumbent-web.slice
		sleep 600 </dev/null >/dev/null 2>&1 &
		echo $! >incumbent-web.slice/cgroup.procs`)
	labtest.Await(t, "the relay to end what runs in the policy's cgroup", func() error {
		_, err := c.host("n1").Run(c.ctx(), "grep", "populated 0", "/sys/fs/cgroup/incumbent.slice/cgroup.events")
		return err
	})
	c.incumbent("node", "set", "n1", "--roles", "runner")
	c.awaitStatus("ctl", "web", "n1 to have a standby", func(s api.PolicyStatus) bool {
		return s.Settled && len(s.Placements) == 2 && s.Placements[0].State == api.PlacementStandby
	})
	c.incumbent("move", "web", "--to", "n1")
	run = c.AwaitSuccessor(run)

	// The hints for a node that is gone for good lead to a second copy, unless the first has ended.
	c.meddle("n1", "rm -r "+stateDir+"/*")
	c.AwaitGone(run)
	labtest.Await(t, "n1 to be confirmed down", func() error {
		_, err := c.host("ctl").Run(c.ctx(), "incumbent", "confirm-down", "n1", "--it-is-off")
		return err
	})
	c.AwaitSuccessor(run)
}

func TestALeasedCopyThatCannotBeTakenUpEndsBeforeItsSuccessor(t *testing.T) {
	c := start(t)
	run := c.serve("timing: {renew: 200ms, term: 6s}")
	c.meddle(run.Node, `echo '{"version":99}' >/run/incumbent/placements/web/record.json`)
	c.awaitEnded(run.Node, run, api.CodeCopyUnknown)
	c.AwaitSuccessor(run)
}

func TestAdoptedContainerDoesNotStartAfterAReboot(t *testing.T) {
	c := start(t, lab.HostSpec{Name: "ctl", Roles: []string{"controller", "relay"}}, lab.HostSpec{Name: "n1", Runtime: lab.Docker, Roles: []string{"runner"}})
	id := strings.TrimSpace(c.run("n1", "docker", "run", "--detach", "--name", "old", "--network", "host", "--volume", "/lab:/lab", labtest.Image))
	c.apply("name: web\nadopt: old\nunmanagedData: [/lab]\n")
	c.awaitSettled("web")
	c.run("n1", "docker", "update", "--restart=always", "old")

	// A daemon that ran would remove the original.
	c.stopService("n1", lab.ServiceDaemon)
	n1 := c.host("n1")
	c.must(n1.Kill())
	c.must(n1.Boot(c.ctx()))
	for _, name := range []string{"old", id} {
		c.refused("n1", "", []string{"docker", "start", name}, "not a directory")
	}
	if running := c.run("n1", "docker", "ps", "--quiet"); running != "" {
		t.Errorf("%s runs", running)
	}
}
