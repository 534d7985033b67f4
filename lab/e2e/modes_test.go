package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// quickSettling stands in for the 2 minutes, which controller/plan tests on a fake clock.
const quickSettling = "settleTime: 1s\n"

// setLeases gives a node the lease capability or takes it away.
func (c *cluster) setLeases(node string, capable bool) {
	c.t.Helper()
	c.editConfig(node, func(settings *config.Config) { settings.Leases = capable })
}

// editConfig changes a node's config file and restarts its daemon.
func (c *cluster) editConfig(node string, edit func(*config.Config)) {
	c.t.Helper()
	c.must(config.File{Path: c.host(node).Path(config.DefaultPath)}.Edit(edit))
	c.must(c.host(node).RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGTERM))
}

func (c *cluster) awaitExcluded(node string, why api.Code) {
	c.t.Helper()
	c.awaitStatus("ctl", "web", node+" to be excluded", func(s api.PolicyStatus) bool {
		return slices.Contains(s.Lease.ExcludedNodes, api.ExcludedNode{NodeID: node, Reason: why})
	})
}

// awaitMode waits until a host gives the mode with the reason, or with none.
func (c *cluster) awaitMode(host, mode string, why api.Code) api.LeaseStatus {
	c.t.Helper()
	return c.awaitStatus(host, "web", fmt.Sprintf("mode %s with the reason %q", mode, why), func(s api.PolicyStatus) bool {
		r := s.Lease.Reason
		return s.Lease.Mode == mode && s.Settled && (r == nil && why == "" || r != nil && r.Code == why)
	}).Lease
}

func (c *cluster) modeChanges() (modes []string) {
	c.t.Helper()
	events, err := c.api("ctl").Events(c.ctx(), api.EventQuery{Policy: "web"})
	c.must(err)
	for _, e := range events {
		if e.Type == api.EventModeChanged {
			modes = append(modes, e.Message[strings.LastIndex(e.Message, " ")+1:])
		}
	}
	return modes
}

func TestModesChangeUnderOneProcess(t *testing.T) {
	hosts := standard()
	hosts[0].Config = quickSettling
	hosts[3].Config = "leases: false\n"
	c := start(t, hosts...)
	c.serve(webRoute, "candidates: [n1, n2, n3]")
	if why := c.awaitMode("edge", api.LeaseModeLegacy, api.CodeParticipantsSettling).Reason; !slices.Contains(why.NodeIDs, "n1") {
		t.Errorf("the reason %+v does not name the outdated node", why)
	}
	// The copy is on the worst-ranked candidate, and must stay there.
	c.incumbent("move", "web", "--to", "n3")
	run, load := c.AwaitRun("a copy on n3", onNode("n3")), c.load("http://edge/")
	c.awaitSettled("web")
	process := func() string { return c.run("n3", "ctr", "--namespace", "incumbent", "tasks", "list") }
	made := func(node string) string {
		return c.run(node, "ctr", "--namespace", "incumbent", "containers", "info", c.containers(node)[0])
	}
	pid, standby := process(), made("n2")

	c.setLeases("n1", true)
	c.awaitMode("edge", api.LeaseModeLease, "")

	c.editConfig("ctl", func(s *config.Config) { s.Leases, s.SettleTime = false, config.Default().SettleTime })
	if why := c.awaitMode("edge", api.LeaseModeLease, api.CodeControllerUnsupported).Reason; why.ChangeAt.Sub(why.Since) != 2*time.Minute {
		t.Errorf("the reason %+v does not say when the mode changes", why)
	}
	c.editConfig("ctl", func(s *config.Config) { s.SettleTime = api.Duration(time.Second) })
	kept := c.awaitMode("edge", api.LeaseModeLegacy, api.CodeControllerUnsupported).RetainedHolders
	if !slices.Equal(kept, []api.Retained{{HolderNodeID: "n3", Confirmed: true}}) {
		t.Errorf("the retained holders are %+v", kept)
	}
	// With no lease it needs no voter.
	c.must(c.Partition([]string{"n1", "n2"}, []string{"n3", "edge", "ctl"}))
	time.Sleep(outlast)
	c.awaitAnswers(load, "n3")
	c.must(c.SetFaults())

	c.setLeases("ctl", true)
	c.awaitMode("edge", api.LeaseModeLease, "")
	if now := made("n2"); now != standby {
		t.Errorf("the standby was\n%s\nand is\n%s", standby, now)
	}

	c.incumbent("disable", "web")
	c.awaitMode("edge", api.LeaseModeLegacy, api.CodeDisabled)
	c.awaitPlacement("edge", "web", "n1", api.PlacementAbsent)
	c.awaitPlacement("edge", "web", "n2", api.PlacementAbsent)
	c.incumbent("start", "web")
	c.awaitMode("edge", api.LeaseModeLease, "")
	c.awaitAnswers(load, "n3")

	c.failedNoRequest(load)
	last := c.awaitCopy("web", 0)
	if now := process(); now != pid || last.Instance != run.Instance {
		t.Errorf("the process was\n%s%v\nand is\n%s%v", pid, run, now, last)
	}
	want := []string{"bootstrapping", "lease", "closing", "legacy", "bootstrapping", "lease", "closing", "legacy", "bootstrapping", "lease"}
	if got := c.modeChanges(); !slices.Equal(got, want) {
		t.Errorf("the modes were %v", got)
	}

	// Back under a lease, it is fenced again.
	c.stopService("ctl", lab.ServiceDaemon)
	c.must(c.host("n3").Isolate())
	c.AwaitTakeover(last)
}

