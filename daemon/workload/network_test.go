package workload_test

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload/ports"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestOtherProgramsOnThePorts(t *testing.T) {
	labtest.InHost(t, lab.Docker, func(t *testing.T) {
		labtest.Must(t, exec.Command("sh", "-ec", `ip link add near type veth peer name far
			ip address add 10.99.0.1/24 dev near; ip link set near up; ip link set far up`).Run())
		for name, test := range map[string]func(*testing.T, *node){
			"on a running copy's":             strangersOnARunningCopysPorts,
			"before the copy listens":         strangerBeforeTheCopyListens,
			"beside its floating address":     strangerBesideTheFloatingAddress,
			"on a published one":              strangerOnAPublishedPort,
			"an original is no other program": originalIsNoStranger,
		} {
			t.Run(name, func(t *testing.T) { test(t, newNode(t, lab.Docker)) })
		}
	})
}

// stranger runs the test workload outside any copy, and returns once it listens on its last port.
func (n *node) stranger(args ...string) (stop func()) {
	n.t.Helper()
	cmd := exec.Command("workload", append([]string{"--name", "stranger", "--dir", "/nowhere"}, args...)...)
	labtest.Must(n.t, cmd.Start())
	stop = sync.OnceFunc(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	n.t.Cleanup(stop)
	labtest.Await(n.t, "the stranger to listen", func() error {
		if out := n.run("ss", "-Hulpn"); !strings.Contains(out, fmt.Sprintf("pid=%d,", cmd.Process.Pid)) {
			return errors.New(out)
		}
		return nil
	})
	return stop
}

func (n *node) checkPorts(m *cluster.Manifest, severity cluster.Severity, words string) ports.Finding {
	n.t.Helper()
	f := n.CheckPorts(map[*cluster.Manifest][]api.HostPort{m: m.Policy.HostPorts()})[n.name]
	if f.Severity != severity || !strings.Contains(fmt.Sprint(f.Err), words) {
		n.t.Fatalf("the check found %+v, want severity %d with %q", f, severity, words)
	}
	return f
}

// portLeadsTo requires these addresses of a port, and an error if there are none.
func (n *node) portLeadsTo(port int, want ...string) {
	n.t.Helper()
	if got, err := n.Addresses(n.name, "", port); !slices.Equal(got, want) || (err == nil) != (len(want) > 0) {
		n.t.Fatalf("port %d leads to %v, %v; want %v", port, got, err, want)
	}
}

func (w *news) losesPort(words string) {
	w.t.Helper()
	if detail := w.next(agent.Unhealthy); !strings.Contains(detail, words) {
		w.t.Fatalf("the copy is unhealthy with %q, want %q", detail, words)
	}
}

var webRoutes = []api.Route{{Listen: "80", Port: testapp.HTTPPort}, {Listen: "7", Port: testapp.EchoPort, Protocol: api.ProtocolUDP}}

func strangersOnARunningCopysPorts(t *testing.T, n *node) {
	// A port that is only closed is not to be what makes it unhealthy.
	m := n.manifest(api.Policy{Command: []string{"/workload", "--share"}, Routes: webRoutes, Ready: &api.Probe{FailureThreshold: 1000}})
	n.start(m).next(agent.Ready)
	n.restart()
	w := n.watch(m)
	w.next(agent.Ready)
	n.checkPorts(m, 0, "")
	n.portLeadsTo(8080, "127.0.0.1:8080")
	n.portLeadsTo(8081, "127.0.0.1:8081")
	recovers := func(stop func()) {
		t.Helper()
		n.portLeadsTo(8080)
		stop()
		n.checkPorts(m, 0, "")
		w.next(agent.Ready)
	}

	stop := n.stranger("--share", "--bind", "10.99.0.1")
	n.checkPorts(m, 0, "")
	n.portLeadsTo(8080, "127.0.0.1:8080")
	stop()

	// The first client finds it, by TCP or by UDP, before any check has.
	stop = n.stranger("--share", "--bind", "127.0.0.1")
	n.portLeadsTo(8080)
	w.losesPort("TCP port 8080 at 127.0.0.1")
	recovers(stop)
	stop = n.stranger("--share", "--bind", "127.0.0.1")
	n.portLeadsTo(8081)
	w.losesPort("port 808")
	recovers(stop)

	stop = n.stranger("--share")
	n.checkPorts(m, cluster.Harmful, `the program "workload" has TCP port 8080,`)
	w.losesPort("TCP port 8080")
	recovers(stop)

	_, err := fetch(http.MethodPost, "127.0.0.1:8080", "/close")
	labtest.Must(t, err)
	n.portLeadsTo(8080)
	w.none()
	n.stranger("--share", "--port", "8079")
	n.portLeadsTo(8080)
	w.losesPort("TCP port 8080")
	n.seal()
	n.checkPorts(m, cluster.Blocking, "TCP port 8080")
}

// The copy's own check passes, so nothing else would keep its floating address shut.
func strangerBeforeTheCopyListens(_ *testing.T, n *node) {
	n.stranger()
	n.start(n.manifest(api.Policy{
		Command: []string{"/workload", "--port", "0"}, Address: floatingIP + "/24", Routes: webRoutes[1:],
	})).losesPort("UDP port 8081")
}

func strangerBesideTheFloatingAddress(t *testing.T, n *node) {
	m := n.manifest(api.Policy{Command: []string{"/workload", "--bind", floatingIP}, Address: floatingIP + "/24", Routes: webRoutes, Ready: httpProbe})
	n.stranger("--bind", "127.0.0.1")
	if !n.checkPorts(m, cluster.Doubtful, "bind only "+floatingIP).NeedsHabit {
		t.Error("the doubt is not one that a habit could end")
	}
	w := n.start(m)
	w.next(agent.Ready)
	n.checkPorts(m, 0, "")
	n.portLeadsTo(8080, floatingIP+":8080")
	n.portLeadsTo(8081, floatingIP+":8081")
	w.none()
	habit := n.Habit(n.name)
	n.seal()
	n.checkPorts(m, 0, "")

	n.restart()
	n.checkPorts(m, cluster.Doubtful, "")
	n.Learn(m, habit)
	n.checkPorts(m, 0, "")
}

func strangerOnAPublishedPort(t *testing.T, n *node) {
	m := n.manifest(api.Policy{Ports: []string{"18080:8080"}, Ready: httpProbe})
	stop := n.stranger("--port", "18080")
	n.checkPorts(m, cluster.Blocking, "TCP port 18080")
	stop()

	n.start(m).next(agent.Ready)
	for began := time.Now(); time.Since(began) < ports.ProxyLinger+200*time.Millisecond; time.Sleep(100 * time.Millisecond) {
		n.checkPorts(m, 0, "")
	}
	other := &cluster.Manifest{Policy: api.Policy{Name: "other", Image: "any", Ready: &api.Probe{TCP: 18080}}}
	f := n.CheckPorts(map[*cluster.Manifest][]api.HostPort{other: other.Policy.HostPorts()})["other"]
	if f.Severity != cluster.Blocking || !strings.Contains(f.Err.Error(), "the copy of policy "+n.name) {
		t.Errorf("for another policy the check found %+v", f)
	}
	n.checkPorts(m, 0, "")
	n.seal()
	n.checkPorts(m, 0, "")
}

func originalIsNoStranger(t *testing.T, n *node) {
	n.run("docker", "run", "-d", "--name", "old", "--network", "host", labtest.Image)
	labtest.Await(t, "the original", func() error { _, err := fetch(http.MethodGet, "127.0.0.1:8080", "/"); return err })
	m := n.adopting(api.Policy{Ready: httpProbe})
	n.checkPorts(m, 0, "")
	n.prepare(m)
	n.checkPorts(m, 0, "")
	n.start(m).next(agent.Ready)
	n.checkPorts(m, 0, "")
	n.portLeadsTo(8080, "127.0.0.1:8080")
}

func (n *node) adopting(p api.Policy) *cluster.Manifest {
	seen, err := n.Inspect(n.ctx, "old")
	labtest.Must(n.t, err)
	p.Adopt, p.Project = "old", &seen.Project
	m := n.manifest(p)
	m.Adopted = &cluster.Adoption{Node: n.self.Node, ContainerID: seen.ID}
	m.Lease = lease.Config{Mode: lease.ModeLegacy, Assigned: []lease.Assignment{{Holder: n.self}}}
	return m
}
