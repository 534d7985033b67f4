package plan

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file keeps the manifest's Mirror, and the period of its records.
//
// A volume is made only while no copy can have written to one. No copy starts
// before the first use is recorded, and that clears the creator. Until then the
// volume may be given up for another, which has another id so that the two never mix.

// setMirror follows setData. The policy in the manifest is still the one before the spec.
func setMirror(f *facts, spec *Spec) {
	d := &f.m.Data
	if !spec.Policy.Volume.Mirrored() {
		return
	}
	switch kept := spec.Data.Mirror; {
	case f.m.Mirrored():
	case kept != nil:
		d.Mirror = &cluster.Mirror{ID: kept.ID}
		beginRecords(f)
	default:
		makeAnew(f, creatorFor(f, spec))
	}
}

// creatorFor is the node that has the data to bring in, or else the best that was found fit.
func creatorFor(f *facts, spec *Spec) lease.NodeID {
	if in := f.m.Data.Intake; in != nil && in.From != 0 {
		return in.From
	}
	candidates := f.fleet.wantedBy(&spec.Policy)
	able := func(n *node) bool { return n.online && !n.member.Drained && !slices.Contains(spec.Unfit, n.ID) }
	return cmp.Or(slices.Concat(idsOf(candidates, able), idsOf(candidates, nil))...)
}

// makeAnew has a node make a volume, in the place of any that has never been used.
func makeAnew(f *facts, creator lease.NodeID) {
	mac := hmac.New(sha256.New, []byte(f.fleet.settings.Seed))
	fmt.Fprintln(mac, "mirror", f.name(), f.nextRevision(), f.fleet.now.Wall.UnixNano())
	id := max(binary.BigEndian.Uint64(mac.Sum(nil))&^1, 2)
	f.m.Data.Mirror = &cluster.Mirror{ID: id, Creator: creator}
	beginRecords(f)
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
func replica(f *facts, n *node) cluster.MirrorReport {
	if part := n.part(f.name()); n.online && part.Mirror != nil && part.Generation >= f.cfg.RecordsFrom {
		return *part.Mirror
	}
	return cluster.MirrorReport{}
}

// mountsMirror reports whether what a holder has mounted is the manifest's volume, and not one that was given up.
func mountsMirror(f *facts, n *node) bool {
	r := replica(f, n)
	return r.Primary && r.State == cluster.ReplicaUpToDate
}
