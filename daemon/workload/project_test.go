package workload_test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// service writes its trace and takes its orders in a folder of its own.
func (n *node) service(name string, after ...api.Dependency) api.Service {
	labtest.Must(n.t, os.MkdirAll(n.dir+"/"+name, 0o777))
	return api.Service{
		Name: name, Image: labtest.Image, Network: api.NetworkBridge, Joins: []api.Join{{Network: "default"}}, DependsOn: after,
		Mounts: []api.Mount{{Kind: api.MountBind, Source: n.dir + "/" + name, Target: "/lab"}},
	}
}

func (n *node) project(services ...api.Service) *cluster.Manifest {
	return n.manifest(api.Policy{
		Compose: "compose.yaml", Project: &api.Project{Services: services, Networks: []api.Network{{Name: "default"}}},
		Routes: []api.Route{{Listen: "80", Port: testapp.HTTPPort, Service: "front"}},
		// A check that never passes then gives its cause before the test gives up.
		Ready: &api.Probe{StartTimeout: api.Duration(labtest.Patience / 3)},
	})
}

func (n *node) traceOf(service string) trace.Trace {
	n.t.Helper()
	runs, err := (&trace.Reader{Dir: n.dir + "/" + service}).Read()
	labtest.Must(n.t, err)
	return runs
}

func healthy(argv ...string) *api.HealthCheck {
	return &api.HealthCheck{Test: append([]string{"CMD"}, argv...), Interval: api.Duration(time.Second)}
}

func projectStartsAndStopsInOrder(t *testing.T, n *node) {
	db := n.service("db")
	db.Health, db.Joins[0].Aliases = healthy(execCheck...), []string{"database"}
	db.Mounts = append(db.Mounts, api.Mount{Kind: api.MountVolume, Source: "app_data", Target: "/data"}, api.Mount{Kind: api.MountTmpfs, Target: "/scratch"})
	db.Files = []api.File{{Target: "/etc/db.conf", Content: []byte("carried along"), Mode: 0o444}}
	// This one succeeds only if it finds the database by its alias, and healthy.
	migrate := n.service("migrate", api.Dependency{Service: "db", When: api.WhenHealthy})
	migrate.Command = []string{"/workload", "get", "http://database:8080/healthz"}
	front := n.service("front", api.Dependency{Service: "migrate", When: api.WhenCompleted})
	front.Health, front.StopGrace = healthy("/workload", "get", "http://db:8080/"), api.Duration(300*time.Millisecond)
	once := n.service("once")
	once.Command = []string{"/workload", "exit", "0"}
	m := n.project(db, migrate, front, once)

	labtest.Must(t, testapp.Unhealthy.Give(n.dir+"/db", "n1"))
	labtest.Must(t, testapp.IgnoreSIGTERM.Give(n.dir+"/front", "n1"))
	n.prepare(m)
	n.arm()
	started := make(chan error, 1)
	go func() { started <- n.Start(n.ctx, n.name) }()
	labtest.Await(t, "the database to run for a while", func() error {
		if runs := n.traceOf("db"); len(runs) == 0 || runs[0].Last.Sub(runs[0].First) < time.Second {
			return os.ErrNotExist
		}
		return nil
	})
	healthyAt := time.Now()
	labtest.Must(t, testapp.Unhealthy.Withdraw(n.dir+"/db", "n1"))
	labtest.Must(t, <-started)
	n.restart()
	w := n.watch(m)
	w.next(agent.Ready)
	if first := n.traceOf("front")[0].First; first.Before(healthyAt) {
		t.Errorf("the front started %v before the database was healthy", healthyAt.Sub(first))
	}
	if !slices.ContainsFunc(n.pids(), func(pid string) bool {
		text, _ := os.ReadFile("/proc/" + pid + "/root/etc/db.conf")
		mounts, _ := os.ReadFile("/proc/" + pid + "/mounts")
		return string(text) == "carried along" && strings.Contains(string(mounts), " /data ") && strings.Contains(string(mounts), " /scratch tmpfs")
	}) {
		t.Error("no container has the file, the volume and the tmpfs")
	}

	labtest.Must(t, n.Terminate(n.ctx, n.name))
	if front, db := n.traceOf("front")[0].Last, n.traceOf("db")[0].Last; db.Before(front) {
		t.Errorf("the database stopped %v before the front", front.Sub(db))
	}
	n.seal()
	w.none()
	text, err := n.Logs(n.ctx, n.name, 10)
	labtest.Must(t, err)
	contains(t, string(text), "db | workload started", "front | workload ignored SIGTERM")
}

func crashedServiceIsRestarted(t *testing.T, n *node) {
	w := n.start(n.project(n.service("worker"), n.service("front")))
	w.next(agent.Ready)
	first := n.identity(n.address("front"))

	labtest.Must(t, testapp.Crash.Give(n.dir+"/worker", "n1"))
	labtest.Await(t, "the worker's restart", func() error {
		if runs := n.traceOf("worker"); len(runs) != 2 {
			return fmt.Errorf("its runs:\n%s", runs)
		}
		return nil
	})
	w.none()
	if crash := n.output(output.Query{Previous: true, Last: 9}); crash.Failure == nil || *crash.Failure.Exit != (api.Exit{Service: "worker", Status: testapp.CrashCode}) {
		t.Errorf("the last failure is %+v", crash.Failure)
	} else {
		contains(t, string(crash.Text()), "worker | workload: crashing")
	}
	if now := n.identity(n.address("front")); now != first {
		t.Fatalf("the worker's crash made the front %+v", now)
	}

	_, _ = fetch(http.MethodPost, n.address("front"), "/crash")
	w.next(agent.Unready)
	w.next(agent.Ready)
	if now := n.identity(n.address("front")); now.Token != first.Token || now.Instance == first.Instance {
		t.Fatalf("the front %+v became %+v", first, now)
	}

	labtest.Must(t, testapp.CrashAtStart.Give(n.dir+"/worker", "n1"))
	labtest.Must(t, testapp.Crash.Give(n.dir+"/worker", "n1"))
	contains(t, w.next(agent.Exited), "worker exited", "after 3 restarts")
}

func failedDependencyFailsTheStart(t *testing.T, n *node) {
	for when, cause := range map[string]string{api.WhenCompleted: "status 3", api.WhenHealthy: "exited before it was healthy"} {
		first := n.service("first")
		first.Command, first.Health = []string{"/workload", "exit", "3"}, healthy(execCheck...)
		n.prepare(n.project(first, n.service("front", api.Dependency{Service: "first", When: when})))
		n.arm()
		failsWith(t, n.Start(n.ctx, n.name), "first", cause)
		n.seal()
	}
	if runs := n.traceOf("front"); len(runs) > 0 {
		t.Errorf("the front ran:\n%s", runs)
	}
}
