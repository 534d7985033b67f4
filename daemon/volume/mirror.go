package volume

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/volume/aside"
)

// growRetry is the wait after a file system has failed to grow.
const growRetry = time.Minute

// Mirrors has the devices of mirrored volumes. By the time of an attach, a device is there and primary.
type Mirrors interface {
	Device(policy string) (string, error)
	// Usable is how much of the device its file system may have, or 0 if that is not known yet.
	Usable(policy string) int64
	// Aside is the process for I/O to a device, since that waits for as long as the mirror is frozen.
	Aside() *aside.Process
	// Guard is for the I/O that cannot be done there.
	Guard(policy string) (done func())
}

// onMirror makes an attachment name the replicated device, and not the one that may be under it.
func (m *Manager) onMirror(a Attachment) (Attachment, error) {
	if m.Mirrors == nil {
		return a, errors.New("this node has no mirrors")
	}
	var err error
	a.Volume.Device, err = m.Mirrors.Device(a.Policy)
	a.Volume.Format = true // The device is ours, so a blank one is no mistake of the user's.
	return a, err
}

func (r *record) mirrored() bool { return r != nil && r.Volume.Driver == api.DriverMirror }

// io is where the volume's I/O is done. Only a mirror's needs another process.
func (v *volume) io() *aside.Process {
	if !v.record.Load().mirrored() || v.Mirrors == nil {
		return nil
	}
	return v.Mirrors.Aside()
}

// guarded is for I/O that is done in the daemon even on a mirror.
func (v *volume) guarded(do func() error) error {
	if v.io() != nil {
		defer v.Mirrors.Guard(v.policy)()
	}
	return do()
}

// Growth is how far a mirror's file system has followed its device.
type Growth struct {
	// Size is what it was last grown to, or 0 if it has not been since it was mounted or the daemon started.
	Size int64
	// Err is why the last try failed, and retryAt when the next is due.
	Err     error
	retryAt time.Time
}

// Growth is that of the policy's mirror, or empty if that is not mounted.
func (m *Manager) Growth(policy string) Growth {
	if m.Filesystem(policy) == "" {
		return Growth{}
	}
	return m.volume(policy).growth()
}

func (v *volume) growth() Growth { return *cmp.Or(v.grown.Load(), &Growth{}) }

// grow makes a mirror's file system fill its device. The copy can do without that, so a failure ends nothing.
func (v *volume) grow(r *record) {
	if !r.mirrored() || !v.growing.TryLock() {
		return
	}
	defer v.growing.Unlock()
	size, last := v.Mirrors.Usable(v.policy), v.growth()
	if size <= last.Size || time.Now().Before(last.retryAt) {
		return
	}
	err := v.whileMounted(func() error {
		_, err := growJob.Do(context.Background(), v.io(), growth{v.dir(), r.Volume.Filesystem, size})
		return err
	})
	if err != nil {
		v.grown.Store(&Growth{Size: last.Size, Err: err, retryAt: time.Now().Add(growRetry)})
		v.Log.Warn("cannot grow the file system to the size of its mirror", "policy", v.policy, "error", err)
		return
	}
	v.grown.Store(&Growth{Size: size})
}
