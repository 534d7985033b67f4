package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// Cluster is what the log needs to know of the controller's records.
type Cluster interface {
	NodeName(lease.NodeID) string
	// Period is the generation in which the policy last entered leases.
	Period(policy string) uint64
}

// Output must be saved as a whole.
type Output struct {
	Records []Record
	Events  []api.Event
	// Amended replace the events with the same TakeoverID.
	Amended []api.Event
}

// Step logs the takeovers whose time is settled, and amends those of which
// more has been learnt.
func (l *Log) Step(now Now, c Cluster) Output {
	var out Output
	for _, slot := range slices.SortedFunc(maps.Keys(l.open), func(a, b lease.Slot) int {
		return cmp.Or(cmp.Compare(a.Policy, b.Policy), cmp.Compare(a.Index, b.Index))
	}) {
		r, waiting := l.slots[slot], false
		for i := range r.Holdings {
			h := &r.Holdings[i]
			switch {
			case h.Decided:
				if e := r.amended(i, c); e != h.Event {
					h.Event, l.changed[slot] = e, true
					out.Amended = append(out.Amended, e)
				}
			case h.due(now) && !l.expectsWord(r, i, now):
				h.Decided, h.Event, l.changed[slot] = true, r.takeover(i, now, c), true
				if h.Event.Type != "" {
					out.Events = append(out.Events, h.Event)
				}
			default:
				waiting = true
			}
		}
		if l.changed[slot] {
			r.trim()
			out.Records = append(out.Records, Record{slot, slices.Clone(r.Holdings), slices.Clone(r.Logged)})
			delete(l.changed, slot)
		}
		if !waiting {
			delete(l.open, slot)
		}
	}
	return out
}

func (h *Holding) due(now Now) bool {
	waited := now.Mono - h.noticed
	return !h.HolderAt.IsZero() ||
		(!h.VotersAt.IsZero() && (h.Reported || waited >= holderPatience)) ||
		waited >= voterPatience
}

// expectsWord reports whether the node before the i-th holding is about to say
// how its own ended. A webhook is told only once, so the event waits for that.
func (l *Log) expectsWord(r *Record, i int, now Now) bool {
	h, previous := r.Holdings[i], r.previous(i)
	heard, ok := l.heard[previous.Node]
	return ok && previous.Ended == "" && now.Mono-heard.at < silence && heard.at < h.noticed+crossing
}

func (h *Holding) dated() (time.Time, string) {
	switch {
	case !h.HolderAt.IsZero():
		return h.HolderAt, api.SourceHolder
	case !h.VotersAt.IsZero():
		return h.VotersAt, api.SourceVoters
	}
	return h.NoticedAt, api.SourceNoticed
}

// previous is the holding before the i-th. The voters may remember one that
// the controller never saw.
func (r *Record) previous(i int) Holding {
	h := r.Holdings[i]
	if i > 0 && r.Holdings[i-1].Token >= h.PreviousToken {
		return r.Holdings[i-1]
	}
	return Holding{Token: h.PreviousToken, Node: h.PreviousNode}
}

// takeover is the event for the i-th holding, or none if it took over from nobody.
func (r *Record) takeover(i int, now Now, c Cluster) api.Event {
	h, period := r.Holdings[i], lease.FirstBallot(c.Period(r.Slot.Policy))
	previous := r.previous(i)
	if assigned(h.Token) || // the controller gave it, so nobody took over
		assigned(previous.Token) || // no claim had won the slot before it
		previous.Ended == api.CodeStopped || // the policy was stopped, and started again
		(previous.Token < period && period < h.Token) { // the policy has left leases and entered them again
		return api.Event{}
	}
	return r.describe(i, c, api.Event{
		At: now.Wall.UTC(), Policy: r.Slot.Policy, Slot: r.Slot.Index, NodeID: c.NodeName(h.Node),
		Token: uint64(h.Token), NoticedAt: h.NoticedAt, LastSeenAt: previous.seen,
		TakeoverID: fmt.Sprintf("%s/%d/%d", r.Slot.Policy, r.Slot.Index, uint64(h.Token)),
	})
}

// assigned reports whether the token is not one that a claim has won.
func assigned(token lease.Ballot) bool { return token == lease.FirstBallot(token.Generation()) }

func (r *Record) amended(i int, c Cluster) api.Event {
	e := r.Holdings[i].Event
	switch {
	case e.Type == "":
		return e
	case i == 0 && len(r.Logged) > 0:
		// Its predecessor has been trimmed, so only the time can improve.
		e.TakeoverAt, e.TakeoverSource = r.Holdings[i].dated()
		return e
	}
	return r.describe(i, c, e)
}

// describe fills in the part of an event that later reports can improve.
func (r *Record) describe(i int, c Cluster, e api.Event) api.Event {
	h, previous := r.Holdings[i], r.previous(i)
	e.TakeoverAt, e.TakeoverSource = h.dated()
	e.FromNodeID, e.Reason, e.EndedAt = c.NodeName(previous.Node), previous.Ended, previous.EndedAt
	switch {
	case h.Planned || previous.Ended == api.CodeHandoff || (previous.Ended == api.CodeShutdown && !h.Reported):
		e.Type, e.Message = api.EventLeaseHandoff, fmt.Sprintf("%s handed over to %s", e.FromNodeID, e.NodeID)
		if previous.Node == h.Node {
			e.Message = fmt.Sprintf("%s stopped its copy as planned, and took the slot again", e.NodeID)
		}
	case previous.Node == h.Node && previous.Ended != "" && previous.Ended != api.CodeLeaseExpired:
		e.Type, e.Message = api.EventLeaseReacquired, fmt.Sprintf("%s took the slot again, after %s", e.NodeID, previous.Ended)
	case previous.Node == h.Node:
		e.Type, e.Message = api.EventLeaseReacquired, fmt.Sprintf("%s won its lapsed lease again", e.NodeID)
	default:
		e.Type, e.Message = api.EventLeaseFailover, fmt.Sprintf("%s took over from %s", e.NodeID, e.FromNodeID)
		if previous.Ended != "" {
			e.Message += fmt.Sprintf(", after %s", previous.Ended)
		}
	}
	return e
}
