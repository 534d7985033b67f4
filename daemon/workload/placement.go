// Package workload carries out the agent's commands on one node. It joins the
// container runtime to the fence, and watches the copies that run.
//
// It decides nothing about leases. Whatever ends a copy, or learns that it has
// ended, goes through the cgroup and needs no runtime.
package workload

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/incumbent-ha/incumbent/daemon/workload/container"
	"github.com/incumbent-ha/incumbent/daemon/workload/kept"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/address"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Options describe the node.
type Options struct {
	// Node is its name, as copies are told it.
	Node string
	Self lease.Holder
	// Runtime is container.Containerd or container.Docker. Socket may be empty.
	Runtime, Socket string
	// StateDir and RunDir are the daemon's: /var/lib/incumbent and /run/incumbent.
	StateDir, RunDir string
	Gate             *gate.Host
	Log              *slog.Logger
	// MountPoint makes the folder on which a policy's volume will be mounted.
	MountPoint func(policy string) (string, error)
}

// Manager has a node's placements. Its methods may be called concurrently, and
// all but Arm and Addresses may block until their context ends.
type Manager struct {
	Options
	runtime container.Runtime
	kept    *kept.Store
	cgroups cgroup.Dir
	// life ends with Close.
	life  context.Context
	close context.CancelFunc

	mu         sync.Mutex
	placements map[string]*placement
	// surveys has a *survey for each imageQuestion whose answer nobody has taken.
	surveys sync.Map
}

// placement is one policy on this node.
type placement struct {
	*Manager
	policy string
	// turn is held by Prepare, Prestart, Start and Remove, which all need the runtime. It guards staged.
	turn       chan struct{}
	prestarted *prestart

	floating *address.Floating

	fence  atomic.Pointer[gate.Fence]
	record atomic.Pointer[record]
	run    atomic.Pointer[run]
	// unfenced is a container that serves as the copy and has yet to be adopted.
	unfenced atomic.Pointer[string]
	// publishing keeps an older token from being written over a newer.
	publishing sync.Mutex
}

// ErrNotPrepared is a command for a placement that has no containers yet.
var ErrNotPrepared = errors.New("the placement is not prepared")

// New succeeds with the runtime down, and touches no placement.
func New(o Options) (*Manager, error) {
	cgroups, err := cgroup.Mount()
	if err != nil {
		return nil, err
	}
	if o.Log == nil {
		o.Log = slog.Default()
	}
	folders := container.In(o.Socket, o.StateDir, o.RunDir)
	if err := container.MoveData(folders); err != nil {
		o.Log.Warn("users' data is inside the state folder; do not delete that", "error", err)
	}
	runtime, err := container.Open(o.Runtime, folders)
	if err != nil {
		return nil, err
	}
	m := &Manager{Options: o, runtime: runtime, kept: kept.Open(folders.DataDir, runtime), cgroups: cgroups, placements: map[string]*placement{}}
	m.life, m.close = context.WithCancel(context.Background())
	return m, nil
}

// Close ends the watches and leaves every copy running.
func (m *Manager) Close() error {
	m.close()
	return m.runtime.Close()
}

func (m *Manager) placement(policy string) *placement {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.placements[policy]
	if p == nil {
		p = &placement{Manager: m, policy: policy, turn: make(chan struct{}, 1)}
		p.floating = address.New(m.life, m.Gate.Paths(), policy, m.Log)
		m.placements[policy] = p
	}
	return p
}

func (p *placement) takeTurn(ctx context.Context) (done func(), err error) {
	select {
	case p.turn <- struct{}{}:
		return func() { <-p.turn }, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("an earlier call to %s has not returned: %w", p.Runtime, context.Cause(ctx))
	}
}

// Arm puts a lease in force. It makes only BPF calls, and waits for no other method.
func (m *Manager) Arm(policy string, l lease.Lease) error {
	f := m.placement(policy).fence.Load()
	if f == nil {
		return ErrNotPrepared
	}
	return f.Arm(l)
}

// Found is a placement that an earlier daemon left.
type Found struct {
	Policy string
	Lease  lease.Lease
	// Workload is empty unless the containers were made ready since the host booted.
	Workload string
	// Running is true if it may have processes.
	Running bool
	// Fault is why a copy that runs cannot be looked after, or nil.
	Fault error
}

