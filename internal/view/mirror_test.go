package view

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	volumeID   = 42
	volumeSize = 1 << 30
)

// mirrored is the healthy world with a mirror: n1 replicates to n2, and n3 has no disk.
func mirrored() *world {
	w := healthy()
	w.m.Policy.Volume = &api.Volume{Driver: api.DriverMirror, Size: volumeSize, RebuildAfter: api.Duration(30 * time.Minute)}
	w.m.Data.Mirror, w.m.Lease.RecordsFrom = &cluster.Mirror{ID: volumeID}, 5
	for id, r := range map[lease.NodeID]*cluster.MirrorReport{
		n1: {Primary: true, Saved: true, Peer: n2}, n2: {Peer: n1}, n3: {Why: "it has no copy of the data", WaitsFor: n1},
	} {
		if id != n3 {
			r.State, r.PeerState, r.Size = cluster.ReplicaUpToDate, cluster.ReplicaUpToDate, volumeSize
			r.Connected, r.Promotable, r.PeerPromotable = true, true, true
		}
		w.edit(id, func(p *cluster.PolicyReport) { p.Mirror = r })
	}
	w.tell(record(100, 1, n1, n2), n1, n2, n3)
	return w
}

// record is written by its first member.
func record(token lease.Ballot, at lease.Time, first, second lease.NodeID) *lease.Record {
	return &lease.Record{Period: 5, Token: token, At: at, Writer: first, InSync: [2]lease.NodeID{first, second}, Volume: volumeID}
}

func (w *world) disk(id lease.NodeID) *cluster.MirrorReport {
	return w.Reports[id].Policies["web"].Mirror
}

func (w *world) tell(r *lease.Record, ids ...lease.NodeID) {
	for _, id := range ids {
		w.disk(id).Record = r
	}
}

func (w *world) unlink(ids ...lease.NodeID) {
	for _, id := range ids {
		d := w.disk(id)
		d.Connected, d.PeerState, d.PeerPromotable = false, 0, false
	}
}

func (w *world) refuses(id lease.NodeID, why string, waitsFor lease.NodeID) {
	d := w.disk(id)
	d.Promotable, d.Primary, d.Saved, d.Why, d.WaitsFor = false, false, false, why, waitsFor
}

func (w *world) releases(id lease.NodeID) {
	w.idle(id)
	w.expire()
	w.disk(id).Primary, w.disk(id).Saved = false, false
}

// alone has n1 go on without n2, and everyone know.
func (w *world) alone() {
	w.unlink(n1, n2)
	w.tell(record(100, 2, n1, 0), n1, n2, n3)
	w.refuses(n2, "its copy has missed writes", n1)
}

func (w *world) filling() {
	w.alone()
	source, target := w.disk(n1), w.disk(n2)
	source.Connected, source.PeerState, source.Unsynced, source.ToSync = true, cluster.ReplicaInconsistent, 580, 1000
	target.Connected, target.PeerState, target.State = true, cluster.ReplicaUpToDate, cluster.ReplicaInconsistent
	target.Why, target.PeerPromotable, target.Unsynced, target.ToSync = "its copy has not been filled yet", true, 580, 1000
}

func (w *world) mending() {
	w.filling()
	w.on(n1).State, w.on(n1).Copy.Ready, w.on(n1).Copy.Mends = api.PlacementWaitingForDisk, false, true
}

func (w *world) stranded() {
	w.alone()
	w.silence(n1)
	w.expire()
}

func (w *world) unmade() {
	w.releases(n1)
	w.m.Data.Mirror.Creator = n1
	for id := n1; id <= n3; id++ {
		*w.disk(id) = cluster.MirrorReport{Promotable: id == n1}
	}
}

func failed(message string) *api.Reason {
	return &api.Reason{Code: api.CodeMirrorFailed, Message: message}
}

// dataDigest is the policy's state, the mirror's, who is in sync, and then what is said of the data.
func dataDigest(st api.PolicyStatus) string {
	words := []string{fmt.Sprintf("%s %s%v", st.State, st.Data.State, st.Data.InSync)}
	if p := st.Data.SyncPercent; p != nil {
		words = append(words, fmt.Sprintf("%d%%", *p))
	}
	if r := st.Lease.Reason; r != nil {
		words = append(words, fmt.Sprintf("why:%s%v", r.Code, r.NodeIDs))
	}
	for _, r := range st.Warnings {
		if r.Code != api.CodeMarginExhausted && r.Code != api.CodeNodeUnreachable {
			words = append(words, fmt.Sprintf("%s%v", r.Code, r.NodeIDs))
		}
	}
	return strings.Join(words, " ")
}

func TestMirrorSituations(t *testing.T) {
	for _, c := range mirrorSituations {
		w := mirrored()
		c.change(w)
		st := w.status(t)
		data, _ := json.Marshal(st)
		if got := dataDigest(st); got != c.want || !strings.Contains(string(data), c.says) {
			t.Errorf("%s:\n got %s\nwant %s\nsaying %q in %v %v", c.name, got, c.want, c.says, st.Data.Reason, st.Warnings)
		}
		if text := mayBeNull.ReplaceAllString(string(data), ""); strings.Contains(text, "null") || strings.Contains(text, "%!") {
			t.Errorf("%s: %s", c.name, data)
		}
		if strings.Contains(string(data), "volume force") != (st.Data.State == api.DataWaiting) {
			t.Errorf("%s: `volume force` must be named when the data waits, and only then: %s", c.name, data)
		}
		if st.Serves() != (st.Ready == 1) {
			t.Errorf("%s: with %d ready, Serves is %v", c.name, st.Ready, st.Serves())
		}
	}
}

