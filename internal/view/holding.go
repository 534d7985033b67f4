package view

import (
	"cmp"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Evidence is what one observer has heard of the members.
type Evidence struct {
	// Members are in an order that is the same each time.
	Members []lease.NodeID
	// Report returns nil for a node that does not answer.
	Report func(lease.NodeID) *cluster.Report
	// Down is the operator's word that a node is off, and Windows are those that
	// a relay has open for nodes that do not answer. Only the controller has them.
	Down    func(lease.NodeID) bool
	Windows []lease.Window
}

// Holding is a belief about who has a slot. Status shows it and plans are made
// from it, but no wait that keeps two copies apart is ever ended by it.
type Holding struct {
	lease.Assignment
	// Direct is set when the holder itself says so. Ready and Workload are known only then.
	Direct   bool
	Ready    bool
	Workload string
	Age      time.Duration
	// Mends is set when the holder says that it runs no copy, and only fills its mirror's other node.
	Mends bool
	// reserved is set when no copy is known to run under the holding, and yet its slot is not free.
	reserved bool
	// confirmed is set when the only ground is that a voter once let the copy run on
	// with no lease. The planner accounts for those itself, and knows which have since stopped.
	confirmed bool
}

// Vacant is true of a slot that nobody has.
func (h Holding) Vacant() bool { return h.Node == 0 }

// outranks decides between two beliefs about one slot.
func (h Holding) outranks(other Holding) bool {
	switch {
	case other.Vacant():
		return true
	case h.Token != other.Token:
		return h.Token > other.Token
	case h.Direct || other.Direct:
		return h.Direct
	}
	return h.Age > other.Age
}

// Occupants says for each of a policy's first slots who holds it, or has it reserved.
func (e Evidence) Occupants(m *cluster.Manifest, slots int) []Holding {
	found := make([]Holding, slots)
	for _, h := range e.all(m) {
		if h.Slot >= 0 && h.Slot < slots && !h.confirmed && h.outranks(found[h.Slot]) {
			found[h.Slot] = h
		}
	}
	return found
}

// holders has the holder of each slot that has one, and every provisional holder.
func (e Evidence) holders(m *cluster.Manifest) []Holding {
	var found []Holding
	for _, h := range filter(e.all(m), func(h Holding) bool { return !h.reserved }) {
		rival := slices.IndexFunc(found, func(old Holding) bool { return old.Slot == h.Slot && old.Token != 0 })
		if h.Token == 0 || rival < 0 {
			found = append(found, h)
		} else if h.outranks(found[rival]) {
			found[rival] = h
		}
	}
	slices.SortFunc(found, func(a, b Holding) int {
		return cmp.Or(cmp.Compare(a.Slot, b.Slot), cmp.Compare(b.Token, a.Token), cmp.Compare(a.Node, b.Node))
	})
	return found
}

// all is every belief that there is a ground for.
func (e Evidence) all(m *cluster.Manifest) []Holding {
	all := e.named(m)
	for _, id := range e.Members {
		if r := e.Report(id); r != nil {
			all = append(all, ownWord(m, id, r)...)
			all = append(all, e.votedFor(m, r)...)
		}
	}
	for _, w := range e.Windows {
		if w.Slot.Policy == m.Lease.Policy && m.Lease.Mode != lease.ModeLegacy {
			all = append(all, Holding{Assignment: lease.Assignment{Slot: w.Slot.Index, Holder: lease.Holder{Node: w.Node}, Token: w.Token}})
		}
	}
	return all
}

// named are the copies that the manifest names.
func (e Evidence) named(m *cluster.Manifest) (all []Holding) {
	closing := m.Lease.Mode == lease.ModeClosing
	for _, a := range m.Lease.Assigned {
		switch answers := e.Report(a.Node) != nil; {
		case answers && closing:
			// A close starts no copy, so the node's own word is all that there is.
		case answers:
			all = append(all, Holding{Assignment: a, reserved: true}) // It may be about to start.
		case closing:
			all = append(all, Holding{Assignment: a, reserved: true}) // It runs on only if voters confirm it.
		default:
			all = append(all, Holding{Assignment: a})
		}
	}
	return all
}

// ownWord is the copy that a node says it has.
func ownWord(m *cluster.Manifest, id lease.NodeID, r *cluster.Report) []Holding {
	p := r.Policies[m.Lease.Policy].Placement
	if p == nil || p.Copy == nil {
		return nil
	}
	c := p.Copy
	h := Holding{
		Assignment: lease.Assignment{Slot: c.Slot, Holder: lease.Holder{Node: id, Boot: r.Holder.Boot}, Token: c.Token},
		Direct:     true, Ready: c.Ready, Age: c.Age, Mends: c.Mends,
	}
	switch p.State {
	case api.PlacementRunning, api.PlacementStarting, api.PlacementWaitingForDisk:
		h.Workload = p.Workload
	case api.PlacementStopping:
		h.reserved = c.Armed && c.Headroom <= 0 // Its lease has run out, and it is not yet seen gone.
	case api.PlacementUnknown:
		h.reserved = c.Token == 0 // Not even its slot is known.
	default:
	}
	return []Holding{h}
}

// votedFor are the holders that a voter tells of, and that cannot speak for themselves.
func (e Evidence) votedFor(m *cluster.Manifest, voter *cluster.Report) (all []Holding) {
	if m.Lease.Mode == lease.ModeLegacy {
		return nil // What a voter still remembers is from before.
	}
	for _, v := range voter.Policies[m.Lease.Policy].Votes {
		a := lease.Assignment{Slot: v.Slot, Holder: v.Holding.Holder, Token: v.Holding.Token}
		renewed := v.Renewed && v.Left > 0
		confirmed := v.Confirmed && m.Lease.Mode == lease.ModeClosing && !m.Deleted
		switch own := e.Report(a.Node); {
		case !renewed && !confirmed:
		case e.Down != nil && e.Down(a.Node):
		case own == nil:
			all = append(all, Holding{Assignment: a, Age: v.Age, confirmed: !renewed})
		case renewed && own.Blind(m.Lease.Policy): // Any other node that answers knows better than its voters.
			all = append(all, Holding{Assignment: a, reserved: true})
		}
	}
	return all
}

func (v view) holdings() []Holding { return v.evidence().holders(v.m) }

func (v view) evidence() Evidence {
	e := Evidence{Report: func(id lease.NodeID) *cluster.Report { return v.Reports[id] }}
	for _, m := range v.Roster.Members {
		e.Members = append(e.Members, m.ID)
	}
	return e
}

// retained takes the confirmation from the voters too, so that it shows with the controller down.
func (v view) retained() []api.Retained {
	all := list(v.m.Notes.Retained)
	if v.m.Lease.Mode != lease.ModeClosing {
		return all
	}
	for _, a := range v.m.Lease.Assigned {
		confirmed := lease.MajorityOf(v.m.Lease.Voters, func(voter lease.NodeID) bool {
			return slices.ContainsFunc(v.part(voter).Votes, func(vote lease.Vote) bool {
				return vote.Slot == a.Slot && vote.Confirmed && vote.Holding.Holder == a.Holder && vote.Holding.Token == a.Token
			})
		})
		i := slices.IndexFunc(all, func(r api.Retained) bool { return r.Slot == a.Slot })
		if i < 0 {
			i, all = len(all), append(all, api.Retained{Slot: a.Slot, HolderNodeID: v.name(a.Node)})
		}
		all[i].Confirmed = all[i].Confirmed || confirmed
	}
	return all
}
