package view

import (
	"cmp"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Overview has the policies, the nodes and the paths between them.
func (s *Snapshot) Overview() api.Overview {
	o := api.Overview{At: s.Now.UTC(), Policies: []api.PolicyOverview{}, Nodes: s.Nodes(), Paths: s.paths(), Controllers: s.Controllers()}
	for _, m := range s.Manifests {
		if v := (view{s, m}); v.exists() {
			held, st := v.holdings(), s.Answered(v.status())
			_, cause := v.state(held, st.Ready)
			o.Policies = append(o.Policies, api.PolicyOverview{
				PolicyStatus: st, Witness: m.Policy.Witness, Cause: cause, Headrooms: v.headrooms(held), Tenures: v.tenures(held),
			})
		}
	}
	slices.SortFunc(o.Policies, func(a, b api.PolicyOverview) int { return cmp.Compare(a.Name, b.Name) })
	return o
}

func (v view) headrooms(held []Holding) []api.Headroom {
	all := []api.Headroom{}
	for _, h := range held {
		pace := v.m.Lease.Pace()
		left, full := v.holdLeft(h), v.m.Lease.Hold()
		c := v.placement(h.Node).Copy
		switch {
		case c != nil && c.Armed:
			left, full = c.Headroom-v.Ages[h.Node], pace.Term+pace.Grace
		case c != nil || v.m.Lease.Mode == lease.ModeLegacy:
			continue // no deadline fences it
		}
		all = append(all, api.Headroom{
			Slot: h.Slot, NodeID: v.name(h.Node), Silent: c == nil, LeftSeconds: max(0, left).Seconds(), FullSeconds: full.Seconds(),
		})
	}
	return all
}

// holdLeft is the longest that any voter in reach still holds for a holding.
func (v view) holdLeft(h Holding) (left time.Duration) {
	for _, voter := range v.m.Lease.AllVoters() {
		for _, vote := range v.part(voter).Votes {
			if vote.Slot == h.Slot && vote.Holding.Node == h.Node && vote.Holding.Token == h.Token {
				left = max(left, vote.Left-v.Ages[voter])
			}
		}
	}
	return left
}

// OwnMargin is a policy's voter margin going by one candidate's report alone,
// which takes every voter that it is in touch with for one that would vote.
func OwnMargin(roster *cluster.Roster, m *cluster.Manifest, own *cluster.Report) api.VoterMargin {
	return view{&Snapshot{Roster: roster, Reports: ownReports(own)}, m}.margin()
}

// ownReports has a node's report, and an empty one for each node that it is in touch with.
func ownReports(own *cluster.Report) map[lease.NodeID]*cluster.Report {
	reports := map[lease.NodeID]*cluster.Report{own.Holder.Node: own}
	for _, p := range own.Peers {
		if p.HearsUs {
			reports[p.Node] = &cluster.Report{Leases: true}
		}
	}
	return reports
}
