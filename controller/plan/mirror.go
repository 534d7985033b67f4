package plan

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file keeps the manifest's Mirror, and the period of its records.
//
// A volume is made only while no copy can have written to one. No copy starts
// before the first use is recorded, and that clears the creator. Until then the
// volume may be given up for another, which has another id so that the two never mix.

// keptUnused bounds the ids that a manifest lists as given up.
const keptUnused = 16

// setMirror follows setData. The policy in the manifest is still the one before the spec.
func setMirror(f *facts, spec *Spec) {
	d, was, now := &f.m.Data, f.m.Policy.Volume, spec.Policy.Volume
	switch kept := spec.Data.Mirror; {
	case !now.Mirrored():
	case !f.m.Mirrored() && kept != nil:
		d.Mirror = &cluster.Mirror{ID: kept.ID, Unused: unusedIDs(d.Mirror)}
		beginRecords(f)
	case !f.m.Mirrored():
		makeAnew(f, creatorFor(f, spec))
	case d.Mirror.Creator == 0:
		if now.Size < was.Size { // A rollback undoes no growth.
			spec.Policy.Volume = new(*now)
			spec.Policy.Volume.Size = was.Size
		}
	case !sameDisks(was, now), now.Size < was.Size, cmp.Or(sourceOf(d), d.Mirror.Creator) != d.Mirror.Creator:
		makeAnew(f, creatorFor(f, spec))
	}
}

func sameDisks(a, b *api.Volume) bool { return a.Device == b.Device && a.Filesystem == b.Filesystem }

// sourceOf is the one node that may do the data's intake, or 0.
func sourceOf(d *cluster.Data) lease.NodeID {
	if d.Intake == nil {
		return 0
	}
	return d.Intake.From
}

// creatorFor is the node that has the data to bring in, or else the best that was found fit.
func creatorFor(f *facts, spec *Spec) lease.NodeID {
	candidates := f.inOrder(&spec.Policy, f.fleet.wantedBy(&spec.Policy))
	able := func(n *node) bool { return n.online && !n.member.Drained && !slices.Contains(spec.Unfit, n.ID) }
	return cmp.Or(sourceOf(&f.m.Data), cmp.Or(with(idsOf(candidates, able), idsOf(candidates, nil)...)...))
}

// unusedIDs are those of the volumes that no copy has written to, or ever will if this one is replaced.
func unusedIDs(m *cluster.Mirror) []uint64 {
	switch {
	case m == nil:
		return nil
	case m.Creator == 0:
		return m.Unused
	}
	return with(m.Unused[max(0, len(m.Unused)+1-keptUnused):], m.ID)
}

// makeAnew has a node make a volume, in the place of any that has never been used.
func makeAnew(f *facts, creator lease.NodeID) {
	mac := hmac.New(sha256.New, []byte(f.fleet.settings.Seed))
	mac.Write(fmt.Appendln(nil, "mirror", f.name(), f.nextRevision(), f.fleet.now.Wall.UnixNano()))
	id := max(binary.BigEndian.Uint64(mac.Sum(nil))&^1, 2)
	f.m.Data.Mirror = &cluster.Mirror{ID: id, Creator: creator, Unused: unusedIDs(f.m.Data.Mirror)}
	beginRecords(f)
}

// replaceCreator has the volume made anew, if the node that was to make it has been unable for a while.
func replaceCreator(f *facts, timers *timers) {
	able := func(n *node) bool { return f.usable(n) && f.replica(n).Capacity > 0 && f.replica(n).Problem == nil }
	m := f.m.Data.Mirror
	creator := f.fleet.node(m.Creator)
	// It may wait for a peer that is gone, though no copy has written to either.
	waits := func(n *node) bool { return !f.replica(n).Promotable && !f.replica(n).Undecided }
	// Outside leases the slot stays with a node that cannot use it. That one then makes the volume.
	holder, stalled := find(f.wanted, func(n *node) bool {
		return f.cfg.Mode == lease.ModeLegacy && f.holds(n.ID) && able(n) && waits(n)
	})
	lost := m.Creator != 0 && (!able(creator) || waits(creator)) &&
		(!f.anyHeld() || stalled) && // it may only be out of the controller's sight
		f.mirror.Source == 0 && // or whoever has the volume goes on with it
		timers.lasted("creator lost", m.ID, 0) >= offlineAfter
	if n, found := find(f.wanted, able); lost && found {
		makeAnew(f, cmp.Or(holder, n).ID)
		f.lookAtSlots()
	}
}

