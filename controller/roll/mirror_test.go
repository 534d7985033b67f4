package roll

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// mirror gives the policy b a mirror that b1 is filling b2 with.
func (w *world) mirror() (source, peer *cluster.MirrorReport) {
	m := w.manifests[1]
	m.Policy.Candidates, m.Policy.Volume = []string{"b1", "b2"}, &api.Volume{Driver: api.DriverMirror, Path: "/data"}
	m.Data.Mirror, m.Lease.Mode, m.Lease.Policy = &cluster.Mirror{}, lease.ModeLease, "b"
	source = &cluster.MirrorReport{
		State: cluster.ReplicaUpToDate, Primary: true, Promotable: true, Peer: 5, Connected: true, PeerState: cluster.ReplicaInconsistent,
		Record: &lease.Record{InSync: [2]lease.NodeID{4}}, Saved: true,
	}
	peer = &cluster.MirrorReport{State: cluster.ReplicaInconsistent, Peer: 4, Connected: true, PeerState: cluster.ReplicaUpToDate}
	w.host("b1").mirror, w.host("b2").mirror = source, peer
	w.run(tick)
	return source, peer
}

func TestAMirrorsHolderRestartsOnlyOnceItsPeerIsInSync(t *testing.T) {
	w := newWorld(t)
	source, peer := w.mirror()
	w.upgrade()
	if !slices.ContainsFunc(w.roll.Warnings, func(r api.Reason) bool {
		return strings.Contains(r.Message, "one copy that can serve while the daemon on b2")
	}) {
		t.Errorf("the warnings are %+v", w.roll.Warnings)
	}
	w.run(time.Minute)
	w.expect("ctl a2+b2 a3 a1", api.OperationRunning, "")
	source.PeerState, source.Record.InSync[1], peer.State, peer.Promotable = cluster.ReplicaUpToDate, 5, cluster.ReplicaUpToDate, true
	w.run(time.Minute)
	w.expect("ctl a2+b2 a3 a1 b1 r1 r2", api.OperationDone, "")
}

func TestAPeerThatCannotCatchUpHoldsNoUpgradeUp(t *testing.T) {
	w := newWorld(t)
	_, peer := w.mirror()
	peer.Problem = &api.Reason{Code: api.CodeMirrorUnfit}
	w.upgrade()
	w.run(time.Minute)
	w.expect(wholeOrder, api.OperationDone, "")
}

func TestAMirrorsWitnessDoesNotGoBack(t *testing.T) {
	waysBack(t, nil, func(w *world, goBack func()) {
		w.mirror()
		w.host("r1").update.Lacks = []string{cluster.FeatureMirror}
		goBack()
		w.expect("", api.OperationFailed, "b has a mirror, which r1")
	})
}
