package workload_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
)

// conformance is what both runtimes must do alike.
var conformance = []struct {
	name string
	test func(*testing.T, *node)
}{
	{"a standby runs only under a lease", standbyRunsOnlyUnderALease},
	{"settings reach the copy", settingsReachTheCopy},
	{"preparing again changes nothing", preparingAgainChangesNothing},
	{"bridge and published ports", bridgeAndPublishedPorts},
	{"a crash is reported", crashIsReported},
	{"output outlives a rotation and a rollback", outputOutlivesRotationAndRollback},
	{"the image's stop signal, health check and volumes", imageSignalAndHealth},
	{"never ready is unhealthy", neverReadyIsUnhealthy},
	{"a hung runtime changes nothing", hungRuntimeChangesNothing},
	{"a late start never runs", lateStartNeverRuns},
	{"a start that a restart cut short is no copy", startCutShortIsNoCopy},
	{"a standby started by hand never runs", standbyStartedByHand},
	{"after a reboot nothing starts", afterARebootNothingStarts},
	{"the runtime comes back", runtimeComesBack},
	{"local images are pinned by id", localImagesArePinnedByID},
	{"a private registry", privateRegistry},
	{"a volume carries every place", volumeCarriesEveryPlace},
	{"an image's VOLUME does not hide the disk", imageVolumeDoesNotHideTheDisk},
	{"a slow pull goes on between questions", slowPullGoesOn},
	{"a project starts and stops in order", projectStartsAndStopsInOrder},
	{"a crashed service is restarted", crashedServiceIsRestarted},
	{"a failed dependency fails the start", failedDependencyFailsTheStart},
}

func TestConformance(t *testing.T) {
	for _, runtime := range []lab.Runtime{lab.Containerd, lab.Docker} {
		t.Run(string(runtime), func(t *testing.T) {
			labtest.InHost(t, runtime, func(t *testing.T) {
				for _, c := range conformance {
					t.Run(c.name, func(t *testing.T) { c.test(t, newNode(t, runtime)) })
				}
				if runtime == lab.Containerd { // Any host will do.
					t.Run("the journal is followed", func(t *testing.T) { journalIsFollowedAcrossItsRotation(t, newNode(t, runtime)) })
				}
			})
		})
	}
}

func standbyRunsOnlyUnderALease(t *testing.T, n *node) {
	m := n.manifest(api.Policy{Routes: []api.Route{{Listen: "80", Port: testapp.HTTPPort}}})
	n.prepare(m)
	if err := n.Start(n.ctx, n.name); !errors.Is(err, gate.ErrNoLease) {
		t.Fatalf("a start with no lease gave %v", err)
	}
	if runs := n.trace(); len(runs) > 0 {
		t.Fatalf("a standby ran:\n%s", runs)
	}
	for range 3 {
		w := n.start(m)
		w.next(agent.Ready)
		id := n.identity(n.address(""))
		if want := (testapp.Identity{Policy: n.name, Slot: 2, Node: "n1", Token: uint64(n.token), Instance: id.Instance}); id != want {
			t.Fatalf("the copy is %+v, want %+v", id, want)
		}
		n.arm()
		labtest.Must(t, n.Publish(n.name))
		labtest.Await(t, "the new token", func() error {
			if id := n.identity(n.address("")); id.Token != uint64(n.token) {
				return fmt.Errorf("it has %d", id.Token)
			}
			return nil
		})
		labtest.Must(t, n.Terminate(n.ctx, n.name))
		n.seal()
		<-w.over
		w.none()
	}
	labtest.Must(t, n.trace().Check())
	labtest.Await(t, "the last line of the log", func() error {
		if text, err := n.Logs(n.ctx, n.name, 1); string(text) != "workload stopped by SIGTERM\n" {
			return fmt.Errorf("%q, %w", text, err)
		}
		return nil
	})
}

