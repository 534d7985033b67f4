package plan

import (
	"fmt"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file follows a change of partition mode to the nodes that must have it before it is in force.

// beginSwitch is for a manifest whose partition mode has just changed. Any candidate that still
// runs `available` may serve with no majority, so `strict` needs them all, and not only the holders.
func beginSwitch(f *facts) {
	f.m.Switch = cluster.Switch{
		Revision: f.nextRevision(),
		Behind:   only(f.cfg.Candidates, func(id lease.NodeID) bool { return !f.cfg.Available || f.holds(id) }),
	}
}

// followSwitch strikes off the nodes that have the change, or are gone.
func followSwitch(f *facts) {
	behind := without(f.m.Switch.Behind, func(id lease.NodeID) bool {
		n := f.fleet.node(id)
		return f.m.Deleted || !n.onRoster || n.Down || f.hasSeen(n, f.m.Switch.Revision)
	})
	if f.m.Switch.Behind = behind; len(behind) == 0 {
		f.m.Switch = cluster.Switch{}
	}
}

// awaitSettings ends an operation whose handoffs are done, once the settings that it brings are in force.
func (t *tracker) awaitSettings() {
	brings := t.op.is(api.OperationReconfigure, api.OperationReorder)
	late := t.overdue("reconfigure", 2*t.holdWait()+t.stopLimit())
	// The switch of an earlier operation does not hold this one up.
	if brings && t.m.Switch.Revision > t.op.Revision {
		behind := t.fleet.list(t.m.Switch.Behind)
		t.await(false, late, "waiting for the new partition mode to reach "+behind,
			fmt.Sprintf("`partitionMode: %s` is saved, and is not in force for %s until it has reached %s", t.m.Policy.PartitionMode, t.name(), behind))
		return
	}
	t.await(!brings || !reconfiguring(t.facts), late,
		"changing the voters or the timing", "the new voters or timing of "+t.name()+" take force once a majority has them")
}
