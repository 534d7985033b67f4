package sim

import "fmt"

// acknowledged is a place as its clients know it, and where its last write went.
type acknowledged struct {
	content
	store
	host *host
	// device is nil for a local place.
	device *device
}

func (a *acknowledged) String() string {
	if a.device != nil {
		return fmt.Sprintf("%d writes, the last by %s on %s", a.writes, a.host.name, a.device.name)
	}
	return fmt.Sprintf("%d writes, the last on the own disk of %s", a.writes, a.host.name)
}

// checkData sees that a copy starts with every acknowledged write, and not on
// data that a later version has migrated, unless the operator asked for that.
func (w *world) checkData(p *placement, s store, v version) {
	found, kept := p.read(s), &p.policy.kept[s.place]
	w.checkReplica(p)
	if p.policy.forfeits() && p.couldWrite(s) {
		kept.content = *found
	}
	switch {
	case s.folder != local && p.volume.mount == nil:
		w.violate("data", "%s starts %s with its volume not mounted", p.host.name, p.policy.name)
	case !p.couldWrite(s):
		// It was superseded as it started, and the fence keeps it from doing harm.
	case found.writes != kept.writes:
		w.violate("data", "%s starts %s on %d writes in %s, which has had %v", p.host.name, p.policy.name, found.writes, targets[s.place], kept)
	case found.version > v.overrides:
		w.violate("versions", "%s starts version %d of %s on data that version %d has migrated", p.host.name, v.number, p.policy.name, found.version)
	}
}

// couldWrite is false for a copy that both its gate and its storage shut out.
func (p *placement) couldWrite(s store) bool {
	return s.folder == local || p.volume.mount.device.writer == p.host || (p.gateOpen() && !p.woken())
}

// checkWrite sees that each acknowledged write builds on all before it.
func (w *world) checkWrite(p *placement, s store) {
	if found, kept := p.read(s), &p.policy.kept[s.place]; found.writes != kept.writes {
		w.violate("writes", "%s acknowledges a write on top of %d in %s, which has had %v", p.host.name, found.writes, targets[s.place], kept)
	}
}

// checkFlush sees that nothing that reaches a disk undoes an acknowledged write.
func (w *world) checkFlush(p *placement, m *mount) {
	for i := range p.policy.kept {
		if kept := &p.policy.kept[i]; kept.device == m.device && m.cache.folders[kept.folder].writes != kept.writes {
			w.violate("writes", "%s leaves %d writes in %s, which has had %v", p.host.name, m.cache.folders[kept.folder].writes, targets[i], kept)
		}
	}
}

// superseded reports whether another node has opened its gate for the slot since this one did.
func (p *placement) superseded() bool { return p.policy.slot(0).Node != p.host.id }

// checkTaking sees that no node reaches for a disk on a lease that was
// superseded before its last step, whatever its clock says.
func (w *world) checkTaking(p *placement, how string, superseded bool) {
	if superseded {
		w.violate("disks", "%s %s the disk of %s, whose slot another node had taken", p.host.name, how, p.policy.name)
	}
}
