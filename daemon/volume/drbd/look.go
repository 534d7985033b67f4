package drbd

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

const (
	// primaryPatience is short, since frozen writes wait for the look. A primary's last stamp will do.
	primaryPatience = 200 * time.Millisecond
	// leastPatience is how long any other disk may take over a read before it counts as failed.
	leastPatience = 10 * time.Second
)

func (w *worker) look() mirror.Disk {
	if time.Since(w.checked) >= hostInterval && !w.status.frozen {
		if err := w.checkHost(); err != nil {
			w.unfit = err.Error()
		}
	}
	s, found, kernelErr := w.read()
	if found.moved {
		s, found, kernelErr = w.read() // A disk that is detached during a look seems so too.
	}
	d := describe(s, found)
	d.Address, d.Unfit = w.address.encode(), cmp.Or(w.unfit, d.Unfit)
	if kernelErr != nil {
		d.Unfit = kernelErr.Error()
	}
	if s.link == mirror.Connecting {
		d.LinkProblem = w.driver.links.Problem(w.peer)
	}
	if found.moved {
		d.Unfit = fmt.Sprintf("%s has been deleted or replaced while in use, and its data is on %s only until the mirror stops; "+
			"move the policy to its other node, and this one is filled anew", w.place.image(), s.backing)
		w.dropMoved(s)
	}
	return d
}

func (w *worker) read() (status, survey, error) {
	err := w.refresh()
	s := w.status
	w.seen.Store(&s)
	return s, w.surveyDisk(s), err
}

// surveyDisk names the volume even if the disk cannot be read.
func (w *worker) surveyDisk(s status) survey {
	patience := max(leastPatience, w.manifest.Lease.Hold())
	if s.primary && w.surveyor.last != nil {
		patience = primaryPatience
	}
	found := w.surveyor.take(w.place, w.volume, s, patience)
	switch last := w.surveyor.last; {
	case found.err == nil, errors.Is(found.err, errUnusable) && w.note.Volume != w.volume:
	case last != nil && s.primary:
		return *last // The kernel says when a primary's disk has failed.
	case last != nil:
		found.label.Volume, found.backing, found.capacity = cmp.Or(found.label.Volume, last.label.Volume), last.backing, last.capacity
	case found.label.Volume == 0:
		found.label.Volume = w.volume // It may be this volume's.
	}
	return found
}

// describe puts the kernel's word and the disk's together.
func describe(s status, found survey) mirror.Disk {
	d := mirror.Disk{
		Volume: found.label.Volume, Stamp: found.label.Stamp,
		Primary: s.primary, Frozen: s.frozen, Link: s.link,
		Size: cmp.Or(s.size, found.size), Backing: found.backing, Capacity: found.capacity,
	}
	l := found.lineage
	switch {
	case s.attached() && (found.err == nil || s.primary):
		d.State, l = s.disk.replica(), s.lineage
	case d.Volume != 0:
		d.State = cluster.ReplicaDetached // A disk whose stamp cannot be read must not be compared by it.
	}
	d.Generation, d.Parent, d.WasPrimary = l.generation, l.parent, l.wasPrimary || s.primary
	if s.link == mirror.Connected {
		d.PeerState, d.PeerPrimary, d.Unsynced = s.peerDisk.replica(), s.peerPrimary, s.unsynced
	}
	if errors.Is(found.err, errSlow) || errors.Is(found.err, errUnusable) {
		d.Unfit = found.err.Error()
	}
	return d
}

// dropMoved fails a disk that would not outlast a reboot, if the peer has all of its data.
func (w *worker) dropMoved(s status) {
	if s.primary || s.link != mirror.Connected || s.peerDisk != upToDate {
		return
	}
	w.log.Warn("the mirror's file has been deleted or replaced, so its disk is detached", "file", w.place.image())
	if err := w.kernel.detach(s); err != nil {
		w.log.Warn("cannot detach the mirror", "error", err)
	}
}