func settingsReachTheCopy(t *testing.T, n *node) {
	conf := t.TempDir()
	labtest.Must(t, os.WriteFile(filepath.Join(conf, "a"), []byte("mounted"), 0o644))
	n.secrets = map[string]string{"db-url": "postgres://u:p w$x\n@db"}
	policy := api.Policy{
		Command: []string{"/workload", "--port", "8080"}, Env: map[string]string{"MODE": "a b=c"}, Secrets: map[string]string{"DB": "db-url"},
		Mounts: []string{conf + ":/conf:ro"}, User: "1234:5678", WorkingDir: "/conf", Memory: 256 << 20, CPUs: 1, Ready: httpProbe,
	}
	n.start(n.manifest(policy)).next(agent.Ready)
	for variable, want := range map[string]string{"MODE": "a b=c", "DB": n.secrets["db-url"], "INCUMBENT_NODE": "n1", "INCUMBENT_POLICY": n.name} {
		if got := n.get(n.address(""), "/env/"+variable); got != want {
			t.Errorf("%s is %q, want %q", variable, got, want)
		}
	}
	if id := n.identity(n.address("")); id.Token != uint64(n.token) {
		t.Errorf("a copy that is not root read the token %d", id.Token)
	}
	proc := "/proc/" + n.firstPID()
	contains(t, n.run("cat", proc+"/status", proc+"/cwd/a"), "Uid:\t1234", "Gid:\t5678", "Seccomp:\t2", "mounted")
	for _, file := range []string{"/conf/a", "/run/incumbent/lease.json"} {
		if err := os.WriteFile(proc+"/root"+file, nil, 0); !errors.Is(err, syscall.EROFS) {
			t.Errorf("writing %s gave %v", file, err)
		}
	}
	if n.capable(unix.CAP_NET_RAW) || n.capable(unix.CAP_NET_ADMIN) || !n.capable(unix.CAP_CHOWN) {
		t.Error("the copy lacks the usual capabilities, or has others")
	}
	if out, _ := exec.Command("grep", "-rl", "postgres://", "/run/incumbent", "/var/lib/incumbent").Output(); len(out) > 0 {
		t.Errorf("the secret is in %s", out)
	}
	n.seal()
	policy.Capabilities = []string{"NET_RAW"}
	n.start(n.manifest(policy)).next(agent.Ready)
	if !n.capable(unix.CAP_NET_RAW) {
		t.Error("the copy lacks the capability that it asked for")
	}
	n.seal()
	policy.Mounts = []string{"/no/such/folder:/conf"}
	failsWith(t, n.Prepare(n.ctx, n.manifest(policy), n.secrets), "/no/such/folder", "every candidate")
	failsWith(t, n.Prepare(n.ctx, n.manifest(policy), nil), "secret db-url")
}

func (n *node) capable(capability int) bool {
	_, rest, _ := strings.Cut(n.run("cat", "/proc/"+n.firstPID()+"/status"), "CapBnd:\t")
	mask, err := strconv.ParseUint(rest[:16], 16, 64)
	labtest.Must(n.t, err)
	return mask&(1<<capability) != 0
}

func preparingAgainChangesNothing(t *testing.T, n *node) {
	m := n.manifest(api.Policy{Ready: httpProbe})
	n.prepare(m)
	made := n.containers()
	n.prepare(m)
	if found := n.restart(); found.Workload != m.Workload || found.Running {
		t.Fatalf("the standby was found as %+v", found)
	}
	n.start(m).next(agent.Ready)
	first := n.identity(n.address(""))
	n.prepare(m)
	changed := n.manifest(api.Policy{Ready: httpProbe, Env: map[string]string{"NEW": "yes"}})
	for _, err := range []error{n.Prepare(n.ctx, changed, nil), n.Remove(n.ctx, n.name)} {
		if !errors.Is(err, workload.ErrRunning) {
			t.Errorf("changing a placement that serves gave %v", err)
		}
	}
	if now := n.identity(n.address("")); now != first {
		t.Fatalf("the copy became %+v", now)
	}
	n.seal()
	n.prepare(m)
	if now := n.containers(); now != made {
		t.Fatalf("the containers %s became %s", made, now)
	}
	n.start(changed).next(agent.Ready)
	if now := n.containers(); now == made || strings.Contains(now, "\n") || n.get(n.address(""), "/env/NEW") != "yes" {
		t.Fatalf("a new workload left the containers %s", now)
	}
}

