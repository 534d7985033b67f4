package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file says why a policy is not in lease mode.

const addWitness = "run `incumbent token` here and `incumbent join TOKEN --roles relay` on another host; " +
	"a witness runs no containers, so a small one will do"

func disabledReason(f *facts) *api.Reason {
	if f.m.Deleted {
		return nil
	}
	return f.fleet.reason(api.CodeDisabled, nil, nil, "failover is disabled; `incumbent start %s` takes the policy back", f.name())
}

// ingresses are those that listen for one of the policy's routes.
func ingresses(f *facts) []*node {
	return without(f.fleet.members, func(n *node) bool {
		return !n.has(api.RoleIngress) || n.Down || !slices.ContainsFunc(f.m.Policy.Routes, func(r api.Route) bool { return r.On(n.Name) })
	})
}

// carriers are the relays on which the policy's links depend: the controller's
// own only when there is no other.
func carriers(f *facts) []*node {
	if len(f.m.Policy.Routes) == 0 {
		return nil
	}
	relays := without(f.fleet.members, func(n *node) bool { return !n.has(api.RoleRelay) || n.Down })
	if others := without(relays, func(n *node) bool { return n.has(api.RoleController) }); len(others) > 0 {
		return others
	}
	return relays
}

// impossible says why the policy cannot have leases, if it cannot. Being
// offline is never a cause.
func impossible(f *facts) *api.Reason {
	fl := f.fleet
	incapable := func(n *node) bool { return !fl.capable(n) }
	switch {
	case f.alone():
		return fl.reason(api.CodeSingleCandidate, idsOf(f.wanted, nil), nil,
			"%s is the only candidate, so its copy needs no lease, and there is no failover", f.wanted[0].Name)
	case fl.settings.NoLeases:
		return fl.reason(api.CodeControllerUnsupported, nil, nil, "the controller is set to `leases: false`")
	case fl.keyPending:
		return fl.reason(api.CodeSigningKeyPending, nil, nil, "the new signing key has not reached the nodes")
	}
	if len(f.wanted) > 0 && (f.cfg.Mode == lease.ModeLegacy || !f.anyHeld()) {
		all := idsOf(f.wanted, nil)
		if !slices.ContainsFunc(f.wanted, fl.capable) {
			return fl.reason(api.CodeCandidatesNotCapable, all, nil, "no candidate has the lease capability: %s", fl.list(all))
		}
		if !slices.ContainsFunc(f.wanted, func(n *node) bool { return fl.capable(n) && !n.lacksWatchdog() }) {
			return fl.reason(api.CodeWatchdogMissing, all, nil, "no candidate has a working watchdog: %s", fl.list(all))
		}
	}
	if ids := idsOf(ingresses(f), incapable); len(ids) > 0 {
		return fl.reason(api.CodeIngressNotCapable, ids, nil, "an ingress lacks the lease capability: %s", fl.list(ids))
	}
	if relays := carriers(f); len(relays) > 0 && !slices.ContainsFunc(relays, fl.capable) {
		ids := idsOf(relays, nil)
		return fl.reason(api.CodeRelaysNotCapable, nil, ids, "no relay has the lease capability: %s", fl.list(ids))
	}
	// A voter that is down still counts while the rest have a majority: leases
	// go on working, and do more for the policy than legacy mode would.
	e := elect(f, nil, func(n *node) bool {
		return fl.capable(n) && n.staying() && (!n.Down || f.cfg.Mode == lease.ModeLease)
	})
	if e.enough() {
		return nil
	}
	if ids := idsOf(f.wanted, incapable); len(ids) > 0 {
		return fl.reason(api.CodeInsufficientVoters, ids, nil,
			"only %d of the %d hosts that leases need can vote; without the lease capability: %s", len(e.voters), minVoters, fl.list(ids))
	}
	return fl.reason(api.CodeInsufficientVoters, e.voters, nil,
		"only %d of the %d hosts that leases need can vote, so a witness is needed: %s", len(e.voters), minVoters, addWitness)
}

// settling names the participants that keep the policy from entering leases.
func settling(f *facts, e electorate, eager bool) *api.Reason {
	wait := f.fleet.settings.Settle
	if eager {
		wait = 0
	}
	unsettled := func(n *node) bool {
		return !n.Down && (!f.fleet.voting(n) || f.fleet.since(n.steadySince) < wait)
	}
	nodes := idsOf(f.wanted, func(n *node) bool {
		return unsettled(n) || (!n.Down && (n.lacksWatchdog() || f.fleet.since(n.watchdogSince) < wait))
	})
	relays := idsOf(carriers(f), unsettled)
	for _, n := range slices.Concat(ingresses(f), e.witnesses) {
		if unsettled(n) && !slices.Contains(nodes, n.ID) {
			nodes = append(nodes, n.ID)
		}
	}
	all := with(nodes, except(relays, nodes)...)
	switch {
	case len(all) == 0:
		return f.fleet.reason(api.CodeParticipantsSettling, nil, nil, "waiting for the copies to start and operations to end")
	case eager:
		return f.fleet.reason(api.CodeParticipantsSettling, nodes, relays, "waiting for %s to be capable of leases", f.fleet.list(all))
	}
	return f.fleet.reason(api.CodeParticipantsSettling, nodes, relays,
		"waiting for %s to be capable of leases for %s with no restart", f.fleet.list(all), api.Duration(wait))
}
