package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/history"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// This file prints a policy's versions, and applies one again.

// readHistory lets no change come between the planner, the documents and the records.
func (a *applier) readHistory(policy string, read func(*records.Tx, *followed) error) error {
	return a.store.withPlanner(func(p *plan.Planner) error {
		var refusal error
		err := a.store.view(func(tx *records.Tx) {
			saved := a.store.current()
			f, err := followStep(tx, p, saved, policy, history.Step{})
			if refusal = err; err == nil {
				refusal = read(tx, &f)
			} else if m, known := saved.manifests[policy]; known && m.Deleted && api.CodeOf(err) == api.CodeNotFound {
				refusal = api.Errorf(api.CodeNotFound, "policy %s was deleted, and its settings and history were erased with it", policy).
					WithRemedy("apply its file again, or one that `incumbent get` printed")
			}
		})
		return cmp.Or(err, refusal)
	})
}

// History lists a policy's versions.
func (a *applier) History(_ context.Context, policy string) (versions []api.PolicyVersion, err error) {
	err = a.readHistory(policy, func(_ *records.Tx, f *followed) error {
		versions = f.Versions()
		return nil
	})
	return versions, err
}

// content is a version with the values that its Compose secrets have now. Gone names those that have none.
func (f *followed) content(tx *records.Tx, number uint64) (c history.Content, gone []string, err error) {
	now, whole := withFiles(tx, specContent(f.standing.Applied))
	policy := now.Policy.Name
	switch {
	case f.Entry(number) == nil:
		return c, nil, api.Errorf(api.CodeNotFound, "the history of %s has no version %d", policy, number).WithRemedy("see `incumbent history %s`", policy)
	case number == f.Applied:
		c = now
	case number == f.InForce:
		c, whole = withFiles(tx, specContent(*f.standing.InForce))
	case tx.Get(tableVersions, versionKey(policy, number), &c):
		c, gone = c.WithSecretsOf(now)
		return c, gone, nil
	default:
		return c, nil, api.Errorf(api.CodeNotFound, "version %d of %s is not kept: it never took force, had in clear what is now a secret, or made room for later ones", number, policy).
			WithRemedy("`incumbent history %s` shows which are", policy)
	}
	if !whole {
		err = api.Errorf(api.CodeSecretMissing, "the carried files of %s are newer than the backup that was restored", policy).
			WithRemedy("bring one of its candidates back, or apply its own files again")
	}
	return c, nil, err
}

// PolicyFile returns a version or, with 0, what was last applied.
func (a *applier) PolicyFile(_ context.Context, policy string, version uint64) (file api.PolicyFile, err error) {
	err = a.readHistory(policy, func(tx *records.Tx, f *followed) error {
		c, gone, err := f.content(tx, cmp.Or(version, f.Applied))
		if err != nil {
			return err
		}
		file = api.PolicyFile{Policy: c.Policy, Pins: map[string]api.Pin{}, Files: encryptFiles(a.store.current().signer, c.Files, gone)}
		for image, pin := range c.Pins {
			file.Pins[image] = api.Pin{Digest: pin.Digest, ID: pin.ID, NameSum: api.NameSum(image)}
		}
		return nil
	})
	return file, err
}

// rollback is an apply of an earlier version.
type rollback struct {
	plan.Rollback
	policy string
	to     uint64
	// latest is the last version as to was chosen.
	latest uint64
}

// RollBack applies an earlier version, with its own images and files and the secrets' present values.
func (a *applier) RollBack(ctx context.Context, policy string, req api.RollbackRequest) (api.RollbackResult, error) {
	var result api.RollbackResult
	if a.store.recall(ctx, &result) {
		return result, nil
	}
	back := &rollback{Rollback: plan.Rollback{AcceptNewerData: req.AcceptNewerData}, policy: policy, to: req.To}
	var then history.Content
	var notes, gone []string
	a.store.awaitReports(ctx)
	err := a.readHistory(policy, func(tx *records.Tx, f *followed) (err error) {
		if back.latest = f.Latest(); back.to == 0 {
			if back.to, err = f.Undo(policy); err != nil {
				return err
			}
		}
		if then, gone, err = f.content(tx, back.to); err == nil {
			notes = keepPresent(tx, &then, &f.standing.Applied.Policy)
		}
		return err
	})
	if err != nil {
		return result, err
	}
	if len(gone) > 0 {
		return result, back.refusal(api.Errorf(api.CodeSecretMissing, "the value of its Compose secret %s was erased when the policy stopped using it", strings.Join(gone, ", ")))
	}
	drafts, err := newDrafts([]api.Policy{then.Policy})
	if err == nil {
		drafts[0].given = then
		err = attachFiles(drafts, map[string]api.Carried{policy: then.Files})
	}
	if err == nil {
		err = a.apply(ctx, drafts, req.DryRun, back, &result, func(results []api.ApplyResult) {
			result = api.RollbackResult{ApplyResult: results[0], To: back.to}
			result.Notes = append(result.Notes, notes...)
		})
	}
	if err != nil {
		return api.RollbackResult{}, back.refusal(err)
	}
	return result, nil
}

