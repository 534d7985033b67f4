package controller

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/history"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// This file keeps each policy's history in the records. It follows the planner's steps, so whatever changes a policy is in it.

// maxFormer bounds the stored contents of all policies' earlier versions, since a backup has them all.
const maxFormer = 16 << 20

// maxFormerOnFullDisk bounds one version that is stored in a full disk's reserve, which operations need in order to end.
const maxFormerOnFullDisk = 16 << 10

func versionKey(policy string, number uint64) string { return fmt.Sprintf("%s/%d", policy, number) }

func specContent(s plan.Spec) history.Content {
	return history.Content{Policy: s.Policy, Pins: s.Pins, Meant: s.Meant, SecretVersions: s.SecretVersions}
}

// inForce is the content of a policy's published manifest, with no files.
func (p *published) inForce(policy string) (history.Content, bool) {
	m, known := p.manifests[policy]
	if !known || m.Deleted {
		return history.Content{}, false
	}
	return history.Content{Policy: m.Policy, Pins: m.Pins, Meant: m.Meant, SecretVersions: m.SecretVersions}, true
}

// withFiles adds the carried files. They are missing after a restore, until a candidate has sent them back.
func withFiles(tx *records.Tx, c history.Content) (_ history.Content, whole bool) {
	name := cluster.CarriedSecret(c.Policy.Name)
	version, carries := c.SecretVersions[name]
	if !carries {
		return c, true
	}
	value, _ := secretValue(tx, cluster.SecretRef{Name: name, Version: version})
	var err error
	c.Files, err = cluster.UnpackCarried(value, &c.Policy)
	return c, err == nil
}

// secretsOf are the values of the secrets that the contents name, as far as the records have them.
func secretsOf(tx *records.Tx, contents ...history.Content) (values []string) {
	for _, c := range contents {
		for name, version := range c.SecretVersions {
			if value, kept := secretValue(tx, cluster.SecretRef{Name: name, Version: version}); kept && !cluster.IsCarriedSecret(name) {
				values = append(values, string(value))
			}
		}
	}
	return values
}

// followed is a policy's log once it has followed a step. With no events, that only adds what an earlier release left out.
type followed struct {
	history.Log
	stored   history.Log
	standing plan.Standing
	// left is the version that has just left force, or 0, and before is its content.
	left   uint64
	before history.Content
}

func followStep(tx *records.Tx, p *plan.Planner, saved *published, policy string, step history.Step) (f followed, err error) {
	if f.standing, err = p.Standing(policy); err != nil {
		return f, err
	}
	tx.Get(tableHistory, policy, &f.stored)
	if f.stored.Format > history.Format {
		return f, cluster.CheckVersion("history of "+policy, f.stored.Format, history.Format)
	}
	applied := specContent(f.standing.Applied)
	if before, existed := saved.inForce(policy); existed {
		f.before, step.Before = before, before.Digest()
	}
	if s := f.standing.InForce; s != nil {
		step.InForce = specContent(*s).Digest()
	}
	step.Applied, step.Proven, step.Operation, step.Active = applied.Digest(), f.standing.Proven, f.standing.Operation, f.standing.Active
	step.MayFallBack = f.standing.MayFallBack
	step.Changes = func() []api.Change {
		before, _ := withFiles(tx, f.before)
		after, _ := withFiles(tx, applied)
		return history.Diff(before, after, nil)
	}
	f.Log = f.stored
	f.left = f.Follow(step)
	return f, nil
}

// keepHistory follows one step. Saved is what was published before it.
func (t *txn) keepHistory(saved *published, out plan.Output) {
	for name, m := range t.next.manifests {
		// Every tombstone is looked at, since a release that keeps no history may have made it.
		if m.Deleted && t.Get(tableHistory, name, new(json.RawMessage)) && !t.isCreating(name) {
			t.eraseHistory(name)
		}
	}
	events := map[string][]api.Event{}
	for _, e := range out.Events {
		events[e.Policy] = append(events[e.Policy], e)
	}
	grown := false
	for _, name := range out.Policies() {
		step := history.Step{Events: events[name], At: t.now.Wall, Caller: t.caller, Restores: t.restores[name]}
		f, err := followStep(t.Tx, t.planner, saved, name, step)
		if err != nil || (f.left == 0 && reflect.DeepEqual(f.Log, f.stored)) {
			continue // It is deleted, or its history is a later release's.
		}
		if f.left != 0 {
			t.keepFormer(name, &f)
			grown = true
		}
		for _, e := range f.Trim() {
			t.Delete(tableVersions, versionKey(name, e.Number))
		}
		t.eraseExposing(name, &f)
		t.Put(tableHistory, name, f.Log)
	}
	if grown {
		t.boundHistory(maxFormer)
	}
}

// keepFormer stores the version that has just left force, unless its files are missing or there is no room.
func (t *txn) keepFormer(policy string, f *followed) {
	content, whole := withFiles(t.Tx, f.before)
	text, err := json.Marshal(content.WithoutSecrets())
	fits := !t.diskFull || len(text) <= maxFormerOnFullDisk
	if whole && fits && t.OK(tableVersions, policy, err) {
		t.Put(tableVersions, versionKey(policy, f.left), json.RawMessage(text))
		f.Entry(f.left).Size = len(text)
	}
}

// isCreating reports whether a deleted policy's name has been applied again.
func (t *txn) isCreating(name string) bool {
	_, exists := t.planner.Spec(name)
	return exists
}

func (t *txn) eraseHistory(policy string) {
	var log history.Log
	t.Get(tableHistory, policy, &log)
	for _, e := range log.Entries {
		t.Delete(tableVersions, versionKey(policy, e.Number))
	}
	t.Delete(tableHistory, policy)
}

// eraseExposing erases the versions that had in clear what is now a secret. They would outlive its removal.
func (t *txn) eraseExposing(policy string, f *followed) {
	if !f.Settled {
		return // The version with the secret may yet be undone.
	}
	now, _ := withFiles(t.Tx, specContent(f.standing.Applied))
	secrets := append(secretsOf(t.Tx, now), now.FileSecrets()...)
	for i := range f.Entries {
		e := &f.Entries[i]
		var then history.Content
		if len(secrets) > 0 && !f.Live(e.Number) && t.Get(tableVersions, versionKey(policy, e.Number), &then) && then.Exposes(secrets, now) {
			t.Delete(tableVersions, versionKey(policy, e.Number))
			e.Size, e.Digest = 0, ""
		}
	}
}

// boundHistory erases contents until the rest fit: first those that are furthest back in their policy's history, and of those the largest.
func (t *txn) boundHistory(limit int) {
	type stored struct {
		policy string
		*history.Entry
		age uint64
	}
	logs, total := maps.Collect(records.All[*history.Log](t.Tx, tableHistory)), 0
	var all []stored
	for policy, log := range logs {
		for i, e := range log.Entries {
			if total += e.Size; e.Size > 0 && log.Format == history.Format {
				all = append(all, stored{policy, &log.Entries[i], log.Latest() - e.Number})
			}
		}
	}
	slices.SortFunc(all, func(a, b stored) int {
		return cmp.Or(cmp.Compare(b.age, a.age), b.Size-a.Size, cmp.Compare(a.policy, b.policy))
	})
	for _, s := range all {
		if total <= limit {
			return
		}
		total, s.Size = total-s.Size, 0
		t.Delete(tableVersions, versionKey(s.policy, s.Number))
		t.Put(tableHistory, s.policy, logs[s.policy])
	}
}
