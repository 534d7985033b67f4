package workload

import (
	"context"
	"errors"
	"os"

	"github.com/incumbent-ha/incumbent/daemon/workload/container"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// ErrRunning refuses to remake or remove a placement whose copy runs under a live lease.
var ErrRunning = errors.New("the placement's copy is running")

// Prepare makes a standby: fence closed, images present, containers made and
// not started. With the same Workload as before it changes nothing, but for
// clearing up after a stop and making again what has gone missing. Secrets has
// the values of those that the policy names, by their names.
//
// On the node that the manifest names for an adoption, it fences the running
// container instead, and Start then only begins to look after it.
func (m *Manager) Prepare(ctx context.Context, manifest *cluster.Manifest, secrets map[string]string) error {
	p := m.placement(manifest.Policy.Name)
	done, err := p.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer done()
	if err := p.checkIdle(); err != nil {
		if r := p.record.Load(); errors.Is(err, ErrRunning) && r != nil && r.Workload == manifest.Workload {
			return nil
		}
		return err
	}
	if err := p.mendClaim(); err != nil {
		return err
	}
	if err := p.noteOriginal(manifest); err != nil {
		return err
	}
	if err := checkFloating(manifest.Policy.Address); err != nil {
		return err
	}
	project, err := manifest.Policy.Containers()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(p.file(), 0o700); err != nil {
		return err
	}
	if adopted, err := p.adopt(ctx, manifest, project); adopted || err != nil {
		return err
	}
	if err := m.kept.CheckRuntime(ctx, m.Runtime, manifest); err != nil {
		return err
	}
	if err := p.closeFence(ctx); err != nil {
		return err
	}
	if err := p.makeLeaseDir(); err != nil {
		return err
	}
	if r := p.record.Load(); r != nil && (r.Workload != manifest.Workload || r.Adopted) {
		if err := p.setRecord(nil); err != nil {
			return err
		}
	}
	group, err := p.group(manifest, project, secrets)
	if err != nil {
		return err
	}
	prepared, err := p.makeContainers(ctx, manifest, group)
	if err != nil {
		return container.Discreet(err)
	}
	for _, warning := range prepared.Warnings {
		m.Log.Warn(warning, "policy", p.policy)
	}
	return p.finish(newRecord(manifest, project, prepared), prepared)
}

// makeLeaseDir must come after the fence. Every container mounts the folder, and
// a reboot takes both away, so until then a start by hand fails for want of it.
func (p *placement) makeLeaseDir() error {
	return errors.Join(os.MkdirAll(p.file("lease"), 0o755), os.Chmod(p.file("lease"), 0o755))
}

// checkIdle returns ErrRunning if a copy was started or found, and may still run.
func (p *placement) checkIdle() error {
	f := p.fence.Load()
	if f == nil || p.run.Load() == nil {
		return nil
	}
	l, err := f.Lease()
	if err == nil && l.Live(deadline.Now()) {
		return ErrRunning
	}
	return err
}

// closeFence leaves a fence on our own cgroup with nothing in it, and no adopted container.
func (p *placement) closeFence(ctx context.Context) error {
	f, err := p.Gate.Ensure(p.policy)
	if err != nil {
		return err
	}
	p.fence.Store(f)
	if err := p.cancelPrestart(ctx); err != nil {
		return err
	}
	// A late start may be caught in it.
	if populated, err := f.Populated(); err != nil || populated {
		if err := p.Seal(ctx, p.policy); err != nil {
			return err
		}
	}
	c, err := p.readClaim()
	if err != nil {
		return err
	}
	if c.Adopted != "" {
		if err := p.retire(ctx, c.Adopted); err != nil {
			return err
		}
		if _, err := p.Gate.Ensure(p.policy); err != nil {
			return err
		}
	}
	return p.setClaim(claim{})
}

func (p *placement) finish(r *record, prepared container.Prepared) error {
	tasks := gate.Containers{Address: prepared.Socket, Namespace: prepared.Namespace}
	for _, c := range prepared.Containers {
		tasks.IDs = append(tasks.IDs, c.ID)
	}
	if err := p.fence.Load().Describe(tasks); err != nil {
		return err
	}
	p.mark(markStarted, false)
	p.mark(markReady, false)
	return p.setRecord(r)
}

// Remove takes away the containers, and then the fence.
func (m *Manager) Remove(ctx context.Context, policy string) error {
	p := m.placement(policy)
	done, err := p.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer done()
	if err := p.checkIdle(); err != nil {
		return err
	}
	m.AbandonAdoption(policy)
	if err := p.mendClaim(); err != nil {
		return err
	}
	if err := errors.Join(p.setRecord(nil), p.closeFence(ctx)); err != nil {
		return err
	}
	if err := m.runtime.Remove(ctx, policy); err != nil {
		return err
	}
	if err := errors.Join(p.floating.Drop(), p.fence.Load().Remove()); err != nil {
		return err
	}
	p.fence.Store(nil)
	return errors.Join(os.RemoveAll(p.file()), os.RemoveAll(p.claimFile()))
}
