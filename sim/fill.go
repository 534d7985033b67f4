package sim

import (
	"errors"

	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// This file stands for daemon/volume/intake.

var (
	errNoFolder  = errors.New("the volume lacks a whole folder")
	errOtherNode = errors.New("the data is on another node")
	errOldIntake = errors.New("the volume has had a later intake")
)

// ledger is a file system's own record of its latest intake.
type ledger struct {
	intake uint64
	// released is true once a copy may have served from a folder of that intake.
	released bool
}

// folder is one place on a volume.
type folder struct {
	content
	state folderState
	// intake is the one that need not fill the folder again, or 0.
	intake uint64
}

type folderState uint8

const (
	missing folderState = iota
	halfFilled
	// filled has nothing but a copy.
	filled
	served
)

// fill does the manifest's intake, or else releases the folders for serving.
func (t *diskTask) fill() {
	data, m := &t.Manifest.Data, t.volume.mount
	switch in := data.Intake; {
	case m == nil, m.stopped:
		t.finish(errInjected)
	case data.Filesystem != "" && m.cache.uuid != data.Filesystem:
		t.finish(errOtherDisk)
	case in == nil:
		t.finish(t.release())
	case in.From != 0 && in.From != t.host.id:
		t.finish(errOtherNode)
	case in.ID < m.cache.intake:
		t.finish(errOldIntake)
	case in.ID == m.cache.intake && m.cache.released:
		t.finish(nil)
	default:
		t.bringIn(in.ID, in.Fillings)
	}
}

func (t *diskTask) release() error {
	next := t.volume.mount.cache
	for _, s := range storesOf(t.Manifest) {
		if s.folder == local {
			continue
		}
		f := &next.folders[s.folder]
		if f.state == halfFilled || (f.state == missing && s.folder != root) {
			return errNoFolder
		}
		next.released = next.released || (f.state == filled && f.intake == next.intake)
		f.state = served
	}
	for i := range next.folders {
		next.folders[i].intake = 0
	}
	if next == t.volume.mount.cache {
		return nil
	}
	t.volume.mount.cache = next
	return t.sync()
}

func (t *diskTask) sync() error {
	if !t.flush() {
		return errInjected
	}
	return nil
}

// bringIn fills one folder after another. Each is empty for a while, so that
// a fault can leave it so.
func (t *diskTask) bringIn(id uint64, fillings []cluster.Filling) {
	if len(fillings) == 0 {
		t.finish(nil)
		return
	}
	w, cache, filling := t.host.world, &t.volume.mount.cache, fillings[0]
	f := &cache.folders[folderOf(filling.Place.Kind, filling.Place.Target)]
	done := f.state == filled && f.intake == id
	stands := f.state == served && f.content != content{} && !filling.Replace
	if done || stands {
		t.bringIn(id, fillings[1:])
		return
	}
	*f, cache.ledger = folder{state: halfFilled}, ledger{intake: id}
	t.afterSync(func() {
		if *f = (folder{state: filled, intake: id}); filling.Source != nil {
			f.content = t.host.disk.local[placeAt(filling.Source.Target)]
			w.stats[Intakes]++
		}
		w.logf(t.host, "fills %s with %+v", filling.Place.Folder, f.content)
		t.afterSync(func() { t.bringIn(id, fillings[1:]) })
	})
}

func (t *diskTask) afterSync(action func()) {
	if err := t.sync(); err != nil {
		t.finish(err)
		return
	}
	t.step(action)
}
