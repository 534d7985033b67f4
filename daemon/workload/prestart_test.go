package workload_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

func TestAPrestart(t *testing.T) {
	labtest.InHost(t, lab.Containerd, func(t *testing.T) {
		for name, test := range map[string]func(*testing.T, *node){
			"runs nothing until it has a lease": prestartedWaitsForALease,
			"is undone when no lease comes":     prestartedIsUndone,
			"is done again if it was killed":    prestartedIsKilled,
			"lets nothing else through":         prestartedBesideAStray,
			"is no copy to the next daemon":     prestartedAcrossARestart,
			"keeps the order of a project":      prestartedProject,
			"leaves a copy that is running be":  prestartedTooLate,
			"gives way to a change of settings": prestartedThenPrepared,
		} {
			t.Run(name, func(t *testing.T) { test(t, newNode(t, lab.Containerd)) })
		}
	})
}

// prestart returns the process that waits in the cgroup.
func (n *node) prestart(m *cluster.Manifest) (pid string) {
	n.t.Helper()
	n.prepare(m)
	manager, ctx := n.Manager, n.ctx
	n.prestarts.Go(func() { _ = manager.Prestart(ctx, n.name, deadline.Now().Add(time.Hour)) })
	labtest.Await(n.t, "the runtime to reach the cgroup", func() error {
		if pids := n.pids(); len(pids) > 0 {
			pid = pids[0]
			return nil
		}
		return os.ErrNotExist
	})
	return pid
}

// finishPrestart starts the copy with no Prepare, which would undo the prestart.
func (n *node) finishPrestart(m *cluster.Manifest) {
	n.t.Helper()
	n.arm()
	labtest.Must(n.t, n.Start(n.ctx, n.name))
	n.watch(m).next(agent.Ready)
}

func prestartedWaitsForALease(t *testing.T, n *node) {
	m := n.manifest(api.Policy{})
	labtest.Await(t, "earlier shims to exit", noShim)
	pid := n.prestart(m)
	shim := shims()
	time.Sleep(500 * time.Millisecond)
	if pids, runs := n.pids(), n.trace(); !slices.Equal(pids, []string{pid}) || len(runs) > 0 {
		t.Fatalf("with no lease, %s became %v and ran %v", pid, pids, runs)
	}
	n.finishPrestart(m)
	n.outlive(0)
	if now := shims(); len(now) != 1 || !slices.Contains(shim, now[0]) {
		t.Errorf("the start was done again: the shim %v became %v", shim, now)
	}
	if runs := n.trace(); len(runs) != 1 || runs[0].Token != uint64(n.token) {
		t.Errorf("with token %d: %v", n.token, runs)
	}
}

func prestartedIsUndone(t *testing.T, n *node) {
	m := n.manifest(api.Policy{})
	n.prepare(m)
	for _, allowance := range []time.Duration{0, 500 * time.Millisecond} {
		labtest.Must(t, n.Prestart(n.ctx, n.name, deadline.Now().Add(allowance)))
		labtest.Await(t, "the shim to exit", noShim)
		if pids, runs := n.pids(), n.trace(); len(pids)+len(runs) > 0 {
			t.Fatalf("%v are left, and %v ran", pids, runs)
		}
	}
	n.finishPrestart(m)
}

// A watchdog of an earlier release does this.
func prestartedIsKilled(_ *testing.T, n *node) {
	m := n.manifest(api.Policy{})
	n.run("kill", "-KILL", n.prestart(m))
	n.finishPrestart(m)
}

func prestartedBesideAStray(t *testing.T, n *node) {
	m := n.manifest(api.Policy{})
	n.prestart(m)
	stray, dir := exec.Command("sleep", "1000"), filepath.Join("/sys/fs/cgroup", gate.Parent(n.name), "stray")
	labtest.Must(t, errors.Join(stray.Start(), os.Mkdir(dir, 0o755)))
	go func() { _ = stray.Wait() }()
	labtest.Must(t, os.WriteFile(dir+"/cgroup.procs", fmt.Append(nil, stray.Process.Pid), 0))
	n.finishPrestart(m)
	if slices.Contains(n.pids(), fmt.Sprint(stray.Process.Pid)) {
		t.Fatal("the stray process was let run")
	}
}

func prestartedAcrossARestart(t *testing.T, n *node) {
	m := n.manifest(api.Policy{})
	n.prestart(m)
	if found := n.restart(); found.Running {
		t.Fatalf("the placement was found as %+v", found)
	}
	if record, err := deadline.ReadRecord(deadline.DefaultPaths, n.name); record.PrestartUntil == 0 {
		t.Fatalf("the daemon that was closing ended the prestart: %v", err)
	}
	n.prepare(m)
	labtest.Await(t, "the shim to exit", noShim)
	n.finishPrestart(m)
}

func prestartedProject(t *testing.T, n *node) {
	m := n.project(n.service("back"), n.service("front", api.Dependency{Service: "back", When: api.WhenStarted}))
	n.prestart(m)
	time.Sleep(300 * time.Millisecond)
	if pids := n.pids(); len(pids) != 1 {
		t.Fatalf("%v wait in the cgroup", pids)
	}
	n.finishPrestart(m)
}

func prestartedTooLate(t *testing.T, n *node) {
	n.start(n.manifest(api.Policy{})).next(agent.Ready)
	labtest.Must(t, n.Prestart(n.ctx, n.name, deadline.Now()))
	n.outlive(50 * time.Millisecond)
}

func prestartedThenPrepared(_ *testing.T, n *node) {
	n.prestart(n.manifest(api.Policy{}))
	n.start(n.manifest(api.Policy{Env: map[string]string{"A": "b"}})).next(agent.Ready)
}
