package volume

import (
	"context"
	"errors"

	"github.com/incumbent-ha/incumbent/daemon/volume/intake"
)

var errDiscarded = errors.New("the disk has been given up")

// Fill brings data onto a mounted disk. Filesystem is the UUID that it must have, if that is known.
func (m *Manager) Fill(ctx context.Context, policy, filesystem string, job intake.Job) error {
	v := m.volume(policy)
	return v.withData(ctx, filesystem, func(data intake.Volume) error {
		progress := new(intake.Progress)
		v.progress.Store(progress)
		defer v.progress.Store(nil)
		return data.Fill(ctx, job, progress)
	})
}

// Release must succeed before a copy starts on some folders of a mounted disk.
// It sees that the disk is the given file system, and has them all.
func (m *Manager) Release(ctx context.Context, policy, filesystem string, folders []string) error {
	return m.volume(policy).withData(ctx, filesystem, func(data intake.Volume) error { return data.Release(ctx, folders) })
}

// Progress is how many bytes a Fill that is under way has copied, and of how many.
func (m *Manager) Progress(policy string) (copied, toCopy int64) {
	if p := m.volume(policy).progress.Load(); p != nil {
		return p.Copied.Load(), p.ToCopy.Load()
	}
	return 0, 0
}

// withData holds the turn, so the disk stays mounted until do returns.
func (v *volume) withData(ctx context.Context, filesystem string, do func(intake.Volume) error) error {
	v.turn.Lock()
	defer v.turn.Unlock()
	r := v.record.Load()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case r == nil || r.Device == nil || !isMounted(v.dir()):
		return errors.New("the disk is not mounted")
	}
	found, err := v.mountedUUID(ctx, r)
	if err != nil {
		return err
	}
	if err := checkIdentity(r.Volume.Device, found, filesystem); err != nil {
		return err
	}
	// A file system that has been stopped may still answer from memory.
	if err := v.guarded(func() error { return do(intake.Volume(v.dir())) }); err != nil || !v.discarded.Load() {
		return err
	}
	return errDiscarded
}
