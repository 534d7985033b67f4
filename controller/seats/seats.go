// Package seats decides which nodes have a seat in the controllers' log, which of
// them vote, and who should lead. It is pure: the leader's view goes in, and one step comes out.
package seats

import (
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// Usual is how many controllers a new cluster grows to by itself.
	Usual = 3
	// Most is the limit on controllers.
	Most = 7
	// mostRelays bounds the relays that are tried as the third vote at once.
	mostRelays = 3
)

// Node is a member as the leader sees it.
type Node struct {
	cluster.Member
	Leads bool
	// Able is true if it answers, and its release can have a seat.
	Able bool
	// Leaving is true while it is being removed, or has been confirmed down.
	Leaving bool
	// Unfit is true if it had better not lead: its disk is unwell, or it is about to lose the role.
	Unfit bool
	// Home is true of the controller that should have the vote while there is only one.
	Home bool
	// Awaited is true for a moment, until it has told a new leader whether it is fit.
	Awaited bool

	// The rest is from the log, for a node that has a seat.
	InLog, Votes bool
	// Current is true if it has nearly all of the log, and as a controller can read it. Lost follows a long silence.
	Current, Lost bool
	Hears         []cluster.SeatID
}

func (n Node) controller() bool { return n.Has(api.RoleController) }
func (n Node) seated() bool     { return n.SeatID() != 0 }
func (n Node) reluctant() bool  { return n.Unfit || n.Drained || n.Leaving }

// inTouch reports whether each of two seats hears the other. Being current says that of the leader.
func (n Node) inTouch(other Node) bool {
	return n.Leads || other.Leads || (slices.Contains(n.Hears, other.SeatID()) && slices.Contains(other.Hears, n.SeatID()))
}

// Step is what the leader should do now.
type Step struct {
	// Seat and Unseat change the roster. Only a relay's seat comes or goes by itself.
	Seat, Unseat []lease.NodeID
	// Voters and Learners are what the log should have.
	Voters, Learners []cluster.SeatID
	// HandTo is the voter that should lead in this one's place, or 0.
	HandTo cluster.SeatID
}

// Next takes all the members.
func Next(nodes []Node) (step Step) {
	controllers := len(only(nodes, Node.controller))
	staying := only(nodes, func(n Node) bool {
		return n.controller() || (n.seated() && n.Has(api.RoleRelay) && !n.Leaving && controllers > 1)
	})
	if enough := only(nodes, func(n Node) bool { return n.controller() && n.Votes && !n.Lost }); len(enough) >= Usual {
		staying = only(staying, Node.controller)
	}
	voters := elect(only(nodes, func(n Node) bool { return n.Votes }), staying)
	// A relay that is to replace a lost one must first follow, to get the log.
	replacing := slices.ContainsFunc(voters, func(n Node) bool { return !n.controller() && n.Lost })
	for _, n := range only(nodes, Node.seated) {
		spareRelay := !n.controller() && len(voters) >= Usual && !replacing
		switch {
		case has(voters, n):
			step.Voters = append(step.Voters, n.SeatID())
		case has(staying, n) && !spareRelay:
			step.Learners = append(step.Learners, n.SeatID())
		case !n.InLog:
			step.Unseat = append(step.Unseat, n.ID)
		}
	}
	if relay, ok := tieBreaker(nodes, staying); ok && controllers == Usual-1 {
		step.Seat = []lease.NodeID{relay.ID}
	}
	leaders := only(nodes, func(n Node) bool { return n.Leads && n.reluctant() })
	if to, ok := successor(nodes); ok && len(leaders) > 0 && !to.reluctant() && !to.Awaited {
		step.HandTo = to.SeatID()
	}
	return step
}

// elect picks an odd number of voters, since an even one survives no more losses and has more to lose.
// A voter that has failed keeps its vote until another seat can have it.
func elect(sitting, staying []Node) []Node {
	pool := only(staying, func(n Node) bool { return n.Votes })
	for _, n := range ranked(staying) {
		// If the leader died, it would have to win the others' votes, or give them its own.
		apart := func(other Node) bool { return other.Current && !n.inTouch(other) }
		if !n.Votes && n.Current && !n.Awaited && !slices.ContainsFunc(pool, apart) {
			pool = append(pool, n)
		}
	}
	voters := ranked(pool)[:max(0, len(pool)-1+len(pool)%2)]
	// A drain takes the copies and the vote to one host. If both stayed there, nobody would be left to replace them.
	if home := only(pool, func(n Node) bool { return n.Home && n.Current && !n.reluctant() }); len(voters) == 1 && len(home) == 1 {
		voters = home
	}
	working := only(voters, func(n Node) bool { return n.Current })
	if len(working) < lease.Majority(len(voters)) || !slices.ContainsFunc(working, Node.controller) {
		return sitting
	}
	return voters
}

