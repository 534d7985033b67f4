package view

import (
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func crashed(w *world, id lease.NodeID, times int, ago time.Duration) {
	*w.on(id) = cluster.PlacementReport{
		State: api.PlacementStandby, Failures: times, BackOff: cluster.PauseAfter(times) + cluster.RankLast - ago,
		Fault: &api.Reason{Code: api.CodeCrashed, Message: "exit status 3"},
	}
}

func (w *world) remove(ids ...lease.NodeID) {
	w.silence(ids...)
	for _, id := range ids {
		w.Roster.Remove(w.member(id))
	}
}

// situations each bend the healthy world, and give its digest and a phrase that a message must have.
var situations = []struct {
	name       string
	change     func(*world)
	want, says string
}{
	{"the controller is down", func(w *world) { w.silence(ctl) }, "serving n1#100 +1", ""},
	{
		"the holder is silent, and the voters still hold for it",
		func(w *world) { w.silence(n1) },
		"unknown n1#100? +0 why:holder_unreachable[n1] n1:offline voter_margin_exhausted[n1] node_unreachable[n1]",
		"one more loss ends failover",
	},
	{
		"the holder is silent, and its hold has run out",
		func(w *world) { w.silence(n1); w.expire() },
		"starting +0 why:takeover_pending[n2 n3] n1:offline voter_margin_exhausted[n1] node_unreachable[n1]", "within 3s",
	},
	{
		"a thawed holder has not yet learnt of its successor",
		func(w *world) { w.holds(n2, 0, 101) }, "serving n2#101 +1", "",
	},
	{
		"the holder has released, and the voters have not yet heard",
		func(w *world) { w.idle(n1) }, "starting +1 why:takeover_pending[n1 n2 n3]", "",
	},
	{
		"a claim that never won is no holder",
		func(w *world) {
			w.silence(n3)
			w.votes(n3, 101, n2)
			w.edit(n2, func(p *cluster.PolicyReport) { p.Votes[0].Renewed = false })
		},
		"serving n1#100 +0 n3:offline voter_margin_exhausted[n3] node_unreachable[n3]", "",
	},
	{
		"a lapsed copy that cannot be killed is no holder",
		func(w *world) { w.on(n1).State, w.on(n1).Copy.Headroom = api.PlacementStopping, 0 },
		"starting +1 why:takeover_pending[n1 n2 n3]", "",
	},
	{
		"the node that is asked is cut off",
		func(w *world) { w.silence(n1, n3, edge, ctl); w.expire() },
		"unknown -1 why:no_majority[n1 n3] n1:offline n3:offline voter_margin_exhausted[n1 n3] node_unreachable[n1] node_unreachable[n3]",
		"n2 cannot reach a majority",
	},
	{
		"most voters are down with the controller", func(w *world) { w.silence(n1, n3, ctl); w.expire() },
		"unknown -1 why:no_majority[n1 n3] n1:offline n3:offline voter_margin_exhausted[n1 n3] node_unreachable[n1] node_unreachable[n3]",
		"`incumbent confirm-down n1 --it-is-off` once a controller leads",
	},
	{
		"in available mode, a node that hears nobody starts no copy",
		func(w *world) { w.m.Lease.Available = true; w.silence(n1, n3, ctl, edge); w.expire() },
		"unknown -1 why:no_majority[n1 n3] n1:offline n3:offline voter_margin_exhausted[n1 n3] node_unreachable[n1] node_unreachable[n3]", "ask there",
	},
	{
		"one voter is silent and another cannot save",
		func(w *world) {
			w.silence(n1)
			w.expire()
			w.Reports[n3].Problems = []api.Reason{{Code: api.CodeSaveFailed, Message: "disk full"}}
		},
		"down -1 why:no_majority[n1 n3] n1:offline voter_margin_exhausted[n1 n3] node_unreachable[n1] save_failed[n3]", "n3: disk full",
	},
	{"the copy is not ready", func(w *world) { w.on(n1).Copy.Ready = false }, "starting n1#100? +1 why:copy_not_ready[n1]", "incumbent logs web"},
	{
		"the workload crashes everywhere",
		func(w *world) {
			// n2 failed last, though n1 has the longest pause left.
			crashed(w, n1, 7, 5*time.Second)
			crashed(w, n2, 5, time.Second)
			crashed(w, n3, 5, 2*time.Second)
		},
		"down +1 why:workload_crashed[n1 n2 n3]", "last on n2: exit status 3; next try in 2s, on n3",
	},
	{
		"the copy is paused", func(w *world) { w.on(n1).Copy.Ready, w.on(n1).Copy.Paused = false, "db" },
		"down n1#100? +1 why:copy_not_ready[n1]", "db is paused on n1",
	},
	{
		"a container cannot be adopted",
		func(w *world) {
			w.m.Lease.Mode, w.m.Lease.Assigned = lease.ModeLegacy, []lease.Assignment{{Holder: lease.Holder{Node: n1}, Token: 200}}
			w.m.Adopted = &cluster.Adoption{Node: n1}
			w.on(n1).State, w.on(n1).Copy.Ready = api.PlacementStarting, false
			w.on(n1).Fault = &api.Reason{Code: api.CodePrepareFailed, Message: "it has a restart policy"}
		},
		"down n1#100? +1 why:adopt_failed[n1] prepare_failed[n1]", "n1: it has a restart policy",
	},
	{
		"a voter was removed", func(w *world) { w.remove(n3) },
		"serving n1#100 +0 n3:offline voter_margin_exhausted[n3]", "n3 was removed, so join another host",
	},
	{
		"most voters were removed", func(w *world) { w.remove(n1, n3); w.expire() },
		"down -1 why:no_majority[n1 n3] n1:offline n3:offline voter_margin_exhausted[n1 n3]",
		"no copy may run; n1 and n3 were removed, so make sure that each is off, and run `incumbent confirm-down n1 --it-is-off`",
	},
	{
		"a removed voter's name was taken",
		func(w *world) {
			w.remove(n3)
			w.Roster.Members = append(w.Roster.Members, cluster.Member{Name: "n3", ID: 9})
		},
		"serving n1#100 +0 n3 (removed):offline voter_margin_exhausted[n3 (removed)]", "",
	},
	{
		"the node that is asked was removed",
		func(w *world) {
			w.silence(n1, n3, edge, ctl)
			w.expire()
			w.Reports[n2].Problems = []api.Reason{{Code: api.CodeNodeRemoved}}
		},
		"unknown -1 why:node_removed[n2] n1:offline n3:offline", "ask on a member",
	},
	{
		"one node is backing off",
		func(w *world) {
			w.on(n2).Fault, w.on(n2).BackOff = &api.Reason{Code: api.CodeCrashed, Message: "exit status 3"}, time.Minute
		},
		"serving n1#100 +1 workload_crashed[n2]", "it ranks last for 1m",
	},
	{
		"no candidate has a watchdog",
		func(w *world) {
			w.idle(n1)
			for id := n1; id <= n3; id++ {
				w.Reports[id].Fences.Watchdog = false
			}
		},
		"down +1 why:no_candidate[n1 n2 n3] n1:watchdog_missing n2:watchdog_missing n3:watchdog_missing", "",
	},
	{
		"one of three replicas is missing",
		func(w *world) { w.m.Lease.Slots = 3; w.holds(n2, 2, 100); w.silence(n3) },
		"degraded n1#100 n2#100 +0 why:no_candidate[n3] n3:offline voter_margin_exhausted[n3] node_unreachable[n3]", "",
	},
	{"stopped", func(w *world) { w.m.Stopped = true; w.idle(n1) }, "stopped +1 why:stopped[]", "incumbent start web"},
	{
		"available mode serves on both sides",
		func(w *world) { w.m.Lease.Available = true; w.holds(n3, 0, 0) },
		"serving n1#100 n3#0 +1 provisional_holder[n3]", "another copy may be running",
	},
	{
		"a legacy copy's node is silent",
		func(w *world) {
			w.m.Lease.Mode, w.m.Lease.Assigned = lease.ModeLegacy, []lease.Assignment{{Holder: lease.Holder{Node: n1}, Token: 200}}
			w.m.Notes.Reason = &api.Reason{Code: "candidates_not_capable"}
			w.silence(n1)
		},
		"unknown n1#200? +0 why:candidates_not_capable[] n1:offline holder_unreachable[n1] node_unreachable[n1]", "incumbent confirm-down n1",
	},

	{"a relay is the witness", func(w *world) { w.witnessed(edge) }, "serving n1#100 +1", `"witness":{"nodeId":"edge","warning":""}`},
	{
		"the controller's relay is the witness",
		func(w *world) { w.witnessed(ctl) }, "serving n1#100 +0 voter_margin_exhausted[]", `"reachable":2,"required":2`,
	},
	{
		"the controller is also a candidate",
		func(w *world) {
			w.Roster.Members[0].Roles = []api.Role{api.RoleController, api.RoleRelay, api.RoleRunner}
		},
		"serving n1#100 +1", "",
	},
	{
		"the witness is near a candidate",
		func(w *world) {
			w.witnessed(edge)
			w.m.Notes.Witness = &api.Witness{NodeID: "edge", Warning: "witness_near_candidate"}
		},
		"serving n1#100 +1 witness_near_candidate[edge]", "under 2 ms",
	},
	{
		"the outgoing voters are the weaker side",
		func(w *world) {
			w.m.Lease.Outgoing = &lease.Outgoing{Voters: []lease.NodeID{n1, n2, edge}, Timing: w.m.Lease.Timing}
			w.silence(edge)
		},
		"serving n1#100 +0 voter_margin_exhausted[edge] node_unreachable[edge]", "",
	},
	{
		"one zone has two of three voters",
		func(w *world) { w.Roster.Members[0].Zone, w.Roster.Members[2].Zone = "east", "east" },
		"serving n1#100 +1 zone_majority[n1 n3]", "",
	},
	{
		"the controller cannot see a node that answers",
		func(w *world) { w.m.Notes.Excluded = []api.ExcludedNode{{NodeID: "n3", Reason: api.CodeOffline}} },
		"serving n1#100 +1 n3:offline", "",
	},
	{
		"a stopped controller's word goes stale, unless it still bars the node",
		func(w *world) {
			w.m.Notes.Excluded = []api.ExcludedNode{{NodeID: "n2", Reason: api.CodeIdentityPending}, {NodeID: "n3", Reason: api.CodeOffline}}
			w.m.Lease.Barred = []lease.NodeID{n2}
			w.silence(ctl)
		},
		"serving n1#100 +1 n2:identity_pending", "",
	},

	{
		"a link is lost one way",
		func(w *world) { w.path(n3, n1).DirectIn, w.path(n3, n1).Relays = false, []lease.NodeID{edge} },
		"serving n1#100 +1 link_one_way[n1 n3]", "n1 does not reach n3 directly, though n3 reaches n1; a relay carries",
	},
	{
		"a link is lost the other way",
		func(w *world) { w.path(n1, n3).DirectIn = false }, "serving n1#100 +1 link_one_way[n3 n1]", "n3 does not reach n1",
	},
	{
		"a silent node is still heard",
		func(w *world) { w.silence(n3); w.path(n1, n3).Heard, w.path(n1, n3).DirectIn = true, true },
		"serving n1#100 +0 n3:offline voter_margin_exhausted[n3] node_unreachable[n3] link_one_way[n1 n3]", "",
	},
	{
		"a link is lost both ways",
		func(w *world) { w.path(n1, n3).DirectIn, w.path(n3, n1).DirectIn = false, false },
		"serving n1#100 +1 link_lost[n1 n3]", "UDP port 7440",
	},
	{
		"hosts that only dial out meet at a relay",
		func(w *world) {
			w.path(n1, n3).DirectIn, w.path(n3, n1).DirectIn = false, false
			w.Roster.Members[0].Addresses, w.Roster.Members[2].Addresses = nil, nil
		},
		"serving n1#100 +1", "",
	},
	{
		"a node is cloned",
		func(w *world) { w.path(n1, n3).Cloned = true }, "serving n1#100 +0 voter_margin_exhausted[n3] node_cloned[n3]", "",
	},
	{"the holder runs late", func(w *world) { w.Reports[n1].Lag = time.Second }, "serving n1#100 +1 node_lagging[n1]", "n1 ran 1s late"},
	{
		"a route's port is in use",
		func(w *world) {
			w.m.Policy.Routes = []api.Route{{Listen: "80"}}
			w.edit(edge, func(p *cluster.PolicyReport) { p.Problems = []api.Reason{{Code: "port_in_use", Message: "port 80"}} })
		},
		"serving n1#100 +1 port_in_use[edge]", "edge: port 80",
	},
	{
		"a route has no ingress",
		func(w *world) { w.m.Policy.Routes = []api.Route{{Listen: "80", Ingresses: []string{"gone"}}} },
		"down n1#100 +1 why:no_ingress[] no_ingress[]", "--roles ingress",
	},
	{
		"the only ingress is dead",
		func(w *world) { w.m.Policy.Routes = []api.Route{{Listen: "80"}}; w.silence(edge) },
		"down n1#100 +1 why:no_ingress[edge] no_ingress[edge] node_unreachable[edge]", "bring back edge",
	},
	{
		"one of two routes is not listened for",
		func(w *world) {
			w.m.Policy.Routes = []api.Route{{Listen: "80"}, {Listen: "81"}}
			w.edit(edge, func(p *cluster.PolicyReport) { p.Unserved = []int{1} })
		},
		"degraded n1#100 +1 why:no_ingress[edge] no_ingress[edge]", "no ingress listens on 81",
	},
	{
		"the ingress has no path to the copy",
		func(w *world) {
			w.m.Policy.Routes = []api.Route{{Listen: "80"}}
			w.edit(edge, func(p *cluster.PolicyReport) { p.Unreached = []lease.NodeID{n1} })
		},
		"down n1#100 +1 why:service_unreachable[edge]", "",
	},
	{
		"the holder has lost the floating address's link",
		func(w *world) { w.m.Policy.Address = "192.0.2.9/24"; lacks(cluster.Harmful)(w, n1) },
		"down n1#100 +1 why:port_taken[n1] n1:port_taken port_taken[n1]", "",
	},
	{
		"every candidate fails a check",
		func(w *world) {
			w.idle(n1)
			for id := n1; id <= n3; id++ {
				lacks(cluster.Blocking)(w, id)
			}
		},
		"down +1 why:port_taken[n1 n2 n3] n1:port_taken n2:port_taken n3:port_taken", "n1: nginx has port 80",
	},
	{
		"the copy is unhealthy, and stays",
		func(w *world) {
			fails(api.CodeUnhealthy, 0, false)(w, n1)
			w.on(n1).Copy.Ready, w.on(n1).Copy.Unhealthy = false, true
		},
		"down n1#100? +1 why:workload_unhealthy[n1]", "n1: it broke",
	},
	{
		"a copy that keeps crashing is between two crashes",
		func(w *world) { fails(api.CodeCrashed, 0, true)(w, n1); w.on(n1).Copy.Unproven = true },
		"starting n1#100? +1 why:copy_not_ready[n1]", "its last copy failed: it broke",
	},
}
