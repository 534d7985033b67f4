package view

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Mirror is the condition of a mirrored volume. No promotion rests on it: each node decides that for itself.
type Mirror struct {
	State api.DataState
	// Cause is why the state is not api.DataProtected.
	Cause Cause
	// InSync are known to have every acknowledged write. Promotable are those of them
	// that answer, and would be promoted or have been. Both have Source first.
	InSync, Promotable []lease.NodeID
	// Source is the primary, or else a node that could become it. Peer is the node
	// that Source replicates to, or last did. Either may be 0.
	Source, Peer lease.NodeID
	// Percent is how much of Peer has been filled, in api.DataSyncing. It stays below 100.
	Percent int
	// WaitsFor could end api.DataWaiting, or could tell in api.DataUnknown.
	WaitsFor []lease.NodeID
	// Size is that of Source's device. It is below the policy's until the mirror has grown.
	Size int64
}

// Cause is why a mirror is not protected.
type Cause uint8

// The causes, under the state that each leads to.
const (
	// CauseFilling is api.DataSyncing.
	CauseFilling Cause = iota + 1

	// CauseNoLeases and the next five are api.DataDegraded. Outside lease mode the set does not grow.
	CauseNoLeases
	CauseNoPeer
	CausePeerSilent
	// CausePeerApart answers, and is not in step.
	CausePeerApart
	// CausePeerBarred has every write, and may take no slot.
	CausePeerBarred
	// CausePeerUnready has every write, and does not say that it could take over.
	CausePeerUnready

	// CauseNoSource is api.DataWaiting.
	CauseNoSource

	// CauseUnmade and the rest are api.DataUnknown.
	CauseUnmade
	CauseHolderSilent
	CauseNoMajority
	CauseUndecided
)

// Mirror returns the condition of a policy's mirror. It is the zero value if there is none.
func (e Evidence) Mirror(m *cluster.Manifest) Mirror {
	if !m.Mirrored() || m.Deleted {
		return Mirror{}
	}
	rs := replicas{Evidence: e, m: m}
	rs.record = rs.newestRecord()
	if source := rs.source(); source != 0 {
		return rs.around(source)
	}
	return rs.withNoSource()
}

// replicas is the evidence as it bears on one mirror. The reports may be of different ages.
type replicas struct {
	Evidence
	m *cluster.Manifest
	// record is the newest in any report, or nil.
	record *lease.Record
}

// of returns nil for a node that does not answer, or has not looked at its disk.
func (rs replicas) of(id lease.NodeID) *cluster.MirrorReport {
	if id == 0 {
		return nil
	}
	if r := rs.Report(id); r != nil {
		return r.Policies[rs.m.Lease.Policy].Mirror
	}
	return nil
}

func (rs replicas) newestRecord() (newest *lease.Record) {
	if rs.m.Lease.Mode == lease.ModeLegacy {
		return nil // A copy with no lease writes on with no record.
	}
	for _, id := range rs.m.Lease.Candidates {
		if r := rs.of(id); r != nil && r.Record.Newer(newest) &&
			r.Record.Period == rs.m.Lease.RecordsFrom && r.Record.Volume == rs.m.Data.Mirror.ID {
			newest = r.Record
		}
	}
	return newest
}

// promotable is the node's own word, unless a newer record has overtaken that.
func (rs replicas) promotable(id lease.NodeID) bool {
	r := rs.of(id)
	return r != nil && r.Promotable &&
		r.State >= cluster.ReplicaConsistent && // A creator has nothing yet, and a primary's own disk may have failed.
		(rs.record == nil || rs.record.Has(id) || !rs.record.Newer(r.Record))
}

// source prefers a primary, and of two the one that wrote last. The other's report is from before a handoff.
func (rs replicas) source() lease.NodeID {
	able := filter(rs.m.Lease.Candidates, rs.promotable)
	if primaries := filter(able, func(id lease.NodeID) bool { return rs.of(id).Primary }); len(primaries) > 0 {
		able = primaries
	}
	switch {
	case len(able) == 0:
		return 0
	case rs.record != nil && slices.Contains(able, rs.record.Writer):
		return rs.record.Writer
	}
	return able[0]
}

// around is the condition of a mirror that has a good copy in reach.
func (rs replicas) around(source lease.NodeID) Mirror {
	own, mode := rs.of(source), rs.m.Lease.Mode
	c := Mirror{Source: source, Peer: own.Peer, Size: own.Size, InSync: []lease.NodeID{source}, Promotable: []lease.NodeID{source}}
	shared := rs.shares(source)
	if shared {
		c.InSync = append(c.InSync, c.Peer)
	}
	// While no primary writes, a node that is apart misses nothing.
	for _, id := range filter(rs.m.Lease.Candidates, rs.promotable) {
		if id != source && (!own.Primary || (shared && id == c.Peer)) {
			c.Promotable = append(c.Promotable, id)
			if !slices.Contains(c.InSync, id) {
				c.InSync = append(c.InSync, id)
			}
		}
	}
	c.State = api.DataDegraded
	switch {
	case mode == lease.ModeLegacy || mode == lease.ModeClosing:
		c.Cause = CauseNoLeases
	case shared && rs.Report(c.Peer) != nil && slices.Contains(rs.m.Lease.Barred, c.Peer):
		c.Cause = CausePeerBarred
	case shared && rs.promotable(c.Peer) && inStep(rs.of(c.Peer), source):
		c.State = api.DataProtected
	case !shared && fills(own):
		c.State, c.Cause, c.Percent = api.DataSyncing, CauseFilling, percent(own)
	case c.Peer == 0:
		c.Cause = CauseNoPeer
	case rs.Report(c.Peer) == nil:
		c.Cause = CausePeerSilent
	case shared:
		c.Cause = CausePeerUnready
	default:
		c.Cause = CausePeerApart
	}
	return c
}

