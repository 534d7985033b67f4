package watchdog

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lease"
)

var must = labtest.Must

const (
	socket = "/run/containerd/containerd.sock"
	mount  = cgroup.Dir("/sys/fs/cgroup")
)

// openHost plays a daemon that does nothing unasked, on a kernel with no kill of its own.
func openHost(t *testing.T) *gate.Host {
	t.Helper()
	h, err := gate.Open(gate.Paths{}, gate.WithoutKernelKill())
	must(t, err)
	t.Cleanup(func() { _ = h.Close() })
	return h
}

func after(d time.Duration) lease.Lease {
	return lease.Lease{Deadline: deadline.Now().Add(d), Token: 7}
}

// opened returns a fence that is ready for a start, and is removed with the test.
func opened(t *testing.T, h *gate.Host, policy string) *gate.Fence {
	t.Helper()
	f, err := h.Ensure(policy)
	must(t, err)
	must(t, f.Arm(after(time.Hour)))
	must(t, f.Open(t.Context()))
	t.Cleanup(func() { must(t, deadline.DefaultPaths.Forget(policy)) })
	return f
}

// startWatchdog runs the shipped program, and returns once it has beaten.
func startWatchdog(t *testing.T, h *gate.Host) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("incumbent-watchdog")
	cmd.Stderr = t.Output()
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	awaitBeat(t, h, deadline.Now())
	return cmd
}

func awaitBeat(t *testing.T, h *gate.Host, since lease.Time) {
	t.Helper()
	labtest.Await(t, "a heartbeat", func() error {
		if w := h.Watchdog(); w.At <= since {
			return fmt.Errorf("the last is %+v", w)
		}
		return nil
	})
}

func run(t *testing.T, argv ...string) string {
	t.Helper()
	out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v: %s", argv, err, out)
	}
	return strings.TrimSpace(string(out))
}

// enter moves a new process into a cgroup, as a runtime does.
func enter(t *testing.T, dir cgroup.Dir) cgroup.Dir {
	t.Helper()
	cmd := exec.Command("sleep", "1000")
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Signal(syscall.SIGKILL); _ = cmd.Wait() })
	must(t, os.MkdirAll(string(dir), 0o755))
	must(t, os.WriteFile(string(dir.Join("cgroup.procs")), fmt.Append(nil, cmd.Process.Pid), 0))
	return dir
}

func alive(t *testing.T, dir cgroup.Dir) bool {
	t.Helper()
	populated, err := dir.Populated()
	must(t, err)
	return populated
}

// awaitDead returns a time by which the cgroup was empty.
func awaitDead(t *testing.T, dir cgroup.Dir) lease.Time {
	t.Helper()
	for giveUp := time.Now().Add(labtest.Patience); alive(t, dir); time.Sleep(time.Millisecond) {
		if time.Now().After(giveUp) {
			must(t, errors.New("the copy in "+string(dir)+" was not killed"))
		}
	}
	return deadline.Now()
}

// diesOnTime gives the copy a short lease, and sees it die, but not before that ends.
func diesOnTime(t *testing.T, f *gate.Fence, dir cgroup.Dir) {
	t.Helper()
	if !alive(t, dir) {
		t.Fatalf("nothing runs in %s", dir)
	}
	l := after(300 * time.Millisecond)
	must(t, f.Arm(l))
	late := awaitDead(t, dir).Sub(l.Deadline)
	if late < 0 {
		t.Fatalf("killed %v before the deadline", -late)
	}
	t.Logf("gone %v after the deadline", late)
}
