package sim

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// This file is the workload's use of its data.

const (
	// places is the most writable places that a workload has.
	places = 2
	// root is the folder of a volume that has a path. Each place has one before it.
	root = places
)

// targets are where the workload has its places, wherever those are kept.
// binds keep them in a host's folders.
var (
	targets = [places]string{"/data", "/more"}
	binds   = [places]string{"/srv/data:/data", "/srv/more:/more"}
)

func placeAt(target string) int { return slices.Index(targets[:], target) }

func folderOf(kind, target string) int {
	if kind == api.PlaceDisk {
		return root
	}
	return placeAt(target)
}

// content is all that one place holds. The zero value is an empty place.
type content struct {
	// writes counts the acknowledged ones. Each builds on the one before.
	writes uint64
	// version is that of the workload that last migrated it.
	version int
}

// store is where a copy has one of its places.
type store struct {
	place int
	// folder is on the volume, or else it is local.
	folder int
}

const local = -1

// storesOf says what containers that were made for a manifest have mounted.
func storesOf(m *cluster.Manifest) (stores []store) {
	v := m.Policy.Volume
	if v != nil && v.Path != "" {
		stores = append(stores, store{placeAt(v.Path), root})
	}
	for _, mount := range m.Policy.Mounts {
		s := store{slices.Index(binds[:], mount), local}
		if v != nil && v.Path == "" {
			s.folder = s.place
		}
		stores = append(stores, s)
	}
	return stores
}

// read finds a place as the copy sees it. A bare mount point is an empty folder.
func (p *placement) read(s store) *content {
	switch {
	case s.folder == local:
		return &p.host.disk.local[s.place]
	case p.volume.mount == nil:
		return &content{}
	}
	return &p.volume.mount.cache.folders[s.folder].content
}

// openData is the start of a copy, which migrates its data at once and then keeps writing.
func (p *placement) openData() {
	w, process := p.host.world, p.process
	stores := storesOf(p.made)
	if len(stores) == 0 {
		return
	}
	version := p.policy.versionOf(p.made)
	for _, s := range stores {
		w.checkData(p, s, version)
		p.read(s).version = version.number
	}
	p.policy.forfeit = false
	var write func()
	write = func() {
		if p.process == process && !process.killed {
			p.write(stores)
			p.host.later(w.between(0, w.layout.timings[0].Term), write)
		}
	}
	write()
}

// write syncs a change to every place and, if the gate lets the answer out,
// acknowledges it. It leaves other pages dirty, as any workload does.
func (p *placement) write(stores []store) {
	w, m := p.host.world, p.volume.mount
	for _, s := range stores {
		if (s.folder != local && !p.flush()) || !p.gateOpen() {
			continue
		}
		w.checkWrite(p, s)
		w.stats[Writes]++
		p.read(s).writes++
		kept := &p.policy.kept[s.place]
		*kept = acknowledged{content: *p.read(s), store: s, host: p.host}
		if s.folder != local {
			kept.device = m.device
			m.device.store(p, m)
		}
	}
	if m != nil {
		m.dirty = true
	}
}

// version is one release of the workload.
type version struct {
	number int
	flaw   flaw
	// overrides is the latest version that there was when the operator last
	// applied this one, and so the latest on whose data it may start.
	overrides int
}

// flaw is how a release fails on every host.
type flaw uint8

const (
	flawless flaw = iota
	cannotBePulled
	cannotStart
	// These two have migrated the data by the time that they fail.
	crashes
	isNeverReady
)

func (p *policy) versionOf(m *cluster.Manifest) version { return p.versions[m.Policy.Image] }
