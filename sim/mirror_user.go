package sim

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// attendMirror is the user of a healed cluster, whose mirror has waited since the given time. It must come
// back by itself unless a disk or a host is gone for good. Only then is the best copy that is left forced.
func (w *world) attendMirror(since time.Duration) {
	hold := w.layout.longestHold()
	switch m := w.policies[0].signed; {
	case m != nil && m.Deleted && firstUseUnknown(m) && w.now-since > 4*hold:
		w.dataGone = true
		return
	case m != nil && m.Deleted:
	case m == nil || !m.Mirrored() || m.Data.Mirror.Creator != 0 || slices.ContainsFunc(w.hosts, (*host).mayYetServe):
		since = w.now
	case w.now-since < 4*hold+2*second || !w.mirrorHarmed():
	case w.bestMirror() == nil:
		w.dataGone = true
		return
	case w.signer.force(w.bestMirror()):
		w.logf(w.bestMirror(), "is forced")
		w.stats[Forces]++
		since, w.policies[0].forfeit = w.now, true
	case firstUseUnknown(m):
		w.dataGone = true
		return
	}
	w.after(hold, func() {
		if !w.unattended {
			w.attendMirror(since)
		}
	})
}

// firstUseUnknown reports whether a restore has left a mirror that no copy is known to have written to. If a delete, a
// lost disk or another restore follows, only the user can say that none did, with a `volume rm`. That is not played.
func firstUseUnknown(m *cluster.Manifest) bool {
	return m.Mirrored() && m.Data.Filesystem == "" && m.Data.Mirror.Creator == 0
}

func (h *host) mayYetServe() bool {
	if h.daemon == nil {
		return false
	}
	m := h.world.policies[0].signed
	r := h.daemon.agent.Report(h.now())[m.Policy.Name].Mirror
	return r != nil && ((r.Promotable && h.disk.mirror.mountsFor(m)) || r.State == cluster.ReplicaDetached)
}

// mountsFor is false for a disk from before the first use, or from before a place came onto it.
func (b *backing) mountsFor(m *cluster.Manifest) bool {
	lacks := func(s store) bool { return s.folder != local && s.folder != root && b.folders[s.folder].state < filled }
	return m.Data.Filesystem == "" || (b.uuid == m.Data.Filesystem && (m.Data.Intake != nil || !slices.ContainsFunc(storesOf(m), lacks)))
}

// mirrorHarmed reports whether a disk was swapped, or a node that may have had one is no candidate any more.
func (w *world) mirrorHarmed() bool {
	p := w.policies[0]
	return p.swappedIn != 0 || (w.stats[Restores] > 1 && firstUseUnknown(p.signed)) || slices.ContainsFunc(w.hosts, func(h *host) bool {
		peer := h.disk.mirror.note.Peer
		left := h.disk.mirror.volume == p.signed.Data.Mirror.ID && !slices.Contains(p.signed.Lease.Candidates, h.id)
		return h.scrapped || (peer != 0 && !slices.Contains(p.signed.Lease.Candidates, peer)) || (left && firstUseUnknown(p.signed))
	})
}

// bestMirror is the host that a user who knows the truth would force, or nil.
func (w *world) bestMirror() (best *host) {
	m := w.policies[0].signed
	for _, h := range w.hosts {
		d := &h.disk.mirror
		whole := d.volume == m.Data.Mirror.ID && !d.inconsistent && d.stamp != lease.Stamp{} && d.mountsFor(m)
		if whole && h.boot != 0 && slices.Contains(m.Lease.Candidates, h.id) && (best == nil || best.disk.mirror.stamp.Before(d.stamp)) {
			best = h
		}
	}
	return best
}

// noteNewMirror lets a policy begin empty after a delete, once its user has removed every host that had its mirror.
func (w *world) noteNewMirror(m *cluster.Manifest) {
	p := w.policy(m.Policy.Name)
	deleted := w.stats[Deletions] > 0 // The next apply may have come before the tombstone was signed.
	if old := p.signed; old != nil && (old.Deleted || deleted) && old.Mirrored() && m.Mirrored() && m.Data.Mirror.ID != old.Data.Mirror.ID {
		p.forfeit = p.forfeit || !slices.ContainsFunc(w.hosts, func(h *host) bool {
			return !h.scrapped && !h.removed && h.disk.mirror.volume == old.Data.Mirror.ID
		})
	}
}
