package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/history"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

const (
	maxPolicies = 1000
	// maxPolicySize bounds a policy as JSON, since every node keeps every manifest.
	maxPolicySize = 1 << 20
	// maxAsking is how many policies have their images resolved at once.
	maxAsking = 8
)

// applier checks policies, asks their candidates about them, and gives them to the planner.
type applier struct {
	store *store
	mesh  Mesh
}

// draft is a policy on its way to the planner.
type draft struct {
	plan.Spec
	// previous is what was last applied under the name, if anything.
	previous *plan.Spec
	// ask are the candidates that can be asked about images and containers.
	ask []cluster.Member
	// everyone is true if no candidate is left out of ask for not answering.
	everyone bool
	// others are the runners that answer and are not in ask.
	others   []cluster.Member
	password string
	warnings []api.Reason
	// newAddresses are those that have to be free.
	newAddresses []netip.Prefix
	// files are those that the policy carries, and packed is the same as a secret's value.
	files  api.Carried
	packed cluster.SecretValue
	// given has the pins that the caller has chosen.
	given history.Content
}

// Apply checks the policies, asks their candidates about images and containers
// with no lock held, and then stores all of them or none.
func (a *applier) Apply(ctx context.Context, req api.ApplyRequest) (api.ApplyResponse, error) {
	var resp api.ApplyResponse
	if a.store.recall(ctx, &resp) {
		return resp, nil
	}
	drafts, err := newDrafts(req.Policies)
	if err != nil {
		return api.ApplyResponse{}, err
	}
	files, err := decryptFiles(a.store.current().signer, req.Files)
	if err == nil {
		err = cmp.Or(attachFiles(drafts, files), attachPins(drafts, req.Pins))
	}
	if err == nil {
		err = a.apply(ctx, drafts, req.DryRun, nil, &resp, func(results []api.ApplyResult) { resp.Results = results })
	}
	if err != nil {
		return api.ApplyResponse{}, err
	}
	return resp, nil
}

// survey asks the candidates about the drafts.
func (a *applier) survey(ctx context.Context, drafts []*draft, dryRun bool) error {
	if err := a.prepareDrafts(ctx, drafts); err != nil {
		return err
	}
	if err := a.surveyAddresses(ctx, drafts, dryRun); err != nil {
		return err
	}
	pins := &pinner{mesh: a.mesh}
	group, askCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxAsking)
	for _, d := range drafts {
		group.Go(func() error {
			resolve := pins.pin
			if d.Policy.Adopt != "" {
				resolve = pins.adopt
			}
			if err := resolve(askCtx, d); err != nil {
				return err
			}
			if d.previous != nil {
				for _, lost := range d.Policy.SecretsLostSince(&d.previous.Policy) {
					d.warn(api.CodeSecretWithheld, lost, []string{})
				}
			}
			if err := a.surveyUnits(askCtx, d); err != nil {
				return err
			}
			if err := a.surveyMirror(askCtx, d); err != nil {
				return err
			}
			return a.surveyPlaces(askCtx, pins, d)
		})
	}
	return group.Wait()
}

// apply is the one way of an apply and of a rollback, for which back is set. Fill puts the results into the call's answer.
func (a *applier) apply(ctx context.Context, drafts []*draft, dryRun bool, back *rollback, answer any, fill func([]api.ApplyResult)) error {
	if err := a.survey(ctx, drafts, dryRun); err != nil {
		return err
	}
	return a.store.changeFor(ctx, answer, func(t *txn) error {
		// A caller that gave up does not expect a change.
		if ctx.Err() != nil {
			return api.Errorf(api.CodeConflict, "the call ended before anything was applied")
		}
		specs, err := finishDrafts(t.Tx, &t.next, drafts)
		if err != nil {
			return err
		}
		req := plan.Request{Specs: specs, DryRun: dryRun}
		if back != nil {
			if err := back.begin(t, a.store.current()); err != nil {
				return err
			}
			req.Rollback, req.Restores = &back.Rollback, back.to
		}
		results, placed, err := t.planner.Submit(t.now, req)
		if err != nil {
			return err
		}
		if !dryRun {
			t.keepFiles(drafts)
		}
		for i, d := range drafts {
			r := &results[i]
			r.Warnings = append(r.Warnings, d.warnings...)
			if (dryRun || back != nil) && r.Outcome != api.OutcomeUnchanged {
				r.Changes = changesOf(t.Tx, d.previous, placed[i], d.files)
			}
		}
		fill(results)
		return nil
	})
}

