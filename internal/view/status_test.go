package view

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	n1 lease.NodeID = iota + 1
	n2
	n3
	edge
	ctl
)

var now = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

// world is a snapshot that a test bends. It begins healthy: n1 holds web, n2
// and n3 stand by, everyone hears everyone, and n2 is asked.
type world struct {
	Snapshot
	m *cluster.Manifest
}

func healthy() *world {
	runners := []lease.NodeID{n1, n2, n3}
	w := &world{m: &cluster.Manifest{
		Revision: 7, Workload: "v1", Standbys: []lease.NodeID{n2, n3},
		Policy: api.Policy{Name: "web", Image: "web:1", Env: map[string]string{"KEY": "hunter2"}}.WithDefaults(),
		Lease: lease.Config{
			Policy: "web", Mode: lease.ModeLease, Slots: 1, Candidates: runners, Voters: runners,
			Timing: lease.Timing{Renew: 200 * time.Millisecond, Term: 2500 * time.Millisecond, Margin: 200 * time.Millisecond},
		},
	}}
	w.Snapshot = Snapshot{Self: n2, Now: now, Roster: &cluster.Roster{}, Manifests: []*cluster.Manifest{w.m}, Reports: map[lease.NodeID]*cluster.Report{}}
	for i, name := range []string{"n1", "n2", "n3", "edge", "ctl"} {
		id := lease.NodeID(i + 1)
		roles := map[lease.NodeID][]api.Role{edge: {api.RoleRelay, api.RoleIngress}, ctl: {api.RoleController, api.RoleRelay}}[id]
		part := cluster.PolicyReport{Revision: 7}
		if id <= n3 {
			roles, part.Placement = []api.Role{api.RoleRunner}, &cluster.PlacementReport{State: api.PlacementStandby, Workload: "v1"}
		}
		w.Roster.Members = append(w.Roster.Members, cluster.Member{
			Name: name, ID: id, Roles: roles, MeshPort: 7440, Addresses: []string{fmt.Sprint("192.0.2.", id)},
		})
		r := &cluster.Report{Wall: now, Leases: true, Fences: api.Fences{Watchdog: true, Gate: true}, Policies: map[string]cluster.PolicyReport{"web": part}}
		for peer := n1; peer <= ctl; peer++ {
			if peer != id {
				r.Peers = append(r.Peers, cluster.PeerReport{
					Node: peer, Heard: true, HearsUs: true, DirectIn: true, DirectOut: true, RoundTrip: time.Duration(peer) * 5 * time.Millisecond,
				})
			}
		}
		w.Reports[id] = r
	}
	w.holds(n1, 0, 100)
	w.votes(n1, 100, runners...)
	return w
}

func (w *world) on(id lease.NodeID) *cluster.PlacementReport {
	return w.Reports[id].Policies["web"].Placement
}

func (w *world) edit(id lease.NodeID, change func(*cluster.PolicyReport)) {
	part := w.Reports[id].Policies["web"]
	change(&part)
	w.Reports[id].Policies["web"] = part
}

func (w *world) holds(id lease.NodeID, slot int, token lease.Ballot) {
	w.on(id).State = api.PlacementRunning
	w.on(id).Copy = &cluster.CopyReport{Slot: slot, Token: token, Armed: true, Headroom: time.Second, Ready: true, Age: time.Minute}
}

func (w *world) idle(id lease.NodeID) { w.on(id).State, w.on(id).Copy = api.PlacementStandby, nil }

func (w *world) votes(holder lease.NodeID, token lease.Ballot, voters ...lease.NodeID) {
	for _, id := range voters {
		w.edit(id, func(p *cluster.PolicyReport) {
			p.Votes = []lease.Vote{{Holding: lease.Holding{Holder: lease.Holder{Node: holder}, Token: token}, Left: time.Second, Renewed: true, Age: time.Minute}}
		})
	}
}

func (w *world) expire() {
	for id := range w.Reports {
		w.edit(id, func(p *cluster.PolicyReport) {
			for i := range p.Votes {
				p.Votes[i].Left = 0
			}
		})
	}
}

