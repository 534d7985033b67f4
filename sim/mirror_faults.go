package sim

import (
	"github.com/incumbent-ha/incumbent/lease"
)

// mirrorFaults are for the runs that have a mirror.
var mirrorFaults = []fault{
	{name: "cut of the mirror's link", begin: counted(func(h *host) *int { return &h.mirrorCut })},
	{name: "cut of the mirror's link", begin: counted(func(h *host) *int { return &h.mirrorCut })},
	{name: "failing storage", begin: counted(func(h *host) *int { return &h.storageFails })},
	{name: "failing storage", begin: counted(func(h *host) *int { return &h.storageFails })},
	{name: "hung storage", begin: counted(func(h *host) *int { return &h.storageHung })},
	{name: "busy mount", begin: counted(func(h *host) *int { return &h.mountsBusy })},
	{name: "power cut", begin: cutPower, sudden: true},
	{name: "disk from a snapshot", begin: revertMirror},
	{name: "new disk", begin: replaceMirror},
}

// revertMirror takes a snapshot of a host's disk, and later boots the host from it.
func revertMirror(w *world, h *host) func() {
	snapshot := h.disk.mirror
	w.after(w.between(3*second, 6*second), func() {
		if w.storm.raging && w.mayRevert(h, &snapshot) {
			w.lasting(w.scale(ms, w.layout.timings[0].Hold()), w.swapMirror(h, snapshot))
		}
	})
	return nil
}

func replaceMirror(w *world, h *host) func() {
	if !w.mayRevert(h, &backing{}) {
		return nil
	}
	return w.swapMirror(h, backing{})
}

func (w *world) swapMirror(h *host, disk backing) (powerOn func()) {
	w.logf(h, "mirror: gets a disk with stamp %v", disk.stamp)
	w.stats[OldReplicas]++
	h.powerOff()
	h.disk.mirror, w.policies[0].swappedIn = disk, w.policies[0].signed.Lease.RecordsFrom
	return h.powerOn
}

// mayRevert keeps within the promise: a run has one such fault, the voters know
// the record, and the stamps can show it.
func (w *world) mayRevert(h *host, to *backing) bool {
	p, now := w.policies[0], &h.disk.mirror
	m := p.signed
	if m == nil || !m.Mirrored() || m.Data.Mirror.Creator != 0 || m.Lease.Mode != lease.ModeLease || w.layout.forgetful || p.swappedIn != 0 || now.volume == 0 {
		return false
	}
	if to.volume == 0 {
		return true
	}
	soon := lease.Stamp{Epoch: to.stamp.Epoch, Count: to.stamp.Count + 3}
	for _, other := range w.hosts {
		if shared := other.disk.mirror.shared; fork(to.last, shared) != shared && shared.stamp.Before(soon) {
			return false
		}
	}
	behindRecord := m.Lease.HasMajority(func(id lease.NodeID) bool {
		g := w.node(id).disk.grant(lease.Slot{Policy: p.name})
		return g != nil && g.Record.Period == m.Lease.RecordsFrom && to.stamp.Before(g.Record.Stamp) && g.Written.Generation >= m.Lease.Since
	})
	inStep := h.drbd != nil && h.drbd.flows() && w.protected() && !to.note.Whole && !to.note.Alone
	return behindRecord || inStep
}
