package plan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Request is one apply.
type Request struct {
	Specs  []Spec
	DryRun bool
	// Rollback is set if the specs are earlier versions.
	Rollback *Rollback
	// Restores is the version that a rollback goes back to.
	Restores uint64
}

// Rollback has what the user has accepted of one.
type Rollback struct{ AcceptNewerData bool }

// heldBack has the refusals of a dry run that the user ends at the last moment, as by
// stopping their own containers. They must not hide the ones that need preparing for.
type heldBack struct {
	dryRun   bool
	refusals []*api.Error
}

// note returns the refusal, unless this is a dry run.
func (h *heldBack) note(err error) error {
	refusal, is := errors.AsType[*api.Error](err)
	if !is || !h.dryRun {
		return err
	}
	h.refusals = append(h.refusals, refusal)
	return nil
}

// Apply takes in all of the specs or none of them.
func (p *Planner) Apply(now Now, specs []Spec, dryRun bool) ([]api.ApplyResult, error) {
	results, _, err := p.Submit(now, Request{Specs: specs, DryRun: dryRun})
	return results, err
}

// Submit is Apply, and also returns the specs as they are with their data placed.
func (p *Planner) Submit(now Now, req Request) ([]api.ApplyResult, []Spec, error) {
	p.now, req.Specs = now, slices.Clone(req.Specs)
	held := make([]heldBack, len(req.Specs))
	for i := range held {
		held[i].dryRun = req.DryRun
	}
	results, err := p.submit(req, held)
	for i := range held {
		for _, r := range held[i].refusals {
			if refusal, is := errors.AsType[*api.Error](err); is {
				err = &api.Error{Code: refusal.Code, Message: refusal.Message, Remedy: refusal.Remedy + "\nAlso: " + r.Error()}
			} else if err == nil {
				results[i].Warnings = append(results[i].Warnings, *p.fleet.reason(r.Code, nil, nil, "this is refused as things stand: %v", r))
			}
		}
	}
	return results, req.Specs, err
}

func (p *Planner) submit(req Request, held []heldBack) ([]api.ApplyResult, error) {
	specs := req.Specs
	notes := make([]dataNotes, len(specs))
	var stranded *api.Error
	for i := range specs {
		spec := &specs[i]
		spec.Policy = spec.Policy.WithDefaults()
		err := p.admission().checkPolicy(&spec.Policy)
		if err == nil {
			notes[i], err = p.placeData(spec, specs[:i], &held[i])
		}
		if err == nil {
			err = p.admission().checkFeatures(*spec)
		}
		if err == nil && req.Rollback != nil {
			err = p.checkRollback(*spec, req.Rollback, &held[i])
		}
		if refusal, _ := errors.AsType[*api.Error](err); api.CodeOf(err) == api.CodeLocalData {
			stranded = stranded.And(refusal)
		} else if err != nil {
			return nil, err
		}
	}
	if stranded != nil {
		return nil, stranded
	}
	results, err := p.admit(specs, held, req.Restores)
	for i := range results {
		if results[i].Outcome != api.OutcomeUnchanged {
			results[i].Notes = notes[i].ofChange
		}
		results[i].Notes = append(results[i].Notes, notes[i].standing...)
	}
	return results, err
}

// Amend takes in one of [Planner.Spec] with a change that bears on neither its
// data nor its candidates.
func (p *Planner) Amend(now Now, spec Spec) (api.ApplyResult, error) {
	p.now = now
	if err := p.admission().checkPolicy(&spec.Policy); err != nil {
		return api.ApplyResult{}, err
	}
	results, err := p.admit([]Spec{spec}, make([]heldBack, 1), 0)
	if err != nil {
		return api.ApplyResult{}, err
	}
	return results[0], nil
}

func (p *Planner) admit(specs []Spec, held []heldBack, restores uint64) ([]api.ApplyResult, error) {
	results := make([]api.ApplyResult, len(specs))
	for i, spec := range specs {
		if err := p.admission().checkSpec(spec, specs[:i], specs); err != nil {
			return nil, err
		}
		outcome, err := p.admission().outcome(spec)
		switch {
		case api.CodeOf(err) != api.CodeBusy:
		case p.policies.get(spec.Policy.Name).Running.is(api.OperationFailback):
			err = nil // Nobody asked for it, so it gives way, and begins again if it is still due.
		default:
			err = held[i].note(err)
		}
		if err != nil {
			return nil, err
		}
		results[i] = api.ApplyResult{Policy: spec.Policy.Name, Outcome: outcome, Warnings: p.admission().warnings(spec)}
		if outcome != api.OutcomeUnchanged {
			results[i].Effect, results[i].Forecast = p.forecast(spec)
		}
	}
	for i, spec := range specs {
		r := &results[i]
		if !held[i].dryRun && r.Outcome != api.OutcomeUnchanged {
			how := string(r.Outcome)
			if restores != 0 {
				how = fmt.Sprintf("rolled back to version %d", restores)
			}
			r.Operation = p.accept(spec, how)
		}
		if pol := p.policies.get(r.Policy); pol != nil && pol.exists() {
			r.Revision = pol.Manifest.Revision
			if r.Outcome == api.OutcomeUnchanged {
				r.Operation = pol.applying()
			}
		}
	}
	return results, nil
}

// applying is the operation, if any, that is still putting the last apply into effect.
func (pol *policy) applying() uint64 {
	if (pol.Running.rollsOut() || pol.Running.is(api.OperationCreate)) && pol.Queued.ID == 0 {
		return pol.Running.ID
	}
	return pol.Queued.ID
}

// unusedName stands for a name that no policy has had, as if one had been deleted.
func unusedName(name string) *policy {
	tombstone := cluster.Manifest{Deleted: true, Lease: lease.Config{Policy: name}}
	return &policy{policyRecord: policyRecord{Manifest: tombstone, ledgerRecord: ledgerRecord{Finalized: true}}}
}

// accept puts a checked spec into effect, and returns the operation that sees it through.
func (p *Planner) accept(spec Spec, how string) uint64 {
	name := spec.Policy.Name
	p.journal.event(api.Event{Type: api.EventPolicyApplied, Policy: name, Message: fmt.Sprintf("%s was %s", name, how)})
	pol := p.policies.get(name)
	if pol == nil {
		pol = unusedName(name)
		p.addPolicy(pol)
	}
	defer p.reconcile(pol)
	if spec = p.salted(pol, spec); pol.Manifest.Deleted {
		return p.queue(pol, spec, api.OperationCreate)
	}
	s := p.begin(pol)
	s.cancel("a new apply")
	pol.enable()
	kind := operationFor(s.facts, spec)
	if kind == api.OperationRollout || kind == api.OperationScale {
		return p.queue(pol, spec, kind)
	}
	s.dropQueued(gaveWay("a new apply"))
	op := p.journal.newOperation(kind, name)
	op.Reorder = kind == api.OperationReorder
	setSpec(s.facts, spec)
	s.tracker.run(op)
	return op.ID
}

// queue has a spec wait for its turn. A later one takes its place.
func (p *Planner) queue(pol *policy, spec Spec, kind api.OperationKind) uint64 {
	if pol.Waiting = &spec; pol.Queued.ID == 0 {
		pol.Queued = p.journal.newOperation(kind, pol.name())
	}
	return pol.Queued.ID
}
