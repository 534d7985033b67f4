package plan

import (
	"cmp"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// A restored controller skips this many numbers. The lost one may have signed
// manifests that reached only nodes that are away, and those must not outrank
// or be mistaken for new ones.
const (
	skippedGenerations = 1 << 12
	skippedRevisions   = 1 << 20
)

// Restored says that the records come from a backup. Nothing is signed until a
// majority of the members has reported, and for each policy a majority of its
// voters, and all their newer manifests have been adopted.
func (p *Planner) Restored(now Now) {
	p.now = now
	p.counters.Recovering = true
	for _, n := range slices.Concat(p.members, p.former) {
		n.Down, n.Removal = false, api.Operation{}
		p.saveNode(n)
	}
	for _, pol := range p.policies {
		p.forget(pol)
	}
}

// Recovering reports whether a restored controller is yet to hear from a majority.
func (p *Planner) Recovering() bool { return p.counters.Recovering }

func (p *Planner) ahead(n *node) bool {
	if n.report == nil {
		return false
	}
	for name, part := range n.report.Policies {
		if pol := p.policy(name); pol == nil && part.Revision > 0 || pol != nil && part.Revision > pol.Manifest.Revision {
			return true
		}
	}
	return false
}

// Adopt takes a verified manifest for the controller's own, if it is newer.
func (p *Planner) Adopt(now Now, m cluster.Manifest) {
	p.now = now
	pol := p.policy(m.Lease.Policy)
	if pol == nil {
		pol = &policy{policyRecord: policyRecord{Manifest: m}}
		p.addPolicy(pol)
	} else if m.Revision <= pol.Manifest.Revision {
		return
	}
	p.counters.Revision = max(p.counters.Revision, m.Revision)
	p.counters.Generation = max(p.counters.Generation, m.Lease.Generation)
	if m.Workload != pol.Manifest.Workload {
		pol.Proven = false
	}
	pol.Manifest, pol.saved.Manifest = m, m
	pol.Disabled = m.Notes.Reason != nil && m.Notes.Reason.Code == api.CodeDisabled
	pol.Finalized, pol.Survivor, pol.Fallback = false, 0, nil
	pol.Entered, pol.Widest = m.Lease.Generation, lease.MaxSlots
	pol.Eager = m.Adopted != nil && pol.Period == 0
	p.forget(pol)
}

// forget drops what the lost controller may have gone on to change. It leaves
// the manifest as it is, to be changed only once the policy is no longer stale.
func (p *Planner) forget(pol *policy) {
	for _, op := range []operation{pol.Running, pol.Queued} {
		if op.ID != 0 {
			p.finish(op.Operation, api.Errorf(api.CodeCancelled, "the controller was restored from a backup"))
		}
	}
	pol.Running, pol.Queued, pol.Waiting, pol.Stale = operation{}, operation{}, nil, !pol.Finalized
	p.commit(pol)
}

func (p *Planner) recover() {
	if !p.counters.Recovering || slices.ContainsFunc(p.members, p.ahead) ||
		!p.majorityOf(idsOf(p.members, nil), func(n *node) bool { return n.report != nil || n.Down }) {
		return
	}
	p.counters.Recovering = false
	p.counters.Generation += skippedGenerations
	p.counters.Revision += skippedRevisions
}

// frozen reports whether the policy may have a manifest that the controller
// has not seen. It also ends the policy's staleness.
func (p *Planner) heldBack(pol *policy) bool {
	if p.counters.Recovering || p.outranked(pol) {
		return true
	}
	if !pol.Stale {
		return false
	}
	s := p.begin(pol)
	if len(s.cfg.Voters) > 0 && !s.majorities(func(n *node) bool { return n.report != nil || n.Down }) {
		return true
	}
	// The lost controller's manifests, those unseen and those that it signs if it
	// comes back, must lose to this one's in both revision and generation.
	s.Stale, s.m.Handoffs, s.reissue = false, nil, true
	if s.cfg.Mode == lease.ModeLease || s.cfg.Mode == lease.ModeBootstrapping {
		s.Unfenced = nil
		return false
	}
	// A copy that the backup's manifest named may be named no more.
	s.Unfenced = slices.Clone(s.Unfenced)
	for i, l := range s.Unfenced {
		s.Unfenced[i].Revision = cmp.Or(l.Revision, s.nextRevision())
	}
	// Any runner may have been given a copy that has no deadline, since the
	// candidates may have been others. Until it has saved this controller's
	// manifest, a peer can still bring it one that does.
	suspects := idsOf(p.members, func(n *node) bool { return n.has(api.RoleRunner) && !slices.Contains(s.cfg.Candidates, n.ID) })
	for slot := range s.cfg.Slots {
		named, _ := s.cfg.Assignment(slot)
		for _, id := range with(s.cfg.Candidates, suspects...) {
			if id != named.Node {
				s.keep(unfenced{lease.Assignment{Slot: slot, Holder: lease.Holder{Node: id}}, true, s.nextRevision()})
			} else if s.cfg.Mode == lease.ModeClosing {
				s.keep(unfenced{Assignment: named, Legacy: true})
			}
		}
	}
	return false
}

func (p *Planner) outranked(pol *policy) bool {
	return slices.ContainsFunc(p.members, func(n *node) bool { return n.part(pol.name()).Revision > pol.Manifest.Revision })
}

// checkRecovered refuses a change that could not be signed. The policy may be nil.
func (p *Planner) checkRecovered(pol *policy) error {
	if !p.counters.Recovering && (pol == nil || !pol.Stale && !p.outranked(pol)) {
		return nil
	}
	return api.Errorf(api.CodeRecovering, "the restored controller has not yet read the newest manifests from a majority").
		WithRemedy("wait for the nodes to connect; run `incumbent confirm-down` for hosts that are off for good")
}
