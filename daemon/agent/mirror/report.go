package mirror

import (
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// Report describes the replica, or is nil until the node has tried to look at it.
func (r *Replica) Report() *cluster.MirrorReport {
	if !r.open && r.retries[OpOpen].cause == "" {
		return nil
	}
	d := &r.disk
	report := &cluster.MirrorReport{
		State: r.state(), Size: d.Size, Capacity: d.Capacity, Stamp: r.stamp(), Primary: r.Ready(r.task.Copy),
		Peer: r.note.Peer, Connected: d.Link == Connected, Unsynced: d.Unsynced, ToSync: r.toSync,
		Record: r.voters.NewestRecord(r.policy), Problem: r.problem(),
	}
	if report.Connected {
		w := r.wordOf(r.note.Peer)
		report.PeerState, report.PeerPromotable = d.PeerState, w != nil && w.Says.Promotable
	}
	if last, saved := r.voters.LastWrite(r.policy); last != nil {
		report.Record, report.Saved = last, saved
	}
	if report.Promotable = report.Primary || r.Promotable(); !report.Promotable {
		report.Why, report.WaitsFor, report.Undecided = r.verdict.why, r.verdict.waitsFor, !r.verdict.refuses()
	}
	// A node in step with a primary has every write. Its last look at its disk, or at the record, is the older of the two.
	inStep := report.Connected && d.PeerPrimary && report.State == cluster.ReplicaUpToDate
	if inStep && (report.Why == missedWrites || report.Why == wentBackInTime) {
		report.Why = "it has yet to see itself in the voters' record"
	}
	return report
}

func (r *Replica) problem() *api.Reason {
	d := &r.disk
	if d.Unfit != "" {
		return &api.Reason{Code: api.CodeMirrorUnfit, Message: d.Unfit}
	}
	inStep := d.Link == Connected && attached(r.state())
	for op, t := range r.retries {
		// What failed on the way to a connection is over once there is one.
		over := inStep && (Op(op) == OpCreate || Op(op) == OpAttach || Op(op) == OpConnect)
		lapsed := r.now.Boot.Sub(t.failed) > 2*slowRetry
		if t.cause != "" && !over && !lapsed {
			return &api.Reason{Code: api.CodeMirrorFailed, Message: t.cause}
		}
	}
	switch {
	case d.Link == Connecting && d.LinkProblem != "":
		return &api.Reason{Code: api.CodeMirrorFailed, Message: d.LinkProblem}
	case d.Volume != 0 && d.Volume != r.volume() && !slices.Contains(r.manifest.Data.Mirror.Unused, d.Volume):
		return &api.Reason{Code: api.CodeMirrorFailed, Message: "the mirror's disk on this node has another volume's data"}
	case d.State == cluster.ReplicaAbsent && r.session == nil && (r.note.Peer != 0 || r.note.Whole):
		return &api.Reason{Code: api.CodeMirrorFailed, Message: "the mirror's disk on this node is missing"}
	case d.Capacity < r.size():
		return &api.Reason{Code: api.CodeMirrorUnfit, Message: fmt.Sprintf("it has room for %d MiB, and the mirror needs %v", d.Capacity>>20, api.Bytes(r.size()))}
	}
	return nil
}
