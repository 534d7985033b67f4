package plan

import (
	"reflect"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// pass is one look at one policy. It yields at most one manifest.
type pass struct {
	*policy
	p   *Planner
	m   *cluster.Manifest
	cfg *lease.Config
	// wanted are the members that the policy names as candidates, in order, less
	// those that lack its local data.
	wanted []*node
	// holdings has one entry for each slot that may be held.
	holdings []holding
	// reason is why the policy is not in lease mode, or is about to leave it.
	reason *api.Reason
}

func (p *Planner) begin(pol *policy) *pass {
	s := &pass{policy: pol, p: p, m: &pol.Manifest, cfg: &pol.Manifest.Lease}
	s.look()
	return s
}

func (s *pass) look() {
	s.wanted = s.p.candidatesOf(&s.m.Policy, &s.m.Data)
	s.holdings = s.findHoldings()
}

func (p *Planner) wantedBy(policy *api.Policy) []*node {
	var wanted []*node
	if len(policy.Candidates) == 0 {
		wanted = slices.Clone(p.members)
	}
	for _, name := range policy.Candidates {
		if n := p.member(name); n != nil {
			wanted = append(wanted, n)
		}
	}
	return slices.DeleteFunc(wanted, func(n *node) bool { return !n.has(api.RoleRunner) || n.removing() })
}

// reconcile brings a policy one step closer to what it should be.
func (p *Planner) reconcile(pol *policy) {
	if pol.Finalized && pol.Running.ID == 0 && pol.Queued.ID == 0 {
		p.commit(pol)
		return
	}
	if !p.heldBack(pol) {
		s := p.begin(pol)
		s.outrankForgottenTokens()
		if s.informed() {
			s.advanceData()
			s.startQueued()
			s.advanceCandidates()
			s.advanceOperation()
			s.advanceMode()
			s.holdings = s.findHoldings()
			s.startAutomatic()
			s.writeNotes()
		}
	}
	pol.timers.sweep()
	p.commit(pol)
}

// informed is false while a controller that has just started could mistake a
// held slot for a vacant one, or a slow node for an absent one.
func (s *pass) informed() bool {
	if s.p.since(s.p.started) >= offlineAfter || s.saved.Manifest.Revision == 0 {
		return true
	}
	reported := func(n *node) bool { return n.report != nil || n.Down }
	if s.cfg.Mode == lease.ModeLegacy {
		return !slices.ContainsFunc(s.cfg.Candidates, func(id lease.NodeID) bool { return !reported(s.p.node(id)) })
	}
	return s.majorities(reported)
}

// nextGeneration and nextRevision are the numbers that this pass's manifest will have.
func (s *pass) nextGeneration() uint64 { return s.p.counters.Generation + 1 }
func (s *pass) nextRevision() uint64   { return s.p.counters.Revision + 1 }

// commit numbers and gives out whatever has changed.
func (p *Planner) commit(pol *policy) {
	if reflect.DeepEqual(&pol.policyRecord, &pol.saved) {
		return
	}
	m, old := &pol.Manifest, &pol.saved.Manifest
	if pol.reissue || !reflect.DeepEqual(m, old) {
		// Barred only restrains claims, so it needs no new generation.
		unbarred := m.Lease
		unbarred.Barred = old.Lease.Barred
		if pol.reissue || !reflect.DeepEqual(unbarred, old.Lease) {
			p.counters.Generation++
			m.Lease.Generation = p.counters.Generation
		}
		p.counters.Revision++
		m.Revision = p.counters.Revision
		p.publish(*m)
	}
	pol.saved, pol.reissue = pol.policyRecord, false
	p.save(policyKey(pol.name()), pol.policyRecord)
}

func (p *Planner) publish(m cluster.Manifest) {
	p.out.Manifests = slices.DeleteFunc(p.out.Manifests, func(old cluster.Manifest) bool { return old.Lease.Policy == m.Lease.Policy })
	p.out.Manifests = append(p.out.Manifests, m)
}

func (p *Planner) count(ids []lease.NodeID, match func(*node) bool) int {
	count := 0
	for _, id := range ids {
		if match(p.node(id)) {
			count++
		}
	}
	return count
}

func (p *Planner) majorityOf(voters []lease.NodeID, match func(*node) bool) bool {
	return lease.MajorityOf(voters, func(id lease.NodeID) bool { return match(p.node(id)) })
}

// majorities asks for a majority of the voters, and of the outgoing ones.
func (s *pass) majorities(match func(*node) bool) bool {
	return s.cfg.HasMajority(func(id lease.NodeID) bool { return match(s.p.node(id)) })
}

// hasEntered reports whether the node has saved the present mode or joint configuration.
func (s *pass) hasEntered(n *node) bool { return n.part(s.name()).Generation >= s.Entered }

func (s *pass) hasSeen(n *node, revision uint64) bool { return n.part(s.name()).Revision >= revision }

// with and without return new slices, and nil for none, as a saved record would.
func with[T any](list []T, more ...T) []T { return slices.Concat(list, more) }

func without[T any](list []T, drop func(T) bool) []T {
	var kept []T
	for _, v := range list {
		if !drop(v) {
			kept = append(kept, v)
		}
	}
	return kept
}