// Amend applies a policy again with another witness or partition mode. Its
// images stay pinned as they are, so no copy restarts.
func (a *applier) Amend(ctx context.Context, policy string, req api.Amendment) (result api.ApplyResult, err error) {
	a.store.awaitReports(ctx)
	err = a.store.changeFor(ctx, &result, func(t *txn) error {
		spec, ok := t.planner.Spec(policy)
		m, signed := t.next.manifests[policy]
		switch {
		case !ok || !signed || m.Deleted:
			return api.NoSuchPolicy(policy, nil)
		case m.Notes.Reason != nil && m.Notes.Reason.Code == api.CodeDisabled:
			// An apply would enable it.
			return api.Errorf(api.CodeConflict, "%s is disabled", policy).WithRemedy("run `incumbent start %s` first", policy)
		}
		p := spec.Policy
		if err := checkNotStale(&p, req); err != nil {
			return err
		}
		p.Witness, p.PartitionMode = cmp.Or(req.Witness, p.Witness), cmp.Or(req.PartitionMode, p.PartitionMode)
		// The automatic failover that `available` brings by default must not outlive it.
		if p = p.WithDefaults(); p.PartitionMode == api.PartitionStrict && spec.Policy.PartitionMode != api.PartitionStrict {
			p.LegacyFailover = api.LegacyManual
		}
		spec.Policy = p
		result, err = t.planner.Amend(t.now, spec)
		return err
	})
	return result, err
}

func newDrafts(policies []api.Policy) ([]*draft, error) {
	if len(policies) == 0 || len(policies) > maxPolicies {
		return nil, api.Errorf(api.CodeInvalid, "there are %d policies to apply", len(policies)).WithRemedy("give 1 to %d", maxPolicies)
	}
	var drafts []*draft
	seen := map[string]bool{}
	for _, p := range policies {
		p = p.WithDefaults()
		// The size comes first, since each wrong entry of a list costs a message.
		if text, err := json.Marshal(p); err != nil || len(text) > maxPolicySize {
			return nil, api.Errorf(api.CodeInvalid, "policy %s is larger than %d KiB", p.Name, maxPolicySize>>10).
				WithRemedy("put its large files in the image")
		}
		if p.HasGaps() {
			return nil, api.Errorf(api.CodeInvalid, "policy %q: %s", p.Name, api.Incomplete)
		}
		if err := p.Validate(); err != nil {
			return nil, api.Errorf(api.CodeInvalid, "policy %q: %v", p.Name, err)
		}
		if _, err := p.Containers(); err != nil && p.Adopt == "" {
			return nil, api.Errorf(api.CodeInvalid, "%v", err)
		}
		if seen[p.Name] {
			return nil, api.Errorf(api.CodeInvalid, "two policies are named %s", p.Name).WithRemedy("rename or remove one")
		}
		seen[p.Name] = true
		drafts = append(drafts, &draft{Spec: plan.Spec{Policy: p}})
	}
	return drafts, nil
}

