package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const addWitness = "run `incumbent token` here and `incumbent join TOKEN --roles relay` on another host; " +
	"a witness runs no containers, so a small one will do"

func (p *Planner) reason(code api.Code, nodes, relays []lease.NodeID, format string, args ...any) *api.Reason {
	return &api.Reason{Code: code, Message: fmt.Sprintf(format, args...), NodeIDs: p.nodeNames(nodes), RelayIDs: p.nodeNames(relays)}
}

func (p *Planner) list(ids []lease.NodeID) string { return strings.Join(p.nodeNames(ids), ", ") }

func (s *pass) disabledReason() *api.Reason {
	if s.m.Deleted {
		return nil
	}
	return s.p.reason(api.CodeDisabled, nil, nil, "failover is disabled; `incumbent start %s` takes the policy back", s.name())
}

// ingresses are those that listen for one of the policy's routes.
func (s *pass) ingresses() []*node {
	return without(s.p.members, func(n *node) bool {
		return !n.has(api.RoleIngress) || n.Down || !slices.ContainsFunc(s.m.Policy.Routes, func(r api.Route) bool { return r.On(n.Name) })
	})
}

// carriers are the relays on which the policy's links depend: the controller's
// own only when there is no other.
func (s *pass) carriers() []*node {
	if len(s.m.Policy.Routes) == 0 {
		return nil
	}
	relays := without(s.p.members, func(n *node) bool { return !n.has(api.RoleRelay) || n.Down })
	if others := without(relays, func(n *node) bool { return n.has(api.RoleController) }); len(others) > 0 {
		return others
	}
	return relays
}

// impossible says why the policy cannot have leases, if it cannot. Being
// offline is never a cause.
func (s *pass) impossible() *api.Reason {
	p := s.p
	incapable := func(n *node) bool { return !p.capable(n) }
	switch {
	case s.alone():
		return p.reason(api.CodeSingleCandidate, idsOf(s.wanted, nil), nil,
			"%s is the only candidate, so its copy needs no lease, and there is no failover", s.wanted[0].Name)
	case p.settings.NoLeases:
		return p.reason(api.CodeControllerUnsupported, nil, nil, "the controller is set to `leases: false`")
	case p.keyPending:
		return p.reason(api.CodeSigningKeyPending, nil, nil, "the new signing key has not reached the nodes")
	}
	if len(s.wanted) > 0 && (s.cfg.Mode == lease.ModeLegacy || !s.anyHeld()) {
		all := idsOf(s.wanted, nil)
		if !slices.ContainsFunc(s.wanted, p.capable) {
			return p.reason(api.CodeCandidatesNotCapable, all, nil, "no candidate has the lease capability: %s", p.list(all))
		}
		if !slices.ContainsFunc(s.wanted, func(n *node) bool { return p.capable(n) && !n.lacksWatchdog() }) {
			return p.reason(api.CodeWatchdogMissing, all, nil, "no candidate has a working watchdog: %s", p.list(all))
		}
	}
	if ids := idsOf(s.ingresses(), incapable); len(ids) > 0 {
		return p.reason(api.CodeIngressNotCapable, ids, nil, "an ingress lacks the lease capability: %s", p.list(ids))
	}
	if relays := s.carriers(); len(relays) > 0 && !slices.ContainsFunc(relays, p.capable) {
		ids := idsOf(relays, nil)
		return p.reason(api.CodeRelaysNotCapable, nil, ids, "no relay has the lease capability: %s", p.list(ids))
	}
	// A voter that is down still counts while the rest have a majority: leases
	// go on working, and do more for the policy than legacy mode would.
	e := s.elect(nil, func(n *node) bool {
		return p.capable(n) && n.staying() && (!n.Down || s.cfg.Mode == lease.ModeLease)
	})
	if e.enough() {
		return nil
	}
	if ids := idsOf(s.wanted, incapable); len(ids) > 0 {
		return p.reason(api.CodeInsufficientVoters, ids, nil,
			"only %d of the %d hosts that leases need can vote; without the lease capability: %s", len(e.voters), minVoters, p.list(ids))
	}
	return p.reason(api.CodeInsufficientVoters, e.voters, nil,
		"only %d of the %d hosts that leases need can vote, so a witness is needed: %s", len(e.voters), minVoters, addWitness)
}

// settling names the participants that keep the policy from entering leases.
func (s *pass) settling(e electorate) *api.Reason {
	wait := s.p.settings.Settle
	if s.Eager {
		wait = 0
	}
	unsettled := func(n *node) bool {
		return !n.Down && (!s.voting(n) || s.p.since(n.steadySince) < wait)
	}
	nodes := idsOf(s.wanted, func(n *node) bool {
		return unsettled(n) || !n.Down && (n.lacksWatchdog() || s.p.since(n.watchdogSince) < wait)
	})
	relays := idsOf(s.carriers(), unsettled)
	for _, n := range slices.Concat(s.ingresses(), e.witnesses) {
		if unsettled(n) && !slices.Contains(nodes, n.ID) {
			nodes = append(nodes, n.ID)
		}
	}
	all := with(nodes, without(relays, func(id lease.NodeID) bool { return slices.Contains(nodes, id) })...)
	switch {
	case len(all) == 0:
		return s.p.reason(api.CodeParticipantsSettling, nil, nil, "waiting for the copies to start and operations to end")
	case s.Eager:
		return s.p.reason(api.CodeParticipantsSettling, nodes, relays, "waiting for %s to be capable of leases", s.p.list(all))
	}
	return s.p.reason(api.CodeParticipantsSettling, nodes, relays,
		"waiting for %s to be capable of leases for %s with no restart", s.p.list(all), api.Duration(wait))
}

