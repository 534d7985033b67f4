package mirror

import "github.com/incumbent-ha/incumbent/internal/cluster"

// This file is the replica of a node that does not have the slot.

// failFrozenWrites reports whether there are any. To resume alone would acknowledge them.
func (r *Replica) failFrozenWrites() bool {
	switch d := &r.disk; {
	case !d.Frozen:
		return false
	case d.Link != StandAlone:
		r.do(Command{Op: OpDisconnect})
	case !r.noteSaved() && r.busy != 0:
		// Once the disk is detached, only the note says that it was whole.
	default:
		r.do(Command{Op: OpAbort})
	}
	return true
}

// stepDown reports whether the replica has yet to become a plain secondary.
func (r *Replica) stepDown() bool {
	if r.failFrozenWrites() {
		return true
	}
	if r.disk.Primary && !r.stamping {
		r.do(Command{Op: OpDemote})
	}
	return r.disk.Primary
}

func (r *Replica) follow() {
	d := &r.disk
	switch {
	case r.stepDown():
	case d.Link == Connecting && r.session == nil:
		r.do(Command{Op: OpDisconnect})
	case d.Link == Connected && !attached(r.state()):
		// A disk that is attached to a live link is synced with none of an invitation's checks.
		r.do(Command{Op: OpDisconnect})
	case r.leftBehind():
		r.do(Command{Op: OpDisconnect}) // Only a node with no link can be invited.
	case r.session != nil && !r.session.dialled:
		r.advanceJoin()
	case r.state() == cluster.ReplicaDetached && d.Link == StandAlone && d.Unfit == "" && r.do(Command{Op: OpAttach}):
	case !r.noteSaved() && r.busy != 0:
	case attached(r.state()) && r.grow():
	case d.Link == StandAlone && r.session == nil:
		r.join()
	}
}

// leftBehind reports whether two standbys are still connected after a third node was forced.
func (r *Replica) leftBehind() bool {
	if r.disk.Link != Connected || r.disk.PeerPrimary {
		return false
	}
	newest := r.voters.NewestRecord(r.policy)
	return newest != nil && newest.Period == r.period() && !newest.Has(r.self.Node) && !newest.Has(r.note.Peer)
}

func (r *Replica) leave() {
	switch {
	case r.stepDown():
	case r.disk.Link != StandAlone:
		r.do(Command{Op: OpDisconnect})
	case !r.noteSaved() && r.busy != 0:
	default:
		r.do(Command{Op: OpClose})
	}
}

// Closing reports whether the replica is up, and has not failed to go down.
func (r *Replica) Closing() bool {
	if r == nil || !r.open {
		return false
	}
	for _, op := range []Op{OpClose, OpDisconnect, OpDemote, OpAbort} {
		if r.retries[op].cause != "" {
			return false
		}
	}
	return true
}

// HasDisk reports whether the node is one of the two that have the volume, or was.
func (r *Replica) HasDisk() bool { return r != nil && r.open && attached(r.state()) }

// Promotable reports whether the node would be promoted if it won the slot now.
func (r *Replica) Promotable() bool {
	return r != nil && r.open && r.verdict.why == "" && (!r.disk.Primary || r.task.Duty == Hold)
}
