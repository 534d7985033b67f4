// Package audit decides which takeovers the audit log gets, and their times.
//
// It is pure: it does no I/O and reads no clock. A takeover is logged exactly
// once as long as its event is saved together with the Record that comes with it.
package audit

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// holderPatience and voterPatience are how long a better clock is waited for.
	holderPatience = time.Minute
	voterPatience  = 5 * time.Minute
	// A node reports each second, so one that has been quiet for silence is not
	// waited for. What it reports within crossing of a takeover may be older than that.
	silence  = 1500 * time.Millisecond
	crossing = 500 * time.Millisecond
	// trustedOffset is the clock offset that a slow report could explain.
	trustedOffset = 2 * time.Second
	// slowestReport bounds how long a report is on its way, a stalled controller included.
	slowestReport = 10 * time.Second
	// keptHoldings stay in full, so that a late report can still improve them.
	keptHoldings = 16
	// keptTokens more are remembered as logged. Nodes repeat their history in
	// every report, so anything older than these is taken as logged too.
	keptTokens = 1024
)

// Now is one moment on the controller's monotonic and wall clocks.
type Now struct {
	Mono time.Duration
	Wall time.Time
}

// Record is what must be kept on disk for one slot.
type Record struct {
	Slot lease.Slot `json:"slot"`
	// Holdings and Logged are in the order of their tokens.
	Holdings []Holding      `json:"holdings"`
	Logged   []lease.Ballot `json:"logged,omitempty"`
}

// Holding is all that is known of one token.
type Holding struct {
	Token     lease.Ballot `json:"token"`
	Node      lease.NodeID `json:"node,string"`
	NoticedAt time.Time    `json:"noticedAt"`
	HolderAt  time.Time    `json:"holderAt,omitzero"`
	VotersAt  time.Time    `json:"votersAt,omitzero"`
	// Reported is set once the holder has told of the start, with a usable time or not.
	Reported      bool         `json:"reported,omitempty"`
	Planned       bool         `json:"planned,omitempty"`
	PreviousNode  lease.NodeID `json:"previousNode,string,omitempty"`
	PreviousToken lease.Ballot `json:"previousToken,omitempty"`
	Ended         api.Code     `json:"ended,omitempty"`
	EndedAt       time.Time    `json:"endedAt,omitzero"`
	// Indirect is set while only the next holder has told of this one.
	Indirect bool `json:"hearsay,omitempty"`
	// Decided is set once the holding has been logged, or found to be no takeover.
	Decided bool `json:"decided,omitempty"`
	// Event is the entry as it stands in the log.
	Event api.Event `json:"event,omitzero"`

	noticed time.Duration
	// seen is when its node last reported the copy. It changes each second, so only the next holding's event saves it.
	seen time.Time
}

// Log follows the holdings of every slot.
type Log struct {
	slots map[lease.Slot]*Record
	// open slots have changed or have a holding that is not decided.
	open    map[lease.Slot]bool
	changed map[lease.Slot]bool
	heard   map[lease.NodeID]contact
}

// contact is when a node last reported, and how far ahead its clock seemed then.
type contact struct{ at, offset time.Duration }

// New resumes from saved records. Waits for a better clock start again.
func New(records []Record, now Now) *Log {
	l := &Log{
		slots: map[lease.Slot]*Record{}, open: map[lease.Slot]bool{}, changed: map[lease.Slot]bool{},
		heard: map[lease.NodeID]contact{},
	}
	for _, r := range records {
		r.Holdings, r.Logged = slices.Clone(r.Holdings), slices.Clone(r.Logged)
		for i := range r.Holdings {
			r.Holdings[i].noticed = now.Mono
		}
		l.slots[r.Slot], l.open[r.Slot] = &r, true
	}
	return l
}

