package roll

import (
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file keeps a roll from costing the controllers their majority, or their log.

func (n Node) seated() bool     { return n.SeatID() != 0 }
func (n Node) controller() bool { return n.Has(api.RoleController) }
func (n Node) votes() bool      { return n.Votes }

func (v View) only(keep func(Node) bool) []Node {
	return slices.DeleteFunc(slices.Clone(v.Nodes), func(n Node) bool { return !keep(n) })
}

// keepsUp needs the node's word as well as the leader's, which may be about the daemon before a restart.
func (v View) keepsUp(n Node) bool {
	followed := func(leader Node) bool { return leader.Leads && slices.Contains(n.Report.Seat.Current, leader.ID) }
	return n.Leads || (n.Current && n.answers() && n.Report.Seat != nil && slices.ContainsFunc(v.Nodes, followed))
}

// canSpare reports whether some other controller would have a majority while the node restarts.
func (v View) canSpare(n Node) bool {
	left := v.only(func(voter Node) bool { return voter.Votes && voter.ID != n.ID && v.keepsUp(voter) })
	return slices.ContainsFunc(left, func(next Node) bool {
		with := slices.DeleteFunc(slices.Clone(left), func(voter Node) bool {
			return !next.Leads && voter.ID != next.ID && !slices.Contains(next.Report.Seat.Current, voter.ID)
		})
		return next.controller() && len(with) >= lease.Majority(len(v.only(Node.votes)))
	})
}

// controllersAwait reports whether a peer's seat keeps a node from restarting.
func (r *Roll) controllersAwait(peer, n Node, v View) bool {
	s := r.step(peer.ID)
	away := func(other Node) bool { return other.Votes && other.ID != n.ID && !v.keepsUp(other) }
	switch {
	case peer.seated() && !peer.controller() && r.losesSeats():
		return true // With one controller its seat is about to go. Until then the earlier release would refuse the records.
	case !peer.seated() || !n.seated():
		return false
	case s != nil && s.UpdatePhase == api.UpdateRestarting:
		return true
	case len(v.only(Node.votes)) <= 1:
		return false // No wait could spare an only voter, and it needs nobody.
	case v.keepsUp(peer):
		return peer.Votes && !v.canSpare(n) && !slices.ContainsFunc(v.Nodes, away) // All follow the leader, and do not hear each other.
	case s != nil && s.Excused:
		return peer.Votes && !v.canSpare(n)
	}
	return peer.Votes || peer.controller()
}

// losesSeats reports whether the roll has yet to take some node to a release that knows only one controller.
func (r *Roll) losesSeats() bool {
	return slices.ContainsFunc(r.Steps, func(s Step) bool { return !s.over() && s.lacks(cluster.FeatureSeat) })
}

// checkSeats stops such a roll in a cluster that has several.
func (r *Roll) checkSeats(v View) *api.Error {
	var names []string
	for _, n := range v.only(Node.controller) {
		names = append(names, n.Name)
	}
	if len(names) <= 1 || !r.losesSeats() {
		return nil
	}
	return api.Errorf(api.CodeConflict, "the earlier release can have only one controller, and %s have that role", strings.Join(names, ", ")).
		WithRemedy("take it from all but one with `incumbent node set NODE --roles ROLES`, naming the node's other roles")
}
