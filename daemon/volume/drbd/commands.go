package drbd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
)

func (w *worker) do(cmd mirror.Command) error {
	switch cmd.Op {
	case mirror.OpOpen:
		return w.open()
	case mirror.OpLook:
		return nil
	case mirror.OpSave:
		w.note = cmd.Note
		return w.notebook.save(cmd.Note)
	}
	if err := w.refresh(); err != nil {
		return err
	}
	k, s := w.kernel, w.status
	switch {
	case cmd.Op == mirror.OpClose:
		return w.close()
	case k == nil:
		return errors.New(w.unfit)
	case cmd.Op == mirror.OpCreate:
		return w.create(cmd)
	case cmd.Op == mirror.OpAttach:
		return w.attach()
	case cmd.Op == mirror.OpGrow:
		return w.grow(deviceSize(cmd.Size))
	case cmd.Op == mirror.OpDisconnect:
		return k.disconnect(s)
	case !s.exists():
		return errors.New("it is not attached")
	case cmd.Op == mirror.OpResize:
		return w.resize(deviceSize(cmd.Size))
	case cmd.Op == mirror.OpConnect:
		return w.connect(cmd)
	case cmd.Op == mirror.OpPromote:
		return w.promote()
	case cmd.Op == mirror.OpDemote:
		return k.do(admSecondary, s.minor, group(groupRole, nil))
	case cmd.Op == mirror.OpResume:
		return k.resume(s)
	case cmd.Op == mirror.OpAbort:
		w.aborts.Add(1)
		return k.abort(s)
	}
	return fmt.Errorf("this release has no operation %d", cmd.Op)
}

func (w *worker) refresh() (err error) {
	if w.kernel != nil {
		w.status, err = w.kernel.again(w.status)
	}
	return err
}

func (w *worker) open() (err error) {
	if w.lock != nil {
		return nil
	}
	if err := os.MkdirAll(w.place.Run, 0o700); err != nil {
		return err
	}
	// A daemon makes its requests to the kernel itself, so none is under way once its lock is free.
	var lock *os.File
	if err := await(func() (err error) {
		lock, err = takeLock(filepath.Join(w.place.Run, w.policy+".lock"), unix.LOCK_NB)
		return err
	}); err != nil {
		return fmt.Errorf("an earlier daemon has yet to end: %w", err)
	}
	w.kernel, w.status, w.surveyor.last, w.checked = nil, status{}, nil, time.Time{}
	if w.note, err = w.notebook.load(); err != nil {
		return errors.Join(err, lock.Close())
	}
	// A look that misses a device which is there would be a lie. Any other trouble is only reported.
	if err := w.checkHost(); err != nil && w.kernel == nil {
		return errors.Join(err, lock.Close())
	} else if err != nil {
		w.unfit = err.Error()
	}
	w.lock, w.peer = lock, w.note.Peer
	return nil
}

func (w *worker) close() error {
	if k, l := w.kernel, &w.driver.links; k != nil {
		if err := errors.Join(w.takeDown(), l.forget(k, w.peer), l.leave(k, w.policy)); err != nil {
			return err
		}
	}
	if err := w.place.unmount(); err != nil {
		return err
	}
	lock := w.lock
	w.lock = nil
	return lock.Close()
}

// takeDown leaves the kernel with nothing that it knew of the disk or of the last peer.
func (w *worker) takeDown() error {
	if err := w.kernel.remove(w.policy, w.status); err != nil {
		return err
	}
	w.status = status{}
	w.seen.Store(new(status))
	w.usable.Store(0)
	w.surveyor.last = nil
	// A file system that has had errors takes writes again only after a new mount.
	return w.place.unmount()
}

func (w *worker) create(cmd mirror.Command) error {
	if cmd.Size <= 2*Reserved {
		return fmt.Errorf("%d bytes are too few for a volume", cmd.Size)
	}
	if err := w.takeDown(); err != nil {
		return err
	}
	if err := w.place.prepare(); err != nil {
		return err
	}
	// Nothing is given up for a disk that will not fit.
	if err := w.checkRoom(deviceSize(cmd.Size)); err != nil {
		return err
	}
	aside, err := w.place.clear(cmd.Volume)
	if err != nil {
		return err
	}
	if aside != "" {
		w.log.Warn("a file that is not this volume's has been set aside", "file", aside)
	}
	return createImage(w.place.image(), firstMinor+minors, cmd)
}

