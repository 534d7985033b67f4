package view

import (
	"cmp"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file says whether clients can get to a copy: by the policy's routes, and directly, as by its floating address.

// ingresses are those that should listen for one of the policy's routes.
func (v view) ingresses() []lease.NodeID {
	var ids []lease.NodeID
	for _, m := range v.Roster.Members {
		if m.Has(api.RoleIngress) && slices.ContainsFunc(v.m.Policy.Routes, func(r api.Route) bool { return r.On(m.Name) }) {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// listening are the ingresses that answer, and do listen for a route.
func (v view) listening(route int) []lease.NodeID {
	return filter(v.ingresses(), func(id lease.NodeID) bool {
		if v.Reports[id] == nil {
			return false
		}
		part, knows := v.Reports[id].Policies[v.m.Policy.Name]
		return knows && v.m.Policy.Routes[route].On(v.name(id)) && !slices.Contains(part.Unserved, route)
	})
}

// waysIn are the ingresses at which a route's clients get in now.
func (v view) waysIn(route int) []lease.NodeID {
	if owner, floats := v.owner(v.m.Policy.Routes[route]); floats {
		return among(v.listening(route), owner.addressHolders())
	}
	return v.listening(route)
}

// leadsTo reports whether any of some ingresses has a path to a candidate.
func (v view) leadsTo(ingresses []lease.NodeID, candidate lease.NodeID) bool {
	return slices.ContainsFunc(ingresses, func(id lease.NodeID) bool { return !slices.Contains(v.part(id).Unreached, candidate) })
}

// missesOnlyTheSilent reports whether the candidates to which an ingress has no path are
// silent too. They have a warning of their own, and opening a port would not bring them back.
func (v view) missesOnlyTheSilent(ingress lease.NodeID) bool {
	unreached := v.part(ingress).Unreached
	return len(unreached) > 0 && len(filter(unreached, v.fallingSilent)) == len(unreached)
}

// fallingSilent goes by the voters too, who miss a dead host before its last report has grown old.
func (v view) fallingSilent(id lease.NodeID) bool {
	return v.silent(id) || slices.ContainsFunc(v.m.Lease.AllVoters(), func(voter lease.NodeID) bool {
		p, _ := v.peer(voter, id)
		return p.Silent > 0
	})
}

// outOfClientsReach reports whether a route that is listened for would not get to a copy on the candidate.
func (v view) outOfClientsReach(candidate lease.NodeID) bool {
	for route := range v.m.Policy.Routes {
		if ways := v.waysIn(route); len(ways) > 0 && !v.leadsTo(ways, candidate) {
			return true
		}
	}
	return false
}

// shutWay says why one of the ways to the copies lets no client through, or is
// nil if all do. All is true if that goes for every way.
func (v view) shutWay(held []Holding) (why *api.Reason, all bool) {
	var shut []api.Reason
	open := v.m.Policy.Address != ""
	for _, h := range held {
		if lack := v.placement(h.Node).Lacks.Worst(); lack.Severity == cluster.Harmful {
			shut, open = append(shut, v.from(h.Node, lack.Reason())), len(held) > 1
		}
	}
	for route := range v.m.Policy.Routes {
		why := v.shutRoute(route, held)
		// A route on every address is open at the ingresses' own, whatever becomes of a floating one.
		open = open || (why == nil && len(v.waysIn(route)) > 0)
		if why = cmp.Or(why, v.shutFront(route)); why != nil {
			shut = append(shut, *why)
		}
	}
	if len(shut) == 0 {
		return nil, false
	}
	return &shut[0], !open
}

func (v view) shutRoute(route int, held []Holding) *api.Reason {
	r, listening, ways := v.m.Policy.Routes[route], v.listening(route), v.waysIn(route)
	meant := filter(v.ingresses(), func(id lease.NodeID) bool { return r.On(v.name(id)) })
	switch {
	case len(meant) == 0:
		return new(v.reason(api.CodeNoIngress, nil, "no ingress listens on %s; join a host with `--roles ingress`", r.Listen))
	case len(listening) == 0 && !slices.ContainsFunc(meant, func(id lease.NodeID) bool { return v.Reports[id] != nil }):
		return new(v.reason(api.CodeNoIngress, meant, "no ingress listens on %s; bring back %s", r.Listen, v.spell(meant)))
	case len(listening) == 0:
		return new(v.reason(api.CodeNoIngress, meant, "no ingress listens on %s; the warnings of %s say why", r.Listen, v.spell(meant)))
	case len(held) > 0 && len(ways) > 0 && !slices.ContainsFunc(held, func(h Holding) bool { return v.leadsTo(ways, h.Node) }):
		return new(v.reason(api.CodeUnreachable, ways, "%s takes clients on %s, and has no path to the copy", v.spell(ways), r.Listen))
	}
	return nil
}