// keepPresent says what a rollback cannot take back, and leaves that as it is.
func keepPresent(tx *records.Tx, then *history.Content, now *api.Policy) (notes []string) {
	if v := then.Policy.Volume; v.Mirrored() && now.Volume.Mirrored() && v.Size < now.Volume.Size {
		then.Policy.Volume = new(*v)
		then.Policy.Volume.Size = now.Volume.Size
		notes = append(notes, fmt.Sprintf("the mirror keeps its size of %s, since it cannot shrink", now.Volume.Size))
	}
	for name, version := range then.SecretVersions {
		var record secretRecord
		if tx.Get(tableSecrets, name, &record) && !record.Removed && record.Version != version {
			notes = append(notes, fmt.Sprintf("the secret %s has been set since, and keeps its present value", name))
		}
	}
	for _, f := range then.Files {
		if f.Secret != "" {
			notes = append(notes, fmt.Sprintf("the Compose secret %s keeps its present value", f.Secret))
		}
	}
	slices.Sort(notes)
	return slices.Compact(notes)
}

// begin refuses a rollback whose version was chosen before a change that its caller has not seen.
func (r *rollback) begin(t *txn, saved *published) error {
	f, err := followStep(t.Tx, t.planner, saved, r.policy, history.Step{})
	if err != nil {
		return err
	}
	if f.Latest() != r.latest {
		return api.Errorf(api.CodeConflict, "it was changed meanwhile").WithRemedy("see `incumbent history %s`", r.policy)
	}
	t.restores = map[string]uint64{r.policy: r.to}
	return nil
}

// refusal names the version, and the way round a check whose remedy is an edit.
func (r *rollback) refusal(err error) error {
	e, is := errors.AsType[*api.Error](err)
	if !is {
		return err
	}
	remedies := slices.DeleteFunc([]string{e.Remedy}, func(s string) bool { return s == "" })
	if slices.Contains([]api.Code{api.CodeDataLeftBehind, api.CodeLocalData, api.CodeInvalid, api.CodeSecretMissing}, e.Code) {
		remedies = append(remedies, fmt.Sprintf("`incumbent get %s --version %d` prints that version, to edit and apply", r.policy, r.to))
	} else if e.Code == api.CodeOutcomeUnknown || e.Code == api.CodeNoLeader {
		return err
	}
	return &api.Error{Code: e.Code, Message: fmt.Sprintf("%s cannot go back to version %d: %s", r.policy, r.to, e.Message), Remedy: strings.Join(remedies, "\n")}
}

// changesOf compares a spec that the planner has placed with what it replaces.
func changesOf(tx *records.Tx, previous *plan.Spec, placed plan.Spec, files api.Carried) []api.Change {
	var before history.Content
	if previous != nil {
		before, _ = withFiles(tx, specContent(*previous))
	}
	after := specContent(placed)
	after.Files = files
	return history.Diff(before, after, secretsOf(tx, before, after))
}

// attachPins gives each draft the pins that came for it.
func attachPins(drafts []*draft, pins map[string]map[string]api.Pin) error {
	for _, d := range drafts {
		if err := api.CheckPins(pins[d.Policy.Name]); err != nil {
			return api.Errorf(api.CodeInvalid, "policy %s: %v", d.Policy.Name, err)
		}
		d.given.Pins = map[string]cluster.Pin{}
		for image, pin := range pins[d.Policy.Name] {
			if pin.IsFor(image) {
				d.given.Pins[image] = cluster.Pin{Digest: pin.Digest, ID: pin.ID}
			}
		}
	}
	return nil
}