func TestTwoHostsNeedAWitnessAndThenSurviveAnyOneLoss(t *testing.T) {
	c := start(t,
		lab.HostSpec{Name: "ctl", Runtime: lab.Containerd, Roles: []string{"controller", "relay", "runner"}, Config: quickSettling},
		lab.HostSpec{Name: "n2", Runtime: lab.Containerd, Roles: []string{"runner"}},
		lab.HostSpec{Name: "witness", Roles: []string{"relay"}, Unjoined: true},
		lab.HostSpec{Name: "edge", Roles: []string{"ingress"}},
		lab.HostSpec{Name: "client"})
	out := c.apply(policy("web", webRoute, "candidates: [n2, ctl]"), "--wait")
	if !strings.Contains(out, "a witness is needed") || !strings.Contains(out, "incumbent join TOKEN --roles relay") {
		t.Errorf("apply does not say how to add a witness:\n%s", out)
	}
	run := c.awaitCopy("web", 0)

	// With no third vote, only the operator can know that a silent host is off.
	c.refusesCommand("n2 is connected", "confirm-down", run.Node, "--it-is-off")
	c.must(c.host("n2").Kill())
	c.awaitStatus("edge", "web", "the remedy", func(s api.PolicyStatus) bool {
		r := s.Lease.Reason
		return r != nil && r.Code == api.CodeInsufficientVoters && strings.Contains(r.Message, "confirm-down n2")
	})
	c.staysDown("web", time.Second)
	ctl := c.api("ctl")
	labtest.Await(t, "n2 to be heard no more", func() error {
		_, err := ctl.ConfirmDown(t.Context(), "n2")
		return err
	})
	c.AwaitTakeover(run)
	load := c.load("http://edge/")
	c.must(c.host("n2").Boot(c.ctx()))
	c.must(c.host("witness").Join(c.ctx()))

	lease := c.awaitMode("n2", api.LeaseModeLease, "")
	if lease.Witness == nil || lease.Witness.NodeID != "witness" || lease.VoterMargin != (api.VoterMargin{Voters: 3, Reachable: 3, Required: 2, Margin: 1}) {
		t.Fatalf("the witness is %+v, and the margin %+v", lease.Witness, lease.VoterMargin)
	}
	c.AwaitRun("the copy's first token", func(r trace.Run) bool { return r.Token == lease.Holders[0].Token })
	run = c.awaitCopy("web", 0)

	c.must(c.host("witness").Kill())
	c.Keeps(run, outlast)
	if s := c.status("n2", "web"); s.Lease.VoterMargin.Margin != 0 || !hasReason(s.Warnings, api.CodeMarginExhausted, "witness") {
		t.Errorf("without the witness the margin is %+v, and the warnings %+v", s.Lease.VoterMargin, s.Warnings)
	}
	c.failedNoRequest(load)
	c.must(c.host("witness").Boot(c.ctx()))

	load = c.load("http://edge/")
	for range 2 {
		lost := run.Node
		c.awaitStatus(lost, "web", "every voter and the standby", func(s api.PolicyStatus) bool { return s.Lease.VoterMargin.Margin == 1 && s.Settled })
		c.must(c.host(lost).Kill())
		run = c.AwaitTakeover(run)
		c.awaitAnswers(load, run.Node)
		c.must(c.host(lost).Boot(c.ctx()))
		c.awaitPlacement(run.Node, "web", lost, api.PlacementStandby)
	}
	t.Log(load.Stop())
}
