package sim

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// account is what a holder has told of one holding.
type account struct {
	node  lease.NodeID
	start cluster.Change
	// ends has more than one reason if a later daemon found the lease still in the map.
	ends []api.Code
}

func (p *policy) account(node lease.NodeID, slot lease.Slot, token lease.Ballot) *account {
	for i, a := range slices.Backward(p.history) {
		if a.node == node && a.start.Slot == slot && a.start.Token == token {
			return &p.history[i]
		}
	}
	return nil
}

func byPlan(end api.Code) bool {
	return end == api.CodeHandoff || end == api.CodeShutdown || end == api.CodeStopped
}

// checkHistory sees that a new holder's word on its predecessor agrees with
// that node's own. A voter that has restarted cannot tell a claim from a
// holding, and a daemon that has may have told of neither.
func (w *world) checkHistory(h *host, c *cluster.Change) {
	p := w.policy(c.Slot.Policy)
	if c.Ended != "" {
		if own := p.account(h.id, c.Slot, c.Token); own != nil {
			own.ends = append(own.ends, c.Ended)
		}
		return
	}
	previous := p.account(c.Previous.Node, c.Slot, c.Previous.Token)
	switch {
	case c.Previous.Node == 0, previous == nil && w.daemons > len(w.hosts):
	case previous == nil:
		w.violate("history", "%s takes over from %s, which never held", h.name, describeHolding(c.Previous))
	case c.Planned && !slices.ContainsFunc(previous.ends, byPlan):
		w.violate("history", "%s is handed the slot by %s, which ended with %v", h.name, describeHolding(c.Previous), previous.ends)
	}
	p.history = append(p.history, account{node: h.id, start: *c})
}
