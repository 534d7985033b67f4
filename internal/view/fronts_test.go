package view

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// fronted makes ingresses of edge and ctl, and gives them an address that edge holds. It is for web's one route.
func fronted(listen api.Listen) *world {
	w := healthy()
	w.m.Policy.Routes = []api.Route{{Listen: listen}}
	front := &cluster.Manifest{Workload: "v1", Policy: api.Policy{Name: "front", Address: "192.0.2.100/24"}.WithDefaults(), Lease: w.m.Lease}
	front.Lease.Policy, front.Lease.Candidates, front.Lease.Voters = "front", []lease.NodeID{edge, ctl}, []lease.NodeID{edge, ctl, n3}
	w.Manifests = append(w.Manifests, front)
	w.Reports[n3].Policies["front"] = cluster.PolicyReport{}
	for _, id := range front.Lease.Candidates {
		w.listed(id).Roles = []api.Role{api.RoleRunner, api.RoleIngress}
		w.Reports[id].Policies["front"] = cluster.PolicyReport{Placement: &cluster.PlacementReport{State: api.PlacementStandby, Workload: "v1"}}
	}
	w.front(edge).State, w.front(edge).Copy = api.PlacementRunning, &cluster.CopyReport{Token: 5, Ready: true}
	return w
}

func (w *world) front(id lease.NodeID) *cluster.PlacementReport {
	return w.Reports[id].Policies["front"].Placement
}

func TestClientsGetInOnlyWhereTheAddressIs(t *testing.T) {
	const floating = "192.0.2.100:443"
	unheld := func(w *world) { w.front(edge).State, w.front(edge).Copy = api.PlacementStandby, nil }
	deaf := func(id lease.NodeID) func(*world) {
		return func(w *world) { w.edit(id, func(p *cluster.PolicyReport) { p.Unserved = []int{0} }) }
	}
	for name, c := range map[string]struct {
		listen api.Listen
		change func(*world)
		// want is the state, its reason, and whether the loss of edge would be an outage.
		want string
	}{
		"all is well":                {floating, func(*world) {}, "serving  false"},
		"nobody holds it":            {floating, unheld, "down no_ingress false"},
		"nobody holds it for a port": {"443", unheld, "degraded no_ingress false"},
		"it is not announced yet":    {floating, func(w *world) { w.front(edge).Copy.Ready = false }, "down no_ingress false"},
		"the holder lacks the port":  {floating, deaf(edge), "down no_ingress false"},
		"the holder is no ingress":   {floating, func(w *world) { w.listed(edge).Roles = nil }, "down no_ingress false"},
		"the holder has no link": {floating, func(w *world) {
			w.front(edge).Lacks = cluster.Lacks{{Code: api.CodeAddressUnusable, Severity: cluster.Harmful}}
		}, "down no_ingress false"},
		"the holder has no path": {floating, func(w *world) {
			w.edit(edge, func(p *cluster.PolicyReport) { p.Unreached = []lease.NodeID{n1} })
		}, "down service_unreachable false"},
		"the standby lacks the port":    {floating, deaf(ctl), "serving  true"},
		"the standby is drained":        {floating, func(w *world) { w.listed(ctl).Drained = true }, "serving  true"},
		"the address's witness is gone": {floating, func(w *world) { w.silence(n3) }, "serving  true"},
	} {
		w := fronted(c.listen)
		c.change(w)
		st, code := w.status(t), api.Code("")
		if st.Lease.Reason != nil {
			code = st.Lease.Reason.Code
		}
		if got := fmt.Sprintf("%s %s %v", st.State, code, w.ifLost(t, "edge").Outage); got != c.want {
			t.Errorf("%s: got %q, want %q: %+v", name, got, c.want, st.Lease.Reason)
		}
	}
}

func TestAStandbyIngressDoesNotSayThatItServes(t *testing.T) {
	w := fronted("192.0.2.100:443")
	for id, want := range map[lease.NodeID]bool{edge: true, ctl: false} {
		w.Reports[id].Holder.Node = id
		if got := OwnWayIn(w.Roster, w.Manifests, w.Reports[id], w.m, 0); got != want {
			t.Errorf("%s: got %v", w.name(id), got)
		}
	}
}

func TestNoPortIsAdvisedForAHolderThatHasJustDied(t *testing.T) {
	w := healthy()
	w.m.Policy.Routes = []api.Route{{Listen: "80"}}
	w.edit(edge, func(p *cluster.PolicyReport) {
		p.Unreached, p.Problems = []lease.NodeID{n1}, []api.Reason{{Code: api.CodeUnreachable, Message: "let TCP port 7442 through"}}
	})
	advised := func() bool { return strings.Contains(fmt.Sprint(w.status(t).Warnings), "TCP port") }
	if !advised() {
		t.Error("no port is advised for a holder that answers")
	}
	if w.path(n2, n1).Silent = time.Second; advised() {
		t.Error("a port is advised for a holder that a voter has begun to miss")
	}
	if w.silence(n1); advised() {
		t.Error("a port is advised for a holder that is silent")
	}
}