func bridgeAndPublishedPorts(t *testing.T, n *node) {
	m := n.manifest(api.Policy{Network: api.NetworkBridge, Ports: []string{"18080:8080"}, Ready: httpProbe})
	for range 2 {
		n.start(m).next(agent.Ready)
		if strings.HasPrefix(n.address(""), "127.") {
			t.Fatalf("a bridged copy is at %s", n.address(""))
		}
		if direct, published := n.identity(n.address("")), n.identity("n1:18080"); direct != published {
			t.Fatalf("the port leads to %+v, not %+v", published, direct)
		}
		if _, err := fetch(http.MethodGet, "127.0.0.1:8080", "/"); err == nil {
			t.Fatal("a bridged copy listens on the host")
		}
		before := n.address("")
		n.restart()
		if after := n.address(""); after != before {
			t.Fatalf("a restarted daemon has the copy at %s, not %s", after, before)
		}
		n.seal()
	}
	labtest.Must(t, n.Remove(n.ctx, n.name))
	if rules := n.run("iptables-save"); strings.Contains(rules, "18080") {
		t.Errorf("the published port is left:\n%s", rules)
	}
}

func crashIsReported(t *testing.T, n *node) {
	m := n.manifest(api.Policy{Ready: httpProbe})
	w := n.start(m)
	w.next(agent.Ready)
	labtest.Must(t, testapp.Crash.Give(n.dir, "n1"))
	contains(t, w.next(agent.Exited), "exited")
	n.seal()

	labtest.Must(t, testapp.CrashAtStart.Give(n.dir, "n1"))
	n.start(m).next(agent.Exited)
	n.seal()

	n.prepare(n.manifest(api.Policy{Command: []string{"/missing"}}))
	n.arm()
	failsWith(t, n.Start(n.ctx, n.name), "its program cannot be run: no such file")
}

func imageSignalAndHealth(t *testing.T, n *node) {
	spec := n.variant("lab.invalid/checked:1", v1.Config{
		Entrypoint: []string{"/workload"}, StopSignal: "SIGQUIT", Volumes: map[string]struct{}{"/data": {}, "/lab/": {}},
		Healthcheck: &v1.HealthConfig{Test: append([]string{"CMD"}, execCheck...), Interval: 20 * time.Millisecond, Retries: 2},
	})
	n.load(spec)
	w := n.start(n.manifest(api.Policy{Image: spec.Tag}))
	w.next(agent.Ready)
	contains(t, n.run("cat", "/proc/"+n.firstPID()+"/mounts"), " /data ")
	labtest.Must(t, testapp.Unhealthy.Give(n.dir, "n1"))
	contains(t, w.next(agent.Unhealthy), "2 times in a row", "exit status 1")
	labtest.Must(t, testapp.Unhealthy.Withdraw(n.dir, "n1"))
	w.next(agent.Ready)
	labtest.Must(t, n.Terminate(n.ctx, n.name))
	labtest.Await(t, "Go's report of the signal", func() error {
		if text, err := n.Logs(n.ctx, n.name, 0); !strings.Contains(string(text), "SIGQUIT") {
			return fmt.Errorf("%q, %w", text, err)
		}
		return nil
	})
}

func neverReadyIsUnhealthy(t *testing.T, n *node) {
	labtest.Must(t, testapp.SlowHealth.Give(n.dir, "n1"))
	labtest.Must(t, testapp.IgnoreSIGTERM.Give(n.dir, "n1"))
	ready := quickProbe(api.Probe{Exec: execCheck, Timeout: api.Duration(time.Second), StartTimeout: api.Duration(time.Second)})
	w := n.start(n.manifest(api.Policy{Ready: ready}))
	contains(t, w.next(agent.Unhealthy), "did not pass within 1s")

	impatient, cancel := context.WithTimeout(n.ctx, 200*time.Millisecond)
	defer cancel()
	if err := n.Terminate(impatient, n.name); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("stopping a copy that ignores SIGTERM gave %v", err)
	}
	n.outlive(0)
	n.seal()
	if pids := n.pids(); len(pids) > 0 {
		t.Fatalf("%v outlived the seal", pids)
	}
}
