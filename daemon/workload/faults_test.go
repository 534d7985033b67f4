package workload_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

func hungRuntimeChangesNothing(t *testing.T, n *node) {
	// One failure would do, and every check needs the runtime.
	ready := quickProbe(api.Probe{Exec: execCheck, Timeout: api.Duration(time.Second), FailureThreshold: 1})
	m := n.manifest(api.Policy{Network: api.NetworkBridge, Ready: ready})
	w := n.start(m)
	w.next(agent.Ready)
	first := n.identity(n.address(""))
	for _, engine := range n.engines() {
		labtest.Signal(t, engine, syscall.SIGSTOP)
	}
	// This is several times what the pipes hold, and blocks unless someone empties them.
	output, err := os.OpenFile("/proc/"+n.firstPID()+"/fd/1", os.O_WRONLY, 0)
	labtest.Must(t, err)
	labtest.Must(t, output.SetWriteDeadline(time.Now().Add(labtest.Patience/2)))
	for range 12 << 10 {
		_, err := fmt.Fprintf(output, "%1023s\n", "noise")
		labtest.Must(t, err)
	}
	labtest.Must(t, output.Close())
	n.outlive(4 * time.Second)
	w.none()

	if found := n.restart(); !found.Running || found.Lease.Token != n.token || found.Workload != m.Workload {
		t.Fatalf("the copy was found as %+v", found)
	}
	w = n.watch(m)
	w.next(agent.Ready)
	if now := n.identity(n.address("")); now != first {
		t.Fatalf("the copy became %+v", now)
	}
	labtest.Must(t, n.Terminate(n.ctx, n.name))
	n.seal()
	w.none()
}

func lateStartNeverRuns(t *testing.T, n *node) {
	m := n.manifest(api.Policy{Ready: httpProbe})
	started, letGo := n.startHeldAt("create", m)
	// Stopped, the runtime cannot act on the start's being given up.
	for _, engine := range n.engines() {
		labtest.Signal(t, engine, syscall.SIGSTOP)
	}
	n.seal()
	if err := <-started; err == nil {
		t.Fatal("a start that was overtaken by its seal succeeded")
	}
	letGo()
	n.awaitCaught()
	for _, engine := range n.engines() {
		labtest.Signal(t, engine, syscall.SIGCONT)
	}
	n.servesOnlyOnceLeased(m.Policy)
}

// awaitCaught waits until something has entered the sealed cgroup and waits there.
func (n *node) awaitCaught() {
	n.t.Helper()
	labtest.Await(n.t, "the start to be caught", func() error {
		if events := n.run("cat", "/sys/fs/cgroup"+gate.Parent(n.name)+"/cgroup.events"); events != "populated 1\nfrozen 1" {
			return errors.New(events)
		}
		return nil
	})
}

func (n *node) servesOnlyOnceLeased(p api.Policy) {
	n.t.Helper()
	p.Mounts = nil
	m := n.manifest(p)
	labtest.Await(n.t, "a standby again", func() error { return n.Prepare(n.ctx, m, nil) })
	if runs := n.trace(); len(runs) > 0 {
		n.t.Fatalf("it ran with no lease:\n%s", runs)
	}
	n.start(m).next(agent.Ready)
	if runs := n.trace(); len(runs) != 1 {
		n.t.Fatalf("the copies were:\n%s", runs)
	}
}

func standbyStartedByHand(t *testing.T, n *node) {
	m := n.manifest(api.Policy{Ready: httpProbe})
	n.prepare(m)
	id := strings.Fields(n.containers())[0]
	start := exec.CommandContext(n.ctx, "ctr", "-n", "incumbent", "tasks", "start", "-d", "--null-io", id)
	if n.runtime == lab.Docker {
		start = exec.CommandContext(n.ctx, "docker", "start", id)
	}
	labtest.Must(t, start.Start())
	n.awaitCaught()
	n.servesOnlyOnceLeased(m.Policy)
	if start.Wait() == nil {
		t.Error("the start by hand succeeded")
	}
}

func afterARebootNothingStarts(t *testing.T, n *node) {
	m := n.manifest(api.Policy{Network: api.NetworkBridge, Ready: httpProbe})
	n.start(m).next(agent.Ready)
	made := n.containers()
	n.seal()
	n.run("sh", "-c", "rm -r /run/incumbent/* /sys/fs/bpf/incumbent; ip -all netns delete; ip link delete incumbent0; true")
	if found := n.restart(); found != (workload.Found{Found: agent.Found{Policy: n.name}}) {
		t.Fatalf("the placement was found as %+v", found)
	}
	if err := n.Start(n.ctx, n.name); !errors.Is(err, workload.ErrNotPrepared) {
		t.Fatalf("a start gave %v", err)
	}
	n.prepare(m)
	if now := n.containers(); now != made || len(n.pids()) > 0 {
		t.Fatalf("the containers %s became %s, with the processes %v", made, now, n.pids())
	}
	n.start(m).next(agent.Ready)
}

func runtimeComesBack(t *testing.T, n *node) {
	m := n.manifest(api.Policy{Ready: httpProbe})
	n.prepare(m)
	labtest.Must(t, n.Check(n.ctx))
	for _, engine := range slices.Backward(n.engines()) {
		labtest.Signal(t, engine, syscall.SIGSTOP)
		labtest.Await(t, "the check to name "+string(engine), func() error {
			impatient, cancel := context.WithTimeout(n.ctx, 100*time.Millisecond)
			defer cancel()
			if err := n.Check(impatient); err == nil || !strings.HasPrefix(err.Error(), string(engine)+" does not answer") {
				return fmt.Errorf("it gave %w", err)
			}
			return nil
		})
		labtest.Signal(t, engine, syscall.SIGCONT)
	}
	killed := lab.LocalPID(n.engines()[0])
	labtest.Signal(t, n.engines()[0], syscall.SIGKILL)
	labtest.Await(t, "another process", func() error {
		if pid := lab.LocalPID(n.engines()[0]); pid == 0 || pid == killed {
			return os.ErrNotExist
		}
		return nil
	})
	labtest.Await(t, "the runtime", func() error { return n.Check(n.ctx) })
	n.start(m).next(agent.Ready)
}