// prepareDrafts refuses what it can before any node is asked.
func (a *applier) prepareDrafts(ctx context.Context, drafts []*draft) error {
	a.store.awaitReports(ctx)
	a.surveyStored(ctx, func(name string) bool {
		return slices.ContainsFunc(drafts, func(d *draft) bool { return d.Policy.Name == name })
	})
	return a.store.withPlanner(func(p *plan.Planner) error {
		saved := a.store.current()
		var refusal error
		err := a.store.view(func(tx *records.Tx) {
			_, refusal = finishDrafts(tx, saved, drafts)
			readPasswords(tx, drafts)
		})
		if err = cmp.Or(err, refusal); err != nil {
			return err
		}
		for _, d := range drafts {
			if previous, ok := p.Spec(d.Policy.Name); ok {
				d.previous = &previous
			}
			if d.ask, err = candidatesOf(saved.roster, &d.Policy); err != nil {
				return err
			}
			if err := d.leaveOut(p.Unequipped(&d.Policy)); err != nil {
				return err
			}
			all := len(d.ask)
			d.ask, d.newAddresses = a.reachable(d.ask), newAddresses(p, &d.Policy)
			d.everyone = len(d.ask) == all
			d.others = slices.DeleteFunc(slices.Clone(saved.roster.Members), func(m cluster.Member) bool {
				return !m.Has(api.RoleRunner) || !a.store.contacts.nodes[m.ID].answering() ||
					slices.ContainsFunc(d.ask, func(asked cluster.Member) bool { return asked.ID == m.ID })
			})
		}
		return nil
	})
}

func candidatesOf(roster *cluster.Roster, p *api.Policy) ([]cluster.Member, error) {
	var runners []string
	for _, m := range roster.Members {
		if m.Has(api.RoleRunner) {
			runners = append(runners, m.Name)
		}
	}
	if len(runners) == 0 && len(p.Candidates) == 0 {
		return nil, api.Errorf(api.CodeInvalid, "the cluster has no runner for policy %s", p.Name).WithRemedy("add one with `incumbent join`")
	}
	names := p.Candidates
	if len(names) == 0 {
		names = runners
	}
	var all []cluster.Member
	for _, name := range names {
		m, _ := roster.ByName(name)
		if !m.Has(api.RoleRunner) {
			return nil, notARunner(p.Name, name, roster, runners)
		}
		all = append(all, m)
	}
	return all, nil
}

// reachable are those that answer, or all if none does.
func (a *applier) reachable(all []cluster.Member) []cluster.Member {
	answering := slices.DeleteFunc(slices.Clone(all), func(m cluster.Member) bool { return !a.store.contacts.nodes[m.ID].answering() })
	if len(answering) == 0 {
		return all
	}
	return answering
}

// leaveOut asks nothing of the nodes that lack the software for the workload, and says what that means for the policy.
func (d *draft) leaveOut(unequipped []string) error {
	needed := cluster.Prerequisites[cluster.KindOf(&d.Policy)]
	lack := fmt.Sprintf("there is no %s on %s", needed.Name, strings.Join(unequipped, ", "))
	d.ask = slices.DeleteFunc(d.ask, func(m cluster.Member) bool { return slices.Contains(unequipped, m.Name) })
	switch {
	case len(unequipped) == 0:
	case len(d.ask) == 0:
		return api.Errorf(needed.Problem, "policy %s: no candidate can run it, since %s", d.Policy.Name, lack).WithRemedy("%s", needed.Remedy)
	case len(d.Policy.Candidates) == 0:
		d.warn(needed.Problem, lack+", so the policy runs only on the other runners", unequipped)
	default:
		d.warn(needed.Problem, lack+", so the policy cannot fail over to there; "+needed.Remedy, unequipped)
	}
	return nil
}