func (w *worker) checkRoom(size int64) error {
	found := w.place.survey(w.volume, w.status, survey{})
	if found.capacity >= size {
		return nil
	}
	where, remedy := w.place.dir(), "make room there"
	if d := w.place.device; d != "" {
		where, remedy = d, "enlarge it, and run `resize2fs "+d+"`"
	}
	return fmt.Errorf("%s has room for a volume of %d MiB, and this one has %d MiB; %s", where, found.capacity/mib, size/mib, remedy)
}

// ownImage opens the image of the policy's volume, and no other.
func (w *worker) ownImage() (*image, error) {
	if err := w.place.mount(); err != nil {
		return nil, err
	}
	im, err := openImage(w.place.image(), os.O_RDWR)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s is missing; %w", w.place.image(), errDamaged)
	case err == nil && im.Volume != w.volume:
		return nil, errors.Join(fmt.Errorf("%s has another volume's data; %w", im.Name(), errDamaged), im.Close())
	}
	return im, err
}

func (w *worker) attach() error {
	if err := w.takeDown(); err != nil {
		return err
	}
	im, err := w.ownImage()
	if err != nil {
		return err
	}
	defer im.Close()
	// A copy of the file may have holes. If there is no room to fill them, the data is still worth having.
	if err := im.allocate(im.backing()); err != nil {
		w.log.Warn("the mirror's disk will fail if its file system fills up", "error", err)
	}
	if w.status, err = w.kernel.add(w.policy); err != nil {
		return err
	}
	return w.kernel.attach(w.status, im, tuningFor(w.manifest))
}

func (w *worker) grow(size int64) error {
	im, err := w.ownImage()
	if err != nil {
		return err
	}
	defer im.Close()
	if size <= im.backing() {
		return nil
	}
	if err := w.checkRoom(size); err != nil {
		return err
	}
	if err := im.allocate(size); err != nil {
		return err
	}
	return w.status.fitLoop()
}

func (w *worker) resize(size int64) error {
	if size < w.status.size {
		return errors.New("a mirror cannot shrink")
	}
	if err := w.status.fitLoop(); err != nil {
		return err
	}
	return w.kernel.resize(w.status, size)
}

func (w *worker) connect(cmd mirror.Command) error {
	k, s, links := w.kernel, w.status, &w.driver.links
	switch {
	case s.link != mirror.StandAlone:
		return errors.New("it has a link already")
	case !s.attached():
		return errors.New("it is not attached")
	case cmd.Discard && s.primary:
		return errors.New("a primary gives nothing up")
	}
	// The two ends meet at the smaller of their pinned sizes, and neither will shrink.
	size := s.size
	if cmd.Discard {
		size = max(size, deviceSize(cmd.Size))
	}
	if size != s.pinned {
		if err := w.resize(size); err != nil {
			return err
		}
	}
	if err := errors.Join(shield(w.policy, s.minor), s.fitLoop()); err != nil {
		return err
	}
	if cmd.Peer != w.peer {
		if err := links.forget(k, w.peer); err != nil {
			return err
		}
	}
	w.peer = cmd.Peer
	return links.connect(k, s, cmd, w.driver.Addresses(cmd.Peer), tuningFor(w.manifest))
}

func (w *worker) promote() error {
	if s := w.status; s.disk == outdated && s.link == mirror.StandAlone {
		// A resync was about to begin. Only an attach makes the disk plainly consistent again.
		if err := cmp.Or(w.attach(), w.refresh()); err != nil {
			return err
		}
	}
	if s := w.status; s.disk != consistent && s.disk != upToDate {
		return errors.New("its disk is not consistent")
	}
	return w.kernel.promote(w.status)
}