// Observe takes in a report that has just arrived.
func (l *Log) Observe(now Now, report *cluster.Report) {
	node, offset := report.Holder.Node, l.measure(now, report)
	for _, c := range report.History {
		var previous lease.Holding
		l.note(now, c.Slot, c.Token, node, func(h *Holding) {
			var at time.Time
			if !c.At.IsZero() && !report.Wall.IsZero() {
				at = c.At.Add(-offset).UTC()
			}
			if c.Ended != "" {
				h.Ended, h.EndedAt = cmp.Or(h.Ended, c.Ended), cmp.Or(h.EndedAt, at)
			} else if !h.Reported {
				h.Reported, h.Planned, previous = true, c.Planned && !c.OnlyNewToken(), c.Previous
				h.PreviousNode, h.PreviousToken, h.HolderAt = previous.Node, previous.Token, at
			}
		})
		l.hearOf(now, c.Slot, previous)
		l.takeSilence(report.Wall.Add(-offset), c.Slot, previous, report.Peers)
	}
	for _, policy := range slices.Sorted(maps.Keys(report.Policies)) {
		part := report.Policies[policy]
		if part.Placement != nil && part.Placement.Copy != nil {
			l.see(now, lease.Slot{Policy: policy, Index: part.Placement.Copy.Slot}, part.Placement.Copy.Token, node)
		}
		for _, v := range part.Votes {
			if !v.Renewed {
				continue
			}
			l.note(now, lease.Slot{Policy: policy, Index: v.Slot}, v.Holding.Token, v.Holding.Node, func(h *Holding) {
				// Each report is differently late. Without some slack, every
				// quicker one would count as an improvement.
				at := now.Wall.Add(-v.Age).UTC()
				if h.HolderAt.IsZero() && (h.VotersAt.IsZero() || h.VotersAt.Sub(at) > 50*time.Millisecond) {
					h.VotersAt = at
				}
			})
		}
	}
	l.dropIndirect(node)
}

// measure returns how far ahead a node's clock is, or 0 if that is too little to tell.
func (l *Log) measure(now Now, report *cluster.Report) time.Duration {
	offset := report.Wall.Sub(now.Wall)
	last, known := l.heard[report.Holder.Node]
	l.heard[report.Holder.Node] = contact{now.Mono, offset}
	// A clock that seems to have lost no more than the time since the last report has only been read late.
	if known && offset < last.offset && offset >= last.offset-min(now.Mono-last.at, slowestReport) {
		offset = last.offset
	}
	if offset.Abs() <= trustedOffset {
		return 0
	}
	return offset
}

// hearOf takes in a holder's word on its predecessor, which may have died with its history.
func (l *Log) hearOf(now Now, slot lease.Slot, previous lease.Holding) {
	if previous.Token == 0 {
		return
	}
	if _, found := l.slots[slot].find(previous.Token); !found {
		l.note(now, slot, previous.Token, previous.Node, func(h *Holding) { h.Indirect = true })
	}
}

// takeSilence has a new holder say when it last heard its predecessor. It is for a leader that never
// saw that copy, as when its own predecessor died with it.
func (l *Log) takeSilence(reported time.Time, slot lease.Slot, previous lease.Holding, peers []cluster.PeerReport) {
	peer := slices.IndexFunc(peers, func(p cluster.PeerReport) bool { return p.Node == previous.Node && p.Silent > 0 })
	if previous.Token == 0 || peer < 0 {
		return
	}
	r := l.slots[slot]
	if i, found := r.find(previous.Token); found && r.Holdings[i].seen.IsZero() {
		r.Holdings[i].seen = reported.Add(-peers[peer].Silent).UTC()
	}
}

// dropIndirect forgets what a node's own report has not borne out. A voter that
// has restarted may take a claim that lost for a holding.
func (l *Log) dropIndirect(node lease.NodeID) {
	denied := func(h Holding) bool { return h.Indirect && !h.Decided && h.Node == node }
	for slot := range l.open {
		if r := l.slots[slot]; slices.ContainsFunc(r.Holdings, denied) {
			r.Holdings, l.changed[slot] = slices.DeleteFunc(r.Holdings, denied), true
		}
	}
}

