package workload

import (
	"context"
	"errors"
	"slices"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// adopts reports whether the manifest still has the original as this node's copy.
func (p *Placement) adopts(m *cluster.Manifest) bool {
	self := p.node.Self
	return m.Adopted != nil && m.Adopted.Node == self.Node &&
		// Once a copy has started here, the original has had its run.
		!p.noted(noteStarted) &&
		// Under leases, the slot may have passed on before this node heard of the adoption.
		(m.Lease.Mode == lease.ModeLegacy || m.Lease.Mode == lease.ModeBootstrapping) &&
		// A reboot makes the node another holder, and ends its slot.
		slices.ContainsFunc(m.Lease.Assigned, func(a lease.Assignment) bool { return a.Holder == self })
}

// noteOriginal comes before all that can fail in an adoption. Until that has
// succeeded the copy runs outside the fence, and an empty cgroup proves nothing.
func (p *Placement) noteOriginal(m *cluster.Manifest) error {
	if !p.adopts(m) || p.prepared.Load() != nil {
		return nil
	}
	p.unfenced.Store(&m.Adopted.ContainerID)
	return p.setMarker(Marker{Unfenced: m.Adopted.ContainerID, Holder: p.node.Self})
}

// recoverMarker reports whether an unfenced original may be running with no
// lease. A reboot ends its slot, and its restart policy brings it back.
func (p *Placement) recoverMarker() (bool, error) {
	marker, err := p.mendMarker()
	if err != nil || marker.Unfenced == "" {
		return false, err
	}
	p.unfenced.Store(&marker.Unfenced)
	return marker.Holder != p.node.Self, nil
}

// AbandonAdoption gives up an adoption that has not succeeded, so that deleting its
// policy leaves the user's original as it was. It never blocks.
func (m *Manager) AbandonAdoption(policy string) { m.placement(policy).unfenced.Store(nil) }

// adopt fences the original that the manifest names and returns its record, if that is still the copy.
func (p *Placement) adopt(ctx context.Context, m *cluster.Manifest) (Record, error) {
	adopter, ok := p.workload().(Adopter)
	if !ok || m.Adopted == nil || m.Adopted.Node != p.node.Self.Node {
		// A rollout may have replaced an original that was never fenced.
		return nil, p.retireUnfenced(ctx)
	}
	if err := adopter.HoldAdopted(ctx, m); err != nil {
		return nil, err
	}
	marker, err := p.ReadMarker()
	if err != nil {
		return nil, err
	}
	if p.adopts(m) {
		if r, err := adopter.Adopt(ctx, m, p.fenceOriginal); r != nil || err != nil {
			return r, err
		}
	}
	// Its slot has passed on. One that was fenced is removed after it is sealed, in closeFence.
	if id := m.Adopted.ContainerID; marker.Adopted != id {
		if err := adopter.Retire(ctx, id); err != nil {
			return nil, err
		}
	}
	p.unfenced.Store(nil)
	return nil, nil
}

func (p *Placement) fenceOriginal(id, cgroup string) error {
	if err := errors.Join(p.setMarker(Marker{Adopted: id}), p.makeLeaseDir()); err != nil {
		return err
	}
	f, err := p.node.Gate.Adopt(p.Policy, cgroup)
	if err != nil {
		return err
	}
	p.fence.Store(f)
	p.unfenced.Store(nil)
	return nil
}

func (p *Placement) retireUnfenced(ctx context.Context) error {
	id := p.unfenced.Load()
	if id == nil {
		return nil
	}
	if err := p.retire(ctx, *id); err != nil {
		return err
	}
	p.unfenced.CompareAndSwap(id, nil)
	return nil
}

// forestallRestart removes a dead original before its slot is released, since
// what looked like an exit may be the first half of a `docker restart`. A
// runtime that fails holds up no release: the next Prepare tries again.
func (p *Placement) forestallRestart(ctx context.Context) {
	if r := p.prepared.Load(); r != nil && r.Adopted {
		if err := p.retire(ctx, r.record.Original()); err != nil {
			p.log.Warn("the stopped original is still there; do not start it", "error", err)
		}
	}
}

func (p *Placement) retire(ctx context.Context, id string) error {
	if adopter, ok := p.workload().(Adopter); ok {
		return adopter.Retire(ctx, id)
	}
	return nil
}
