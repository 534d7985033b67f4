package plan

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/view"
	"github.com/incumbent-ha/incumbent/lease"
)

// admission refuses the specs that cannot be applied, and warns of the risky ones. It changes nothing.
type admission struct {
	fleet    *fleet
	policies policyList
	recovery *recovery
}

func (p *Planner) admission() *admission { return &admission{p.fleet, p.policies, p.recovery} }

// preview has the facts that would hold under the spec.
func (a *admission) preview(spec Spec) *facts {
	draft := &policy{}
	if pol := a.policies.get(spec.Policy.Name); pol != nil && !pol.Manifest.Deleted {
		draft.policyRecord = pol.policyRecord
	}
	draft.Manifest.Lease.Policy = spec.Policy.Name
	f := factsOf(draft, a.fleet, &a.recovery.journal.counters)
	setSpec(f, spec)
	return f
}

func (a *admission) outcome(spec Spec) (api.Outcome, error) {
	pol := a.policies.get(spec.Policy.Name)
	if pol != nil && pol.exists() && pol.applied().equal(spec) && !pol.Disabled {
		return api.OutcomeUnchanged, nil
	}
	if err := a.recovery.check(cmp.Or(pol, unusedName(spec.Policy.Name))); err != nil {
		return "", err
	}
	switch {
	case pol == nil || !pol.exists():
		return api.OutcomeCreated, a.checkAdoption(spec)
	case pol.Manifest.Deleted:
		return api.OutcomeChanged, nil
	case pol.Running.rollsOut() && pol.Fallback == nil:
		// It has nothing to roll back to, so a new apply is the only way on.
		return api.OutcomeChanged, nil
	}
	return api.OutcomeChanged, pol.checkIdle()
}

// Unequipped names the runners that the policy allows, and that have nothing installed to run it.
func (p *Planner) Unequipped(policy *api.Policy) []string {
	return p.fleet.nodeNames(idsOf(p.fleet.allowedBy(policy), func(n *node) bool { return n.lacksSoftware(policy) }))
}

func (a *admission) checkAdoption(spec Spec) error {
	if spec.Adopted == nil {
		return nil
	}
	n := a.fleet.node(spec.Adopted.Node)
	if !n.online || !slices.Contains(a.fleet.wantedBy(&spec.Policy), n) {
		return api.Errorf(api.CodeAdoptFailed, "container %s runs on %s, which is offline or not a candidate of %s",
			spec.Policy.Adopt, n.Name, spec.Policy.Name).WithRemedy("list %s in `candidates` and see that its daemon runs", n.Name)
	}
	return nil
}

func (a *admission) checkPolicy(policy *api.Policy) error {
	if err := policy.Validate(); err != nil {
		return api.Errorf(api.CodeInvalid, "policy %s: %v", policy.Name, err)
	}
	return a.checkNames(policy)
}

func (a *admission) checkSpec(spec Spec, earlier, batch []Spec) error {
	policy := &spec.Policy
	if err := cmp.Or(a.checkColdStandby(spec), a.checkVotes(spec)); err != nil {
		return err
	}
	if policy.Volume != nil && !slices.ContainsFunc(spec.Data.Places, func(p api.Place) bool { return p.Folder != "" }) && policy.Volume.Path == "" {
		return api.Errorf(api.CodeInvalid, "policy %s has no writable place for its volume to carry", policy.Name).
			WithRemedy("say where its containers are to have the disk, by adding `path: /data` to `volume`")
	}
	others := slices.Clone(earlier)
	for _, pol := range a.policies {
		if !slices.ContainsFunc(batch, func(s Spec) bool { return s.Policy.Name == pol.name() }) {
			others = append(others, pol.specs()...)
		}
	}
	for _, other := range others {
		if other.Policy.Name == policy.Name {
			return api.Errorf(api.CodeInvalid, "policy %s is given twice", policy.Name).WithRemedy("rename or remove one")
		}
		if err := conflict(&spec, &other); err != nil {
			return err
		}
	}
	return cmp.Or(a.checkLetGo(policy), a.checkHostPorts(policy, earlier, batch))
}

