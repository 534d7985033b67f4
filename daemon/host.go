package daemon

import (
	"context"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/daemon/workload/container"
	"github.com/incumbent-ha/incumbent/daemon/workload/kept"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// fences is what a runner uses of [gate.Host].
type fences interface {
	Paths() deadline.Paths
	Watchdog() deadline.Watchdog
	KernelKill() error
	Drops() map[string]gate.Drops
}

// placements is what a runner uses of [workload.Manager].
type placements interface {
	Check(ctx context.Context) error
	Recover() ([]workload.Found, error)
	Resolve(ctx context.Context, image string, login container.Login) (cluster.Pin, error)
	Inspect(ctx context.Context, name string) (container.Inspection, error)
	Look(ctx context.Context, kind, source string) (cluster.Finding, error)
	ImageVolumes(ctx context.Context, image string, pin cluster.Pin, login container.Login) (paths []string, done bool, err error)
	Kept() *kept.Store
	Prepare(ctx context.Context, m *cluster.Manifest, secrets map[string]string) error
	ImageContent(ctx context.Context, m *cluster.Manifest, place api.Place, scratch string, use func(path string) error) error
	Arm(policy string, l lease.Lease) error
	Prestart(ctx context.Context, policy string, until lease.Time) error
	Start(ctx context.Context, policy string) error
	Watch(ctx context.Context, policy *api.Policy, report func(workload.Condition, string))
	Publish(policy string) error
	Addresses(policy, service string, port int) ([]string, error)
	Logs(ctx context.Context, policy string, lines int) ([]byte, error)
	Terminate(ctx context.Context, policy string) error
	AbandonAdoption(policy string)
	Seal(ctx context.Context, policy string) error
	Remove(ctx context.Context, policy string) error
}

// hostOpener opens the parts of a runner that touch the kernel and the runtime.
type hostOpener func(*runner) (fences, placements, error)

func openHost(r *runner) (fences, placements, error) {
	n, d := r.node, r.node.daemon
	host, err := gate.Open(d.Paths)
	if err != nil {
		return nil, nil, err
	}
	manager, err := workload.New(workload.Options{
		Node: n.config.Name, Self: n.self, Runtime: n.config.Runtime, Socket: n.config.Socket(),
		StateDir: d.StateDir, RunDir: d.Paths.Run, Gate: host, Log: n.log, MountPoint: r.disks.MountPoint,
	})
	if err == nil {
		d.tasks.Go(func() { n.followData(d.life, manager) })
	}
	return host, manager, err
}
