package sim

import (
	"time"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file stands for DRBD 8.4, with its faults: a primary goes on through the
// failure of either disk, a disk that is cut off stays up to date, and a resync
// copies only the blocks that it has noted.

// backing is a host's own disk of the mirror, which survives a power cut.
type backing struct {
	volume uint64
	size   int64
	filesystem
	stamp lease.Stamp
	// last is the latest write that it has. Its bitmap has every one after shared.
	last, shared *blockWrite
	// torn has been through a resync that missed blocks.
	torn               bool
	inconsistent       bool
	generation, parent uint64
	wasPrimary         bool
	note               mirror.Note
}

// blockWrite is one write in the tree of all that any primary has made. Nil is the empty disk.
type blockWrite struct {
	before *blockWrite
	depth  int
	stamp  lease.Stamp
}

func (b *blockWrite) count() int {
	if b == nil {
		return 0
	}
	return b.depth
}

// fork is the latest write that both disks have.
func fork(a, b *blockWrite) *blockWrite {
	for a != b {
		if a.count() < b.count() {
			a, b = b, a
		}
		a = a.before
	}
	return a
}

// drbd is a host's kernel side of the mirror. It outlives the daemon, but not the boot.
type drbd struct {
	host *host
	// state is at least detached, whether or not there is a disk.
	state           cluster.ReplicaState
	primary, frozen bool
	size            int64

	link    mirror.Link
	peer    *host
	session uint64
	discard bool
	// wire is set while it is connected. PeerState and peerPrimary are as last heard.
	wire        *wire
	peerState   cluster.ReplicaState
	peerPrimary bool
	silentSince time.Duration
	ticking     bool

	mirrorWork
}

// wire is one connection. Each end finds out by itself that it is closed.
type wire struct {
	ends   [2]*drbd
	closed bool
	// target is being synced, with so much left to copy.
	target   *drbd
	unsynced int64
}

func (k *drbd) disk() *backing { return &k.host.disk.mirror }

func (k *drbd) attached() bool { return k.state >= cluster.ReplicaInconsistent }

func (k *drbd) other() *drbd {
	if k.wire.ends[0] == k {
		return k.wire.ends[1]
	}
	return k.wire.ends[0]
}

// reaches reports whether the two kernels can talk, and answer each other's writes.
func (k *drbd) reaches(other *drbd) bool {
	w, a, b := k.host.world, k.host, other.host
	return a.drbd == k && b.drbd == other && a.executes() && b.executes() && a.mirrorCut+b.mirrorCut == 0 &&
		(w.layout.ownWire || (w.linked(a, b) && w.linked(b, a)))
}

// flows reports whether a write gets to the peer's kernel and is answered.
func (k *drbd) flows() bool {
	return k.wire != nil && !k.wire.closed && k.reaches(k.other()) && k.other().host.storageHung == 0
}

// stalled reports whether a write would neither be acknowledged nor fail.
func (k *drbd) stalled() bool {
	return k != nil && k.primary && (k.frozen || (k.wire != nil && !k.flows()) || (k.attached() && k.host.storageHung > 0))
}

// hasData reports whether a primary has a good disk at either end.
func (k *drbd) hasData() bool {
	return k.primary && (k.state == cluster.ReplicaUpToDate || (k.wire != nil && k.other().state == cluster.ReplicaUpToDate))
}

// content is what a primary reads.
func (k *drbd) content() *backing {
	if !k.attached() && k.wire != nil {
		return k.other().disk()
	}
	return k.disk()
}

// write changes the device, and reports whether that is acknowledged. If not, either disk may have it.
func (k *drbd) write(change func(*backing)) bool {
	w := k.host.world
	if k.frozen || !k.hasData() {
		return false
	}
	stalled, next := k.stalled(), *k.content()
	change(&next)
	next.last = &blockWrite{before: next.last, depth: next.last.count() + 1, stamp: next.stamp}
	ends := []*drbd{k}
	if k.wire != nil && !k.wire.closed && k.other().host.drbd == k.other() && k.other().host.executes() && (!stalled || w.percent(30)) {
		ends = append(ends, k.other())
	}
	for _, end := range ends {
		if end.attached() && end.host.storageFails > 0 && !stalled {
			end.loseDisk()
		}
	}
	for _, end := range ends {
		if d := end.disk(); end.attached() && end.host.storageHung == 0 && (!stalled || w.percent(70)) {
			d.filesystem, d.last = next.filesystem, next.last
			if !d.inconsistent || next.stamp != k.stampBefore {
				d.stamp = next.stamp
			}
		}
	}
	if k.stampBefore = next.stamp; stalled || !k.hasData() {
		return false
	}
	if len(ends) == 2 && k.attached() && k.other().attached() {
		k.disk().shared, k.other().disk().shared = next.last, next.last
	}
	return true
}

// loseDisk detaches a disk with nothing written to it, not even that it has failed.
func (k *drbd) loseDisk() {
	w := k.host.world
	w.logf(k.host, "mirror: the disk fails")
	w.stats[FailedReplicas]++
	if k.state = cluster.ReplicaDetached; k.primary {
		k.host.placements[0].ail()
	}
	k.cue()
	if k.wire == nil || k.wire.closed {
		return
	}
	other := k.other()
	if k.wire.target = nil; other.state == cluster.ReplicaUpToDate && (k.primary || other.primary) {
		other.diverge()
	}
	other.peerState = cluster.ReplicaDetached
	other.cue()
}

// diverge begins a generation, unless the peer's is already an earlier one.
func (k *drbd) diverge() {
	if d := k.disk(); d.parent == 0 {
		d.parent, d.generation = d.generation, k.host.world.newGeneration()
	}
}

func (w *world) newGeneration() uint64 { return w.source.Uint64() | 1<<63 }

// loseLink leaves a connection, and freezes a primary that cannot know that its peer is of no use.
func (k *drbd) loseLink(next mirror.Link) {
	if k.wire != nil {
		k.wire.closed, k.wire = true, nil
		k.frozen = k.frozen || (k.primary && k.peerState != cluster.ReplicaInconsistent)
		k.host.world.logf(k.host, "mirror: loses its peer, frozen=%v", k.frozen)
	}
	k.link, k.peerState, k.peerPrimary = next, cluster.ReplicaAbsent, false
	k.host.unblock()
	k.cue()
}

// tick is the kernel's own work on a link: meeting, timing out and syncing.
func (k *drbd) tick() {
	w := k.host.world
	t := w.layout.timings[0]
	if k.ticking = k.link != mirror.StandAlone; !k.ticking {
		return
	}
	k.host.later(w.between(t.Renew/4, t.Renew), k.tick)
	switch {
	case k.link == mirror.Connecting:
		if other := k.peer.drbd; other != nil && other.link == mirror.Connecting && other.peer == k.host && k.reaches(other) {
			k.meet(other)
		}
	case k.wire.closed && k.reaches(k.other()):
		k.loseLink(mirror.Connecting)
	case k.flows() || (!k.wire.closed && !k.primary && k.reaches(k.other())):
		k.silentSince = 0
		k.host.unblock()
		k.hearPeer()
		if k.wire.target == k && k.host.storageHung == 0 {
			k.sync()
		}
	case k.silentSince == 0:
		k.silentSince = w.now
	case w.now-k.silentSince > t.Term/2:
		k.loseLink(mirror.Connecting)
	}
}

func (k *drbd) hearPeer() {
	if other := k.other(); k.peerState != other.state || k.peerPrimary != other.primary {
		k.peerState, k.peerPrimary = other.state, other.primary
		k.cue()
	}
}

// meet is the handshake. It goes by the generations, and by nothing that it could check.
func (k *drbd) meet(other *drbd) {
	w := k.host.world
	source, target, whole, ok := direction(k, other)
	if !ok || k.session != other.session || (k.primary && other.primary) || (target != nil && target.primary) {
		w.logf(k.host, "mirror: is refused by %s", other.host.name)
		k.loseLink(mirror.StandAlone)
		other.loseLink(mirror.StandAlone)
		return
	}
	connection := &wire{ends: [2]*drbd{k, other}, target: target}
	if target != nil {
		from, to := source.disk(), target.disk()
		common := fork(from.last, to.last).count()
		missed := to.torn || common < from.shared.count() || common < to.shared.count()
		to.torn = from.torn || (missed && !whole)
		to.filesystem, to.last, to.shared, from.shared = from.filesystem, from.last, from.last, from.last
		from.parent = w.newGeneration()
		to.inconsistent, to.generation, to.parent, to.wasPrimary = true, from.parent, 0, false
		target.state, source.state, target.size = cluster.ReplicaInconsistent, cluster.ReplicaUpToDate, source.size
		if connection.unsynced = int64(1 + w.below(4)); whole {
			connection.unsynced *= 4
			w.stats[WholeResyncs]++
		} else {
			w.stats[Resyncs]++
		}
		w.logf(source.host, "mirror: syncs %s, whole=%v torn=%v", target.host.name, whole, to.torn)
	}
	for _, end := range connection.ends {
		end.link, end.wire, end.discard, end.frozen, end.silentSince = mirror.Connected, connection, false, false, 0
		end.hearPeer()
		end.host.unblock()
		end.cue()
	}
}

// direction says which disk is synced from which, if either is.
func direction(a, b *drbd) (source, target *drbd, whole, ok bool) {
	if !a.attached() || !b.attached() {
		return nil, nil, false, true
	}
	if a.disk().generation == b.disk().generation {
		return nil, nil, false, true
	}
	for range 2 {
		from, to := a.disk(), b.disk()
		switch {
		case a.state == cluster.ReplicaInconsistent, to.size < a.size:
		case to.generation == 0:
			return a, b, true, true
		case from.parent == to.generation:
			return a, b, false, true
		case from.parent != 0 && from.parent == to.parent && b.discard:
			return a, b, false, true
		}
		a, b = b, a
	}
	return nil, nil, false, false
}

func (k *drbd) sync() {
	source := k.other()
	if k.wire.unsynced--; k.wire.unsynced > 0 {
		return
	}
	from, to := source.disk(), k.disk()
	to.inconsistent, to.generation, to.stamp, from.parent = false, from.generation, from.stamp, 0
	k.state, k.wire.target = cluster.ReplicaUpToDate, nil
	k.host.world.logf(k.host, "mirror: is in sync")
	source.hearPeer()
	k.cue()
}
