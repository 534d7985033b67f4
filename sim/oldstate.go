package sim

import (
	"slices"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// forgetfulEvery says in which of the script's seeds voters get old grants back.
const forgetfulEvery = 7

// memory is what tells a daemon whether its grants are current. daemon/state
// keeps it on tmpfs, so a boot loses it.
type memory struct {
	quarantine lease.Quarantine
	// rebooted and putBack are causes of quarantine that the next daemon will find.
	rebooted, putBack bool
}

// quarantineAtStart is what daemon/state would tell a daemon that starts now.
func (h *host) quarantineAtStart() lease.Quarantine {
	m := &h.memory
	if m.rebooted {
		m.quarantine.Booted = h.now().Raw
	} else if m.putBack {
		m.quarantine.Proven = h.now().Raw
	}
	m.rebooted, m.putBack = false, false
	return m.quarantine
}

// backup is a copy of what a voter has saved.
type backup struct {
	grants    []lease.Grant
	manifests documents
}

func (h *host) backUp() backup {
	h.world.logf(h, "is backed up")
	return backup{slices.Clone(h.disk.grants), slices.Clone(h.disk.manifests)}
}

// putBack replaces the files of a host that has no daemon.
func (h *host) putBack(b backup) {
	h.world.logf(h, "gets old files back")
	h.world.stats[OldStates]++
	h.disk.grants, h.disk.manifests, h.memory.putBack = slices.Clone(b.grants), slices.Clone(b.manifests), true
}

// keepForgetting brings hosts back with old grants, with a boot or without. It
// keeps within the promise: the manifests stay, no close is under way, no host
// may have a lease from before its clock stopped, and the host's history stands for a member in reach that remembers the tokens.
func (w *world) keepForgetting() {
	grants := make([][]lease.Grant, len(w.hosts))
	mayBeStale := func(h *host) bool { return h.boot != 0 && h.now().Boot < h.stale }
	w.every(4*w.storm.gap, func() {
		h := pick(&w.dice, w.hosts...)
		grants[h.index] = h.backUp().grants
	})
	w.every(w.storm.gap, func() {
		h := pick(&w.dice, w.hosts...)
		if !h.executes() || w.signer.(*script).busy || slices.ContainsFunc(w.hosts, mayBeStale) {
			return
		}
		down := pick(&w.dice, cutPower, crashDaemon)
		up := down(w, h)
		for _, g := range h.disk.grants {
			h.disk.remembered = append(h.disk.remembered, cluster.Change{Slot: g.Slot, Token: g.Ballot})
		}
		h.putBack(backup{grants[h.index], h.disk.manifests})
		w.lasting(w.scale(ms, w.layout.timings[0].Hold()), up)
	})
}
