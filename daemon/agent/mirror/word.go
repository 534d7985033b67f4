package mirror

import (
	"encoding/binary"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file is what the candidates' replicas tell each other.

const wordVersion = 1

// word is what one replica says to another. Its fields are on the wire in this
// order. A later release may add some at the end, which this one skips.
type word struct {
	Version uint8
	// Sent is the sender's Boot clock.
	Sent lease.Time
	// Echo is the receiver's last nonce. It shows that the word was said after that was chosen.
	Echo uint64
	// Invite asks the receiver to make its disk so, and to connect. Session is
	// the receiver's nonce in the offer that this answers.
	Invite  Fill
	Session uint64
	Stamp   lease.Stamp
	Says    standing
}

// standing is the part of a word whose every change is sent at once, to all.
type standing struct {
	// Nonce changes with each daemon, holding and session.
	Nonce          uint64
	Volume, Period uint64
	Peer           lease.NodeID

	State              cluster.ReplicaState
	Generation, Parent uint64
	WasPrimary         bool
	Link               Link

	// Resting is true while it is secondary, has no slot, and has no step to take.
	Resting bool
	// Offers is true if it would take an invitation. Interrupted is true if its
	// disk has stayed attached since a resync was cut off.
	Offers, Interrupted bool
	Alone, Promotable   bool
	Unaided             bool

	Size, Backing int64
	// Fits is true if it has room for the manifest's size.
	Fits    bool
	Address Address
}

// heard is a node's latest word.
type heard struct {
	word
	from lease.Holder
	at   lease.Time
	// answered is false until the node has been sent an echo of its nonce.
	answered bool
}

// words are the other candidates' and this node's own.
type words struct {
	heard []heard
	// told is what was last said, and due when it is said again.
	told   standing
	invite Fill
	due    lease.Time
}

// Hear takes in a message from another replica. It reports whether that had any news.
func (r *Replica) Hear(now lease.Time, from lease.Holder, payload string) bool {
	h := heard{from: from, at: now}
	if _, err := binary.Decode([]byte(payload), binary.BigEndian, &h.word); err != nil || h.Version != wordVersion {
		return false
	}
	for i := range r.words.heard {
		last := &r.words.heard[i]
		if last.from.Node != from.Node {
			continue
		}
		if last.from == from && last.Sent > h.Sent && r.recent(last) {
			return false
		}
		news := !r.recent(last) || last.Says != h.Says || last.Echo != h.Echo || last.Invite != h.Invite || last.Session != h.Session
		h.answered = last.answered && last.Says.Nonce == h.Says.Nonce
		*last = h
		return news
	}
	r.words.heard = append(r.words.heard, h)
	return true
}

// wordInterval is how often a word is said again.
func (r *Replica) wordInterval() time.Duration {
	return min(time.Second, r.manifest.Lease.Pace().Term/3)
}

func (r *Replica) recent(h *heard) bool { return r.now.Boot.Sub(h.at) <= 4*r.wordInterval() }

// wordOf returns a node's word on this volume, or nil if it has not been heard lately.
func (r *Replica) wordOf(id lease.NodeID) *heard {
	for i := range r.words.heard {
		if h := &r.words.heard[i]; h.from.Node == id && r.recent(h) && h.Says.Volume == r.volume() {
			return h
		}
	}
	return nil
}

func (r *Replica) standing() standing {
	d := &r.disk
	resting := r.task.Duty == Follow && r.busy == 0 && !d.Primary && r.session == nil
	return standing{
		Nonce: r.nonce, Volume: r.volume(), Period: r.period(), Peer: r.note.Peer,
		State: r.state(), Generation: d.Generation, Parent: d.Parent, WasPrimary: d.WasPrimary, Link: d.Link,
		Resting: r.task.Duty == Follow && !d.Primary && r.session.rests(),
		Offers:  resting && d.Link == StandAlone && r.couldJoin(), Interrupted: r.met,
		Alone: r.alone(), Promotable: r.Promotable(), Unaided: r.task.Unaided,
		Size: d.Size, Backing: d.Backing, Fits: d.Capacity >= r.size(), Address: d.Address,
	}
}

// speak tells the other candidates what is new, and all of it now and then.
func (r *Replica) speak() {
	if !r.open {
		return
	}
	w, says, invite := &r.words, r.standing(), r.session.invite()
	toAll := says != w.told || invite != w.invite || r.now.Boot >= w.due
	if toAll {
		w.told, w.invite, w.due = says, invite, r.now.Boot.Add(r.wordInterval())
	}
	r.wakeAt(w.due)
	for _, to := range r.manifest.Lease.Candidates {
		h := r.wordOf(to)
		if to == r.self.Node || (!toAll && (h == nil || h.answered)) {
			continue
		}
		out := word{Version: wordVersion, Sent: r.now.Boot, Stamp: r.stamp(), Says: says}
		if h != nil {
			out.Echo, h.answered = h.Says.Nonce, true
		}
		if invite != 0 && r.session.peer == to {
			out.Invite, out.Session = invite, r.session.id
		}
		payload, _ := binary.Append(nil, binary.BigEndian, &out) // Every field has a fixed size.
		r.out.Sends = append(r.out.Sends, lease.Envelope{To: to, Message: lease.Message{
			Kind: lease.KindReplica, Slot: lease.Slot{Policy: r.policy}, Payload: string(payload),
		}})
	}
}