// shares reports whether the source's peer has every acknowledged write, and will have the next.
func (rs replicas) shares(source lease.NodeID) bool {
	own, theirs := rs.of(source), rs.of(rs.of(source).Peer)
	return rs.record != nil && rs.record.Has(source) && rs.record.Has(own.Peer) &&
		(!own.Primary || (own.Saved && !rs.record.Newer(own.Record))) && // With no primary, each has read it from a majority.
		inStep(own, own.Peer) &&
		(theirs == nil || theirs.State >= cluster.ReplicaConsistent) // Its disk may have failed since the source's report.
}

func inStep(r *cluster.MirrorReport, with lease.NodeID) bool {
	return r.Connected && r.Peer == with && r.State == cluster.ReplicaUpToDate && r.PeerState == cluster.ReplicaUpToDate
}

// fills reports whether a source is copying to its peer, or has done so and is about to record that.
func fills(source *cluster.MirrorReport) bool {
	recorded := source.Saved && source.Record != nil && source.Record.Has(source.Peer)
	recording := source.PeerState == cluster.ReplicaUpToDate && source.Primary && source.Problem == nil && !recorded
	return source.Connected && (source.PeerState == cluster.ReplicaInconsistent || recording)
}

func percent(source *cluster.MirrorReport) int {
	switch {
	case source.PeerState == cluster.ReplicaUpToDate:
		return 99
	case source.ToSync <= 0:
		return 0
	}
	return int(min(99, max(0, 100*(source.ToSync-source.Unsynced)/source.ToSync)))
}

// withNoSource says "waiting" only if nothing that is out of sight could be
// serving, because the remedy for that may be to give up data.
func (rs replicas) withNoSource() Mirror {
	silent := func(id lease.NodeID) bool { return rs.Report(id) == nil }
	unknown := func(cause Cause, ids ...lease.NodeID) Mirror {
		return Mirror{State: api.DataUnknown, Cause: cause, WaitsFor: ids}
	}
	for _, h := range rs.holders(rs.m) {
		if silent(h.Node) {
			return unknown(CauseHolderSilent, h.Node)
		}
	}
	undecided := filter(rs.m.Lease.Candidates, rs.undecided)
	switch creator := rs.m.Data.Mirror.Creator; {
	case creator != 0 && rs.record == nil:
		return unknown(CauseUnmade, creator)
	case rs.m.Lease.Mode != lease.ModeLegacy && !rs.m.Lease.HasMajority(func(id lease.NodeID) bool { return !silent(id) }):
		return unknown(CauseNoMajority, filter(rs.m.Lease.AllVoters(), silent)...)
	case len(undecided) > 0:
		return unknown(CauseUndecided, undecided...)
	}
	return Mirror{State: api.DataWaiting, Cause: CauseNoSource, WaitsFor: rs.awaited()}
}

// undecided reports whether a node that answers may be about to find that it has the data.
func (rs replicas) undecided(id lease.NodeID) bool {
	r := rs.of(id)
	switch {
	case rs.Report(id) == nil, rs.record != nil && !rs.record.Has(id):
		return false
	case r == nil:
		return true
	case r.Problem != nil:
		return false
	}
	p := rs.Report(id).Policies[rs.m.Lease.Policy].Placement
	taking := p != nil && p.Copy != nil // Its verdict may be older than its promotion. If not, it soon gives the slot up.
	return r.State == cluster.ReplicaDetached || (r.State >= cluster.ReplicaConsistent && (r.Undecided || taking))
}

// awaited are the nodes that the others name. If any of them is silent or has a problem, it is just those.
func (rs replicas) awaited() []lease.NodeID {
	var named []lease.NodeID
	if rs.record != nil {
		named = append(named, rs.record.InSync[:]...)
	}
	for _, id := range rs.m.Lease.Candidates {
		if r := rs.of(id); r != nil {
			named = append(named, r.WaitsFor)
		}
	}
	slices.Sort(named)
	named = filter(slices.Compact(named), func(id lease.NodeID) bool { return id != 0 })
	if missing := filter(named, func(id lease.NodeID) bool { return rs.of(id) == nil || rs.of(id).Problem != nil }); len(missing) > 0 {
		return missing
	}
	return named
}