// Recover lists the placements on the host, with no call to the runtime. The
// error names those that it could not read; the others are still returned.
func (m *Manager) Recover() ([]Found, error) {
	fences, err := m.Gate.List()
	var all []Found
	for _, f := range fences {
		found, foundErr := m.placement(f.Policy()).recover(f)
		all, err = append(all, found), errors.Join(err, foundErr)
	}
	claims, listErr := os.ReadDir(m.claimsDir())
	if !os.IsNotExist(listErr) {
		err = errors.Join(err, listErr)
	}
	for _, claim := range claims {
		policy, ok := claimOf(claim.Name())
		if !ok {
			continue
		}
		i := slices.IndexFunc(all, func(f Found) bool { return f.Policy == policy })
		if i < 0 {
			i, all = len(all), append(all, Found{Policy: policy})
		}
		stray, claimErr := m.placement(policy).recoverOriginal()
		all[i].Running, err = all[i].Running || stray, errors.Join(err, claimErr)
	}
	return all, err
}

func (p *placement) recover(f *gate.Fence) (Found, error) {
	p.fence.Store(f)
	l, leaseErr := f.Lease()
	populated, cgroupErr := f.Populated()
	found := Found{Policy: p.policy, Lease: l, Running: populated || cgroupErr != nil}
	// With no lease, what waits in the frozen cgroup of a staged start is no copy.
	if l.Deadline == 0 && leaseErr == nil && f.Prestarted() {
		found.Running = false
	}
	if !found.Running {
		p.dropFloating()
	}
	r, err := p.readRecord()
	if r != nil {
		p.record.Store(r)
		found.Workload = r.Workload
		if found.Running {
			err = p.resume(r)
		}
	} else if found.Running && l.Live(deadline.Now()) {
		found.Fault = cmp.Or(err, errors.New("this node has no record of its containers"))
	}
	return found, errors.Join(leaseErr, cgroupErr, err)
}

// Check says why the runtime cannot be used, and what to do. It is cheap.
func (m *Manager) Check(ctx context.Context) error { return m.runtime.Check(ctx) }

// Resolve pins an image: by its id if it was loaded on this host, else by its registry's digest.
func (m *Manager) Resolve(ctx context.Context, image string, login container.Login) (cluster.Pin, error) {
	return m.runtime.Resolve(ctx, image, login)
}

// Inspect describes a running container, or says why it cannot be adopted. The
// error is container.ErrNoSuchContainer if it is not on this host.
func (m *Manager) Inspect(ctx context.Context, name string) (container.Inspection, error) {
	adopter, ok := m.runtime.(container.Adopter)
	if !ok {
		return container.Inspection{}, fmt.Errorf("%w: %s (this node runs %s, and only Docker's are adopted)", container.ErrNoSuchContainer, name, m.Runtime)
	}
	return adopter.Inspect(ctx, name)
}

// HoldAdopted sees to it that the volumes of a container adopted on this node outlive it,
// and that it cannot be started again once it has been fenced.
func (m *Manager) HoldAdopted(ctx context.Context, manifest *cluster.Manifest) error {
	adopter, ok := m.runtime.(container.Adopter)
	if !ok || manifest.Adopted == nil || manifest.Adopted.Node != m.Self.Node {
		return nil
	}
	policy, id := manifest.Policy.Name, manifest.Adopted.ContainerID
	if err := adopter.Hold(ctx, policy, id); err != nil {
		return err
	}
	if c, _ := m.placement(policy).readClaim(); c.Adopted != id {
		return nil
	}
	return adopter.Bar(ctx, policy, id)
}

// Kept is the data on this node's own disk.
func (m *Manager) Kept() *kept.Store { return m.kept }

// Logs returns the last lines of each of a placement's containers. Where there
// are several, each line begins with its service.
func (m *Manager) Logs(ctx context.Context, policy string, lines int) ([]byte, error) {
	r := m.placement(policy).record.Load()
	if r == nil {
		return nil, ErrNotPrepared
	}
	var out []byte
	for _, s := range r.Services {
		text, err := m.runtime.Logs(ctx, s.ID, lines)
		if err != nil {
			return nil, fmt.Errorf("read the log of %s: %w", s.Name, err)
		}
		if len(r.Services) == 1 {
			return text, nil
		}
		for line := range bytes.Lines(text) {
			out = fmt.Appendf(out, "%s | %s\n", s.Name, bytes.TrimSuffix(line, []byte("\n")))
		}
	}
	return out, nil
}
