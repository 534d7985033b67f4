package view

import (
	"cmp"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// holding is a slot's holder, by its own word or by that of others.
type holding struct {
	slot  int
	node  lease.NodeID
	token lease.Ballot
	age   time.Duration
	ready bool
}

// holdings has the holder of each slot that has one, and every provisional holder.
func (v view) holdings() []holding {
	var all []holding
	best := map[int]holding{}
	for _, h := range slices.Concat(v.ownWord(), v.hearsay()) {
		if h.token == 0 {
			all = append(all, h)
		} else if old := best[h.slot]; h.token > old.token || (h.token == old.token && h.age > old.age) {
			best[h.slot] = h
		}
	}
	for _, h := range best {
		all = append(all, h)
	}
	slices.SortFunc(all, func(a, b holding) int {
		return cmp.Or(cmp.Compare(a.slot, b.slot), cmp.Compare(b.token, a.token), cmp.Compare(a.node, b.node))
	})
	return all
}

func (v view) ownWord() []holding {
	var all []holding
	for _, m := range v.Roster.Members {
		p := v.placement(m.ID)
		c := p.Copy
		if c == nil || (c.Armed && c.Headroom <= 0 && p.State == api.PlacementStopping) {
			continue // a lapsed copy that is not yet gone holds nothing
		}
		if p.State == api.PlacementUnknown && c.Token == 0 {
			continue // nor does one whose slot is not known
		}
		all = append(all, holding{slot: c.Slot, node: m.ID, token: c.Token, age: c.Age, ready: c.Ready})
	}
	return all
}

// hearsay is what the voters and the manifest say of nodes that did not
// answer. A node that did answer knows better.
func (v view) hearsay() []holding {
	var all []holding
	for _, voter := range v.m.Lease.AllVoters() {
		for _, vote := range v.part(voter).Votes {
			live := vote.Renewed && vote.Left > 0
			retained := vote.Confirmed && v.m.Lease.Mode == lease.ModeClosing && !v.m.Deleted
			if h := vote.Holding; (live || retained) && h.Token != 0 && v.Reports[h.Node] == nil {
				all = append(all, holding{slot: vote.Slot, node: h.Node, token: h.Token, age: vote.Age})
			}
		}
	}
	if v.m.Lease.Mode == lease.ModeLegacy || v.m.Lease.Mode == lease.ModeBootstrapping {
		for _, a := range v.m.Lease.Assigned {
			if v.Reports[a.Node] == nil {
				all = append(all, holding{slot: a.Slot, node: a.Node, token: a.Token})
			}
		}
	}
	return all
}

// clockTolerance is how far two datings of one moment may differ, given that
// the reports took some time to gather, before a clock is taken to be wrong.
const clockTolerance = 5 * time.Second

// since prefers a recorded time, which is the same in every answer, to one
// worked out from the holding's age.
func (v view) since(h holding) time.Time {
	for _, noted := range v.m.Notes.HolderSince {
		if noted.Slot == h.slot && noted.Token == h.token {
			return noted.At.UTC()
		}
	}
	byAge := v.Now.Add(-h.age)
	if r := v.Reports[h.node]; r != nil {
		for _, c := range slices.Backward(r.History) {
			if c.Slot == (lease.Slot{Policy: v.m.Policy.Name, Index: h.slot}) && c.Token == h.token && c.Ended == "" &&
				c.At.Sub(byAge).Abs() < clockTolerance {
				return c.At.UTC()
			}
		}
	}
	return byAge.Truncate(time.Second).UTC()
}

const historyLength = 20

func (v view) history() []api.Transition {
	all := []api.Transition{}
	for _, m := range v.Roster.Members {
		r := v.Reports[m.ID]
		if r == nil {
			continue
		}
		for _, c := range r.History {
			if c.Slot.Policy != v.m.Policy.Name {
				continue
			}
			t := api.Transition{
				At: c.At.Add(-v.clockOffset(r.Wall)).UTC(), NodeID: m.Name, Slot: c.Slot.Index,
				Token: uint64(c.Token), Ended: c.Ended, Planned: c.Planned,
			}
			if c.Previous.Node != 0 {
				t.FromNodeID = v.name(c.Previous.Node)
			}
			all = append(all, t)
		}
	}
	slices.SortStableFunc(all, func(a, b api.Transition) int { return a.At.Compare(b.At) })
	return all[max(0, len(all)-historyLength):]
}

// clockOffset is how far ahead a report's wall clock is, or 0 if that is too little to tell.
func (s *Snapshot) clockOffset(wall time.Time) time.Duration {
	if d := wall.Sub(s.Now); !wall.IsZero() && d.Abs() >= clockTolerance {
		return d.Round(time.Second)
	}
	return 0
}

// retained takes the confirmation from the voters too, so that it shows with the controller down.
func (v view) retained() []api.Retained {
	all := list(v.m.Notes.Retained)
	if v.m.Lease.Mode != lease.ModeClosing {
		return all
	}
	for _, a := range v.m.Lease.Assigned {
		confirming := filter(v.m.Lease.Voters, func(voter lease.NodeID) bool {
			return slices.ContainsFunc(v.part(voter).Votes, func(vote lease.Vote) bool {
				return vote.Slot == a.Slot && vote.Confirmed && vote.Holding.Holder == a.Holder && vote.Holding.Token == a.Token
			})
		})
		i := slices.IndexFunc(all, func(r api.Retained) bool { return r.Slot == a.Slot })
		if i < 0 {
			i, all = len(all), append(all, api.Retained{Slot: a.Slot, HolderNodeID: v.name(a.Node)})
		}
		all[i].Confirmed = all[i].Confirmed || len(confirming) >= majority(v.m.Lease.Voters)
	}
	return all
}
