package metrics

import (
	"maps"
	"sync"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// The ways in which a node comes to hold a slot.
const (
	kindFirst      = "first"
	kindFailover   = "failover"
	kindHandoff    = "handoff"
	kindReacquired = "reacquired"
)

// Counts are the node's counters that are not in its report.
type Counts struct {
	// Takeovers are by policy and kind, and Stops by policy and reason.
	Takeovers, Stops map[[2]string]uint64
	GateDrops        map[string]Drops
}

// Drops counts the packets that one policy's gate has refused.
type Drops struct{ In, Out uint64 }

// Tally counts starts and stops since the daemon started. Its zero value is ready, and the lease loop may call it.
type Tally struct {
	mu               sync.Mutex
	takeovers, stops map[[2]string]uint64
}

// Add counts a change on the node self.
func (t *Tally) Add(self lease.NodeID, c cluster.Change) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.takeovers == nil {
		t.takeovers, t.stops = map[[2]string]uint64{}, map[[2]string]uint64{}
	}
	kind := kindFailover
	switch {
	case c.Ended != "":
		t.stops[[2]string{c.Slot.Policy, string(c.Ended)}]++
		return
	case c.OnlyNewToken():
		return
	case c.Planned:
		kind = kindHandoff
	case c.Previous.Node == 0:
		kind = kindFirst
	case c.Previous.Node == self:
		kind = kindReacquired
	}
	t.takeovers[[2]string{c.Slot.Policy, kind}]++
}

// Counts returns a copy, with no drops filled in.
func (t *Tally) Counts() Counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return Counts{Takeovers: maps.Clone(t.takeovers), Stops: maps.Clone(t.stops), GateDrops: map[string]Drops{}}
}
