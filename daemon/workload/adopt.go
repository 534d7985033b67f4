package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload/container"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// adopts reports whether the manifest still has the original container as this node's copy.
func (p *placement) adopts(m *cluster.Manifest) bool {
	return m.Adopted != nil && m.Adopted.Node == p.Self.Node && !p.marked(markStarted) &&
		(m.Lease.Mode == lease.ModeLegacy || m.Lease.Mode == lease.ModeBootstrapping) &&
		slices.ContainsFunc(m.Lease.Assigned, func(a lease.Assignment) bool { return a.Holder == p.Self })
}

// noteOriginal comes before all that can fail in an adoption. Until that has
// succeeded the copy runs outside the fence, and an empty cgroup proves nothing.
func (p *placement) noteOriginal(m *cluster.Manifest) error {
	if !p.adopts(m) || p.record.Load() != nil {
		return nil
	}
	p.unfenced.Store(&m.Adopted.ContainerID)
	return p.setClaim(claim{Unfenced: m.Adopted.ContainerID, Holder: p.Self})
}

// recoverOriginal reports whether an unfenced container may be running with no
// right to. A reboot ends its slot, and its restart policy brings it back.
func (p *placement) recoverOriginal() (bool, error) {
	if err := p.mendClaim(); err != nil {
		return false, err
	}
	c, err := p.readClaim()
	if err != nil || c.Unfenced == "" {
		return false, err
	}
	p.unfenced.Store(&c.Unfenced)
	return c.Holder != p.Self, nil
}

// AbandonAdoption gives up an adoption that has not succeeded, so that deleting its
// policy leaves the user's container as it was. It never blocks.
func (m *Manager) AbandonAdoption(policy string) { m.placement(policy).unfenced.Store(nil) }

func (p *placement) retireUnfenced(ctx context.Context) error {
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

// adopt fences the container that the manifest names, if that is still the copy.
func (p *placement) adopt(ctx context.Context, m *cluster.Manifest, project api.Project) (bool, error) {
	adopter, ok := p.runtime.(container.Adopter)
	if !ok || m.Adopted == nil || m.Adopted.Node != p.Self.Node {
		// A rollout may have replaced an original that was never fenced.
		return false, p.retireUnfenced(ctx)
	}
	if err := p.HoldAdopted(ctx, m); err != nil {
		return false, err
	}
	id := m.Adopted.ContainerID
	c, err := p.readClaim()
	if err != nil {
		return false, err
	}
	if p.adopts(m) {
		prepared, running, err := adopter.Adopt(ctx, id, project.Services[0])
		if err != nil {
			return false, err
		}
		if running {
			return true, p.fenceAdopted(ctx, m, project, prepared)
		}
	}
	// Its slot has passed on, perhaps before this node ever heard of the adoption.
	if c.Adopted != id {
		if err := p.retire(ctx, id); err != nil {
			return false, err
		}
	}
	p.unfenced.Store(nil)
	return false, nil
}

func (p *placement) fenceAdopted(ctx context.Context, m *cluster.Manifest, project api.Project, prepared container.Prepared) error {
	original := prepared.Containers[0]
	if err := errors.Join(p.setClaim(claim{Adopted: original.ID}), p.makeLeaseDir()); err != nil {
		return err
	}
	f, err := p.Gate.Adopt(p.policy, original.Cgroup)
	if err != nil {
		return err
	}
	p.fence.Store(f)
	p.unfenced.Store(nil)
	if err := p.HoldAdopted(ctx, m); err != nil {
		return err
	}
	r := newRecord(m, project, prepared)
	r.Adopted = true
	return p.finish(r, prepared)
}

// forestallRestart removes a dead original before its slot is released, since
// what looked like an exit may be the first half of a `docker restart`. A
// runtime that fails holds up no release: the next Prepare tries again.
func (p *placement) forestallRestart(ctx context.Context) {
	if r := p.record.Load(); r != nil && r.Adopted {
		if err := p.retire(ctx, r.Services[0].ID); err != nil {
			p.Log.Warn("the stopped original is still there; do not start it", "policy", p.policy, "error", err)
		}
	}
}

// retire removes an adopted container. Started again, it would get a new
// cgroup that has no fence, and Docker cannot give it another parent.
func (p *placement) retire(ctx context.Context, id string) error {
	if adopter, ok := p.runtime.(container.Adopter); ok {
		if err := adopter.Retire(ctx, id); err != nil {
			return fmt.Errorf("remove the adopted container %.12s: %w", id, err)
		}
	}
	return nil
}
