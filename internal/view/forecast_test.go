package view

import (
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// twoRunners has web on n1, a standby on n2, and edge as witness and only ingress.
func twoRunners() *world {
	w := healthy()
	w.witnessed(edge)
	w.silence(n3)
	return w
}

func (w *world) listed(id lease.NodeID) *cluster.Member { return &w.Roster.Members[id-1] }

func (w *world) ifLost(t *testing.T, node string) api.Forecast {
	t.Helper()
	all := w.status(t).IfLost
	return all[slices.IndexFunc(all, func(f api.Forecast) bool { return f.NodeID == node })]
}

func TestForecasts(t *testing.T) {
	cold := func(w *world) { w.silence(n2); w.m.Policy.ColdStandby = &api.ColdStandby{Nodes: []string{"n2"}} }
	for _, c := range []struct {
		change func(*world)
		// fatal are the nodes whose loss is an outage. first is what is said of n1.
		fatal, first string
	}{
		{func(*world) {}, "", "n2 takes over in 3s, from its standby"},
		{func(w *world) { w.on(n2).State = api.PlacementAbsent }, "", "must first prepare"},
		{func(w *world) { w.m.Policy.Routes = []api.Route{{}} }, "edge", "n2 takes over"},
		{func(w *world) {
			w.m.Policy.Routes, w.listed(n1).Roles = []api.Route{{Ingresses: []string{"n1"}}}, []api.Role{api.RoleRunner, api.RoleIngress}
		}, "n1", "n2 takes over in 3s, from its standby, but a route has no other ingress"},
		{func(w *world) { w.silence(edge) }, "n1 n2", "the majority is lost"},
		{func(w *world) { w.silence(edge); w.m.Lease.Available = true }, "", "n2 takes over"},
		{func(w *world) { w.silence(edge, ctl); w.m.Lease.Available = true }, "n1", "no other candidate"},
		{func(w *world) { w.silence(n2) }, "edge n1", "the majority is lost"},
		{cold, "", "until the cold standby n2 has been started"},
		{func(w *world) { cold(w); w.listed(n2).Drained = true }, "edge n1", "the majority is lost"},
		{func(w *world) { cold(w); w.m.Lease.Barred = []lease.NodeID{n2} }, "n1", "the majority is lost"},
		{func(w *world) { w.m.Lease.Barred = []lease.NodeID{n2} }, "n1", "no other candidate"},
		{func(w *world) { cold(w); w.Reports[edge].Problems = []api.Reason{{Code: api.CodePowerFailed}} }, "n1", "the majority is lost"},
		{func(w *world) { cold(w); w.silence(edge) }, "n1", "the majority is lost"},
		{func(w *world) { w.listed(n2).Drained = true }, "n1", "no other candidate"},
		{func(w *world) { w.Reports[n2].Fences.Watchdog = false }, "n1", "no other candidate"},
		{func(w *world) { w.m.Lease.Mode = lease.ModeLegacy }, "n1", "confirm-down n1"},
		{func(w *world) { w.m.Lease.Mode, w.m.Policy.LegacyFailover = lease.ModeLegacy, api.LegacyAuto }, "", "15s later"},
		// A voter that cannot save a grant elects nobody, and a change of voters needs both sides.
		{func(w *world) { w.Reports[edge].Problems = []api.Reason{{Code: api.CodeSaveFailed}} }, "n1 n2", "the majority is lost"},
		{func(w *world) { w.m.Lease.Outgoing = &lease.Outgoing{Voters: []lease.NodeID{n1, n2, n3}} }, "n1 n2", "the majority is lost"},
	} {
		w := twoRunners()
		c.change(w)
		var fatal []string
		forecasts := w.status(t).IfLost
		for _, f := range forecasts {
			if f.Outage {
				fatal = append(fatal, f.NodeID)
			}
		}
		if strings.Join(fatal, " ") != c.fatal || !strings.Contains(w.ifLost(t, "n1").Message, c.first) {
			t.Errorf("got %v, want outages for %q and %q of n1", forecasts, c.fatal, c.first)
		}
	}
}

// through leaves two nodes with only relays between them.
func (w *world) through(a, b lease.NodeID, relays ...lease.NodeID) {
	*w.path(a, b) = cluster.PeerReport{Node: b, Heard: true, HearsUs: true, Relays: relays}
	*w.path(b, a) = cluster.PeerReport{Node: a, Heard: true, HearsUs: true, Relays: relays}
}

func TestTheLossOfTheOnlyRelayIsForeseen(t *testing.T) {
	for want, relays := range map[string][]lease.NodeID{"the majority is lost": {edge}, "the copy serves on": {ctl, edge}} {
		w := twoRunners()
		w.through(n1, n2, relays...)
		if got := w.ifLost(t, "edge"); !strings.HasPrefix(got.Message, want) {
			t.Errorf("through %v: %+v, want %s", relays, got, want)
		}
	}
	w := twoRunners()
	w.through(n1, n2, ctl)
	w.through(n1, edge, ctl)
	if got := w.ifLost(t, "ctl"); got.Message != "n1 is cut off from a majority, and n2 takes over in 3s" {
		t.Errorf("got %+v", got)
	}
}

func TestOnlyAReadyCopyStandsInForItsTwin(t *testing.T) {
	for ready, outage := range map[bool]bool{true: false, false: true} {
		w := twoRunners()
		w.m.Lease.Available = true
		w.holds(n2, 0, 0)
		w.on(n2).Copy.Ready = ready
		if got := w.ifLost(t, "n1"); got.Outage != outage {
			t.Errorf("with the other copy ready=%v: %+v", ready, got)
		}
	}
}

func TestNobodyCountsOnALocalImageThatOnlyTheLostHostHas(t *testing.T) {
	spare := cluster.PlacementReport{State: api.PlacementAbsent, LacksImage: "web:1"}
	copying := func(from lease.NodeID) cluster.PlacementReport {
		return cluster.PlacementReport{State: api.PlacementPreparing, Image: &cluster.ImageCopy{Image: "web:1", From: from}}
	}
	for i, c := range []struct {
		n2, n3 cluster.PlacementReport
		outage bool
	}{
		{spare, spare, true},
		{copying(n1), spare, true},
		{copying(ctl), spare, false},
		{spare, cluster.PlacementReport{State: api.PlacementAbsent}, false},
	} {
		w := healthy()
		*w.on(n2), *w.on(n3) = c.n2, c.n3
		if f := w.ifLost(t, "n1"); f.Outage != c.outage || strings.Contains(f.Message, "n2 lacks the local image web:1") != c.outage {
			t.Errorf("case %d: got %+v", i, f)
		}
	}
}

func TestACopyThatIsNotReadyIsNotSaidToServeOn(t *testing.T) {
	w := healthy()
	w.on(n1).Copy.Ready = false
	all := w.status(t).IfLost
	if len(all) == 0 || slices.ContainsFunc(all, func(f api.Forecast) bool { return strings.Contains(f.Message, "serves on") }) {
		t.Errorf("got %+v", all)
	}
}
