package workload

import (
	"context"
	"errors"
	"os"

	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// ErrRunning refuses to remake or remove a placement whose copy runs under a live lease.
var ErrRunning = errors.New("the placement's copy is running")

// Prepare makes a standby: the fence closed, and the workload made and not
// started. With the same Workload as before it changes nothing, but for
// clearing up after a stop and making again what has gone missing. Secrets has
// the values of those that the policy names, by their names.
//
// On the node that the manifest names for an adoption, it fences the running
// original instead, and Start then only begins to look after it.
func (m *Manager) Prepare(ctx context.Context, manifest *cluster.Manifest, secrets map[string]string) error {
	p := m.placement(manifest.Policy.Name)
	done, err := p.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer done()
	if err := p.checkIdle(); err != nil {
		if r := p.prepared.Load(); errors.Is(err, ErrRunning) && r != nil && r.Workload == manifest.Workload {
			return nil
		}
		return err
	}
	if err := p.become(ctx, m.kindOf(manifest)); err != nil {
		return err
	}
	if _, err := p.mendMarker(); err != nil {
		return err
	}
	if err := p.noteOriginal(manifest); err != nil {
		return err
	}
	// A node that cannot hold the address takes no slot, and so needs no check here.
	// But an original has its slot already, and a start that fails would end it.
	if p.adopts(manifest) {
		if err := p.floating.Admit(WishOf(&manifest.Policy)); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(p.File(), 0o700); err != nil {
		return err
	}
	r, err := p.adopt(ctx, manifest)
	if r == nil && err == nil {
		r, err = p.makeStandby(ctx, manifest, secrets)
	}
	if err != nil {
		return err
	}
	c := r.common()
	c.Version, c.Kind, c.Workload = recordVersion, m.kindOf(manifest), manifest.Workload
	c.Floating, c.Routed = manifest.Policy.Address, WishOf(&manifest.Policy).Routed
	p.note(noteStarted, false)
	p.note(noteRouted, false)
	p.note(noteReady, false)
	p.prepared.Store(&prepared{c, r, p.workload()})
	return replaceJSON(p.File(recordFile), r)
}

// become gives an idle placement a workload of the kind. One of another kind is removed first.
func (p *Placement) become(ctx context.Context, kind cluster.WorkloadKind) error {
	if c := p.chosen.Load(); c != nil && c.kind != kind {
		p.keepVersion(ctx)
		if err := p.remove(ctx); err != nil {
			return err
		}
	}
	return p.choose(kind)
}

func (p *Placement) makeStandby(ctx context.Context, m *cluster.Manifest, secrets map[string]string) (Record, error) {
	if err := p.workload().Admit(ctx, m); err != nil {
		return nil, err
	}
	if err := p.closeFence(ctx); err != nil {
		return nil, err
	}
	if err := p.makeLeaseDir(); err != nil {
		return nil, err
	}
	if r := p.prepared.Load(); r != nil && (r.Workload != m.Workload || r.Adopted) {
		p.keepVersion(ctx)
		if err := p.dropRecord(); err != nil {
			return nil, err
		}
	}
	if err := p.floating.StandBy(WishOf(&m.Policy)); err != nil {
		return nil, err
	}
	return p.workload().Prepare(ctx, m, secrets)
}

func (p *Placement) dropRecord() error {
	p.prepared.Store(nil)
	return os.RemoveAll(p.File(recordFile))
}

// makeLeaseDir must come after the fence. Every container mounts the folder, and
// a reboot takes both away, so until then a start by hand fails for want of it.
func (p *Placement) makeLeaseDir() error {
	return errors.Join(os.MkdirAll(p.LeaseDir(), 0o755), os.Chmod(p.LeaseDir(), 0o755))
}

// checkIdle returns ErrRunning if a copy was started or found, and may still run.
func (p *Placement) checkIdle() error {
	f := p.Fence()
	if f == nil || p.run.Load() == nil {
		return nil
	}
	l, err := f.Lease()
	if err == nil && l.Live(deadline.Now()) {
		return ErrRunning
	}
	return err
}

// closeFence leaves a fence on our own cgroup with nothing in it, and no adopted original.
func (p *Placement) closeFence(ctx context.Context) error {
	f, err := p.ensureFence()
	if err != nil {
		return err
	}
	if err := p.cancelPrestart(ctx); err != nil {
		return err
	}
	// A late start may be caught in it.
	if populated, err := f.Populated(); err != nil || populated {
		if err := p.node.Seal(ctx, p.Policy); err != nil {
			return err
		}
	}
	marker, err := p.ReadMarker()
	if err != nil {
		return err
	}
	if marker.Adopted != "" {
		if err := p.retire(ctx, marker.Adopted); err != nil {
			return err
		}
		if _, err := p.ensureFence(); err != nil {
			return err
		}
	}
	return p.setMarker(Marker{})
}

// Remove takes away the workload, and then the fence. The end of its output is kept.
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
	p.keepVersion(ctx)
	return p.remove(ctx)
}

func (p *Placement) remove(ctx context.Context) error {
	p.unfenced.Store(nil)
	if _, err := p.mendMarker(); err != nil {
		return err
	}
	if err := errors.Join(p.dropRecord(), p.closeFence(ctx)); err != nil {
		return err
	}
	// With its software gone nothing can remove a workload, and nothing can start it.
	if c := p.chosen.Load(); p.node.Installed(c.kind) {
		if err := c.workload.Remove(ctx); err != nil {
			return err
		}
	}
	if err := p.floating.Drop(); err != nil {
		return err
	}
	if err := p.Fence().Remove(); err != nil {
		return err
	}
	p.fence.Store(nil)
	p.chosen.Store(nil)
	return errors.Join(os.RemoveAll(p.File()), os.RemoveAll(p.markerFile()))
}
