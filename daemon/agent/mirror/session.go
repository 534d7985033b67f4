package mirror

import (
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file connects a holder to its peer.
//
// A peer gives its data up only for a holder whose disk has every write. An
// invitation may be late, or from a host that was paused. So the order is:
//
//  1. The peer offers itself, under a new nonce.
//  2. The holder records itself alone once more, and then invites that nonce.
//  3. The peer notes that it is no longer whole, readies its disk, and dials.
//  4. The holder notes the same, and dials.

// session is one invitation, on either side, until its connection has ended.
type session struct {
	peer lease.NodeID
	// id is the nonce of the invited node's offer.
	id   uint64
	fill Fill
	// holder is true on the side that invites, and confirmed once step 2 is done there.
	holder, confirmed bool
	// made is true once the invited disk is as fill says.
	made bool
	// dialled is true once OpConnect has worked. Over is true once a step has failed, or the link was cut.
	dialled, over bool
}

func (s *session) done(op Op, err error) {
	switch {
	case s == nil:
	case op == OpDisconnect || (err != nil && (!s.dialled || op == OpConnect)):
		s.over = true
	case op == OpCreate:
		s.made = true
	case op == OpConnect:
		s.dialled = true
	}
}

// invite is what a holder's word asks of its peer, or 0.
func (s *session) invite() Fill {
	if s == nil || !s.confirmed {
		return 0
	}
	return s.fill
}

// rests reports whether no session is still changing the disk or the note.
func (s *session) rests() bool { return s == nil || s.dialled }

// checkSession ends a session whose connection is over, or will not come.
func (r *Replica) checkSession() {
	s, link := r.session, r.disk.Link
	if s == nil || link == Connected {
		return
	}
	refused := s.dialled && !s.over && !r.met && link == StandAlone
	if refused {
		r.refusals++
		r.retries[OpConnect].add(r.now.Boot, OpConnect, "the kernel refused to connect the two disks")
	}
	if s.over || refused || (s.dialled && r.met) || !r.stillWanted(s) {
		r.session = nil
		if !s.holder {
			r.renewNonce()
		}
	}
}

func (r *Replica) stillWanted(s *session) bool {
	w := r.wordOf(s.peer)
	if w == nil {
		return false
	}
	if s.holder {
		return r.task.Duty == Hold && w.Says.Nonce == s.id && r.choosePeer() == s.peer
	}
	return r.task.Duty == Follow && r.nonce == s.id && r.invitedBy(w)
}

// invite begins a holder's session.
func (r *Replica) invite() {
	peer := r.choosePeer()
	if !r.couldBePeer(peer) || r.waits(OpConnect) {
		return
	}
	w := r.wordOf(peer)
	r.session = &session{peer: peer, id: w.Says.Nonce, fill: r.fillFor(peer, w), holder: true}
	if peer != r.note.Peer {
		r.peerSeen = r.now.Boot
		r.note.Peer, r.note.Refill = peer, true
	}
	r.record(r.self.Node, 0, true)
	r.wakeAt(r.now.Boot + 1)
}

// fillFor says how much of the peer's disk can be kept. The kernel would copy
// only the blocks that it has noted, and call the rest good.
func (r *Replica) fillFor(peer lease.NodeID, w *heard) Fill {
	keeps := peer == r.note.Peer && !r.note.Refill && // The noted blocks are those that the last peer missed.
		w.Says.Peer == r.self.Node && // Its disk may be another node's work.
		(w.Says.State >= cluster.ReplicaConsistent ||
			(w.Says.State == cluster.ReplicaInconsistent && w.Says.Interrupted)) && // Its stamp says nothing of its other blocks.
		!w.Stamp.Before(r.note.PeerStamp) // It has gone back in time.
	switch {
	case r.refusals >= 2:
		return FillWhole
	case r.disk.Parent == r.volume():
		return FillEmpty // Every block that was ever written is noted.
	case keeps:
		return FillKeep
	}
	return FillWhole
}

// advanceInvitation follows a saved record of this node alone.
func (r *Replica) advanceInvitation() {
	s, w := r.session, r.wordOf(r.session.peer)
	if s.confirmed = true; w.Says.Link != Connecting || w.Says.Peer != r.self.Node {
		r.noteSaved()
		return
	}
	if r.note.Whole = false; r.noteSaved() {
		r.dial(w, false)
	}
}

func (r *Replica) dial(w *heard, discard bool) {
	if r.do(Command{Op: OpConnect, Peer: w.from.Node, Address: w.Says.Address, Session: r.session.id, Size: w.Says.Size, Discard: discard}) {
		r.met, r.watched = false, true
	}
}

// couldJoin reports whether the replica has what an invitation would ask of it.
func (r *Replica) couldJoin() bool {
	// A disk that is yet to be attached again may only have had a hiccup. One that cannot be is made anew.
	tried := r.state() != cluster.ReplicaDetached || (r.retries[OpAttach].cause != "" && r.retries[OpAttach].cause != diskFailed)
	return r.disk.Unfit == "" && tried && r.saved != nil && !r.waits(OpCreate) && !r.waits(OpGrow) && !r.waits(OpConnect)
}

// invitedBy reports whether a word asks this node to give up what it has.
func (r *Replica) invitedBy(w *heard) bool {
	named, _ := r.manifest.Lease.Assignment(0)
	return w.Invite >= FillKeep && w.Invite <= FillEmpty &&
		w.Session == r.nonce && // The holder's record is newer than anything that this node has done.
		w.Says.Period == r.period() && // The holder has missed that another node was forced.
		(!w.Says.Unaided || named.Node == w.from.Node) // With no record, the controller's word stands in.
}

// join takes an invitation, if there is one.
func (r *Replica) join() {
	for _, id := range r.manifest.Lease.Candidates {
		if w := r.wordOf(id); w != nil && r.invitedBy(w) && r.couldJoin() {
			r.session = &session{peer: id, id: r.nonce, fill: w.Invite, made: w.Invite == FillKeep}
			// It is saved even if it seems unchanged, since a guard may have noted the disk as whole.
			r.note, r.saved = Note{Volume: r.volume(), Peer: id, PeerStamp: r.stamp().Previous(), Period: r.period()}, nil
			r.advanceJoin()
			return
		}
	}
}

func (r *Replica) advanceJoin() {
	s, w := r.session, r.wordOf(r.session.peer)
	switch {
	case !r.noteSaved():
	case !s.made:
		r.do(Command{Op: OpCreate, Fill: s.fill, Size: w.Says.Size})
	case !attached(r.state()):
		r.do(Command{Op: OpAttach})
	case r.disk.Backing < w.Says.Size:
		r.do(Command{Op: OpGrow, Size: w.Says.Size})
	default:
		r.dial(w, true)
	}
}
