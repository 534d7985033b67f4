package sim

import (
	"slices"

	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// expel takes a host off the roster. It runs on and is not told, and each of
// the others hears it until the new roster arrives there.
func (w *world) expel(gone *host) {
	w.logf(gone, "is off the roster")
	w.stats[Removals]++
	gone.removed = true
	gone.offline++
	w.reassess()
	for _, h := range w.hosts {
		if h != gone {
			w.after(w.scale(w.layout.latency, 2*w.layout.longestHold()), func() { h.forget(gone.id) })
		}
	}
}

func (h *host) forget(id lease.NodeID) {
	h.disk.forgotten = append(h.disk.forgotten, id)
	d := h.daemon
	d.tell(func() {
		d.takeRoster()
		d.setIntervals()
	})
}

// takeRoster puts the roster in force as the host has it.
func (d *daemon) takeRoster() {
	w, gone := d.world, d.host.disk.forgotten
	d.agent.SetRoster(&cluster.Roster{
		Members: slices.DeleteFunc(slices.Clone(w.roster.Members), func(m cluster.Member) bool { return slices.Contains(gone, m.ID) }),
	})
	d.table.SetMembers(slices.DeleteFunc(slices.Clone(w.members), func(m paths.Member) bool { return slices.Contains(gone, m.ID) }))
}
