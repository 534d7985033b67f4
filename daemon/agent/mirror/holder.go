package mirror

import (
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file is the replica of a node that has the slot.
//
// No write is acknowledged that a node which could be promoted lacks. So a takeover
// is: promote, stamp, record, and only then mount. And after the loss of the peer,
// which freezes writes: disconnect, record this node alone, and only then resume.

const (
	stampInterval = time.Second
	// refreshInterval bounds how far a member can go back in time and not be behind the record.
	refreshInterval = 30 * time.Second
)

// holding is how far the replica has come for one copy.
type holding struct {
	began lease.Time
	// looked is true once a look has been asked for since the slot was won.
	looked bool
	// promoting is true from OpPromote on, and promoted once that has worked.
	promoting, promoted bool
	// mustPart is true once a promotion beside the peer has failed.
	mustPart bool
	failure  *api.Reason
	// ready is true once the copy may write.
	ready bool
	// doubted is since when the verdict has been no, or 0.
	doubted lease.Time

	// tried is the last stamp that was asked for, and stamped the last that was acknowledged.
	tried, stamped lease.Stamp
	stampAt        lease.Time
	// joined is the last stamp that was tried before the link was last seen down.
	joined lease.Stamp
	// recordedApart is true if the last write of the record came after the link went down.
	recordedApart bool
}

func (h *holding) promoteDone(link Link, err error) {
	switch {
	case !h.promoting:
	case err == nil:
		h.promoted = true
	case link == Connected:
		h.mustPart = true
	default:
		h.failure = &api.Reason{Code: api.CodeMirrorFailed, Message: "cannot promote the mirror: " + err.Error()}
	}
}

// stampDone leaves a whole interval before the next. This one may have ended only because the link did.
func (h *holding) stampDone(now lease.Time, s lease.Stamp, err error) {
	if s != h.tried {
		return
	}
	if h.stampAt = now.Add(stampInterval); err == nil {
		h.stamped = s
	}
}

// Ready reports whether the copy may mount the device and write.
func (r *Replica) Ready(id uint64) bool {
	return r != nil && r.task.Duty == Hold && r.task.Copy == id && r.holding.ready
}

// MayBePrimary reports whether the replica has yet to be seen secondary.
func (r *Replica) MayBePrimary() bool { return r.disk.Primary || r.busy == OpPromote }

func (r *Replica) hold() {
	h, d := &r.holding, &r.disk
	if r.task.Mounted && !h.promoted {
		h.promoted, h.ready = true, true // An earlier daemon did all that.
	}
	switch {
	case !h.promoted:
		r.takeOver()
	case r.state() != cluster.ReplicaUpToDate || !d.Primary:
		r.handOver()
	case d.Link == StandAlone:
		r.holdAlone()
	case r.mustDisconnect():
		r.do(Command{Op: OpDisconnect})
	case d.Link == Connected:
		r.holdTogether()
	}
	if d.Link != StandAlone {
		h.recordedApart = false
	}
	if d.Link != Connected {
		h.joined = h.tried
	}
}

// takeOver promotes the replica if the verdict allows.
func (r *Replica) takeOver() {
	h, d := &r.holding, &r.disk
	beside := d.Link == Connected && !d.PeerPrimary && attached(d.PeerState) && r.state() == cluster.ReplicaUpToDate && !h.mustPart
	switch {
	case r.stepDown():
	case d.Link == Connected && !h.looked:
		h.looked = r.do(Command{Op: OpLook}) // The last holder has only just let go.
	case d.Link == Connecting:
		r.do(Command{Op: OpDisconnect})
	case r.verdict.why != "":
	case !beside && d.Link != StandAlone:
		// A primary that is cut off freezes. The verdict is then drawn again.
		r.do(Command{Op: OpDisconnect})
	case r.state() == cluster.ReplicaAbsent:
		r.do(Command{Op: OpCreate, Fill: FillFirst, Size: r.size()})
	case r.state() == cluster.ReplicaDetached:
		r.do(Command{Op: OpAttach})
	default:
		h.promoting = r.do(Command{Op: OpPromote})
	}
}

// checkHolding gives the slot up if the replica cannot be made ready.
func (r *Replica) checkHolding() {
	h, term := &r.holding, r.manifest.Lease.Pace().Term
	switch {
	case h.promoted || r.busy != 0 || r.verdict.why == "":
		h.doubted = 0
	case h.doubted == 0:
		h.doubted = r.now.Boot
	case r.now.Boot.Sub(h.doubted) >= term:
		h.failure = &api.Reason{Code: api.CodeDataWaiting, Message: r.verdict.why}
	}
	if h.doubted != 0 {
		r.wakeAt(max(h.doubted.Add(term), r.now.Boot+1))
	}
	for _, op := range []Op{OpCreate, OpAttach, OpStamp} {
		if t := r.retries[op]; !h.ready && h.failure == nil && t.cause != "" && t.failed >= h.began {
			h.failure = &api.Reason{Code: api.CodeMirrorFailed, Message: t.cause}
		}
	}
	if v := r.manifest.Policy.Volume; !h.ready && v != nil && r.now.Boot.Sub(h.began) > time.Duration(v.AttachTimeout) {
		h.failure = &api.Reason{Code: api.CodeMirrorFailed, Message: "the mirror was not ready within `attachTimeout`, " + v.AttachTimeout.String()}
	}
	r.out.Failure = h.failure
}

// mustDisconnect reports whether a link that is up, or trying, is to be ended.
func (r *Replica) mustDisconnect() bool {
	d := &r.disk
	if d.Link == Connecting {
		return d.Frozen || r.session == nil
	}
	return !attached(d.PeerState) || // Nothing froze, and the peer is missing writes.
		r.note.Peer == 0 || // The record could not name it.
		(r.holding.ready && r.choosePeer() != r.note.Peer)
}

func (r *Replica) holdAlone() {
	h := &r.holding
	if !h.ready && !r.stampedOwn() {
		// The first stamp may be frozen. It is the only write so far.
		if r.disk.Frozen {
			r.do(Command{Op: OpResume})
		}
		return
	}
	// Even if the last record that was saved has this node alone, a larger set may have reached a minority.
	saved := r.record(r.self.Node, 0, !h.recordedApart)
	if h.recordedApart = true; !saved {
		return
	}
	if h.ready = true; r.disk.Frozen {
		r.do(Command{Op: OpResume})
		return
	}
	r.noteAlone()
	if r.session != nil {
		r.advanceInvitation()
	} else if r.noteSaved() && !r.grow() {
		r.invite()
	}
}

func (r *Replica) holdTogether() {
	h := &r.holding
	if !h.ready && !r.stampedOwn() {
		return
	}
	peer := r.note.Peer
	if r.disk.PeerState != cluster.ReplicaUpToDate || !r.mayShare() {
		peer = 0
	}
	if peer != 0 {
		// An old copy of the peer's disk and note must be behind the record.
		if !h.joined.Before(h.stamped) {
			h.stampAt = 0
			return
		}
		if r.note.Alone = false; r.saved == nil || r.saved.Alone {
			if r.noteSaved(); r.busy != 0 {
				return
			}
			peer = 0 // The note that cannot be changed stays true.
		}
	}
	if !r.record(r.self.Node, peer, false) {
		return
	}
	if h.ready = true; peer == 0 && r.saved != nil {
		r.noteAlone()
	}
	if r.noteSaved() {
		r.grow()
	}
}

// mayShare reports whether the set may grow. Until the controller has seen a copy's deadline, a
// restarted daemon may find none. It would then resume with no record, as it does once leases close.
func (r *Replica) mayShare() bool {
	return r.manifest.Lease.Mode == lease.ModeLease && !r.task.Unaided
}

// noteAlone follows a saved record of this node alone, or a holding that needs none.
func (r *Replica) noteAlone() {
	mode := r.manifest.Lease.Mode
	r.note.Alone, r.note.Period = true, r.period()
	r.note.Unaided = r.task.Unaided && (mode == lease.ModeClosing || mode == lease.ModeLegacy)
}

// record reports whether a majority has saved this set as the last write. If
// the last write was another, or again is true, it writes the set.
func (r *Replica) record(first, second lease.NodeID, again bool) bool {
	if r.task.Unaided {
		return true
	}
	set := [2]lease.NodeID{first, second}
	last, saved := r.voters.LastWrite(r.policy)
	if !again && last != nil && last.InSync == set && last.Period == r.period() {
		return saved
	}
	stamp := r.holding.stamped
	if stamp == (lease.Stamp{}) {
		stamp = r.stamp().Previous() // The last daemon's last one may have been on its way.
	}
	if second == 0 && first == r.self.Node && r.disk.Link != StandAlone && r.stamp().Before(stamp) {
		r.do(Command{Op: OpLook}) // It may have reached only the peer.
		return false
	}
	r.voters.WriteRecord(r.now, r.policy, lease.Record{InSync: set, Volume: r.volume(), Stamp: stamp})
	return false
}

// handOver ends a holding whose own disk has failed. The kernel serves on
// through the peer, which then has writes that this node lacks.
func (r *Replica) handOver() {
	d := &r.disk
	servesOn := d.Primary && d.Link == Connected && d.PeerState == cluster.ReplicaUpToDate && r.note.Peer != 0
	if r.note.Alone = false; servesOn && r.holding.ready && !r.record(r.note.Peer, 0, false) {
		return
	}
	r.holding.failure = &api.Reason{Code: api.CodeDiskLost, Message: diskFailed}
	r.failFrozenWrites()
}

// stampedOwn reports whether a stamp of this holding has been acknowledged.
func (r *Replica) stampedOwn() bool { return r.holding.stamped != lease.Stamp{} }

// advanceStamp writes a higher stamp every second, so that a disk from the past can be told.
func (r *Replica) advanceStamp() {
	h := &r.holding
	if !h.promoted || r.stamping || r.disk.Frozen || r.state() != cluster.ReplicaUpToDate {
		return
	}
	if h.ready && r.parting() {
		return // Only one stamp may be ahead of the peer's when its loss is noted, or it is refilled whole.
	}
	if !h.ready && r.stampedOwn() && (r.disk.Link != Connected || h.joined.Before(h.stamped)) {
		return // A holding that is never recorded must not look ahead of the set's members.
	}
	r.refreshRecord()
	if r.now.Boot < h.stampAt {
		r.wakeAt(h.stampAt)
		return
	}
	next := h.tried
	if next == (lease.Stamp{}) {
		if next = r.stamp(); !r.task.Mounted {
			next = lease.Stamp{Epoch: next.Epoch + 1}
		} else if next == (lease.Stamp{}) {
			return // The last daemon's could not be read yet, and stamps must not go back.
		}
	}
	// Tokens order the holdings of nodes that have not seen each other's stamps.
	if next.Epoch < uint64(r.task.Token) {
		next = lease.Stamp{Epoch: uint64(r.task.Token)}
	}
	if next.Count++; r.do(Command{Op: OpStamp, Stamp: next}) {
		h.tried = next
	}
}

// parting reports whether a link is being ended. Nothing freezes at the loss of a peer that is being filled.
func (r *Replica) parting() bool {
	return r.busy == OpDisconnect || (r.disk.Link == Connecting && r.session == nil)
}

// refreshRecord keeps the record's stamp recent.
func (r *Replica) refreshRecord() {
	last, _ := r.voters.LastWrite(r.policy)
	// The look may be old, but its stamp did reach this disk, and the one before it was acknowledged.
	if stamp := r.stamp().Previous(); last != nil && r.now.Boot.Sub(last.At) >= refreshInterval && last.Stamp.Before(stamp) {
		r.voters.RefreshRecord(r.now, r.policy, stamp)
	}
}

// grow takes a step toward the policy's size, and reports whether it did.
func (r *Replica) grow() bool {
	d, size := &r.disk, r.size()
	if d.Backing < size {
		return d.Capacity >= size && r.do(Command{Op: OpGrow, Size: size})
	}
	if r.task.Duty != Hold || d.Size >= size {
		return false
	}
	// A peer with no room could never connect again, so the volume waits for it.
	w := r.wordOf(r.note.Peer)
	peerFits := w != nil && w.Says.Backing >= size && d.Link == Connected && d.PeerState == cluster.ReplicaUpToDate
	return (peerFits || (w == nil && d.Link == StandAlone)) && r.do(Command{Op: OpResize, Size: size})
}

// InSync reports whether a holder has the node in a saved record, and is connected to it.
func (r *Replica) InSync(id lease.NodeID) bool {
	last, saved := r.voters.LastWrite(r.policy)
	return saved && last.Has(id) && r.disk.Link == Connected && r.disk.PeerState == cluster.ReplicaUpToDate
}
