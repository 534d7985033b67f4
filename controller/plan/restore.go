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

// recovery brings a controller that was restored from a backup up to date.
//
// Nothing is signed on top of an old manifest. The lost controller may have
// changed a policy's mode or moved its copy since the backup, and a manifest made
// from the backup would undo that. So the controller first hears from a majority
// and imports every newer manifest, then skips ahead in its numbers, and only then
// plans again, with every runner suspected of a copy that it has not heard of.
type recovery struct {
	fleet   *fleet
	journal *journal
}

// Restored says that the records come from a backup. Nothing is signed until a
// majority of the members has reported, and for each policy a majority of its
// voters, and all their newer manifests have been imported.
func (p *Planner) Restored(now Now) {
	p.now = now
	p.journal.counters.Recovering = true
	for _, n := range slices.Concat(p.fleet.members, p.fleet.former) {
		n.Down, n.Removal = false, api.Operation{}
		p.journal.saveNode(n)
	}
	for _, pol := range p.policies {
		p.recovery.forget(pol)
	}
}

// Recovering reports whether a restored controller is yet to hear from a majority.
func (p *Planner) Recovering() bool { return p.journal.counters.Recovering }

// CaughtUp reports whether no node can have a manifest that the controller has not seen.
func (p *Planner) CaughtUp() bool {
	return !p.Recovering() && !slices.ContainsFunc(p.policies, func(pol *policy) bool { return pol.Stale || p.recovery.outranked(pol) })
}

// Import takes a verified manifest for the controller's own, if it is newer.
func (p *Planner) Import(now Now, m cluster.Manifest) {
	p.now = now
	pol := p.policies.get(m.Lease.Policy)
	if pol == nil {
		pol = &policy{policyRecord: policyRecord{Manifest: m}}
		p.addPolicy(pol)
	} else if m.Revision <= pol.Manifest.Revision {
		return
	}
	p.journal.counters.Revision = max(p.journal.counters.Revision, m.Revision)
	p.journal.counters.Generation = max(p.journal.counters.Generation, m.Lease.Generation)
	if m.Workload != pol.Manifest.Workload {
		pol.Proven = false
	}
	pol.Manifest, pol.saved.Manifest, p.highest = m, m, nil
	pol.Disabled = m.Notes.Reason != nil && m.Notes.Reason.Code == api.CodeDisabled
	pol.Finalized, pol.Survivor, pol.Fallback = false, 0, nil
	pol.Entered, pol.Widest = m.Lease.Generation, lease.MaxSlots
	pol.Eager = m.Adopted != nil && pol.Period == 0
	p.recovery.forget(pol)
}

// forget drops what the lost controller may have gone on to change. It leaves
// the manifest as it is, to be changed only once the policy is no longer stale.
func (r *recovery) forget(pol *policy) {
	for _, op := range []operation{pol.Running, pol.Queued} {
		if op.ID != 0 {
			r.journal.finish(op.Operation, api.Errorf(api.CodeCancelled, "the controller was restored from a backup"))
		}
	}
	pol.Running, pol.Queued, pol.Waiting, pol.Stale = operation{}, operation{}, nil, !pol.Finalized
	r.journal.commit(pol)
}

// ahead reports whether the node has a manifest that is newer than the controller's.
func (n *node) ahead(policies policyList) bool {
	if n.report == nil {
		return false
	}
	for name, part := range n.report.Policies {
		if pol := policies.get(name); part.Revision > 0 && (pol == nil || part.Revision > pol.Manifest.Revision) {
			return true
		}
	}
	return false
}

func (r *recovery) advance(policies policyList) {
	c, members := &r.journal.counters, r.fleet.members
	caughtUp := c.Recovering &&
		r.fleet.majorityOf(idsOf(members, nil), (*node).answeredOrDown) && // a policy may have been made since the backup
		!slices.ContainsFunc(members, func(n *node) bool { return n.ahead(policies) }) // the skip must start from the highest numbers
	if caughtUp {
		c.Recovering = false
		c.Generation += skippedGenerations
		c.Revision += skippedRevisions
	}
}

// heldBack reports whether the policy may have a manifest that the controller
// has not seen. It also ends the policy's staleness.
func (r *recovery) heldBack(pol *policy) bool {
	if r.journal.counters.Recovering || r.outranked(pol) {
		return true
	}
	if !pol.Stale {
		return false
	}
	f := factsOf(pol, r.fleet, &r.journal.counters)
	if len(f.cfg.Voters) > 0 && !f.majorities((*node).answeredOrDown) {
		return true // The silent voters may have saved a change of mode or of voters.
	}
	// The lost controller's manifests, those unseen and those that it signs if it
	// comes back, must lose to this one's in both revision and generation.
	pol.Stale, pol.Manifest.Handoffs, pol.reissue = false, nil, true
	pol.Withdrawn = withdrawCreator(f) || pol.Withdrawn
	endWishes(f, &pol.Running)
	(&ledger{f, &pol.ledgerRecord, &pol.unconfirmed}).suspectAll()
	return false
}

// suspectAll makes the ledger whole again after a restore.
func (l *ledger) suspectAll() {
	if l.cfg.Mode == lease.ModeLease || l.cfg.Mode == lease.ModeBootstrapping {
		l.Unfenced = nil // Neither mode is entered before the ledger is empty.
		return
	}
	// A copy that the backup's manifest named may be named no more.
	l.Unfenced = slices.Clone(l.Unfenced)
	for i, u := range l.Unfenced {
		l.Unfenced[i].Revision = cmp.Or(u.Revision, l.nextRevision())
	}
	// Any runner may have been given a copy that has no deadline, since the
	// candidates may have been others. Until it has saved this controller's
	// manifest, a peer can still bring it one that does.
	runners := idsOf(l.fleet.members, func(n *node) bool { return n.has(api.RoleRunner) })
	for slot := range l.cfg.Slots {
		named, _ := l.cfg.Assignment(slot)
		for _, id := range with(l.cfg.Candidates, except(runners, l.cfg.Candidates)...) {
			if id != named.Node {
				l.keep(unfenced{lease.Assignment{Slot: slot, Holder: lease.Holder{Node: id}}, true, l.nextRevision()})
			} else if l.cfg.Mode == lease.ModeClosing {
				l.keep(unfenced{Assignment: named, Legacy: true})
			}
		}
	}
}

func (r *recovery) outranked(pol *policy) bool {
	return slices.ContainsFunc(r.fleet.members, func(n *node) bool { return n.part(pol.name()).Revision > pol.Manifest.Revision })
}

// check refuses a change that could not be signed. The policy may be nil.
func (r *recovery) check(pol *policy) error {
	behind := pol != nil && (pol.Stale || r.outranked(pol))
	if !r.journal.counters.Recovering && !behind {
		return nil
	}
	return api.Errorf(api.CodeRecovering, "the restored controller has not yet read the newest manifests from a majority").
		WithRemedy("wait for the nodes to connect; for a host that is off for good, run `incumbent confirm-down NODE --it-is-off`")
}
