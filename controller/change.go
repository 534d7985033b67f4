package controller

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

// txn is one change: the records, and the documents that will be published
// once they are saved.
type txn struct {
	*records.Tx
	now  plan.Now
	next published
	// resigned is true once next differs from what is published.
	resigned bool
	// planner knows the nodes' releases. While changingReleases, no settings are encrypted.
	planner          *plan.Planner
	changingReleases bool
	// caller made the call that this change answers, and remover the removal that it ends.
	caller, remover string
}

// change is the only way in which anything changes. It runs edit, steps the
// planner, saves both in one transaction and only then publishes. An edit that
// refuses, with an *api.Error, must not have changed the planner.
func (c *Controller) change(edit func(*txn) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.ready(); err != nil {
		return err
	}
	t := &txn{now: c.now(), next: *c.saved, planner: c.planner}
	refused := false
	err := c.db.Update(func(tx *records.Tx) error {
		t.Tx = tx
		c.decideEncrypting(t)
		if err := edit(t); err != nil {
			refused = api.CodeOf(err) != ""
			return err
		}
		return c.step(t)
	})
	if err != nil {
		if refused {
			return err
		}
		// The planner is now ahead of the disk.
		c.planner = nil
		if p, ok := errors.AsType[*records.Panic](err); ok {
			c.opts.Log.Error("the controller starts again from its records", "panic", p.Cause, "stack", string(p.Stack))
		}
		return fmt.Errorf("save the controller's records: %w", err)
	}
	if t.resigned {
		c.publish(t.next)
	}
	if t.Changed(tableSecrets) {
		c.eraseReplaced()
	}
	if t.Written() {
		loops.Poke(c.eventsStored)
	}
	return nil
}

// withPlanner is for reading from the planner and telling it news, which saves nothing.
func (c *Controller) withPlanner(use func(*plan.Planner) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.ready(); err != nil {
		return err
	}
	return use(c.planner)
}

func (c *Controller) ready() error {
	if err := c.superseded(); err != nil {
		return err
	}
	if c.planner == nil {
		return c.load()
	}
	return nil
}

// load makes the planner and the published documents those on disk.
func (c *Controller) load() error {
	if err := c.db.Sync(); err != nil {
		return fmt.Errorf("save the controller's records: %w", err)
	}
	return c.db.View(func(tx *records.Tx) error {
		saved, err := readPublished(tx)
		if err != nil {
			return err
		}
		if got := saved.signer.Chain.Cluster(); got != c.opts.Identity.Cluster {
			return fmt.Errorf("they are those of cluster %s, and this node is in %s", got, c.opts.Identity.Cluster)
		}
		planner, err := newPlanner(tx, c.settings(), c.now())
		if err != nil {
			return err
		}
		planner.SetRoster(c.now(), *saved.roster)
		c.planner = planner
		c.publish(saved)
		return nil
	})
}

func (c *Controller) settings() plan.Settings {
	return plan.Settings{Settle: time.Duration(c.opts.Config.SettleTime), NoLeases: !c.opts.Config.Leases, Seed: rand.Text()}
}

func newPlanner(tx *records.Tx, settings plan.Settings, now plan.Now) (*plan.Planner, error) {
	stored := map[string][]byte{}
	for key, value := range records.All[json.RawMessage](tx, tablePlan) {
		stored[key] = value
	}
	return plan.New(settings, stored, now)
}

func (c *Controller) step(t *txn) error {
	t.reviewExposure()
	out := c.planner.Step(t.now)
	if err := t.store(out); err != nil {
		return err
	}
	for _, e := range out.Events {
		c.opts.Log.Info(e.Message, "event", e.Type)
	}
	if len(out.Members) > 0 {
		if err := t.editRoster(func(r *cluster.Roster) { t.changeMembers(r, out.Members) }); err != nil {
			return err
		}
	}
	if t.next.roster != c.saved.roster {
		c.planner.SetRoster(t.now, *t.next.roster)
		loops.Poke(c.stepNow)
	}
	if len(out.Manifests) > 0 {
		c.putHoldersFirst(t, out.Manifests)
	}
	if t.Written() {
		t.pruneSecrets(c.planner.SecretsInUse())
	}
	return nil
}

// store saves what the planner decided, apart from changes of members.
func (t *txn) store(out plan.Output) error {
	for key, value := range out.Records {
		if value == nil {
			t.Delete(tablePlan, key)
		} else {
			t.Put(tablePlan, key, json.RawMessage(value))
		}
	}
	for _, e := range out.Events {
		t.record(e)
	}
	for _, e := range out.Amended {
		t.amend(e)
	}
	return t.signManifests(out.Manifests)
}

func (t *txn) signManifests(manifests []cluster.Manifest) error {
	if len(manifests) == 0 {
		return nil
	}
	t.next.manifests, t.resigned = maps.Clone(t.next.manifests), true
	for i := range manifests {
		doc, err := t.signManifest(manifests[i])
		if err != nil {
			return err
		}
		// Decoding it again shares no memory with the planner, and proves that nodes can read it.
		m, err := openWhole(t.next.signer, doc)
		if err != nil {
			return err
		}
		if m.Deleted {
			// Unlike a Put, this has the file's old pages erased, and the settings with them.
			t.Delete(tableManifests, m.Policy.Name)
		}
		t.Put(tableManifests, m.Policy.Name, doc)
		t.next.manifests[m.Policy.Name] = signedManifest{Manifest: m, doc: doc}
	}
	return nil
}

// editRoster signs the next revision of the roster.
func (t *txn) editRoster(edit func(*cluster.Roster)) error {
	roster := *t.next.roster
	roster.Members = slices.Clone(roster.Members)
	edit(&roster)
	roster.Revision++
	roster.Controllers, roster.APITokens = nil, apiTokens(t.Tx)
	for _, m := range roster.Members {
		if m.Has(api.RoleController) {
			roster.Controllers = m.ControlAddresses()
		}
	}
	doc, err := t.next.signer.SignRoster(&roster)
	if err != nil {
		return err
	}
	t.Put(tableMeta, keyRoster, doc)
	t.next.roster, t.next.rosterDoc, t.resigned = &roster, doc, true
	return nil
}

func (t *txn) changeMembers(r *cluster.Roster, changes []plan.MemberChange) {
	for _, change := range changes {
		i := memberIndex(r, change.ID)
		switch {
		case i < 0:
		case change.Removed:
			t.Put(tableRemoved, removedKey(r.Members[i].TLSKey), r.Members[i].Name)
			t.record(api.Event{Type: api.EventNodeRemoved, NodeID: r.Members[i].Name, Message: "node " + r.Members[i].Name + " was removed"})
			r.Members = slices.Delete(r.Members, i, i+1)
		default:
			r.Members[i].Drained = change.Drained
		}
	}
}

func memberIndex(r *cluster.Roster, id lease.NodeID) int {
	return slices.IndexFunc(r.Members, func(m cluster.Member) bool { return m.ID == id })
}
