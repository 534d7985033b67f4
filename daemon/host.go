package daemon

import (
	"context"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/stream"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/daemon/workload/containers"
	"github.com/incumbent-ha/incumbent/daemon/workload/kept"
	"github.com/incumbent-ha/incumbent/daemon/workload/nothing"
	"github.com/incumbent-ha/incumbent/daemon/workload/ports"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/lease"
)

// fences is what a runner uses of [gate.Host].
type fences interface {
	Paths() deadline.Paths
	Watchdog() deadline.Watchdog
	KernelKill() error
	Drops() map[string]gate.Drops
}

// containerHost is what a runner uses of [containers.Host].
type containerHost interface {
	Resolve(ctx context.Context, q cluster.ImageQuery) (cluster.Resolution, error)
	Export(ctx context.Context, want runtimes.Image) (runtimes.Archive, error)
	Import(ctx context.Context, want runtimes.Image, a runtimes.Archive) error
	Inspect(ctx context.Context, name string) (cluster.Inspection, error)
	Look(ctx context.Context, kind, source string) (cluster.Finding, error)
	ImageVolumes(ctx context.Context, q cluster.ImageQuery) (paths []string, done bool, err error)
	ImageContent(ctx context.Context, m *cluster.Manifest, place api.Place, scratch string, use func(path string) error) error
	Kept() *kept.Store
}

// placements is what a runner uses of [workload.Manager].
type placements interface {
	Check(ctx context.Context, kind cluster.WorkloadKind) error
	Installed(kind cluster.WorkloadKind) bool
	Keeps(kind cluster.WorkloadKind) bool
	Recover() ([]workload.Found, error)
	Prepare(ctx context.Context, m *cluster.Manifest, secrets map[string]string) error
	Arm(policy string, l lease.Lease) error
	Prestart(ctx context.Context, policy string, until lease.Time) error
	Start(ctx context.Context, policy string) error
	Watch(ctx context.Context, policy *api.Policy, report func(agent.Observation, string))
	Publish(policy string) error
	Route(ctx context.Context, policy *api.Policy, token lease.Ballot, secrets map[string]string) error
	Addresses(policy, service string, port int) ([]string, error)
	CheckPorts(needs map[*cluster.Manifest][]api.HostPort) map[string]ports.Finding
	Habit(policy string) ports.Habit
	Learn(m *cluster.Manifest, h ports.Habit)
	Logs(ctx context.Context, policy string, lines int) ([]byte, error)
	Output(ctx context.Context, policy string, q output.Query) (output.Page, error)
	Exit(policy string) *api.Exit
	DropOutput(policy string)
	Exec(ctx context.Context, policy string, req api.ExecRequest, stdio stream.Stdio) (int, error)
	Terminate(ctx context.Context, policy string) error
	AbandonAdoption(policy string)
	Seal(ctx context.Context, policy string) error
	Remove(ctx context.Context, policy string) error
}

// hostOpener sets the parts of a runner that touch the kernel and the runtime: all of them, or none.
type hostOpener func(*runner) error

func openHost(r *runner) error {
	n, d := r.node, r.node.daemon
	fences, err := gate.Open(d.Paths)
	if err != nil {
		return err
	}
	o := workload.Options{Node: n.config.Name, Self: n.self, StateDir: d.StateDir, RunDir: d.Paths.Run, Gate: fences, Log: n.log}
	o.DivertsPorts = n.config.Runtime == runtimes.Containerd
	host, err := containers.Open(containers.Options{Options: o, Runtime: n.config.Runtime, Socket: n.config.Socket(), MountPoint: r.disks.MountPoint})
	if err != nil {
		return err
	}
	// A kind that needs software on the host is watched once it is in cluster.Prerequisites.
	r.gate, r.containers, r.placements = fences, host, workload.New(o, workload.Kinds{cluster.Containers: host, cluster.Units: r.units, cluster.Nothing: nothing.Kind{}})
	d.tasks.Go(func() { n.followData(d.life, host) })
	return nil
}
