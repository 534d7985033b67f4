package controller

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// txn is one change: the records, and the documents that will be published
// once they are saved.
type txn struct {
	*records.Tx
	now  plan.Now
	next published
	// mustPublish is true once there is something new for a node that waits: a document in next, or a secret.
	mustPublish bool
	planner     *plan.Planner
	// changingReleases keeps settings from being encrypted.
	changingReleases bool
	// rolling is true while an upgrade is under way.
	rolling bool
	// diskFull is true while the records grow into their reserve.
	diskFull bool
	// last, if set, runs after the planner's step, if anything was written.
	last func()
	// caller made the call that this change answers, and remover the removal that it ends.
	caller, remover string
	// restores has, by policy, the version that this change rolls back to.
	restores map[string]uint64
}

// savePlan saves what the planner decided, apart from changes of members.
func (t *txn) savePlan(out plan.Output) {
	for key, value := range out.Records {
		if value == nil {
			t.Drop(tablePlan, key)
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
	t.signManifests(out.Manifests)
}

func (t *txn) signManifests(manifests []cluster.Manifest) {
	if len(manifests) == 0 {
		return
	}
	t.next.manifests, t.mustPublish = maps.Clone(t.next.manifests), true
	for i := range manifests {
		m, err := t.signManifest(manifests[i])
		if !t.OK(tableManifests, manifests[i].Policy.Name, err) {
			return
		}
		if m.Deleted {
			// Unlike a Put, this has the file's old pages erased, and the settings with them.
			t.Delete(tableManifests, m.Policy.Name)
		}
		t.Put(tableManifests, m.Policy.Name, m.doc)
		t.next.manifests[m.Policy.Name] = m
	}
}

// editRoster signs the next revision of the roster, which has the API tokens of the records.
func (t *txn) editRoster(edit func(*cluster.Roster)) {
	roster := *t.next.roster
	roster.Members = slices.Clone(roster.Members)
	edit(&roster)
	roster.Revision++
	roster.Controllers, roster.APITokens = nil, rosterTokens(t.Tx)
	for _, m := range roster.ControllerNodes() {
		roster.Controllers = append(roster.Controllers, m.ControlAddresses()...)
	}
	if doc, err := t.next.signer.SignRoster(&roster); t.OK(tableMeta, keyRoster, err) {
		t.Put(tableMeta, keyRoster, doc)
		t.next.roster, t.next.rosterDoc, t.mustPublish = &roster, doc, true
	}
}

func (t *txn) changeMembers(r *cluster.Roster, changes []plan.MemberChange) {
	for _, change := range changes {
		i := memberIndex(r, change.ID)
		switch {
		case i < 0:
		case change.Removed:
			t.Put(tableRemoved, removedKey(r.Members[i].TLSKey), r.Members[i].Name)
			t.record(api.Event{Type: api.EventNodeRemoved, NodeID: r.Members[i].Name, Message: "node " + r.Members[i].Name + " was removed"})
			r.Remove(r.Members[i])
		default:
			r.Members[i].Drained = change.Drained
		}
	}
}

func memberIndex(r *cluster.Roster, id lease.NodeID) int {
	return slices.IndexFunc(r.Members, func(m cluster.Member) bool { return m.ID == id })
}
