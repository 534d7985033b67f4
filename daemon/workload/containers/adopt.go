package containers

import (
	"context"
	"fmt"

	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

var _ workload.Adopter = (*project)(nil)

// Inspect describes a running container, or says why it cannot be adopted. The
// error is runtimes.ErrNoSuchContainer if it is not on this host.
func (h *Host) Inspect(ctx context.Context, name string) (cluster.Inspection, error) {
	adopter, ok := h.runtime.(runtimes.Adopter)
	if !ok {
		return cluster.Inspection{}, fmt.Errorf("%w: %s (this node runs %s, and only Docker's are adopted)", runtimes.ErrNoSuchContainer, name, h.options.Runtime)
	}
	return adopter.Inspect(ctx, name)
}

// HoldAdopted sees to it that the volumes of a container adopted on this node outlive it,
// and that it cannot be started again once it has been fenced.
func (h *Host) HoldAdopted(ctx context.Context, m *cluster.Manifest) error {
	adopter, ok := h.runtime.(runtimes.Adopter)
	if !ok || m.Adopted == nil || m.Adopted.Node != h.options.Self.Node {
		return nil
	}
	policy, id := m.Policy.Name, m.Adopted.ContainerID
	if err := adopter.Hold(ctx, policy, id); err != nil {
		return err
	}
	if marker, _ := (workload.Files{StateDir: h.options.StateDir, Policy: policy}).ReadMarker(); marker.Adopted != id {
		return nil
	}
	return adopter.Bar(ctx, policy, id)
}

func (p *project) Adopt(ctx context.Context, m *cluster.Manifest, fence func(id, cgroup string) error) (workload.Record, error) {
	adopter, ok := p.runtime.(runtimes.Adopter)
	spec, err := m.Policy.Containers()
	if !ok || err != nil {
		return nil, err
	}
	prepared, running, err := adopter.Adopt(ctx, m.Adopted.ContainerID, spec.Services[0])
	if err != nil || !running {
		return nil, err
	}
	if err := fence(prepared.Containers[0].ID, prepared.Containers[0].Cgroup); err != nil {
		return nil, err
	}
	if err := p.HoldAdopted(ctx, m); err != nil {
		return nil, err
	}
	r := newRecord(m, spec, prepared)
	r.Adopted = true
	return r, p.describe(prepared)
}

// Retire removes an adopted container. Started again, it would get a new
// cgroup that has no fence, and Docker cannot give it another parent.
func (p *project) Retire(ctx context.Context, id string) error {
	if adopter, ok := p.runtime.(runtimes.Adopter); ok {
		if err := adopter.Retire(ctx, id); err != nil {
			return fmt.Errorf("remove the adopted container %.12s: %w", id, err)
		}
	}
	return nil
}
