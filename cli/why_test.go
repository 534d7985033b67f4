package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// twoRunners has web on n1, a standby on n2, and edge as witness and only ingress.
func twoRunners() (api.PolicyStatus, []api.NodeStatus) {
	node := func(name string, role api.Role) api.NodeStatus {
		return api.NodeStatus{Name: name, Roles: []api.Role{role}, Online: true, Leases: true}
	}
	return api.PolicyStatus{
			Placements: []api.Placement{{NodeID: "n1", State: api.PlacementRunning}, {NodeID: "n2", State: api.PlacementStandby}},
			Lease: api.LeaseStatus{
				Mode: api.LeaseModeLease, PartitionMode: api.PartitionStrict, Takeover: api.Duration(3 * time.Second),
				Holders: []api.Holder{{HolderNodeID: "n1"}}, Voters: []string{"n1", "n2", "edge"},
			},
		}, []api.NodeStatus{
			node("n1", api.RoleRunner), node("n2", api.RoleRunner), node("edge", api.RoleIngress), node("ctl", api.RoleController),
		}
}

type (
	status = *api.PolicyStatus
	nodes  = []api.NodeStatus
)

func TestForecasts(t *testing.T) {
	for _, c := range []struct {
		change func(status, nodes)
		// fatal are the nodes whose loss is an outage. first is what is said of n1.
		fatal, first string
	}{
		{func(status, nodes) {}, "", "n2 takes over in 3s, from its standby"},
		{func(st status, _ nodes) { st.Placements[1].State = api.PlacementAbsent }, "", "must first prepare"},
		{func(st status, _ nodes) { st.Routes = []api.Route{{}} }, "edge", "n2 takes over"},
		{func(st status, n nodes) {
			st.Routes, n[0].Roles = []api.Route{{Ingresses: []string{"n1"}}}, append(n[0].Roles, api.RoleIngress)
		}, "n1", "n2 takes over in 3s, from its standby, but a route has no other ingress"},
		{func(_ status, n nodes) { n[2].Online = false }, "n1 n2", "the majority is lost"},
		{func(st status, n nodes) { n[2].Online, st.Lease.PartitionMode = false, api.PartitionAvailable }, "", "n2 takes over"},
		{func(_ status, n nodes) { n[1].Online = false }, "n1 edge", "the majority is lost"},
		{func(st status, n nodes) { n[1].Online, st.Placements[1].Cold = false, true }, "", "until the cold standby n2 has been started"},
		{func(st status, n nodes) { n[1].Online, n[1].Drained, st.Placements[1].Cold = false, true, true }, "n1 edge", "the majority is lost"},
		{func(st status, n nodes) { n[1].Online, n[2].Online, st.Placements[1].Cold = false, false, true }, "n1", "the majority is lost"},
		{func(_ status, n nodes) { n[1].Drained = true }, "n1", "no other candidate"},
		{func(st status, _ nodes) {
			st.Lease.ExcludedNodes = []api.ExcludedNode{{NodeID: "n2", Reason: api.CodeWatchdogMissing}}
		}, "n1", "no other candidate"},
		{func(st status, _ nodes) { st.Lease.Mode = api.LeaseModeLegacy }, "n1", "confirm-down n1"},
		{func(st status, _ nodes) { st.Lease.Mode, st.Lease.LegacyFailover = api.LeaseModeLegacy, api.LegacyAuto }, "", "15s later"},
	} {
		st, all := twoRunners()
		c.change(&st, all)
		var fatal []string
		forecasts := explain(st, all).IfLost
		for _, f := range forecasts {
			if f.Outage {
				fatal = append(fatal, f.NodeID)
			}
		}
		if strings.Join(fatal, " ") != c.fatal || !strings.Contains(forecasts[0].Message, c.first) {
			t.Errorf("got %v, want outages for %q and %q of n1", forecasts, c.fatal, c.first)
		}
	}
}

func TestTheLossOfTheOnlyRelayIsForeseen(t *testing.T) {
	st, all := twoRunners()
	for relays, want := range map[string]string{"edge": "the majority is lost", "ctl edge": "the copy serves on"} {
		between := api.Path{A: "n1", B: "n2", Heard: true, Relays: strings.Fields(relays)}
		if got := explain(st, all, between).IfLost[2]; got.NodeID != "edge" || !strings.HasPrefix(got.Message, want) {
			t.Errorf("through %s: %+v, want %s", relays, got, want)
		}
	}
	behind := []api.Path{{A: "n1", B: "n2", Heard: true, Relays: []string{"ctl"}}, {A: "edge", B: "n1", Heard: true, Relays: []string{"ctl"}}}
	if got := explain(st, all, behind...).IfLost[3]; got.Message != "n1 is cut off from a majority, and n2 takes over in 3s" {
		t.Errorf("got %+v", got)
	}
}

func TestTheStoryOfATakeover(t *testing.T) {
	at := time.Now()
	st := api.PolicyStatus{History: []api.Transition{
		{At: at.Add(-time.Hour), NodeID: "n1", Token: 1},
		{At: at.Add(-500 * time.Millisecond), NodeID: "n1", Token: 1, Ended: api.CodeLeaseExpired},
		{At: at, NodeID: "n2", Token: 2, FromNodeID: "n1"},
	}}
	if got := explain(st, nil).story(st.Lease); !strings.Contains(got, "n2 took slot 0 over from n1") || !strings.Contains(got, "500ms earlier: lease_expired") {
		t.Error(got)
	}
	// The end of an earlier holding says nothing of one that n1 died with.
	st.History = append(st.History,
		api.Transition{NodeID: "n1", Token: 3, FromNodeID: "n2"}, api.Transition{NodeID: "n2", Token: 4, FromNodeID: "n1"})
	if got := explain(st, nil).story(st.Lease); !strings.Contains(got, "no word from n1") {
		t.Error(got)
	}
	// A host that has shut down is out of reach, and did not die.
	st.History[len(st.History)-1].Planned = true
	if got := explain(st, nil).story(st.Lease); !strings.Contains(got, "handed slot 0 by n1") || strings.Contains(got, "dies") {
		t.Error(got)
	}
	// A change of mode gives the running copy a new token, which is no takeover.
	renewed := api.Transition{NodeID: "n2", Token: 5, Planned: true}
	st.History = append(st.History, renewed)
	if got := explain(st, nil).story(st.Lease); !strings.Contains(got, "handed slot 0 by n1") {
		t.Error(got)
	}
	// The history is short, and may have nothing else of the copy.
	st.History = []api.Transition{{NodeID: "n1", Token: 3}, renewed}
	if got := explain(st, nil).story(st.Lease); !strings.Contains(got, "n2 took slot 0") {
		t.Error(got)
	}
}
