package daemon

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/daemon/workload/ports"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// TestMain lets the test binary play a runner that has no containers.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "runner" {
		os.Exit(m.Run())
	}
	dir := os.Args[2]
	o := Options{
		ConfigPath: filepath.Join(dir, "config.yaml"), StateDir: filepath.Join(dir, "state"),
		Paths: gate.Paths{Run: filepath.Join(dir, "run")}, Log: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	err := run(context.Background(), o, func(r *runner) error {
		r.gate, r.placements, r.containers = noFences{paths: deadline.Paths{Run: o.Paths.Run}}, noContainers{}, noContainers{}
		return nil
	})
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// noFences has a watchdog that is always healthy.
type noFences struct {
	fences
	paths deadline.Paths
}

func (f noFences) Paths() deadline.Paths { return f.paths }
func (noFences) KernelKill() error       { return nil }
func (noFences) Watchdog() deadline.Watchdog {
	return deadline.Watchdog{At: deadline.Now(), Healthy: true}
}

// noContainers has copies that take no time, and prints each start and stop.
type noContainers struct {
	placements
	containerHost
}

func (noContainers) Installed(cluster.WorkloadKind) bool                                 { return true }
func (noContainers) Exit(string) *api.Exit                                               { return nil }
func (noContainers) DropOutput(string)                                                   {}
func (noContainers) Keeps(cluster.WorkloadKind) bool                                     { return false }
func (noContainers) Check(context.Context, cluster.WorkloadKind) error                   { return nil }
func (noContainers) Recover() ([]workload.Found, error)                                  { return nil, nil }
func (noContainers) Prepare(context.Context, *cluster.Manifest, map[string]string) error { return nil }
func (noContainers) Arm(string, lease.Lease) error                                       { return nil }
func (noContainers) Publish(string) error                                                { return nil }
func (noContainers) Prestart(context.Context, string, lease.Time) error                  { return nil }
func (noContainers) Terminate(context.Context, string) error                             { return nil }
func (noContainers) Remove(context.Context, string) error                                { return nil }

func (noContainers) CheckPorts(map[*cluster.Manifest][]api.HostPort) map[string]ports.Finding {
	return nil
}

func (noContainers) Resolve(_ context.Context, q cluster.ImageQuery) (cluster.Resolution, error) {
	return cluster.Resolution{Pin: cluster.Pin{ID: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(q.Name)))}}, nil
}

func (noContainers) Look(context.Context, string, string) (cluster.Finding, error) {
	return cluster.Finding{}, nil
}

func (noContainers) ImageVolumes(context.Context, cluster.ImageQuery) ([]string, bool, error) {
	return nil, true, nil
}

func (noContainers) Start(_ context.Context, policy string) error {
	_, err := fmt.Println("start", policy)
	return err
}

func (noContainers) Seal(_ context.Context, policy string) error {
	_, err := fmt.Println("stop", policy)
	return err
}

func (noContainers) Watch(_ context.Context, _ *api.Policy, report func(agent.Observation, string)) {
	report(agent.Ready, "")
}