// ranked puts the best voters first.
func ranked(nodes []Node) []Node {
	key := func(n Node) (key []int) {
		for _, worse := range []bool{n.Lost, !n.controller(), n.reluctant(), !n.Votes, !n.Leads, !n.Current} {
			key = append(key, map[bool]int{true: 1}[worse])
		}
		return key
	}
	return slices.SortedStableFunc(slices.Values(nodes), func(a, b Node) int { return slices.Compare(key(a), key(b)) })
}

// tieBreaker picks a relay to be the third vote, unless one that is not lost has a seat.
func tieBreaker(nodes, staying []Node) (Node, bool) {
	tried := only(staying, func(n Node) bool { return !n.controller() })
	if len(tried) >= mostRelays || slices.ContainsFunc(tried, func(n Node) bool { return !n.Lost }) {
		return Node{}, false
	}
	relays := only(nodes, func(n Node) bool {
		return n.Has(api.RoleRelay) && !n.seated() && n.Able && !n.Leaving && len(n.Addresses) > 0
	})
	apart := only(relays, func(n Node) bool {
		return !slices.ContainsFunc(staying, func(other Node) bool { return other.FaultDomain == n.FaultDomain })
	})
	if choice := append(apart, relays...); len(choice) > 0 {
		return choice[0], true
	}
	return Node{}, false
}

// successor is the voter that could best lead in the leader's place.
func successor(nodes []Node) (Node, bool) {
	others := ranked(only(nodes, func(n Node) bool { return !n.Leads && n.controller() && n.Votes && n.Current }))
	if len(others) == 0 {
		return Node{}, false
	}
	return others[0], true
}

// CheckLeaving refuses to do without a node that the controllers' majority needs. The verb takes its name.
func CheckLeaving(nodes []Node, leaving Node, verb string) error {
	voters := only(nodes, func(n Node) bool { return n.Votes })
	if !has(voters, leaving) || len(voters) == 1 {
		return nil // An only voter's vote goes to another controller, if there is one.
	}
	away := only(voters, func(n Node) bool { return n.ID != leaving.ID && (!n.Current || n.Drained || n.Leaving) })
	left := only(voters, func(n Node) bool { return n.ID != leaving.ID && !has(away, n) })
	costsNothing := !leaving.Current
	if costsNothing || len(left) >= lease.Majority(len(voters)) {
		return nil
	}
	return api.Errorf(api.CodeMajorityAtRisk, "to %s %s would leave the controllers without a majority: %s is offline, behind, drained or leaving", verb, leaving.Name, names(away)).
		WithRemedy("bring that back or `incumbent undrain` it first; if it is gone for good, `incumbent node rm` it first")
}

// CheckResigning refuses to take the role from the only controller that has the records.
func CheckResigning(nodes []Node, leaving Node, verb string) error {
	others := only(nodes, func(n Node) bool { return n.controller() && n.ID != leaving.ID })
	switch {
	case len(others) == 0:
		return api.Errorf(api.CodeConflict, "%s is the only controller", leaving.Name).
			WithRemedy("keep controller among its roles, or first give another node that role with `incumbent node set NODE --roles ROLES`")
	case !slices.ContainsFunc(others, func(n Node) bool { return n.Current && !n.reluctant() }):
		return api.Errorf(api.CodeMajorityAtRisk, "to %s %s would leave no controller that could lead: %s is offline, behind, drained or short of disk", verb, leaving.Name, names(others)).
			WithRemedy("see `incumbent nodes`")
	}
	return CheckLeaving(nodes, leaving, verb)
}

func only(nodes []Node, keep func(Node) bool) []Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return !keep(n) })
}

func has(nodes []Node, n Node) bool {
	return slices.ContainsFunc(nodes, func(other Node) bool { return other.ID == n.ID })
}

func names(nodes []Node) string {
	var list []string
	for _, n := range nodes {
		list = append(list, n.Name)
	}
	return strings.Join(list, ", ")
}
