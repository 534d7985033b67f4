package drbd

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// survey is the part of a look that is read from the node's own disk.
type survey struct {
	// label has the volume whose data the disk has, or none.
	label label
	// These are of a disk that is detached. The kernel knows them of one that is attached.
	size int64
	lineage

	backing, capacity int64
	// moved is true if the disk is attached, and its file has been deleted or replaced.
	moved bool
	err   error

	hint labelHint
	// allocated is the most that the file has been seen to have of the disk.
	allocated int64
}

// survey reads the place. The volume is the one whose capacity is wanted.
func (p place) survey(volume uint64, s status, last survey) (found survey) {
	var im *image
	if found.err = p.mount(); found.err == nil {
		im, found.err = openImage(p.image(), os.O_RDONLY)
	}
	if im != nil {
		defer im.Close()
		found.backing = im.backing()
	}
	if errors.Is(found.err, errBlank) || errors.Is(found.err, fs.ErrNotExist) || errors.Is(found.err, errNoFrame) {
		found.err = nil
	}
	if found.err != nil {
		return found
	}
	found.capacity = p.capacity(volume, im)
	switch {
	case s.attached():
		found.readAttached(s, im, last)
	case im != nil:
		found.readDetached(im, last)
	}
	return found
}

func (p place) capacity(volume uint64, im *image) int64 {
	room, _ := p.room() // A disk that cannot say has none.
	if im == nil || im.Volume != volume {
		room += p.reclaimable(im)
		return max(0, room-headerFor(volume, room).DataAt) / mib * mib
	}
	return max(im.backing(), min(im.limit(), (room+im.allocated()-im.DataAt)/mib*mib))
}

// reclaimable is the room of the files that a new image takes the place of.
func (p place) reclaimable(im *image) (room int64) {
	if im != nil && slices.Contains(p.unused, im.Volume) {
		room = im.allocated()
	}
	// A daemon that ended while it made an image has left one with all of its blocks.
	var left unix.Stat_t
	if unix.Lstat(p.image()+unfinished, &left) == nil {
		room += left.Blocks * sectorSize
	}
	return room
}

func (found *survey) readDetached(im *image, last survey) {
	super, err := im.superblock()
	if err == nil {
		found.size, found.lineage = super.size(), super.lineage()
		found.label, found.hint, err = findLabel(im.data(), found.size, last.hint)
	}
	found.label.Volume, found.err = im.Volume, err
}

// readAttached goes through the loop device, which has the true disk whatever has become of the file's name.
func (found *survey) readAttached(s status, im *image, last survey) {
	loop, err := openDirect(s.backing, os.O_RDONLY)
	if err != nil {
		found.err = err
		return
	}
	defer loop.Close()
	found.moved = im == nil || !im.isBehind(loop)
	found.label, found.hint, found.err = findLabel(loop, s.size, last.hint)
	if found.moved {
		found.backing, found.label.Volume = s.size, cmp.Or(found.label.Volume, last.label.Volume)
		return
	}
	found.label.Volume = im.Volume
	// A file system that zeroes blocks makes holes in the file, though nothing can discard.
	if found.allocated = im.allocated(); found.allocated < last.allocated && found.allocated < im.stat.Size {
		found.allocated = max(im.refill(), found.allocated)
	}
}

// surveyor keeps a disk that hangs from holding up the looks.
type surveyor struct {
	// last is the latest that worked. Pending is one that took too long, and is waited for again, not joined by another.
	last    *survey
	pending chan survey
}

var errSlow = errors.New("its disk does not answer")

func (r *surveyor) take(p place, volume uint64, s status, limit time.Duration) survey {
	late := time.NewTimer(limit)
	defer late.Stop()
	for {
		// One that began before the status was taken is of no use, but for what it has searched.
		fresh := r.pending == nil
		if fresh {
			var last survey
			if r.last != nil {
				last = *r.last
			}
			r.pending = make(chan survey, 1)
			go func(done chan<- survey) { done <- p.survey(volume, s, last) }(r.pending)
		}
		select {
		case <-late.C:
			return survey{err: errSlow}
		case found := <-r.pending:
			if r.pending = nil; found.err == nil {
				r.last = &found
			}
			if fresh {
				return found
			}
		}
	}
}