// checkNames refuses a node that is not there. One that the policy already
// names may since have been removed, and must not block other changes.
func (a *admission) checkNames(policy *api.Policy) error {
	var old api.Policy
	if pol := a.policies.get(policy.Name); pol != nil && pol.exists() {
		old = pol.applied().Policy
	}
	check := func(key, name string, known bool, roles ...api.Role) error {
		n, err := a.fleet.findMember(name)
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

// checkFeatures refuses a policy that one of its participants would misread.
func (a *admission) checkFeatures(spec Spec) error {
	f := a.preview(spec)
	ofVoters := only(f.m.Needs(), func(need cluster.Need) bool { return need.Voters })
	if spec.Data.Kept() {
		// An earlier candidate deletes unnamed volumes and mounts any disk, and an
		// earlier voter lets a node with an older manifest win.
		ofVoters = append(ofVoters, cluster.Need{Feature: cluster.FeatureData, What: "data that must be kept"})
	}
	participants := slices.Clone(f.wanted)
	if !f.alone() {
		participants = append(participants, wantedVoters(f).witnesses...)
	}
	if pol := a.policies.get(spec.Policy.Name); pol != nil && !pol.Manifest.Mirrored() && f.m.Mirrored() && f.cfg.Mode != lease.ModeLegacy {
		// Those that are seated vote on until they have been replaced.
		participants = append(participants, only(a.fleet.members, func(n *node) bool { return slices.Contains(f.cfg.AllVoters(), n.ID) })...)
	}
	for _, n := range participants {
		needs := ofVoters
		if slices.Contains(f.wanted, n) {
			needs = with(f.m.Needs(), ofVoters...)
		}
		if need, unmet := n.unmetBy(needs); unmet {
			return misreads(spec.Policy.Name, need.What, n)
		}
	}
	return nil
}

func misreads(policy, what string, n *node) error {
	return api.Errorf(api.CodeDaemonOutdated, "policy %s has %s, which the release on %s would get wrong", policy, what, n.Name).
		WithRemedy("run `incumbent upgrade` first, or give %s no part in the policy", n.Name)
}

// checkColdStandby refuses a policy that would lose its lease when its standbys are off.
func (a *admission) checkColdStandby(spec Spec) error {
	cold := spec.Policy.ColdStandby
	if cold == nil {
		return nil
	}
	e := wantedVoters(a.preview(spec))
	running := without(e.voters, func(id lease.NodeID) bool { return cold.Has(a.fleet.node(id).Name) })
	if needed := lease.Majority(max(len(e.voters), minVoters)); len(running) < needed {
		return api.Errorf(api.CodeInvalid, "policy %s: coldStandby: %d voters stay running (%s), and a majority is %d",
			spec.Policy.Name, len(running), a.fleet.list(running), needed).WithRemedy("keep fewer hosts off, or add a witness: %s", addWitness)
	}
	return nil
}

func (a *admission) warnings(spec Spec) []api.Reason {
	f := a.preview(spec)
	var list []api.Reason
	warn := func(code api.Code, nodes []lease.NodeID, format string, args ...any) {
		list = append(list, *a.fleet.reason(code, nodes, nil, format, args...))
	}
	if r := impossible(f); r != nil && !f.alone() {
		r.Message += "; until then the policy runs in legacy mode, where only the controller can fail it over"
		list = append(list, *r)
	}
	if w, e := witness(f, &nearness{}), wantedVoters(f); e.enough() && !f.alone() {
		list = append(list, view.WitnessWarning(&spec.Policy, w)...)
	}
	if len(f.wanted) < f.cfg.Slots {
		warn(api.CodeTooFewCandidates, idsOf(f.wanted, nil), "there are runners for only %d of %d copies; the rest start as runners join", len(f.wanted), f.cfg.Slots)
	}
	list = slices.Concat(list, a.possibleClashes(&spec.Policy), spec.Policy.Risks())
	if f.cfg.Available {
		warn(api.CodeAvailableMode, nil, "`partitionMode: available` runs a copy on each side of a split network, so it is not for singletons")
	}
	if v := spec.Policy.Volume; v != nil && v.Driver == api.DriverShared {
		warn(api.CodeDiskUnfenced, nil, api.UnfencedWarning)
	}
	return list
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
	return cmp.Or(heldConflict(a, b), volumeConflict(one, other))
}

// heldConflict is about what a copy holds for as long as it runs.
func heldConflict(a, b *api.Policy) error {
	for _, mine := range a.Addresses() {
		if b.Floats(mine.Addr()) {
			return api.Errorf(api.CodeConflict, "policy %s cannot have the address %s: policy %s does", a.Name, mine.Addr(), b.Name).
				WithRemedy("choose another address")
		}
	}
	return cmp.Or(unitConflict(a, b), diskConflict(a, b))
}

// worldWide matches the names that mean the same disk on every host.
var worldWide = regexp.MustCompile(`^/dev/disk/by-id/(wwn-|scsi-[23]|dm-uuid-mpath-[23]|nvme-eui\.|nvme-uuid\.)`)

// diskConflict refuses two policies that could fence each other from one disk.
func diskConflict(a, b *api.Policy) error {
	x, y := a.Volume, b.Volume
	if x == nil || y == nil {
		return nil
	}
	meet := worldWide.MatchString(x.Device) || shareCandidate(a, b)
	same := (meet && x.Device != "" && x.Device == y.Device) || // a device's name means one disk only on one host, unless it is world-wide
		api.SameRegionalDisk(x.Disk, y.Disk) ||
		(x.UUID != "" && x.UUID == y.UUID)
	if same {
		return api.Errorf(api.CodeConflict, "policy %s cannot have the disk %s: policy %s does", a.Name, x.Device, b.Name).
			WithRemedy("give each its own disk, or run both as one Compose project")
	}
	return nil
}
