package mirror

import (
	"slices"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file says whether a node has every acknowledged write, and so may be promoted.
//
// The record alone cannot say: a primary goes on through the failure of either
// disk, before it can record that. Nor can the disk alone: one that is cut off
// goes on calling itself up to date. So it takes both, or the peer's word.

// verdict is empty for a node that may be promoted.
type verdict struct {
	why      string
	waitsFor lease.NodeID
}

// These verdicts say nothing of the node's data.
var (
	notLookedAt = verdict{why: "its disk has not been looked at yet"}
	notTold     = verdict{why: "no majority of the voters has said who has the data"}
	notCurrent  = verdict{why: "its manifest is out of date"}
)

const (
	missedWrites   = "its copy has missed writes"
	wentBackInTime = "its disk has gone back in time"
)

// refuses reports whether the verdict is a no that rests on evidence.
func (v verdict) refuses() bool {
	return v.why != "" && v != notLookedAt && v != notTold && v != notCurrent
}

// evidence is what a verdict rests on.
type evidence struct {
	*Replica
	// record is nil if the voters have none for this volume and period, or are not asked.
	record *lease.Record
	// current is true if they cannot have forgotten a newer one.
	current bool
}

func (r *Replica) judge() verdict {
	if !r.open {
		return notLookedAt
	}
	if r.holding.promoted {
		return verdict{}
	}
	e := evidence{Replica: r}
	// Outside leases a copy writes on with no record.
	if r.manifest.Lease.Mode != lease.ModeLegacy && !r.task.Unaided {
		read, ok := r.voters.ReadRecord(r.policy)
		switch {
		case !ok:
			return notTold
		case read.Record.Period > r.period():
			return notCurrent
		case read.Record.Period == r.period() && read.Record.Volume == r.volume():
			e.record, e.current = &read.Record, read.Current
		}
	}
	return e.judge()
}

func (e evidence) judge() verdict {
	me, other := e.self.Node, e.other()
	switch {
	case e.disk.Unfit != "":
		return verdict{why: e.disk.Unfit}
	case e.creates():
		return verdict{}
	case e.state() == cluster.ReplicaAbsent:
		return verdict{"it has no copy of the data", other}
	case e.state() == cluster.ReplicaDetached:
		return verdict{"its disk is not attached", other}
	case e.state() == cluster.ReplicaInconsistent || e.stamp() == lease.Stamp{}:
		return verdict{"its copy has not been filled yet", other}
	case e.forcedNode() == me && e.note.Period < e.period(): // Only once, even if the voters forget what followed.
		return verdict{}
	case e.forcedNode() != 0 && e.forcedNode() != me:
		return verdict{"another node's copy has been forced", e.forcedNode()}
	case e.behind(e.stamp()):
		if !e.record.Has(me) {
			return verdict{missedWrites, other}
		}
		return verdict{wentBackInTime, other}
	case e.newerNode() != 0:
		return verdict{"another node's copy is newer", e.newerNode()}
	case e.inSet() && e.whole(), e.neverMet(), e.peerAllows():
		return verdict{}
	case e.record != nil && !e.record.Has(me):
		return verdict{missedWrites, other}
	case !e.whole():
		return verdict{"it went down while connected, so only both disks can show which is newer", other}
	}
	return verdict{"the voters may not know who has the data, so only both disks can show which is newer", other}
}

// other is the node that most likely has what this one lacks.
func (e evidence) other() lease.NodeID {
	if e.record != nil {
		for _, id := range e.record.InSync {
			if id != 0 && id != e.self.Node {
				return id
			}
		}
	}
	return e.note.Peer
}

// creates reports whether the node may make the volume, or go on with one that it has made and never shared.
func (e evidence) creates() bool {
	return e.manifest.Data.Mirror.Creator == e.self.Node && // No copy has started yet.
		e.record == nil && // The manifest may be an old one.
		e.note.Peer == 0 && // The peer's disk may be the only one that is left.
		e.newerNode() == 0
}

// forcedNode is the one whose copy the user has chosen, or 0. Once there is a record, the usual rules hold.
func (e evidence) forcedNode() lease.NodeID {
	if m := e.manifest.Data.Mirror; m.ForcedIn == e.period() && e.record == nil {
		return m.Forced
	}
	return 0
}

// behind reports whether a disk lacks a stamp that every member had.
func (e evidence) behind(s lease.Stamp) bool { return e.record != nil && s.Before(e.record.Stamp) }

// inSet reports whether the set is certain to have the node.
func (e evidence) inSet() bool {
	return e.sole() ||
		(e.record != nil && e.record.Has(e.self.Node) &&
			e.current) // Voters on old copies of their disks may have forgotten that it was left out.
}

// sole reports whether the set is certain to have no other node.
func (e evidence) sole() bool {
	if e.current {
		return e.record.Only(e.self.Node)
	}
	return e.alone()
}

// whole is the disk's own word that it missed no write while it was connected.
func (e evidence) whole() bool {
	return e.note.Whole ||
		e.state() == cluster.ReplicaUpToDate || // The promotion comes only after a look at how the link has ended.
		(e.record != nil && e.record.Only(e.self.Node) && e.record.Writer != e.self.Node) // The writer had no disk left to go on with.
}

// neverMet reports whether no other disk can have what this one has, and every candidate bears that out.
// The node's own word is not enough: its disk and its note may be old copies.
func (e evidence) neverMet() bool {
	unshared := e.disk.Parent == e.volume() || // No resync has ever begun from it.
		(e.note.Refill && e.note.Whole) // It was all of the set when it chose its peer, and they have not met.
	return unshared && !slices.ContainsFunc(e.manifest.Lease.Candidates, func(id lease.NodeID) bool {
		w := e.wordOf(id)
		return id != e.self.Node && (!e.answers(w) || e.stamp().Before(w.Stamp))
	})
}

// answers reports whether a word shows a node's disk as it will stay while this node has the slot.
func (e evidence) answers(w *heard) bool {
	return w != nil &&
		w.Says.Resting && // A holder or a primary may yet write.
		(e.task.Duty != Hold || w.Echo == e.nonce) && // Before this node won, the other could have had the slot again.
		w.Says.State != cluster.ReplicaDetached // A disk that cannot be read may be the newer one.
}

// newerNode returns a node whose disk is plainly ahead, or 0. It shows a revert that the record cannot.
func (e evidence) newerNode() lease.NodeID {
	for _, id := range e.manifest.Lease.Candidates {
		w := e.wordOf(id)
		inStep := e.disk.Link == Connected && id == e.note.Peer
		if w != nil && !inStep && attached(w.Says.State) && ahead(w.Stamp, e.stamp()) {
			return id
		}
	}
	return 0
}

// ahead allows for one stamp that was on its way, which may have been an epoch's first.
func ahead(s, of lease.Stamp) bool { return s.Count > 1 && of.Before(s.Previous()) }

// peerAllows reports whether the two disks together show that this one has every write.
func (e evidence) peerAllows() bool {
	me, w := e.self.Node, e.wordOf(e.note.Peer)
	counts := e.answers(w) &&
		w.Says.Link == e.disk.Link && w.Says.Link != Connecting && // Otherwise one of the two looks is out of date.
		w.Says.State != cluster.ReplicaAbsent // The disk that is gone may have been the newer one.
	if !counts {
		return false
	}
	mine, theirs := e.lineage(), lineage{w.Stamp, w.Says.Generation, w.Says.Parent, w.Says.WasPrimary}
	leftOut := e.record != nil && !e.record.Has(me)
	switch {
	case !e.sole() && e.behind(w.Stamp) && (leftOut || e.wentBack(w, mine.descendsFrom(theirs))):
		return false // A member that has gone back in time may have lost writes that this node never had.
	case (leftOut && e.current) || (w.Says.Alone && !e.inSet()):
		// The member would start with no word from this node, unless its disk failed and it wrote on through this one.
		return w.Says.Peer == me && w.Says.State >= cluster.ReplicaConsistent && mine.descendsFrom(theirs)
	case e.sole() && e.current:
		return !theirs.descendsFrom(mine)
	case w.Says.Peer != me:
		return false // A peer that has moved on may have left the newest copy on a third node.
	case e.sole() && mine.generation == theirs.generation:
		return true // Neither went on without the other, and the peer stands back.
	case e.disk.Link == Connected:
		return e.state() == cluster.ReplicaUpToDate
	}
	return w.Says.State == cluster.ReplicaInconsistent || // It was being filled from this node.
		!theirs.newerThan(mine)
}

// wentBack reports whether nothing but a revert explains why a peer is behind the record.
func (e evidence) wentBack(w *heard, wroteOnWithout bool) bool {
	return e.record.Has(w.from.Node) && w.Says.State != cluster.ReplicaInconsistent && !wroteOnWithout
}

// lineage is what two disks are compared by.
type lineage struct {
	stamp              lease.Stamp
	generation, parent uint64
	wasPrimary         bool
}

func (r *Replica) lineage() lineage {
	return lineage{r.stamp(), r.disk.Generation, r.disk.Parent, r.disk.WasPrimary}
}

func (l lineage) descendsFrom(other lineage) bool {
	return l.parent != 0 && l.parent == other.generation
}

// newerThan reports whether l may have an acknowledged write that the other lacks.
func (l lineage) newerThan(other lineage) bool {
	switch {
	case l.stamp.Epoch != other.stamp.Epoch, ahead(l.stamp, other.stamp), ahead(other.stamp, l.stamp):
		return other.stamp.Before(l.stamp)
	case l.descendsFrom(other) || other.descendsFrom(l):
		return l.descendsFrom(other) // The other disk failed between two stamps.
	case l.stamp != other.stamp:
		return other.stamp.Before(l.stamp)
	}
	return l.wasPrimary && !other.wasPrimary // The kernel notes a new generation a moment late.
}