func (w *world) path(observer, peer lease.NodeID) *cluster.PeerReport {
	peers := w.Reports[observer].Peers
	return &peers[slices.IndexFunc(peers, func(p cluster.PeerReport) bool { return p.Node == peer })]
}

func (w *world) silence(ids ...lease.NodeID) {
	for _, id := range ids {
		delete(w.Reports, id)
		for observer := range w.Reports {
			*w.path(observer, id) = cluster.PeerReport{Node: id}
		}
	}
}

func (w *world) witnessed(by lease.NodeID) {
	w.m.Lease.Candidates, w.m.Lease.Voters = []lease.NodeID{n1, n2}, []lease.NodeID{n1, n2, by}
}

func (w *world) status(t *testing.T) api.PolicyStatus {
	t.Helper()
	st, err := w.Policy("web")
	if err != nil {
		t.Fatal(err)
	}
	return st
}

// digest is a status on one line: state, holders, margin, then reason, exclusions and warnings.
func digest(st api.PolicyStatus) string {
	words := []string{string(st.State)}
	for _, h := range st.Lease.Holders {
		words = append(words, fmt.Sprintf("%s#%d%s", h.HolderNodeID, h.Token, map[bool]string{false: "?"}[h.Ready]))
	}
	words = append(words, fmt.Sprintf("%+d", st.Lease.VoterMargin.Margin))
	if r := st.Lease.Reason; r != nil {
		words = append(words, fmt.Sprintf("why:%s%v", r.Code, r.NodeIDs))
	}
	for _, e := range st.Lease.ExcludedNodes {
		words = append(words, fmt.Sprintf("%s:%s", e.NodeID, e.Reason))
	}
	for _, r := range st.Warnings {
		words = append(words, fmt.Sprintf("%s%v", r.Code, r.NodeIDs))
	}
	return strings.Join(words, " ")
}

