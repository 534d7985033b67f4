package plan_test

import (
	"errors"
	"slices"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file is a mirror's disks, as plain as the shipping agent allows. The simulator has their faults.

const (
	gib  = 1 << 30
	room = 100 * gib
	// fillTicks is how long a fill takes at the usual speed.
	fillTicks = 50
)

// replica is a host's disk for the mirror of web.
type replica struct {
	mirror.Disk
	open, unfilled bool
	peer           lease.NodeID
	session        uint64
	discard        bool
	// capacity is room if it is 0. Crawls and stalls slow a fill of this disk, and blocked keeps it from connecting.
	capacity                int64
	crawls, stalls, blocked bool
}

func (r *replica) look() mirror.Disk {
	d := r.Disk
	if d.Capacity = room; r.capacity != 0 {
		d.Capacity = r.capacity
	}
	return d
}

func (r *replica) powerOff() {
	r.State, r.Primary, r.Frozen, r.Link, r.open = min(r.State, cluster.ReplicaDetached), false, false, mirror.StandAlone, false
}

func (w *world) executeMirror(h *host, c mirror.Command) {
	err := w.changeReplica(&h.replica, c)
	h.agent.MirrorDone(w.nodeNow(), c, h.replica.look(), err)
}

func (w *world) changeReplica(r *replica, c mirror.Command) error {
	switch c.Op {
	case mirror.OpOpen:
		r.open = true
	case mirror.OpClose:
		r.powerOff()
	case mirror.OpSave:
		r.Note = c.Note
	case mirror.OpCreate:
		if r.Volume != 0 && r.Volume != c.Volume && !slices.Contains(c.Manifest.Data.Mirror.Unused, r.Volume) {
			return errors.New("it has another volume's data")
		}
		r.Disk = mirror.Disk{State: cluster.ReplicaDetached, Volume: c.Volume, Size: c.Size, Backing: c.Size, Note: r.Note}
		r.unfilled = c.Fill != mirror.FillFirst
	case mirror.OpAttach:
		if r.State = cluster.ReplicaConsistent; r.unfilled {
			r.State = cluster.ReplicaInconsistent
		}
	case mirror.OpGrow:
		r.Backing = c.Size
	case mirror.OpResize:
		r.Size = c.Size
	case mirror.OpConnect:
		r.Link, r.peer, r.session, r.discard = mirror.Connecting, c.Peer, c.Session, c.Discard
	case mirror.OpDisconnect:
		r.Link = mirror.StandAlone
	case mirror.OpPromote:
		r.State, r.Primary = cluster.ReplicaUpToDate, true
	case mirror.OpDemote:
		r.Primary = false
	case mirror.OpResume:
		r.Frozen = false
	case mirror.OpAbort:
		r.State, r.Frozen = cluster.ReplicaDetached, false
	case mirror.OpStamp:
		r.Stamp = c.Stamp
		if other := w.otherEnd(r); other != nil && other.Link == mirror.Connected && !other.unfilled {
			other.Stamp = c.Stamp
		}
	default:
	}
	return nil
}

func (w *world) otherEnd(r *replica) *replica {
	if r.Link == mirror.StandAlone {
		return nil
	}
	other := &w.hosts[r.peer-1].replica
	if other.Link == mirror.StandAlone || other.session != r.session || r.blocked || other.blocked {
		return nil
	}
	return other
}

// replicate is the kernels' own work in one tick.
func (w *world) replicate() {
	for _, h := range w.hosts {
		r := &h.replica
		switch other := w.otherEnd(r); {
		case other == nil && r.Link == mirror.Connected:
			r.Link, r.Frozen, r.Unsynced = mirror.Connecting, r.Primary && r.PeerState != cluster.ReplicaInconsistent, 0
		case other == nil || !r.discard:
		case r.Link == mirror.Connecting:
			r.Link, other.Link, r.State, r.unfilled, r.Unsynced = mirror.Connected, mirror.Connected, cluster.ReplicaInconsistent, true, fillTicks*100
		case r.unfilled && r.Unsynced <= 0:
			r.State, r.unfilled, r.Stamp = cluster.ReplicaUpToDate, false, other.Stamp
		case r.unfilled && r.crawls && w.clock%(2*tick) == 0:
			r.Unsynced--
		case r.unfilled && !r.crawls && !r.stalls:
			r.Unsynced = max(0, r.Unsynced-100)
		}
	}
	for _, h := range w.hosts {
		r := &h.replica
		if other := w.otherEnd(r); other != nil && r.Link == mirror.Connected {
			r.PeerState, r.PeerPrimary, r.Size = other.State, other.Primary, max(r.Size, other.Size)
			if !r.discard {
				r.Unsynced = other.Unsynced
			}
		}
		if h.agent != nil && r.open {
			h.agent.MirrorSeen(w.nodeNow(), "web", r.look())
		}
	}
}
