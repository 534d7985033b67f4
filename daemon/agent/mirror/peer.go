package mirror

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file picks the node that has the second copy.

// choosePeer returns the node that a holder is to replicate to, or 0. That need not be offering.
func (r *Replica) choosePeer() lease.NodeID {
	peer := r.note.Peer
	if next := r.manifest.Data.Mirror.Next; r.couldBePeer(next) {
		return next
	}
	if id := r.wayOut(); id != 0 {
		return id
	}
	patience := time.Duration(0)
	if v := r.manifest.Policy.Volume; v != nil {
		patience = time.Duration(v.RebuildAfter)
	}
	candidates := r.manifest.Lease.Candidates
	if r.disk.Link == Connected || (slices.Contains(candidates, peer) && r.now.Boot.Sub(r.peerSeen) < patience) {
		return peer
	}
	// It goes round the candidates, in case the next one cannot be reached either.
	at := slices.Index(candidates, peer) + 1
	for i := range candidates {
		id := candidates[(at+i)%len(candidates)]
		if member, _ := r.roster.ByID(id); !member.Drained && r.couldBePeer(id) {
			return id
		}
	}
	return peer
}

// couldBePeer reports whether a node offers itself, or has taken this one's invitation.
func (r *Replica) couldBePeer(id lease.NodeID) bool {
	w := r.wordOf(id)
	if w == nil || id == r.self.Node {
		return false
	}
	here, _ := r.roster.ByID(r.self.Node)
	there, _ := r.roster.ByID(id)
	taken := r.session != nil && r.session.peer == id
	return (w.Says.Offers || taken) &&
		(w.Says.Fits || w.Says.Backing >= r.disk.Size) &&
		(here.FaultDomain == "" || here.FaultDomain != there.FaultDomain)
}

// wayOut returns a candidate that may take the slot, if neither node of the pair may. Otherwise it is 0.
func (r *Replica) wayOut() lease.NodeID {
	if !r.barred(r.self.Node) || !r.barred(r.note.Peer) {
		return 0
	}
	for _, id := range r.manifest.Lease.Candidates {
		if !r.barred(id) && r.couldBePeer(id) {
			return id
		}
	}
	return 0
}

func (r *Replica) barred(id lease.NodeID) bool { return slices.Contains(r.manifest.Lease.Barred, id) }

// Mends reports whether this node alone has the data, and could give it to a peer.
func (r *Replica) Mends() bool {
	if r == nil || r.manifest.Lease.Mode != lease.ModeLease {
		return false
	}
	if r.wayOut() != 0 {
		return true
	}
	d, newest := &r.disk, r.voters.NewestRecord(r.policy)
	done := r.InSync(r.note.Peer)
	if r.task.Duty != Hold {
		done = newest != nil && newest.Has(r.note.Peer) && d.Link == Connected && d.PeerState == cluster.ReplicaUpToDate
		for _, id := range r.manifest.Lease.Candidates {
			w := r.wordOf(id)
			done = done || (w != nil && w.Says.Promotable && !r.barred(id))
		}
	}
	return !done && ((d.Link == Connected && attached(d.PeerState)) || r.couldBePeer(r.choosePeer()))
}