func TestThePublicFields(t *testing.T) {
	got, _ := json.Marshal(healthy().status(t).Lease)
	const want = `{"mode":"lease","reason":null,"holders":[{"slot":0,"holderNodeId":"n1","placementId":"web@n1",` +
		`"holderSince":"2030-01-02T03:03:05Z","token":100,"ready":true}],"excludedNodes":[],"retainedHolders":[],` +
		`"voters":["n1","n2","n3"],"witness":null,"voterMargin":{"voters":3,"reachable":3,"required":2,"margin":1},` +
		`"partitionMode":"strict","legacyFailover":"manual","timing":"default","rideOut":"2.28s","takeover":"3s"}`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestHolderSince(t *testing.T) {
	w := healthy()
	expect := func(want time.Time) {
		t.Helper()
		if got := w.status(t).Lease.Holders[0].HolderSince; !got.Equal(want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	recorded := now.Add(-time.Minute - 123*time.Millisecond)
	w.Reports[n1].History = []cluster.Change{{Slot: lease.Slot{Policy: "web"}, Token: 100, At: recorded}}
	expect(recorded)
	w.Reports[n1].History[0].At = recorded.Add(time.Hour) // the holder's wall clock is wrong
	expect(now.Add(-time.Minute))
	audited := now.Add(-61 * time.Second)
	w.m.Notes.HolderSince = []cluster.HolderSince{{Slot: 1, Token: 100, At: now}, {Slot: 0, Token: 100, At: audited}}
	expect(audited)
}

func TestAClosingHolderIsConfirmedByAMajority(t *testing.T) {
	w := healthy()
	w.m.Lease.Mode, w.m.Lease.Assigned = lease.ModeClosing, []lease.Assignment{{Holder: lease.Holder{Node: n1}, Token: 100}}
	for i, voter := range []lease.NodeID{n2, n3} {
		w.edit(voter, func(p *cluster.PolicyReport) { p.Votes[0].Confirmed = true })
		want := []api.Retained{{HolderNodeID: "n1", Confirmed: i == 1}}
		if got := w.status(t).Lease.RetainedHolders; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestADeletedPolicyShowsUntilItIsGone(t *testing.T) {
	w := healthy()
	if _, err := w.Policy("wbe"); api.CodeOf(err) != api.CodeNotFound || !strings.Contains(err.Error(), `did you mean "web"`) {
		t.Errorf("got %v", err)
	}
	w.m.Deleted = true
	if st := w.status(t); st.State != api.StateDeleting {
		t.Errorf("got %s", digest(st))
	}
	for id := range w.Reports {
		w.edit(id, func(p *cluster.PolicyReport) { p.Placement = nil })
	}
	if _, err := w.Policy("web"); api.CodeOf(err) != api.CodeNotFound || len(w.Policies()) != 0 {
		t.Errorf("got %v and %v", err, w.Policies())
	}
}

func TestSettled(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*world)
		want   bool
	}{
		"healthy":            {func(*world) {}, true},
		"a standby is dead":  {func(w *world) { w.silence(n3) }, true},
		"still preparing":    {func(w *world) { w.on(n3).State = api.PlacementPreparing }, false},
		"an old standby":     {func(w *world) { w.on(n3).Workload = "v0" }, false},
		"a voter is behind":  {func(w *world) { w.edit(n3, func(p *cluster.PolicyReport) { p.Revision-- }) }, false},
		"preparation failed": {func(w *world) { *w.on(n3) = cluster.PlacementReport{State: api.PlacementAbsent, Fault: &api.Reason{}} }, true},
	} {
		w := healthy()
		if c.change(w); w.status(t).Settled != c.want {
			t.Errorf("%s: want %v", name, c.want)
		}
	}
}

func TestNodes(t *testing.T) {
	w := healthy()
	w.silence(n3)
	w.Reports[edge].Wall = now.Add(time.Hour)
	w.path(n1, ctl).DirectIn = false
	var got []string
	for _, n := range w.Nodes() {
		var codes []api.Code
		for _, r := range n.Warnings {
			codes = append(codes, r.Code)
		}
		got = append(got, strings.TrimSpace(fmt.Sprintln(n.Name, n.Online, n.ClockOffset, n.Holds, n.Standbys, n.Votes, codes)))
	}
	want := []string{
		"ctl true 0s [] [] [] [link_one_way]", "edge true 1h [] [] [] []",
		"n1 true 0s [web] [] [web] []", "n2 true 0s [] [web] [web] []", "n3 false 0s [] [] [web] [node_unreachable]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

// mayBeNull are the objects that may be missing. No list may be.
var mayBeNull = regexp.MustCompile(`"(reason|witness|fault)":null`)

func TestSituations(t *testing.T) {
	for _, c := range situations {
		w := healthy()
		c.change(w)
		st := w.status(t)
		data, _ := json.Marshal([]any{st, w.Nodes()})
		if got := digest(st); got != c.want || !strings.Contains(string(data), c.says) {
			t.Errorf("%s:\n got %s\nwant %s\nsaying %q in %v %v", c.name, got, c.want, c.says, st.Lease.Reason, st.Warnings)
		}
		if text := mayBeNull.ReplaceAllString(string(data), ""); strings.Contains(text, "null") ||
			strings.Contains(text, "hunter2") || strings.Contains(text, "%!") {
			t.Errorf("%s: %s", c.name, data)
		}
	}
}

func TestDisabledReplicasDoNotAwaitTheController(t *testing.T) {
	w := healthy()
	w.m.Lease.Mode, w.m.Lease.Slots, w.m.Notes.Reason = lease.ModeLegacy, 3, &api.Reason{Code: api.CodeDisabled}
	if st := w.status(t); st.State != api.StateDegraded || st.Lease.Reason.Code != api.CodeDisabled || len(st.Warnings) > 0 {
		t.Errorf("it is %s for the reason %+v, with the warnings %+v", st.State, st.Lease.Reason, st.Warnings)
	}
}

// It has no deadline, so it may run whatever the manifest now says.
func TestAConfirmedCopyShowsThoughItIsSilentAndNamedNoMore(t *testing.T) {
	w := healthy()
	w.m.Lease.Mode, w.m.Stopped = lease.ModeClosing, true
	w.silence(n1)
	w.expire()
	w.edit(n2, func(p *cluster.PolicyReport) { p.Votes[0].Confirmed = true })
	if st := w.status(t); st.State != api.StateStopping || len(st.Lease.Holders) != 1 {
		t.Errorf("got %s", digest(st))
	}
}
