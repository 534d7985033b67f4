package view

import (
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// mirrorSituations each bend the mirrored world, and give its dataDigest and a phrase that the status must have.
var mirrorSituations = []struct {
	name       string
	change     func(*world)
	want, says string
}{
	{"all is well", func(*world) {}, "serving protected[n1 n2]", `"data":{"state":"protected","inSync":["n1","n2"],"size":"1GiB"`},
	{"stopped in step", func(w *world) { w.releases(n1); w.m.Stopped = true }, "stopped protected[n1 n2] why:stopped[]", ""},
	{
		"stopped and apart",
		func(w *world) { w.releases(n1); w.unlink(n1, n2); w.m.Stopped = true },
		"stopped degraded[n1 n2] why:stopped[] data_degraded[n2]", "are not connected",
	},
	{"between two holders of a handoff", func(w *world) { w.releases(n1) }, "starting protected[n1 n2] why:takeover_pending[n1 n2]", ""},
	{
		"the old holder's report is from before the handoff",
		func(w *world) {
			w.holds(n2, 0, 101)
			w.disk(n2).Primary, w.disk(n2).Saved = true, true
			w.tell(record(101, 1, n2, n1), n2)
		},
		"serving protected[n2 n1]", "",
	},
	{
		"a thawed holder has not yet learnt of its successor",
		func(w *world) {
			w.holds(n2, 0, 101)
			w.unlink(n2)
			w.disk(n2).Primary, w.disk(n2).Saved = true, true
			w.tell(record(101, 1, n2, 0), n2)
		},
		"degraded degraded[n2] data_degraded[n1]", "it may have missed writes",
	},
	{
		"the holder is stopping, and the peer has yet to hear that it was left out",
		func(w *world) { w.releases(n1); w.unlink(n1); w.tell(record(100, 2, n1, 0), n1) },
		"starting degraded[n1] why:takeover_pending[n1] data_degraded[n2]", "",
	},
	{
		"a spare has a problem",
		func(w *world) { w.disk(n3).Problem = &api.Reason{Code: api.CodeMirrorUnfit, Message: "no module"} },
		"serving protected[n1 n2] mirror_unfit[n3]", `"why":"no module"`,
	},
	{"it has yet to grow", func(w *world) { w.m.Policy.Volume.Size *= 2 }, "serving protected[n1 n2] data_growing[n1 n2]", "1GiB of the 2GiB"},

	{"the peer is being filled", (*world).filling, "degraded syncing[n1] 42% data_syncing[n2]", "until n2 has been filled"},
	{
		"the filling has only begun",
		func(w *world) { w.filling(); w.disk(n1).Unsynced, w.disk(n1).ToSync = 0, 0 }, "degraded syncing[n1] 0% data_syncing[n2]", "",
	},
	{"the record of two is not saved yet", func(w *world) { w.disk(n1).Saved = false }, "degraded syncing[n1] 99% data_syncing[n2]", ""},
	{
		"the peer is full, and cannot be recorded",
		func(w *world) { w.tell(record(100, 2, n1, 0), n1); w.disk(n1).Problem = failed("cannot save") },
		"degraded degraded[n1] data_degraded[n2]", "n1: cannot save",
	},
	{"a holding only mends", (*world).mending, "starting syncing[n1] 42% why:waiting_for_disk[n1] data_syncing[n2]", "runs no copy"},
	{
		"a stopped policy is still being mended",
		func(w *world) { w.mending(); w.m.Stopped = true }, "stopped syncing[n1] 42% why:stopped[] data_syncing[n2]", `"mends":true`,
	},

	{
		"the peer's daemon restarts",
		func(w *world) { w.silence(n2) }, "degraded degraded[n1 n2] data_degraded[n2]", "n2 has the data too, but does not answer",
	},
	{
		"the peer's new daemon has not looked",
		func(w *world) { w.edit(n2, func(p *cluster.PolicyReport) { p.Mirror = nil }) },
		"degraded degraded[n1 n2] data_degraded[n2]", "it has not looked at its disk yet",
	},
	{
		"the peer is in step, and would not be promoted",
		func(w *world) { w.refuses(n2, "the voters may not know", n1) },
		"degraded degraded[n1 n2] data_degraded[n2]", "could not take over: the voters may not know",
	},
	{"only the peer has seen the link go", func(w *world) { w.unlink(n2) }, "degraded degraded[n1 n2] data_degraded[n2]", "lost the link"},
	{"only the holder has seen the link go", func(w *world) { w.unlink(n1) }, "degraded degraded[n1] data_degraded[n2]", ""},
	{
		"only the peer has seen its disk fail",
		func(w *world) {
			w.refuses(n2, "its disk is not attached", n1)
			w.disk(n2).State, w.disk(n2).Problem = cluster.ReplicaDetached, failed("its disk has failed")
		},
		"degraded degraded[n1] data_degraded[n2]", "only n1 has the data: n2: its disk has failed",
	},
	{
		"the peer is gone",
		func(w *world) { w.alone(); w.silence(n2) }, "degraded degraded[n1] data_degraded[n2]", "gone for 30m, another candidate is filled",
	},
	{
		"the peer is gone, and there is no spare",
		func(w *world) { w.alone(); w.witnessed(edge); w.silence(n2) }, "degraded degraded[n1] data_degraded[n2]", "add a candidate",
	},
	{
		"no peer can be found",
		func(w *world) {
			w.alone()
			w.disk(n1).Peer, w.disk(n2).Problem = 0, &api.Reason{Code: api.CodeMirrorUnfit, Message: "no room"}
		},
		"degraded degraded[n1] data_degraded[n2 n3]", "n2: no room",
	},
	{
		"the holder has died, and its hold runs",
		func(w *world) { w.silence(n1); w.unlink(n2) }, "unknown degraded[n2] why:holder_unreachable[n1] data_degraded[n1]", "",
	},
	{
		"the holder's own disk has failed",
		func(w *world) {
			w.disk(n1).State, w.disk(n1).Problem = cluster.ReplicaDetached, failed("its disk has failed")
			w.disk(n2).PeerState = cluster.ReplicaDetached
		},
		"degraded degraded[n2] data_degraded[n1]", "only n2 has the data: n1: its disk has failed",
	},
	{
		"the peer is drained",
		func(w *world) { w.listed(n2).Drained, w.m.Lease.Barred = true, []lease.NodeID{n2} },
		"degraded degraded[n1 n2] data_degraded[n2]", "could not take over: it is drained",
	},
	{
		"the only node with the data is drained",
		func(w *world) { w.alone(); w.releases(n1); w.listed(n1).Drained = true },
		"down degraded[n1] why:no_candidate[n1] data_degraded[n2]", "only n1 has the data, and it is drained, until `incumbent undrain n1`",
	},
	{
		"legacy mode",
		func(w *world) { w.m.Lease.Mode = lease.ModeLegacy }, "degraded degraded[n1] data_degraded[]", "in legacy mode nothing can record",
	},
	{"closing", func(w *world) { w.m.Lease.Mode = lease.ModeClosing }, "degraded degraded[n1 n2] data_degraded[]", "in closing mode"},
	{"the record is of another volume", func(w *world) { w.m.Data.Mirror.ID += 2 }, "degraded degraded[n1] data_degraded[n2]", ""},
	{
		"the holder's report is from before a record that may not be saved",
		func(w *world) { w.tell(record(100, 3, n1, n2), n2) }, "degraded degraded[n1] data_degraded[n2]", "",
	},
	{
		"the record is of an earlier period",
		func(w *world) { w.m.Lease.RecordsFrom++ }, "degraded degraded[n1] data_degraded[n2]", "",
	},

	{
		"the only node with the data is gone",
		(*world).stranded, "down waiting[] why:data_waiting[n1]",
		"it waits for n1; n1 does not answer; n2: its copy has missed writes; the last resort, which loses any write that n2 lacks, " +
			"is `incumbent volume force web --on n2 --accept-data-loss`",
	},
	{
		"the last peer is off too, and an earlier one answers",
		func(w *world) {
			w.m.Lease.Voters = []lease.NodeID{n2, edge, ctl}
			w.stranded()
			w.silence(n3)
		},
		"down waiting[] why:data_waiting[n1]", "n3 does not answer, and may have a newer copy than n2; the last resort",
	},
	{
		"both went down, and one is back",
		func(w *world) {
			w.silence(n1)
			w.expire()
			w.unlink(n2)
			w.refuses(n2, "it went down while connected", n1)
			w.on(n2).Fault, w.on(n2).BackOff = &api.Reason{Code: api.CodeDataWaiting, Message: "it went down while connected"}, time.Second
		},
		"down waiting[] why:data_waiting[n1]", "n2: it went down while connected",
	},
	{
		"the only good disk has failed, and the other was never filled",
		func(w *world) {
			w.filling()
			w.releases(n1)
			w.refuses(n1, "its disk is not attached", n2)
			w.disk(n1).State, w.disk(n1).Problem = cluster.ReplicaDetached, failed("its disk has failed")
			w.on(n1).Fault, w.on(n1).BackOff = &api.Reason{Code: api.CodeDiskLost}, time.Second
		},
		"down waiting[] why:data_waiting[n1]", "n1: its disk has failed; no node in reach has a copy",
	},

	{"the only holder may be serving out of sight", func(w *world) { w.alone(); w.silence(n1) }, "unknown unknown[] why:holder_unreachable[n1]", ""},
	{
		"the node that is asked is cut off",
		func(w *world) { w.stranded(); w.silence(n3) }, "unknown unknown[] why:no_majority[n1 n3]", "too few voters answer",
	},
	{
		"the only member has yet to hear from the voters",
		func(w *world) {
			w.alone()
			w.releases(n1)
			w.refuses(n1, "no majority has said", 0)
			w.disk(n1).Undecided = true
		},
		"starting unknown[] why:data_unknown[n1]", "not known yet: no majority has said",
	},
	{
		"the only member has just booted",
		func(w *world) {
			w.alone()
			w.releases(n1)
			w.refuses(n1, "its disk is not attached", n2)
			w.disk(n1).State = cluster.ReplicaDetached
		},
		"starting unknown[] why:data_unknown[n1]", "",
	},
	{
		"the only member is halfway through its promotion",
		func(w *world) {
			w.alone()
			w.on(n1).State, w.on(n1).Copy.Ready = api.PlacementWaitingForDisk, false
			w.refuses(n1, "its disk has gone back in time", n2)
		},
		"starting unknown[] why:waiting_for_disk[n1] data_unknown[n1]", "n1 is taking over, and has yet to say",
	},
	{"the volume is new", (*world).unmade, "starting unknown[] why:takeover_pending[n1] data_unknown[n1]", "yet to be made on n1"},
	{
		"the volume cannot be made",
		func(w *world) {
			w.unmade()
			*w.disk(n1) = cluster.MirrorReport{Problem: &api.Reason{Code: api.CodeMirrorUnfit, Message: "no module"}}
		},
		"down unknown[] why:data_unknown[n1]", "n1: no module",
	},
}
