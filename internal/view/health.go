package view

import (
	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// Health is the part of a policy's status that events for people are made from.
type Health struct {
	State api.PolicyState
	// Outage says why clients go unanswered, on every way in or on one. It is nil for a policy that is not meant to serve.
	Outage   *api.Reason
	Holders  []string
	Failover api.Failover
}

// Health costs much less than a whole status.
func (s *Snapshot) Health(m *cluster.Manifest) Health {
	v := view{s, m}
	held := v.holdings()
	ready := v.readySlots(held)
	h := Health{Failover: v.mirror().failover(held)}
	for _, holding := range held {
		h.Holders = append(h.Holders, v.name(holding.Node))
	}
	switch h.State, h.Outage = v.state(held, ready); {
	case m.Stopped || m.Deleted:
		h.Outage = nil
	case ready > 0:
		h.Outage, _ = v.shutWay(held)
	}
	return h
}
