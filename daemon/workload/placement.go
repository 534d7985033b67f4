package workload

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/address"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Placement is one policy on this node. What it exports is all that its [Workload] may use.
type Placement struct {
	Files
	node     *Manager
	log      *slog.Logger
	floating *address.Floating

	// turn is held by Prepare, Prestart, Start and Remove, which may wait for the
	// workload. Arm and Seal never take it, and so the fields below it are atomic.
	turn chan struct{}
	// prestarted is nil unless a prestart may be waiting in the cgroup. It needs the turn.
	prestarted *prestart

	// chosen is set whenever prepared or unfenced is.
	chosen atomic.Pointer[choice]
	// fence is nil only while nothing can start.
	fence atomic.Pointer[gate.Fence]
	// prepared is nil unless a copy could start from it.
	prepared atomic.Pointer[prepared]
	// run is set before the fence opens, and cleared only once the cgroup was seen empty.
	run atomic.Pointer[run]
	// unfenced names an original that serves as the copy and has yet to be adopted.
	unfenced atomic.Pointer[string]

	// publishing keeps an older token from being written over a newer.
	publishing sync.Mutex
	// routing is held while the addressCommand has its cgroup.
	routing sync.Mutex

	keeper keeper
}

type choice struct {
	kind     cluster.WorkloadKind
	workload Workload
}

// prepared is a record, with the workload that made it.
type prepared struct {
	*Common
	record   Record
	workload Workload
}

// ErrNotPrepared is a command for a placement that has nothing to start yet.
var ErrNotPrepared = errors.New("the placement is not prepared")

// choose gives the placement a workload, unless it has one.
func (p *Placement) choose(kind cluster.WorkloadKind) error {
	if p.chosen.Load() != nil {
		return nil
	}
	k, known := p.node.kinds[kind]
	if !known {
		return fmt.Errorf("this release cannot run a workload of the kind %q", kind)
	}
	p.chosen.Store(&choice{kind, k.New(p)})
	return nil
}

// workload returns nil if none is chosen.
func (p *Placement) workload() Workload {
	if c := p.chosen.Load(); c != nil {
		return c.workload
	}
	return nil
}

// Fence returns the placement's fence.
func (p *Placement) Fence() *gate.Fence { return p.fence.Load() }

func (p *Placement) ensureFence() (*gate.Fence, error) {
	f, err := p.node.Gate.Ensure(p.Policy)
	if err == nil {
		p.fence.Store(f)
	}
	return f, err
}

func (p *Placement) takeTurn(ctx context.Context) (done func(), err error) {
	select {
	case p.turn <- struct{}{}:
		return func() { <-p.turn }, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("an earlier call to the workload has not returned: %w", context.Cause(ctx))
	}
}

// Arm puts a lease in force. It makes only BPF calls, and waits for no other method.
func (m *Manager) Arm(policy string, l lease.Lease) error {
	f := m.placement(policy).Fence()
	if f == nil {
		return ErrNotPrepared
	}
	return f.Arm(l)
}

// FollowAddresses mends the floating addresses that are held here, and returns, by policy, why clients cannot reach one.
func (m *Manager) FollowAddresses(look address.Look) map[string]error {
	m.mu.Lock()
	placements := maps.Clone(m.placements)
	m.mu.Unlock()
	faults := map[string]error{}
	for policy, p := range placements {
		if err := p.floating.Follow(look); err != nil {
			faults[policy] = err
		}
	}
	return faults
}

// leaseFile is /run/incumbent/lease.json as a copy reads it.
type leaseFile struct {
	Version int          `json:"version"`
	Policy  string       `json:"policy"`
	Slot    int          `json:"slot"`
	Node    string       `json:"node"`
	Token   lease.Ballot `json:"token"`
}

// Publish tells a copy the slot and token of the lease that was last armed.
func (m *Manager) Publish(policy string) error {
	p := m.placement(policy)
	p.publishing.Lock()
	defer p.publishing.Unlock()
	f := p.Fence()
	if f == nil {
		return ErrNotPrepared
	}
	l, err := f.Lease()
	if err != nil || l.Deadline == 0 {
		return err
	}
	return replaceJSON(filepath.Join(p.LeaseDir(), "lease.json"), leaseFile{leaseVersion, policy, l.Slot, m.Node, l.Token})
}