// legacyRule says what happens in legacy mode when a host is lost.
func (s *pass) legacyRule() string {
	if remedy := s.unknownRemedy(); remedy != "" {
		return remedy
	}
	if ids := s.unaccounted(); len(ids) > 0 && s.m.Policy.LegacyFailover != api.LegacyAuto {
		return fmt.Sprintf("the copy on %s may still be running, and is replaced after `incumbent confirm-down %s`",
			s.p.list(ids), s.p.node(ids[0]).Name)
	}
	if ids := s.unheard(); len(ids) > 0 {
		return fmt.Sprintf("no other host has answered since the controller started, so %s may have a copy; one starts after `incumbent confirm-down %s`",
			s.p.list(ids), s.p.node(ids[0]).Name)
	}
	if s.m.Policy.LegacyFailover == api.LegacyAuto {
		return fmt.Sprintf("meanwhile the controller replaces a copy %s after its node goes offline", offlineAfter)
	}
	return "meanwhile the controller replaces a copy once it is known to have stopped, or after `incumbent confirm-down`"
}

// unaccounted are the offline nodes that may be running a copy with no deadline.
func (s *pass) unaccounted() []lease.NodeID {
	var ids []lease.NodeID
	for _, id := range s.unfenced() {
		if n := s.p.node(id); !n.online && !n.Down && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (pol *policy) unfenced() []lease.NodeID {
	var ids []lease.NodeID
	for _, a := range pol.Manifest.Lease.Assigned {
		ids = append(ids, a.Node)
	}
	for _, l := range pol.Unfenced {
		ids = append(ids, l.Node)
	}
	return ids
}

func (s *pass) writeNotes() {
	if s.m.Deleted {
		s.m.Notes = cluster.Notes{}
		return
	}
	old := s.m.Notes
	notes := cluster.Notes{Pinned: s.pinnedReason()}
	if !s.alone() {
		notes.Witness = s.witness()
	}
	if s.reason != nil {
		r := *s.reason
		if s.cfg.Mode == lease.ModeLegacy && !s.Disabled && !s.alone() && s.reason != old.Reason {
			r.Message += "; " + s.legacyRule()
		}
		if r.Since.IsZero() {
			if r.Since = s.p.wall(); old.Reason != nil && old.Reason.Code == r.Code {
				r.Since = old.Reason.Since
			}
		}
		notes.Reason = &r
	}
	for _, n := range s.wanted {
		// A node that has yet to reconnect to a new controller is not news.
		awaited := n.report == nil && s.p.absentFor(n) < offlineAfter
		i := slices.IndexFunc(old.Excluded, func(e api.ExcludedNode) bool { return e.NodeID == n.Name })
		if awaited && i >= 0 {
			notes.Excluded = append(notes.Excluded, old.Excluded[i])
		} else if why := s.exclusion(n); why != "" && !awaited {
			notes.Excluded = append(notes.Excluded, api.ExcludedNode{NodeID: n.Name, Reason: why})
		}
	}
	notes.Retained = s.retainedHolders()
	for _, h := range s.serving() {
		if at, ok := s.p.log.Since(lease.Slot{Policy: s.name(), Index: h.Slot}, h.Token); ok {
			notes.HolderSince = append(notes.HolderSince, cluster.HolderSince{Slot: h.Slot, Token: h.Token, At: at})
		}
	}
	s.m.Notes = notes
}

// retainedHolders are the copies that a close kept, for as long as they run on.
func (s *pass) retainedHolders() []api.Retained {
	var list []api.Retained
	for _, a := range s.cfg.Assigned {
		r := api.Retained{Slot: a.Slot, HolderNodeID: s.p.node(a.Node).Name, Confirmed: true}
		switch {
		case a.Token == lease.FirstBallot(a.Token.Generation()), s.cfg.Mode == lease.ModeBootstrapping:
			continue
		case s.saved.Manifest.Lease.Mode == lease.ModeLegacy:
			r.Confirmed = slices.Contains(s.m.Notes.Retained, r)
		default:
			r.Confirmed = s.confirmedAt(a, s.saved)
		}
		list = append(list, r)
	}
	return list
}

// confirmedAt asks the voters of the close, which this pass may just have ended.
func (s *pass) confirmedAt(a lease.Assignment, record policyRecord) bool {
	if record.Manifest.Lease.Mode != lease.ModeClosing {
		return false
	}
	closing := &policy{policyRecord: record}
	return (&pass{policy: closing, p: s.p, m: &closing.Manifest, cfg: &closing.Manifest.Lease}).confirmed(a)
}
