// Package workload carries out the agent's commands on one node. A [Placement]
// owns what is the same whatever runs: the fence, the lease, the floating
// address, the seal and the files that outlive the daemon. What runs is behind
// [Workload].
//
// It decides nothing about leases, and knows no container runtime. Whatever ends
// a copy goes through the cgroup.
package workload

import (
	"context"
	"net/netip"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/lease"
)

// Kind is a host's means of running one kind of workload.
type Kind interface {
	// Installed reports whether the host has the kind's software, working or not. It only looks for files.
	Installed() bool
	// Check says why the host cannot run this kind now, and what to do. It is cheap.
	Check(ctx context.Context) error
	// New touches nothing.
	New(p *Placement) Workload
	// Close leaves every copy running.
	Close() error
}

// Tracer is a Kind that can tell its placements from the files that they leave on the host.
type Tracer interface {
	HasTraces(policy string) bool
}

// Workload is what one placement runs. Every process of it must start below
// gate.Parent, where the placement can end it with no help. Of Admit, Prepare,
// Remove, Adopt, [Copy.Prestart] and [Copy.Start], one runs at a time.
type Workload interface {
	// NewRecord returns an empty record, for an earlier daemon's to be read into.
	// A Workload is only ever given records that it made.
	NewRecord() Record
	// Admit says why the manifest cannot run on this host. It changes nothing.
	Admit(ctx context.Context, m *cluster.Manifest) error
	// Prepare makes all that a start needs, and starts nothing. The fence is closed
	// and empty. Called again for the same m.Workload, it makes only what has gone missing.
	Prepare(ctx context.Context, m *cluster.Manifest, secrets map[string]string) (Record, error)
	// NewCopy touches nothing.
	NewCopy(r Record) Copy
	// Output lists the services' logs. They last until Prepare for another workload, or Remove.
	Output(ctx context.Context, r Record) ([]output.Stream, error)
	// Remove undoes Prepare, and keeps users' data. The fence is closed and empty.
	Remove(ctx context.Context) error
}

// Copy is one run of a workload. It begins with Start or Resume, and the
// placement's seal ends it. The contexts of Start and Watch end when a stop begins.
type Copy interface {
	// Prestart may call gate.Fence.Prestart, and begin the work of Start, which then waits in the
	// closed cgroup. The channel is closed once that has finished or failed, and is nil if none was begun.
	Prestart(until lease.Time) (<-chan struct{}, error)
	// Start is called with the fence open and the floating address held. Its
	// error wraps agent.ErrNothingStarted if it is sure that nothing has run.
	Start(ctx context.Context) error
	// Resume takes up what is running already.
	Resume() error
	// Watch reports how the copy is doing, one call at a time, until ctx ends. It may repeat itself.
	Watch(ctx context.Context, policy *api.Policy, from Progress, report func(agent.Observation, string))
	// Address is where a service listens, which is a loopback address on the host's
	// network. An empty name is the first. It never blocks.
	Address(service string) (netip.Addr, error)
	// Terminate asks the copy to exit, and waits for that.
	Terminate(ctx context.Context) error
}

// Adopter is a Workload that can take over an original: a copy that ran before its policy did.
type Adopter interface {
	// HoldAdopted keeps the original's data from ending with it.
	HoldAdopted(ctx context.Context, m *cluster.Manifest) error
	// Adopt calls fence for the manifest's original, and returns its record.
	// That is nil if the original has stopped.
	Adopt(ctx context.Context, m *cluster.Manifest, fence func(id, cgroup string) error) (Record, error)
	// Retire removes an original and keeps its data.
	Retire(ctx context.Context, id string) error
}

// Progress is how far a copy had come, perhaps under an earlier daemon.
type Progress struct{ Started, Ready bool }
