package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/client"
	"github.com/incumbent-ha/incumbent/lab/image"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// awaitHandoff waits until a node's new copy answers in place of the old one,
// and returns it with the gap between the two.
func (c *cluster) awaitHandoff(load *client.Load, old trace.Run, to string) (trace.Run, time.Duration) {
	c.t.Helper()
	next := c.AwaitSuccessor(old)
	if next.Node != to || next.Token <= old.Token {
		c.t.Fatalf("the slot was meant for %s, with a higher token:\n%v\n%v", to, old, next)
	}
	c.awaitAnswers(load, to)
	c.awaitIdle()
	return next, c.Trace().Where(func(r trace.Run) bool { return r.Instance == old.Instance || r.Instance == next.Instance }).Gap()
}

func (c *cluster) awaitIdle() {
	c.t.Helper()
	c.awaitOperations("every operation to end", func(ops []api.Operation) bool {
		return !slices.ContainsFunc(ops, func(op api.Operation) bool { return !op.Finished() })
	})
}

func (c *cluster) awaitOperations(what string, wanted func([]api.Operation) bool) []api.Operation {
	c.t.Helper()
	node := c.api("ctl")
	return poll(c, what, wanted, func(ctx context.Context) ([]api.Operation, error) { return node.Operations(ctx, api.OperationQuery{}) })
}

// refusesCommand checks a command's answer, and that it left no operation and no event.
func (c *cluster) refusesCommand(words string, args ...string) {
	c.t.Helper()
	records := func() string { return c.incumbent("ops", "--json") + c.incumbent("events", "--json") }
	before := records()
	c.refused("ctl", "", append([]string{"incumbent"}, args...), words)
	if after := records(); after != before {
		c.t.Errorf("%v changed\n%s\nto\n%s", args, before, after)
	}
}

func TestPlannedMovesAreHandoffs(t *testing.T) {
	c := start(t)
	const order = "candidates: [n1, n2, n3]"
	c.serve(webRoute, order)
	c.incumbent("move", "web", "--to", "n1")
	run, load := c.awaitCopy("web", 0), c.load("http://edge/")
	before := len(c.takeoverEvents("ctl", 0))
	var want []string
	step := func(what, to string, do func()) {
		t.Helper()
		want = append(want, fmt.Sprintf("%s %s>%s", api.EventLeaseHandoff, run.Node, to))
		began := time.Now()
		do()
		var gap time.Duration
		run, gap = c.awaitHandoff(load, run, to)
		t.Logf("%s: gap %v; %v", what, gap.Round(time.Millisecond), load.Results().Since(began))
	}
	step("move", "n3", func() { c.incumbent("move", "web", "--to", "n3") })
	step("restart", "n3", func() { c.incumbent("restart", "web") })
	step("drain", "n1", func() { c.incumbent("drain", "n3") })

	c.refusesCommand("did you mean n3", "move", "web", "--to", "m3")
	c.refusesCommand("undrain n3", "move", "web", "--to", "n3")
	c.refusesCommand("without a majority", "drain", "n1")
	c.incumbent("undrain", "n3")

	step("change of order", "n2", func() { c.apply(policy("web", webRoute, "candidates: [n2, n1, n3]", "failbackAfter: 1s")) })
	step("drain", "n1", func() { c.incumbent("drain", "n2") })
	step("failback", "n2", func() { c.incumbent("undrain", "n2") })
	c.failedNoRequest(load)

	var got []string
	for _, e := range c.takeoverEvents("ctl", before+len(want))[before:] {
		got = append(got, fmt.Sprintf("%s %s>%s", e.Type, e.FromNodeID, e.NodeID))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the audit log has %q, want %q", got, want)
	}

	c.apply(policy("web", webRoute, "candidates: [n2, n1, n3]", "stopTimeout: 1m"), "--wait")
	c.incumbent("stop", "web")
	c.AwaitGone(run)
	c.staysDown("web", time.Second)
	c.incumbent("start", "web")
	if next := c.AwaitSuccessor(run); next.Node != run.Node || c.status("n3", "web").Lease.Mode != api.LeaseModeLease {
		t.Errorf("after a stop and a start, %v runs with the status %+v", next, c.status("n3", "web").Lease)
	}
	c.moveWhileBusy()
}

