package sim

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// disk is what survives a power cut. A save is atomic, but one that fails or
// is cut short by a crash may or may not have been written.
type disk struct {
	// forgotten are the nodes that its roster no longer has.
	forgotten []lease.NodeID
	grants    []lease.Grant
	manifests documents
	// local is what the host's own folders hold.
	local  [places]content
	mirror backing
	// history has the node's holdings, in the runs that have data.
	history []cluster.Change
	// remembered stands for the history of members that are in reach.
	remembered []cluster.Change
	// slow and failing count the faults in force.
	slow, failing int
}

func (k *disk) grant(slot lease.Slot) *lease.Grant {
	if i := slices.IndexFunc(k.grants, func(g lease.Grant) bool { return g.Slot == slot }); i >= 0 {
		return &k.grants[i]
	}
	return nil
}

func (k *disk) put(g lease.Grant) {
	if old := k.grant(g.Slot); old != nil {
		*old = g
	} else {
		k.grants = append(k.grants, g)
	}
}

// write makes a change durable and then tells the daemon how it went.
func (d *daemon) write(change func(), done func(ok bool)) {
	w, k := d.world, &d.host.disk
	latency := w.between(w.layout.diskLatency/4, w.layout.diskLatency)
	if k.slow > 0 {
		latency = w.scale(latency, 2*w.layout.timings[0].Hold())
	}
	ok := k.failing == 0 || w.percent(20)
	written := time.Duration(w.below(int(latency)))
	d.later(written, func() {
		if ok || w.percent(50) {
			change()
		}
		d.later(latency-written, func() { d.tell(func() { done(ok) }) })
	})
}

func (d *daemon) saveGrant(g lease.Grant) {
	d.write(func() { d.host.disk.put(g) }, func(ok bool) {
		if d.world.trace != nil {
			d.world.logf(d.host, "saved=%v %s ballot %v hold %v ended=%v confirmed=%v", ok, describeHolding(g.Holding), g.Ballot, g.Hold, g.Ended, g.Confirmed)
		}
		d.agent.Saved(d.host.now(), g.Slot, ok)
	})
}