func TestAPolicyWithNoMirrorSaysNothingOfOne(t *testing.T) {
	data, _ := json.Marshal(healthy().status(t))
	if !strings.Contains(string(data), `"data":{"places":[],"nodeIds":[]}`) || strings.Contains(string(data), `"replica"`) {
		t.Errorf("got %s", data)
	}
}

func TestMirrorForecasts(t *testing.T) {
	for _, c := range []struct {
		name       string
		change     func(*world)
		lost, want string
		outage     bool
	}{
		{"protected", func(*world) {}, "n1", "n2 takes over in 3s, from its standby, with the only copy of the data", false},
		{"protected", func(*world) {}, "n2", "writes pause for up to 3s, and then n1 serves on with the only copy of the data", false},
		{"protected", func(*world) {}, "n3", "the copy serves on", false},
		{"the spare ranks first", func(w *world) { w.m.Lease.Candidates = []lease.NodeID{n1, n3, n2} }, "n1", "n2 takes over", false},
		{"the peer is drained", func(w *world) { w.listed(n2).Drained = true }, "n1", "its copy is lost, and no node that has the data can take over", true},
		{"the peer refuses", func(w *world) { w.refuses(n2, "no", n1) }, "n1", "its copy is lost, and no other", true},
		{"the peer has yet to hear", func(w *world) { w.unlink(n1); w.tell(record(100, 2, n1, 0), n1) }, "n1", "it alone", true},
		{"alone", (*world).alone, "n1", "it alone is known to have the data", true},
		{"alone", (*world).alone, "n2", "the copy serves on", false},
		{"filling", (*world).filling, "n1", "it alone", true},
		{"filling", (*world).filling, "n2", "writes pause", false},
		{"mending", (*world).mending, "n2", "no copy serves", true},
		{"mending", (*world).mending, "n3", "no copy serves yet", false},
		{"the peer is the last voter", func(w *world) { w.silence(n3) }, "n2", "the majority is lost", true},
		{
			"a cold standby has no data",
			func(w *world) {
				w.refuses(n2, "no", n1)
				w.silence(n3)
				w.m.Policy.ColdStandby = &api.ColdStandby{Nodes: []string{"n3"}}
			},
			"n1", "the majority is lost", true,
		},
	} {
		w := mirrored()
		c.change(w)
		if got := w.ifLost(t, c.lost); got.Outage != c.outage || !strings.HasPrefix(got.Message, c.want) {
			t.Errorf("%s, losing %s: got %+v, want %q and outage %v", c.name, c.lost, got, c.want, c.outage)
		}
	}
}

func TestOnlyANodeWithTheDataStandsBy(t *testing.T) {
	for want, change := range map[string]func(*world){"n2": func(*world) {}, "": (*world).filling} {
		w := mirrored()
		change(w)
		var standbys []string
		for _, n := range w.Nodes() {
			if len(n.Standbys) > 0 {
				standbys = append(standbys, n.Name)
			}
		}
		st := w.status(t)
		if strings.Join(standbys, " ") != want || st.Recovery.NoSuccessor != (want == "") || st.Placements[1].Replica.Promotable != (want != "") {
			t.Errorf("want %q to stand by, got %v with %+v and %+v", want, standbys, st.Recovery, st.Placements[1].Replica)
		}
	}
}

func TestAMirrorIsSettledOnceItHasGrownOrCannot(t *testing.T) {
	w := mirrored()
	w.m.Policy.Volume.Size *= 2
	if w.status(t).Settled {
		t.Error("it is settled before it has grown")
	}
	w.disk(n2).Problem = &api.Reason{Code: api.CodeMirrorUnfit, Message: "no room"}
	if !w.status(t).Settled {
		t.Error("it is not settled, though it cannot grow")
	}
}

// An alert takes the best that any candidate says, so none may know better than the whole cluster does.
func TestACandidatesOwnView(t *testing.T) {
	for _, c := range []struct {
		change func(*world)
		want   string
	}{
		{func(*world) {}, "protected/2 protected/2 unknown/0"},
		{(*world).filling, "syncing/1 syncing/1 unknown/0"},
		{(*world).alone, "degraded/1 unknown/0 unknown/0"},
		{(*world).stranded, "waiting/0 waiting/0"},
		{func(w *world) { w.refuses(n2, "no", n1); w.disk(n1).PeerPromotable = false }, "degraded/2 degraded/2 unknown/0"},
		{func(w *world) { w.releases(n1); w.m.Stopped = true }, "protected/2 protected/2 unknown/0"},
	} {
		w := mirrored()
		c.change(w)
		var got []string
		for _, id := range slices.DeleteFunc([]lease.NodeID{n1, n2, n3}, func(id lease.NodeID) bool { return w.Reports[id] == nil }) {
			w.Reports[id].Holder.Node = id
			own := OwnMirror(w.m, w.Reports[id])
			got = append(got, fmt.Sprintf("%s/%d", own.State, len(own.InSync)))
			if own.State == api.DataSyncing && own.Percent != 42 {
				t.Errorf("%s says %d%%", w.name(id), own.Percent)
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("got %v, want %s", got, c.want)
		}
	}
}
