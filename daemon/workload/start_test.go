package workload_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// heldAt begins a call, which a stand-in for runc holds back at one of its
// commands, deep inside the runtime.
func (n *node) heldAt(command string, call func(*workload.Manager) error) (result <-chan error, letGo func()) {
	t := n.t
	hold, reached := filepath.Join(n.dir, "hold"), filepath.Join(n.dir, "reached")
	labtest.Must(t, unix.Mkfifo(hold, 0o600))
	runc, err := exec.LookPath("runc")
	labtest.Must(t, err)
	slow, real := filepath.Join(n.dir, "slow-runc"), filepath.Join(n.dir, "runc")
	n.run("cp", runc, real)
	script := fmt.Sprintf("#!/bin/sh\ncase \" $* \" in *\" %s \"*) setsid -w sh -c 'touch %s; cat %s; exec \"$0\" \"$@\"' %[4]s \"$@\"; exit;; esac\nexec %[4]s \"$@\"\n", command, reached, hold, real)
	labtest.Must(t, os.WriteFile(slow, []byte(script), 0o755))
	labtest.Must(t, unix.Mount(slow, runc, "", unix.MS_BIND, ""))
	defer func() { _ = unix.Unmount(runc, unix.MNT_DETACH) }()

	returned, manager := make(chan error, 1), n.Manager
	go func() { returned <- call(manager) }()
	labtest.Await(t, "the call to reach runc", func() error { _, err := os.Stat(reached); return err })
	return returned, func() { labtest.Must(t, os.WriteFile(hold, nil, 0)) }
}

func (n *node) startHeldAt(command string, m *cluster.Manifest) (result <-chan error, letGo func()) {
	n.prepare(m)
	n.arm()
	return n.heldAt(command, func(manager *workload.Manager) error { return manager.Start(n.ctx, n.name) })
}

// A daemon that exits just after a handover is in the middle of deleting the
// stopped task. Docker does that by itself.
func TestAClearUpThatARestartCutShortIsFinished(t *testing.T) {
	labtest.InHost(t, lab.Containerd, func(t *testing.T) {
		n := newNode(t, lab.Containerd)
		m := n.manifest(api.Policy{})
		n.start(m).next(agent.Ready)
		n.seal()
		prepared, letGo := n.heldAt("delete", func(manager *workload.Manager) error { return manager.Prepare(n.ctx, m, nil) })
		n.restart()
		<-prepared
		letGo()
		labtest.Await(t, "the task to go", func() error {
			if task := n.run("ctr", "--namespace", "incumbent", "tasks", "list", "--quiet"); task != "" {
				return errors.New(task)
			}
			return nil
		})
		n.prepare(m)
		labtest.Await(t, "the shim to exit", noShim)
		n.start(m).next(agent.Ready)
	})
}

func shims() (pids []string) {
	names, _ := filepath.Glob("/proc/[0-9]*/comm")
	for _, file := range names {
		if name, _ := os.ReadFile(file); string(name) == "containerd-shim\n" {
			pids = append(pids, filepath.Base(filepath.Dir(file)))
		}
	}
	return pids
}

func noShim() error {
	if pids := shims(); len(pids) > 0 {
		return fmt.Errorf("%v are shims", pids)
	}
	return nil
}

// With no probe, only the kernel can tell runc's waiting process from the workload.
func startCutShortIsNoCopy(t *testing.T, n *node) {
	m := n.manifest(api.Policy{})
	started, letGo := n.startHeldAt("start", m)
	if found := n.restart(); !found.Running {
		t.Fatalf("the placement was found as %+v", found)
	}
	<-started
	func() {
		defer letGo()
		contains(t, n.watch(m).next(agent.Exited), "was starting")
		n.seal()
	}()

	// A start that had run its program, and only its note was missing, is kept.
	labtest.Await(t, "a standby again", func() error { return n.Prepare(n.ctx, m, nil) })
	n.start(m).next(agent.Ready)
	n.outlive(0)
	notes, _ := filepath.Glob("/run/incumbent/*/" + n.name + "/started")
	if len(notes) != 1 {
		t.Fatalf("the notes are %v", notes)
	}
	labtest.Must(t, os.Remove(notes[0]))
	n.restart()
	n.watch(m).next(agent.Ready)
}