// moveWhileBusy holds a move up with a copy that will not stop, and meanwhile
// tries other operations and kills the controller.
func (c *cluster) moveWhileBusy() {
	first := c.awaitCopy("web", 0)
	to, other := c.runners(first.Node)[0], c.runners(first.Node)[1]
	c.order(first.Node, testapp.IgnoreSIGTERM)
	c.incumbent("move", "web", "--to", to, "--no-wait")
	c.awaitPlacement("ctl", "web", first.Node, api.PlacementStopping)
	c.refusesCommand("is busy", "restart", "web")
	c.refusesCommand("is busy", "move", "web", "--to", other)
	c.must(c.host("ctl").RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
	c.refused("ctl", policy("web", "env: {A: b}"), []string{"incumbent", "apply", "-f", "-"}, "is busy")
	c.Keeps(first, outlast) // nothing starts before the old copy has stopped

	c.order(first.Node, testapp.Crash)
	second := c.AwaitTakeover(first)
	c.awaitIdle()
	var ops []api.Operation
	c.must(json.Unmarshal([]byte(c.incumbent("ops", "--json")), &ops))
	ops = slices.DeleteFunc(ops, func(op api.Operation) bool { return op.Kind != api.OperationMove })
	if last := ops[len(ops)-1]; second.Node != to || last.NodeID != to || last.State != api.OperationDone {
		c.t.Errorf("%v runs after %+v", second, last)
	}

	c.setLeases(other, false)
	c.awaitExcluded(other, api.CodeDaemonOutdated)
	c.refusesCommand(string(api.CodeDaemonOutdated), "move", "web", "--to", other)
}

// loadVersion gives the runners another image of the workload, and returns its name.
func (c *cluster) loadVersion(version string, command ...string) string {
	c.t.Helper()
	spec := image.Workload(labtest.Programs(c.t, "workload")["workload"])
	spec.Tag, spec.Config.Env = "lab.invalid/workload:"+version, []string{"VERSION=" + version}
	spec.Config.Cmd = append(spec.Config.Cmd, command...)
	archive := filepath.Join(c.t.TempDir(), "image.tar")
	c.must(spec.Save(archive))
	c.must(c.Load(c.ctx(), archive))
	return spec.Tag
}

func TestScalingRolloutRollbackAndRepair(t *testing.T) {
	c := start(t)
	// A standby is pruned now, so that the rest of the test passes the time until its repair.
	c.apply(policy("idle", "command: [/workload, --port, '0']", "candidates: [n1, n2]"), "--wait")
	pruned := map[string]string{"n1": "n2", "n2": "n1"}[c.awaitCopy("idle", 0).Node]
	standby := c.containers(pruned)[0]
	c.run(pruned, "ctr", "--namespace", "incumbent", "containers", "rm", standby)

	file := func(tag string, replicas int) string {
		text := policy("web", webRoute, "mode: replicated", fmt.Sprint("replicas: ", replicas), "ready: {http: /healthz, port: 8080}")
		return strings.Replace(text, labtest.Image, tag, 1)
	}
	running := func(want int) trace.Trace {
		t.Helper()
		c.awaitStatus("ctl", "web", fmt.Sprint(want, " copies"), func(s api.PolicyStatus) bool { return s.Ready == want && len(s.Lease.Holders) == want })
		var runs trace.Trace
		for slot := range want {
			runs = append(runs, c.awaitCopy("web", slot))
		}
		return runs
	}
	c.apply(file(labtest.Image, 1), "--wait")
	first, load := running(1)[0], c.load("http://edge/")
	c.apply(file(labtest.Image, 3), "--wait")
	three := running(3)
	c.apply(file(labtest.Image, 2), "--wait")
	c.AwaitGone(three[2])
	c.Keeps(first, 0)
	c.Keeps(three[1], 0)

	good := c.loadVersion("2")
	if out := c.apply(file(good, 2), "--wait"); !strings.Contains(out, "1 of 2 done") {
		t.Errorf("the rollout showed no progress:\n%s", out)
	}
	second := running(2)
	c.AwaitGone(three[0])
	c.AwaitGone(three[1])

	// This version runs, and never opens the port that its probe asks.
	bad := strings.Replace(file(c.loadVersion("3", "--port", "0"), 2), "/healthz", "/healthz, startTimeout: 300ms", 1)
	c.refused("ctl", bad, []string{"incumbent", "apply", "--wait", "-f", "-"}, "rolled back")
	running(2)
	if got := c.status("n1", "web").Workload; got != good {
		t.Errorf("after the rollback the image is %s", got)
	}
	c.Keeps(second[1], 0) // the bad version was tried on one replica only
	for _, run := range running(2) {
		if got := c.run("client", "curl", "-sS", "http://"+run.Node+":8080/env/VERSION"); strings.TrimSpace(got) != "2" {
			t.Errorf("%s runs version %q", run.Node, got)
		}
	}
	c.failedNoRequest(load)

	labtest.Await(t, "the pruned standby to be made again", func() error {
		if got := c.containers(pruned); !slices.ContainsFunc(got, func(id string) bool { return strings.Contains(id, "idle") }) {
			return fmt.Errorf("%s has %v, and had %s", pruned, got, standby)
		}
		return nil
	})
}
