package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/audit"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file says why a policy is not in lease mode, and words the manifest's Notes.

const addWitness = "run `incumbent token` on a controller and `incumbent join TOKEN --roles relay` on another host; " +
	"a witness only votes, so a small one will do"

func disabledReason(f *facts) *api.Reason {
	if f.m.Deleted {
		return nil
	}
	return f.fleet.reason(api.CodeDisabled, nil, nil, "failover is disabled; `incumbent start %s` takes the policy back", f.name())
}

// ingresses are those that listen for one of the policy's routes.
func ingresses(f *facts) []*node {
	return only(f.fleet.members, func(n *node) bool {
		return n.has(api.RoleIngress) && !n.Down && slices.ContainsFunc(f.m.Policy.Routes, func(r api.Route) bool { return r.On(n.Name) })
	})
}

// carriers are the relays on which the policy's links depend: an only
// controller's own just when there is no other.
func carriers(f *facts) []*node {
	if len(f.m.Policy.Routes) == 0 {
		return nil
	}
	relays := only(f.fleet.members, func(n *node) bool { return n.has(api.RoleRelay) && !n.Down })
	if others := without(relays, f.fleet.isOnlyController); len(others) > 0 {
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
		return fl.reason(api.CodeControllerUnsupported, nil, nil, "every controller is set to `leases: false`; remove that from one's config, and restart its incumbentd")
	case fl.keyPending:
		return fl.reason(api.CodeSigningKeyPending, nil, nil, "the new signing key has not reached the nodes")
	}
	if len(f.wanted) > 0 && (f.cfg.Mode == lease.ModeLegacy || !f.anyHeld()) {
		all := idsOf(f.wanted, nil)
		if !slices.ContainsFunc(f.wanted, fl.capable) {
			return fl.reason(api.CodeCandidatesNotCapable, all, nil, "no candidate has the lease capability: %s", fl.list(all))
		}
		if !slices.ContainsFunc(f.wanted, func(n *node) bool { return fl.capable(n) && !n.lacksWatchdog() }) {
			return fl.reason(api.CodeWatchdogMissing, all, nil, "no candidate has a working watchdog: %s; run `systemctl start incumbent-watchdog` there", fl.list(all))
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
func settling(f *facts, e electorate) *api.Reason {
	wait := f.fleet.settings.Settle
	if f.mode.Eager {
		wait = 0
	}
	unsettled := func(n *node) bool {
		return !n.Down && (!f.fleet.voting(n) || f.fleet.since(n.steadySince) < wait)
	}
	nodes := idsOf(f.wanted, func(n *node) bool {
		return unsettled(n) || (!n.Down && (n.lacksWatchdog() || f.fleet.since(n.watchdogSince) < wait))
	})
	// Every controller has a relay, so waiting for a dead one's would keep the policy from its failover.
	relays := idsOf(carriers(f), func(n *node) bool {
		return unsettled(n) && (n.online || !n.has(api.RoleController) || f.fleet.isSelf(n))
	})
	for _, n := range slices.Concat(ingresses(f), e.witnesses) {
		if unsettled(n) && !slices.Contains(nodes, n.ID) {
			nodes = append(nodes, n.ID)
		}
	}
	all := with(nodes, except(relays, nodes)...)
	switch {
	case len(all) == 0:
		return f.fleet.reason(api.CodeParticipantsSettling, nil, nil, "waiting for the copies to start and operations to end")
	case f.mode.Eager:
		return f.fleet.reason(api.CodeParticipantsSettling, nodes, relays, "waiting for %s to be capable of leases", f.fleet.list(all))
	}
	return f.fleet.reason(api.CodeParticipantsSettling, nodes, relays,
		"waiting for %s to be capable of leases for %s with no restart", f.fleet.list(all), api.Duration(wait))
}

// noteWriter words what the status shows of a policy. It decides nothing.
type noteWriter struct {
	*facts
	ledger *ledger
	// saved is the record as it was before this pass.
	saved *policyRecord
	near  *nearness
	log   *audit.Log
}

func (w *noteWriter) notes(reason *api.Reason) cluster.Notes {
	if w.m.Deleted {
		return cluster.Notes{}
	}
	old := w.m.Notes
	notes := cluster.Notes{Pinned: pinnedReason(w.facts)}
	if !w.alone() {
		notes.Witness = witness(w.facts, w.near)
	}
	if reason != nil {
		r := *reason
		if w.cfg.Mode == lease.ModeLegacy && !w.mode.Disabled && !w.alone() && reason != old.Reason {
			r.Message += "; " + w.legacyRule()
		}
		if r.Since.IsZero() {
			if r.Since = w.fleet.wall(); old.Reason != nil && old.Reason.Code == r.Code {
				r.Since = old.Reason.Since
			}
		}
		notes.Reason = &r
	}
	for _, n := range w.wanted {
		// A node that has yet to reconnect to a new controller is not news.
		awaited := n.report == nil && w.fleet.absentFor(n) < offlineAfter
		if was, found := find(old.Excluded, func(e api.ExcludedNode) bool { return e.NodeID == n.Name }); awaited && found {
			notes.Excluded = append(notes.Excluded, was)
		} else if why := w.exclusion(n); why != "" && !awaited {
			notes.Excluded = append(notes.Excluded, api.ExcludedNode{NodeID: n.Name, Reason: why})
		}
	}
	notes.Retained = w.retainedHolders()
	for _, h := range w.serving() {
		if at, ok := w.log.Since(lease.Slot{Policy: w.name(), Index: h.Slot}, h.Token); ok {
			notes.HolderSince = append(notes.HolderSince, cluster.HolderSince{Slot: h.Slot, Token: h.Token, At: at})
		}
	}
	return notes
}

// legacyRule says what happens in legacy mode when a host is lost.
func (w *noteWriter) legacyRule() string {
	if remedy := w.ledger.unknownRemedy(); remedy != "" {
		return remedy
	}
	if ids := w.ledger.unaccounted(); len(ids) > 0 && w.m.Policy.LegacyFailover != api.LegacyAuto {
		return fmt.Sprintf("the copy on %s may still be running, so nothing replaces it; %s", w.fleet.list(ids), w.fleet.bringBack(ids))
	}
	if ids := w.ledger.unheard(); len(ids) > 0 {
		return fmt.Sprintf("no other host has answered since the controller started, so %s may have a copy; %s", w.fleet.list(ids), w.fleet.bringBack(ids))
	}
	if w.m.Policy.LegacyFailover == api.LegacyAuto {
		return fmt.Sprintf("meanwhile the controller replaces a copy %s after its node goes offline", offlineAfter)
	}
	return "meanwhile the controller replaces a copy once it is known to have stopped, or after `incumbent confirm-down NODE --it-is-off`"
}

// pinnedReason says why the policy runs on fewer nodes than its file allows, if it does.
func pinnedReason(f *facts) *api.Reason {
	d, policy := &f.m.Data, &f.m.Policy
	if slices.ContainsFunc(fillings(d), hasSource) {
		from := []lease.NodeID{d.Intake.From}
		return f.fleet.reason(api.CodeLocalData, from, nil, "its data is still only on %s. No copy starts until that node has brought it onto the volume", f.fleet.list(from))
	}
	if len(d.Homes) == 0 || (len(f.wanted) > 0 && len(f.wanted) == len(f.fleet.wantedBy(policy))) {
		return nil
	}
	var names []string
	for _, place := range d.Local() {
		names = append(names, place.Name)
	}
	if len(f.wanted) == 0 {
		return f.fleet.reason(api.CodeLocalData, d.Homes, nil, "its data (%s) is only on %s, which is no longer a candidate. Join that host again under "+
			"its name and apply the policy or, to start without the data, delete the policy and apply it anew", strings.Join(names, ", "), f.fleet.list(d.Homes))
	}
	return f.fleet.reason(api.CodeLocalData, d.Homes, nil, "there is no failover: its data (%s) is only on %s, so it runs nowhere else. To change that, %s",
		strings.Join(names, ", "), f.fleet.list(d.Homes), policy.WaysOut(d.Local(), f.wanted[0].Name))
}

// retainedHolders are the copies that a close kept, for as long as they run on.
func (w *noteWriter) retainedHolders() []api.Retained {
	var list []api.Retained
	for _, a := range w.cfg.Assigned {
		r := api.Retained{Slot: a.Slot, HolderNodeID: w.fleet.node(a.Node).Name, Confirmed: true}
		switch {
		case a.Token == lease.FirstBallot(a.Token.Generation()), w.cfg.Mode == lease.ModeBootstrapping:
			continue
		case w.saved.Manifest.Lease.Mode == lease.ModeLegacy:
			r.Confirmed = slices.Contains(w.m.Notes.Retained, r)
		default:
			// This pass may just have ended the close, so ask its voters as they were saved.
			closed := closer{facts: &facts{fleet: w.fleet, mode: &w.saved.modeRecord, cfg: &w.saved.Manifest.Lease}}
			r.Confirmed = closed.cfg.Mode == lease.ModeClosing && closed.confirmed(a)
		}
		list = append(list, r)
	}
	return list
}