// withdrawCreator is for a restored manifest, since the lost controller may have
// recorded the first use. It reports whether there was a creator. A volume that
// was rolled back or deleted before its first use never gets one, so that stays known.
func withdrawCreator(f *facts) bool {
	if !f.m.Mirrored() || f.m.Deleted || f.m.Data.Mirror.Creator == 0 {
		return false
	}
	editMirror(f, func(m *cluster.Mirror) { m.Creator = 0 })
	return true
}

// restoreCreator names one again once every candidate has shown that the volume was never written to.
func restoreCreator(f *facts) bool {
	lacks := func(n *node) bool {
		r := f.replica(n)
		return r.Capacity > 0 && r.State != cluster.ReplicaDetached && r.Stamp == lease.Stamp{} && r.Peer == 0 && r.Record == nil && r.Problem == nil
	}
	n, found := find(f.wanted, f.usable)
	if !found || !f.fleet.all(f.cfg.Candidates, lacks) {
		return false
	}
	makeAnew(f, n.ID)
	return true
}

// beginRecords voids the voters' record, and keeps a node that would still believe it from the slot.
func beginRecords(f *facts) {
	f.cfg.RecordsFrom = f.nextGeneration()
	outdateManifests(f)
}

// forgetRecords is for voters that may have missed a write of the record.
func forgetRecords(f *facts) {
	if f.m.Mirrored() {
		f.cfg.RecordsFrom = f.nextGeneration()
	}
}

// endWishes takes out of the manifest what only a running operation may ask of the mirror.
func endWishes(f *facts, op *operation) {
	editMirror(f, func(m *cluster.Mirror) {
		if m.Next != op.Move.To {
			m.Next = 0
		}
		if !op.is(api.OperationForce) {
			m.Forced, m.ForcedIn = 0, 0
		}
	})
}

// editMirror replaces the manifest's Mirror, which the saved record shares.
func editMirror(f *facts, edit func(*cluster.Mirror)) {
	if m := f.m.Data.Mirror; m != nil {
		m = new(*m)
		edit(m)
		f.m.Data.Mirror = m
	}
}

// replica is a node's word on its part of the mirror. It is empty unless
// the node is online and speaks of this volume and period.
func (f *facts) replica(n *node) cluster.MirrorReport {
	if part := n.part(f.name()); n.online && part.Mirror != nil && part.Generation >= f.cfg.RecordsFrom {
		return *part.Mirror
	}
	return cluster.MirrorReport{}
}

// usesMirror reports whether the policy has a mirror that a copy may have written to.
func usesMirror(m *cluster.Manifest) bool { return m.Mirrored() && m.Data.Mirror.Creator == 0 }

// inSync reports whether the node could start a copy with no fill. With no mirror, any could.
func (f *facts) inSync(n *node) bool {
	return !f.m.Mirrored() ||
		(f.replica(n).Promotable && (slices.Contains(f.mirror.Promotable, n.ID) || f.m.Data.Mirror.Creator == n.ID))
}

// mountsMirror reports whether what a holder has mounted is the manifest's volume, and not one that was given up.
func mountsMirror(f *facts, n *node) bool {
	r := f.replica(n)
	return r.Primary && r.State == cluster.ReplicaUpToDate
}

// recordIsStranded reports whether new voters would be left with no record. Only a holder can carry it to them.
func recordIsStranded(f *facts) bool {
	return usesMirror(f.m) && !f.replica(f.fleet.node(f.mirror.Source)).Primary
}

// keepsRecords reports whether the node's release can vote in the policy.
func keepsRecords(f *facts, n *node) bool {
	return !f.m.Policy.Volume.Mirrored() || !n.Reported || slices.Contains(n.Features, cluster.FeatureMirror)
}