// Notice takes in a holding that is known to exist, with no word on when it began.
func (l *Log) Notice(now Now, slot lease.Slot, token lease.Ballot, node lease.NodeID) {
	l.note(now, slot, token, node, func(*Holding) {})
}

// see takes in a node's word that it has a copy now.
func (l *Log) see(now Now, slot lease.Slot, token lease.Ballot, node lease.NodeID) {
	l.Notice(now, slot, token, node)
	if r := l.slots[slot]; r != nil {
		// Once there is a later holding, the copy is only waiting for its end.
		if i, found := r.find(token); found && i == len(r.Holdings)-1 {
			r.Holdings[i].seen = now.Wall.UTC()
		}
	}
}

// Ended takes in that the controller itself had a holding ended. The next
// holder's report may arrive before this one's.
func (l *Log) Ended(now Now, slot lease.Slot, token lease.Ballot, node lease.NodeID, why api.Code) {
	l.note(now, slot, token, node, func(h *Holding) { h.Ended = cmp.Or(h.Ended, why) })
}

// Highest is the highest token that the slot is known to have had, or 0.
func (l *Log) Highest(slot lease.Slot) lease.Ballot {
	if r := l.slots[slot]; r != nil && len(r.Holdings) > 0 {
		return r.Holdings[len(r.Holdings)-1].Token
	}
	return 0
}

// Changed reports whether the next step has a record to give out.
func (l *Log) Changed() bool { return len(l.changed) > 0 }

// Since is the best time known for the start of a holding.
func (l *Log) Since(slot lease.Slot, token lease.Ballot) (time.Time, bool) {
	r := l.slots[slot]
	if r == nil {
		return time.Time{}, false
	}
	i, found := r.find(token)
	if !found || (!r.Holdings[i].Decided && r.Holdings[i].HolderAt.IsZero()) {
		return time.Time{}, false
	}
	at, _ := r.Holdings[i].dated()
	return at, true
}

func (l *Log) note(now Now, slot lease.Slot, token lease.Ballot, node lease.NodeID, learn func(*Holding)) {
	if token == 0 {
		return // a provisional holding is no lease
	}
	r := l.slots[slot]
	if r == nil {
		r = &Record{Slot: slot}
		l.slots[slot] = r
	}
	i, found := r.find(token)
	if !found {
		if r.logged(token) {
			return
		}
		r.Holdings = slices.Insert(r.Holdings, i, Holding{Token: token, Node: node, NoticedAt: now.Wall.UTC(), noticed: now.Mono})
	}
	before := r.Holdings[i]
	r.Holdings[i].Indirect = false
	learn(&r.Holdings[i])
	if !found || before != r.Holdings[i] {
		l.open[slot], l.changed[slot] = true, true
	}
}

func (r *Record) find(token lease.Ballot) (int, bool) {
	return slices.BinarySearchFunc(r.Holdings, token, func(h Holding, t lease.Ballot) int { return cmp.Compare(h.Token, t) })
}

func (r *Record) logged(token lease.Ballot) bool {
	i, found := slices.BinarySearch(r.Logged, token)
	return found || (i == 0 && len(r.Logged) >= keptTokens)
}

// trim keeps a holding until the next is decided too, since that one's event describes it.
func (r *Record) trim() {
	for len(r.Holdings) > keptHoldings && r.Holdings[0].Decided && r.Holdings[1].Decided {
		i, _ := slices.BinarySearch(r.Logged, r.Holdings[0].Token)
		r.Logged = slices.Insert(r.Logged, i, r.Holdings[0].Token)
		r.Holdings = r.Holdings[1:]
	}
	r.Logged = r.Logged[max(0, len(r.Logged)-keptTokens):]
}
