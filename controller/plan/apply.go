package plan

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Apply takes in all of the specs or none of them.
func (p *Planner) Apply(now Now, specs []Spec, dryRun bool) ([]api.ApplyResult, error) {
	p.now = now
	specs = slices.Clone(specs)
	notes := make([][]string, len(specs))
	var stranded *api.Error
	for i := range specs {
		spec := &specs[i]
		spec.Policy = spec.Policy.WithDefaults()
		err := p.checkPolicy(&spec.Policy)
		if err == nil {
			notes[i], err = p.placeData(spec, specs[:i])
		}
		if err == nil {
			err = p.checkFeatures(*spec)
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
	results, err := p.admit(specs, dryRun)
	for i := range results {
		if results[i].Outcome != api.OutcomeUnchanged {
			results[i].Notes = notes[i]
		}
	}
	return results, err
}

// Amend takes in one of [Planner.Spec] with a change that bears on neither its
// data nor its candidates.
func (p *Planner) Amend(now Now, spec Spec) (api.ApplyResult, error) {
	p.now = now
	if err := p.checkPolicy(&spec.Policy); err != nil {
		return api.ApplyResult{}, err
	}
	results, err := p.admit([]Spec{spec}, false)
	if err != nil {
		return api.ApplyResult{}, err
	}
	return results[0], nil
}

func (p *Planner) admit(specs []Spec, dryRun bool) ([]api.ApplyResult, error) {
	results := make([]api.ApplyResult, len(specs))
	for i, spec := range specs {
		if err := p.checkSpec(spec, specs[:i], specs); err != nil {
			return nil, err
		}
		outcome, err := p.outcome(spec)
		if err != nil {
			return nil, err
		}
		results[i] = api.ApplyResult{Policy: spec.Policy.Name, Outcome: outcome, Warnings: p.warnings(spec)}
	}
	for i, spec := range specs {
		r := &results[i]
		if !dryRun && r.Outcome != api.OutcomeUnchanged {
			r.Operation = p.accept(spec, r.Outcome)
		}
		if pol := p.policy(r.Policy); pol != nil && pol.exists() {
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
	if pol.Running.rollsOut() && pol.Queued.ID == 0 {
		return pol.Running.ID
	}
	return pol.Queued.ID
}

func (p *Planner) outcome(spec Spec) (api.Outcome, error) {
	pol := p.policy(spec.Policy.Name)
	if pol != nil && pol.exists() && pol.applied().equal(spec) && !pol.Disabled {
		return api.OutcomeUnchanged, nil
	}
	if err := p.checkRecovered(cmp.Or(pol, unusedName(spec.Policy.Name))); err != nil {
		return "", err
	}
	switch {
	case pol == nil || !pol.exists():
		return api.OutcomeCreated, p.checkAdoption(spec)
	case pol.Manifest.Deleted:
		return api.OutcomeChanged, nil
	case pol.Running.rollsOut() && pol.Fallback == nil:
		// It has nothing to roll back to, so a new apply is the only way on.
		return api.OutcomeChanged, nil
	}
	return api.OutcomeChanged, pol.checkIdle()
}

func (p *Planner) checkAdoption(spec Spec) error {
	if spec.Adopted == nil {
		return nil
	}
	n := p.node(spec.Adopted.Node)
	if !n.online || !slices.Contains(p.wantedBy(&spec.Policy), n) {
		return api.Errorf(api.CodeAdoptFailed, "container %s runs on %s, which is offline or not a candidate of %s",
			spec.Policy.Adopt, n.Name, spec.Policy.Name).WithRemedy("list %s in `candidates` and see that its daemon runs", n.Name)
	}
	return nil
}

func (p *Planner) checkPolicy(policy *api.Policy) error {
	if err := policy.Validate(); err != nil {
		return api.Errorf(api.CodeInvalid, "policy %s: %v", policy.Name, err)
	}
	return p.checkNames(policy)
}

func (p *Planner) checkSpec(spec Spec, earlier, batch []Spec) error {
	policy := &spec.Policy
	if err := p.checkColdStandby(spec); err != nil {
		return err
	}
	if policy.Volume != nil && !slices.ContainsFunc(spec.Data.Places, func(p api.Place) bool { return p.Folder != "" }) && policy.Volume.Path == "" {
		return api.Errorf(api.CodeInvalid, "policy %s has no writable place for its volume to carry", policy.Name).
			WithRemedy("say where its containers are to have the disk, by adding `path: /data` to `volume`")
	}
	for _, other := range earlier {
		if other.Policy.Name == policy.Name {
			return api.Errorf(api.CodeInvalid, "policy %s is given twice", policy.Name).WithRemedy("rename or remove one")
		}
		if err := conflict(&spec, &other); err != nil {
			return err
		}
	}
	for _, pol := range p.policies {
		if slices.ContainsFunc(batch, func(s Spec) bool { return s.Policy.Name == pol.name() }) {
			continue
		}
		for _, other := range pol.specs() {
			if err := conflict(&spec, &other); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkNames refuses a node that is not there. One that the policy already
// names may since have been removed, and must not block other changes.
func (p *Planner) checkNames(policy *api.Policy) error {
	var old api.Policy
	if spec, ok := p.Spec(policy.Name); ok {
		old = spec.Policy
	}
	check := func(key, name string, known bool, roles ...api.Role) error {
		n, err := p.findMember(name)
		switch {
		case known:
		case err != nil:
			return api.Errorf(api.CodeInvalid, "policy %s: %s: %s", policy.Name, key, err.Message).WithRemedy("%s", err.Remedy)
		case !slices.ContainsFunc(roles, n.has):
			return api.Errorf(api.CodeInvalid, "policy %s: %s: %s does not have the role %s", policy.Name, key, name, roles[0]).
				WithRemedy("`incumbent nodes` lists the roles")
		}
		return nil
	}
	for _, name := range policy.Candidates {
		if err := check("candidates", name, slices.Contains(old.Candidates, name), api.RoleRunner); err != nil {
			return err
		}
	}
	for _, route := range policy.Routes {
		for _, name := range route.Ingresses {
			known := slices.ContainsFunc(old.Routes, func(r api.Route) bool { return slices.Contains(r.Ingresses, name) })
			if err := check("ingresses", name, known, api.RoleIngress); err != nil {
				return err
			}
		}
	}
	if v := policy.Volume; v != nil && v.From != "" {
		if err := check("volume.from", v.From, old.Volume != nil && old.Volume.From == v.From, api.RoleRunner); err != nil {
			return err
		}
	}
	if policy.Witness != api.WitnessAuto {
		return check("witness", policy.Witness, policy.Witness == old.Witness, api.RoleRelay, api.RoleRunner)
	}
	return nil
}

// conflict refuses two policies that want something that only one can have.
func conflict(one, other *Spec) error {
	a, b := &one.Policy, &other.Policy
	if one.Adopted != nil && other.Adopted != nil && *one.Adopted == *other.Adopted {
		return api.Errorf(api.CodeConflict, "policy %s cannot adopt container %s: policy %s does", a.Name, a.Adopt, b.Name).
			WithRemedy("change one of them")
	}
	for _, route := range a.Routes {
		if slices.ContainsFunc(b.Routes, route.Collides) {
			return api.Errorf(api.CodeConflict, "policy %s cannot listen on %s (%s): policy %s does", a.Name, route.Listen, route.Protocol, b.Name).
				WithRemedy("choose another port, or give the two routes different `ingresses`")
		}
	}
	mine, err := netip.ParsePrefix(a.Address)
	if theirs, _ := netip.ParsePrefix(b.Address); err == nil && mine.Addr() == theirs.Addr() {
		return api.Errorf(api.CodeConflict, "policy %s cannot have the address %s: policy %s does", a.Name, mine.Addr(), b.Name).
			WithRemedy("choose another address")
	}
	return cmp.Or(diskConflict(a, b), volumeConflict(one, other))
}

// trial looks at the spec in a copy of the record.
func (p *Planner) trial(spec Spec) *pass {
	trial := &policy{}
	if pol := p.policy(spec.Policy.Name); pol != nil && !pol.Manifest.Deleted {
		trial.policyRecord = pol.policyRecord
	}
	s := p.begin(trial)
	s.cfg.Policy = spec.Policy.Name
	s.setSpec(spec)
	return s
}

func (p *Planner) warnings(spec Spec) []api.Reason {
	s := p.trial(spec)
	var list []api.Reason
	warn := func(code api.Code, nodes []lease.NodeID, format string, args ...any) {
		list = append(list, *p.reason(code, nodes, nil, format, args...))
	}
	if r := s.impossible(); r != nil && !s.alone() {
		r.Message += "; until then the policy runs in legacy mode, where only the controller can fail it over"
		list = append(list, *r)
	}
	if w, e := s.witness(), s.wantedVoters(); w != nil && e.enough() && !s.alone() {
		switch w.Warning {
		case api.CodeNoEligibleWitness:
			warn(w.Warning, nil, "no witness can make the number of voters odd, so one candidate does not vote; to add one, %s", addWitness)
		case api.CodeConfiguredWitnessUnavailable:
			warn(w.Warning, idsOf(e.witnesses, nil), "%s cannot be the witness, and %s stands in", spec.Policy.Witness, w.NodeID)
		case api.CodeWitnessNearCandidate:
			warn(w.Warning, idsOf(e.witnesses, nil), "the witness %s is under %s from a candidate, so one fault may take both", w.NodeID, nearWitness)
		}
	}
	if len(s.wanted) < s.cfg.Slots {
		warn(api.CodeTooFewCandidates, idsOf(s.wanted, nil), "there are runners for only %d of %d copies; the rest start as runners join", len(s.wanted), s.cfg.Slots)
	}
	list = append(list, spec.Policy.Risks()...)
	if s.cfg.Available {
		warn(api.CodeAvailableMode, nil, "`partitionMode: available` runs a copy on each side of a split network, so it is not for singletons")
	}
	if v := spec.Policy.Volume; v != nil && v.Driver == api.DriverShared {
		warn(api.CodeDiskUnfenced, nil, api.UnfencedWarning)
	}
	return list
}

// unusedName stands for a name that no policy has had, as if one had been deleted.
func unusedName(name string) *policy {
	return &policy{policyRecord: policyRecord{Finalized: true, Manifest: cluster.Manifest{Deleted: true, Lease: lease.Config{Policy: name}}}}
}

// accept puts a checked spec into effect, and returns the operation that sees it through.
func (p *Planner) accept(spec Spec, outcome api.Outcome) uint64 {
	name := spec.Policy.Name
	p.event(api.Event{Type: api.EventPolicyApplied, Policy: name, Message: fmt.Sprintf("%s was %s", name, outcome)})
	pol := p.policy(name)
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
	s.enable()
	switch {
	case spec.Workload() != s.m.Workload:
		return p.queue(pol, spec, api.OperationRollout)
	case spec.Policy.Slots() != s.cfg.Slots:
		return p.queue(pol, spec, api.OperationScale)
	}
	s.dropQueued("a new apply")
	op := p.newOperation(api.OperationReconfigure, name)
	if op.Reorder = s.reorders(spec); op.Reorder {
		op.Kind = api.OperationReorder
	}
	s.setSpec(spec)
	s.run(op)
	return op.ID
}

// reorders reports whether the spec's list prefers other nodes than the present one.
func (s *pass) reorders(spec Spec) bool {
	first := func(nodes []*node) []lease.NodeID { return idsOf(nodes[:min(len(nodes), s.cfg.Slots)], nil) }
	return len(spec.Policy.Candidates) > 0 && !sameSet(first(s.wanted), first(s.p.candidatesOf(&spec.Policy, &spec.Data)))
}

// queue has a spec wait for its turn. A later one takes its place.
func (p *Planner) queue(pol *policy, spec Spec, kind api.OperationKind) uint64 {
	if pol.Waiting = &spec; pol.Queued.ID == 0 {
		pol.Queued = p.newOperation(kind, pol.name())
	}
	return pol.Queued.ID
}

// startCreate begins the operation that makes a policy. A container that is to
// have a volume is adopted as it runs, and then rolled out onto that.
func (s *pass) startCreate(op operation, spec Spec) {
	if spec.Adopted == nil || spec.Policy.Volume == nil {
		s.create(spec)
		s.run(op)
		return
	}
	asItRuns := spec
	asItRuns.Policy.Volume, asItRuns.Data.Places, asItRuns.Data.Homes = nil, nil, []lease.NodeID{spec.Adopted.Node}
	for _, place := range spec.Data.Places {
		asItRuns.Data.Places = append(asItRuns.Data.Places, *original(place))
	}
	s.create(asItRuns)
	s.run(s.p.newOperation(api.OperationCreate, s.name()))
	op.Kind = api.OperationRollout
	s.Queued, s.Waiting = op, &spec
}

// create starts a policy under a name that is new, or whose last copy is gone.
func (s *pass) create(spec Spec) {
	s.policyRecord = policyRecord{Manifest: cluster.Manifest{Revision: s.m.Revision, Data: dataLeftBy(s.m, &spec), Lease: lease.Config{
		Policy: s.name(), Generation: s.cfg.Generation, Mode: lease.ModeLegacy,
	}}}
	s.setSpec(spec)
	s.Entered = s.nextGeneration()
	e := s.ableVoters()
	s.beginPeriod(e.voters)
	if a := spec.Adopted; a != nil {
		s.m.Adopted, s.Eager = a, true
		if n := s.p.node(a.Node); n.report != nil {
			s.assign(lease.Assignment{Holder: n.report.Holder, Token: lease.FirstBallot(s.nextGeneration())})
		}
	} else if s.impossible() == nil && len(idsOf(slices.Concat(s.wanted, s.carriers()), func(n *node) bool { return !s.p.capable(n) && !n.Down })) == 0 {
		s.cfg.Mode = lease.ModeLease
	}
	s.look()
}
