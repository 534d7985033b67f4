package view

import (
	"cmp"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const tenuresKept = 100

// tenures pieces the timeline together. A host that dies records no end, and
// takes its record of the start with it; its successor recalls only who it was.
func (v view) tenures(held []Holding) []api.Tenure {
	t := &timeline{view: v}
	for _, m := range v.Roster.Members {
		if r := cmp.Or(v.Reports[m.ID], v.Remembered[m.ID]); r != nil {
			t.read(m.ID, r)
		}
	}
	for _, h := range held {
		e := t.find(h.Node, h.Slot, h.Token)
		if !e.Until.IsZero() && h.Token == 0 {
			e = t.add(h.Node, h.Slot, 0)
		}
		if e.current = true; e.From.IsZero() {
			e.From = v.since(h)
		}
	}
	all := []api.Tenure{}
	for _, e := range t.entries {
		if e.Until.IsZero() && !e.current {
			e.Until = t.lastRenewal(e)
		}
		all = append(all, e.Tenure)
	}
	slices.SortStableFunc(all, func(a, b api.Tenure) int { return cmp.Or(a.From, a.Until).Compare(cmp.Or(b.From, b.Until)) })
	return all[max(0, len(all)-tenuresKept):]
}

type timeline struct {
	view
	entries []*tenure
}

type tenure struct {
	api.Tenure
	node    lease.NodeID
	current bool
	// freeBy is the latest that the holder can have renewed, going by its successor's start.
	freeBy time.Time
}

func (t *timeline) add(node lease.NodeID, slot int, token lease.Ballot) *tenure {
	e := &tenure{Tenure: api.Tenure{Slot: slot, NodeID: t.name(node), Token: uint64(token)}, node: node}
	t.entries = append(t.entries, e)
	return e
}

// find takes the latest that matches, since every provisional holding has token 0.
func (t *timeline) find(node lease.NodeID, slot int, token lease.Ballot) *tenure {
	for _, e := range slices.Backward(t.entries) {
		if e.node == node && e.Slot == slot && e.Token == uint64(token) {
			return e
		}
	}
	return t.add(node, slot, token)
}

func (t *timeline) read(node lease.NodeID, r *cluster.Report) {
	offset := t.clockOffset(r.Wall.Add(t.Ages[node]))
	for _, c := range r.History {
		if c.Slot.Policy != t.m.Policy.Name {
			continue
		}
		at, e := c.At.Add(-offset).UTC(), t.find(node, c.Slot.Index, c.Token)
		if c.Ended != "" {
			e.Until, e.Ended = at, c.Ended
			continue
		}
		if !e.From.IsZero() {
			e = t.add(node, c.Slot.Index, c.Token)
		}
		if e.From = at; c.Previous.Token != 0 {
			if !c.Planned {
				at = at.Add(-t.m.Lease.Hold())
			}
			t.find(c.Previous.Node, c.Slot.Index, c.Previous.Token).freeBy = at
		}
	}
}

// lastRenewal estimates the end of a holding whose holder recorded none.
func (t *timeline) lastRenewal(e *tenure) time.Time {
	end := cmp.Or(e.freeBy, t.Now.Add(-t.m.Lease.Hold()))
	if silent, ok := t.SilentSince[e.node]; ok && silent.Before(end) && silent.After(e.From) {
		end = silent
	}
	for _, next := range t.entries {
		if next.Slot == e.Slot && e.Token != 0 && next.Token > e.Token && !next.From.IsZero() && next.From.Before(end) {
			end = next.From
		}
	}
	if end.Before(e.From) {
		return e.From
	}
	return end.UTC()
}