// neededForData reports whether a candidate that is no longer wanted may have writes that no wanted one has.
func neededForData(f *facts, n *node) bool {
	return usesMirror(f.m) && n.onRoster && !n.Down && mayHaveData(f, n) && !slices.ContainsFunc(f.wanted, f.inSync)
}

// mayHaveData reports whether the node is in sync or, while it is not known who is, could be.
func mayHaveData(f *facts, n *node) bool {
	if len(f.mirror.InSync) > 0 {
		return slices.Contains(f.mirror.InSync, n.ID)
	}
	part := n.part(f.name())
	return !n.online || part.Mirror == nil || part.Mirror.State != cluster.ReplicaAbsent || slices.Contains(f.mirror.WaitsFor, n.ID)
}

// checkKeepsData refuses to take from the candidates every node that is known to be in sync.
func checkKeepsData(f *facts, leaves func(*node) bool, doing string) error {
	if !usesMirror(f.m) || f.m.Deleted {
		return nil
	}
	stays := func(n *node) bool { return slices.Contains(f.wanted, n) && !leaves(n) }
	lost := only(f.cfg.Candidates, func(id lease.NodeID) bool {
		n := f.fleet.node(id)
		return leaves(n) && n.onRoster && !n.Down && mayHaveData(f, n)
	})
	switch {
	case len(lost) == 0, f.fleet.any(f.mirror.InSync, stays):
		return nil
	case len(f.mirror.InSync) == 0:
		return api.Errorf(api.CodeDataLeftBehind, "%s could leave %s without its data: %s may have writes that no other node has", doing, f.name(), f.fleet.list(lost)).
			WithRemedy("see `incumbent status %s`, and get it serving first", f.name())
	}
	return api.Errorf(api.CodeDataLeftBehind, "%s would leave %s without its data, which is in sync only on %s", doing, f.name(), f.fleet.list(lost)).
		WithRemedy("first run `incumbent move %s --to NODE` with a candidate that stays; that fills it", f.name())
}

// pair lists the nodes that have the mirror, or are being given it.
func pair(f *facts) []lease.NodeID {
	return with(f.mirror.InSync, except([]lease.NodeID{f.mirror.Peer}, with(f.mirror.InSync, 0))...)
}

// oneCopyNotes say what becomes of a mirror that is to do without a node.
func oneCopyNotes(f *facts, n *node, when string) []string {
	switch {
	case f.m.Deleted || !slices.Contains(pair(f), n.ID):
		return nil
	case slices.Equal(f.mirror.InSync, []lease.NodeID{n.ID}) && f.m.Stopped:
		return []string{fmt.Sprintf("%s has the only copy of the data of %s, which cannot start without it", n.Name, f.name())}
	}
	return []string{fmt.Sprintf("%s is one of the two nodes that keep the data of %s, which has one copy %s", n.Name, f.name(), when)}
}

// keptNotes say where a deleted policy's mirror stays.
func keptNotes(f *facts) []string {
	if homes := homesOf(&f.m.Data); len(homes) > 0 && len(onHomes(&f.m.Data)) > 0 {
		return []string{fmt.Sprintf("the current data of %s stays on %s; `incumbent volume ls %[1]s` lists it", f.name(), f.fleet.list(homes))}
	}
	if v := f.m.Policy.Volume; v != nil && !v.Mirrored() && f.m.Data.Filesystem != "" {
		return []string{fmt.Sprintf("the current data of %s stays on the disk %s; any original on a host is older", f.name(), v.Device)}
	}
	if !usesMirror(f.m) {
		return nil
	}
	where := "the nodes that `incumbent volume ls " + f.name() + "` lists"
	if ids := pair(f); len(ids) > 0 {
		where = f.fleet.list(ids)
		if current := f.mirror.InSync; len(current) > 0 && len(except(ids, current)) > 0 {
			where += ", and is current only on " + f.fleet.list(current)
		}
	}
	return []string{fmt.Sprintf("the data of %s stays on %s; applying it again takes that up, and `incumbent volume rm %[1]s` deletes it", f.name(), where)}
}