func notARunner(policy, name string, roster *cluster.Roster, runners []string) error {
	if m, member := roster.ByName(name); member {
		return api.Errorf(api.CodeInvalid, "policy %s: candidate %s is not a runner", policy, name).
			WithRemedy("every candidate needs that role, even to hold only an address: run `incumbent node set %s --roles %s`, or leave it out",
				name, api.JoinRoles(slices.Concat(m.Roles, []api.Role{api.RoleRunner})))
	}
	if roster.FormerID(name) != 0 {
		return api.Errorf(api.CodeInvalid, "policy %s: candidate %s was removed from the cluster", policy, name).WithRemedy("take it out of `candidates`")
	}
	refusal := api.Errorf(api.CodeInvalid, "policy %s: candidate %s is not a node of this cluster", policy, name)
	if nearest, ok := api.NearestName(name, runners); ok {
		return refusal.WithRemedy("did you mean %s?", nearest)
	}
	return refusal.WithRemedy("list them with `incumbent nodes`")
}

// finishDrafts does the checks that depend on the records, and fills in the secrets' versions.
func finishDrafts(tx *records.Tx, saved *published, drafts []*draft) ([]plan.Spec, error) {
	names := map[string]bool{}
	for name, m := range saved.manifests {
		if !m.Deleted {
			names[name] = true
		}
	}
	for _, d := range drafts {
		names[d.Policy.Name] = true
	}
	if len(names) > maxPolicies {
		return nil, api.Errorf(api.CodeConflict, "the cluster would have %d policies, and the limit is %d", len(names), maxPolicies)
	}
	var specs []plan.Spec
	for _, d := range drafts {
		if err := d.nameSecrets(tx); err != nil {
			return nil, err
		}
		d.nameFiles(tx)
		if err := checkFloating(&d.Policy, saved.roster.Members); err != nil {
			return nil, err
		}
		if err := checkOwnPorts(&d.Policy, saved.roster.Members); err != nil {
			return nil, err
		}
		specs = append(specs, d.Spec)
	}
	return specs, checkRoomForFiles(tx, drafts)
}

func (d *draft) nameSecrets(tx *records.Tx) error {
	names := slices.Sorted(maps.Values(d.Policy.Secrets))
	if r := d.Policy.Registry; r != nil {
		names = append(names, r.PasswordSecret)
	}
	d.SecretVersions = nil
	for _, name := range names {
		var record secretRecord
		if !tx.Get(tableSecrets, name, &record) || record.Removed {
			return api.Errorf(api.CodeSecretMissing, "policy %s names secret %s, which is not set", d.Policy.Name, name).
				WithRemedy("run `incumbent secret set %s` first", name)
		}
		if d.SecretVersions == nil {
			d.SecretVersions = map[string]uint64{}
		}
		d.SecretVersions[name] = record.Version
	}
	return nil
}

// checkFloating refuses a node's own address, whose traffic the holder would take.
func checkFloating(p *api.Policy, members []cluster.Member) error {
	for _, prefix := range p.Addresses() {
		if owner := slices.IndexFunc(members, func(m cluster.Member) bool { return slices.Contains(m.Addresses, prefix.Addr().String()) }); owner >= 0 {
			return api.Errorf(api.CodeConflict, "policy %s: %s is the address of node %s", p.Name, prefix.Addr(), members[owner].Name).
				WithRemedy("choose a free address of that network")
		}
	}
	return nil
}

// checkOwnPorts refuses a route on a port that an ingress's own daemon has.
func checkOwnPorts(p *api.Policy, members []cluster.Member) error {
	for _, r := range p.Routes {
		for _, m := range members {
			if !m.Has(api.RoleIngress) || !r.On(m.Name) {
				continue
			}
			for _, own := range m.Listeners() {
				if r.Collides(api.Route{Protocol: own.Protocol, Listen: own.Listen}) {
					return api.Errorf(api.CodeConflict, "policy %s: ingress %s cannot listen on %s, since its daemon has that port", p.Name, m.Name, r.Listen).
						WithRemedy("choose another `listen`, or change `%s` in that node's config", own.Setting)
				}
			}
		}
	}
	return nil
}

func (d *draft) warn(code api.Code, message string, nodes []string) {
	d.warnings = append(d.warnings, api.Reason{Code: code, Message: message, NodeIDs: nodes, RelayIDs: []string{}})
}
