package view

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// clockTolerance is how far two datings of one moment may differ, given that
// the reports took some time to gather, before a clock is taken to be wrong.
const clockTolerance = 5 * time.Second

// since prefers a recorded time, which is the same in every answer, to one
// worked out from the holding's age.
func (v view) since(h Holding) time.Time {
	for _, noted := range v.m.Notes.HolderSince {
		if noted.Slot == h.Slot && noted.Token == h.Token {
			return noted.At.UTC()
		}
	}
	byAge := v.Now.Add(-h.Age)
	if r := v.Reports[h.Node]; r != nil {
		for _, c := range slices.Backward(r.History) {
			if c.Slot == (lease.Slot{Policy: v.m.Policy.Name, Index: h.Slot}) && c.Token == h.Token && c.Ended == "" &&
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
				t.FromNodeID, t.FromToken = v.name(c.Previous.Node), uint64(c.Previous.Token)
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
