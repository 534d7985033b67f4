package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/cluster"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/controller/records"
)

// rosterLeap puts a restored controller's roster above any that its predecessor
// signed and no node that answers has seen.
const rosterLeap = 1000

// Backup returns every record but the join tokens, which a restore would let work twice.
func (c *Controller) Backup(context.Context) ([]byte, error) {
	backup, err := c.db.Backup(time.Now().UTC(), tableJoinTokens)
	if err != nil {
		return nil, err
	}
	return backup.Encode()
}

// Restore makes a controller's records in dir from a backup, and returns the
// documents for its node. It only reads from other nodes: they hear of their
// new controller once that runs. A host that is a node already passes its own
// documents as local.
func Restore(ctx context.Context, dir string, file []byte, self cluster.Member, local *cluster.Bundle) (first cluster.Bundle, resp api.RestoreResponse, err error) {
	backup, err := records.ParseBackup(file)
	if err != nil {
		return first, resp, err
	}
	s, err := newSurvey(backup)
	if err != nil {
		return first, resp, err
	}
	if local != nil {
		if err := s.merge(*local); err != nil {
			return first, resp, err
		}
	}
	silent, err := s.askMembers(ctx, self)
	if err != nil {
		return first, resp, err
	}
	if err := s.check(self, local != nil, silent); err != nil {
		return first, resp, err
	}
	resp.TakenAt, resp.Warnings = backup.TakenAt, s.warnings(self, silent)
	err = records.Create(dir, func(tx *records.Tx) error {
		backup.Fill(tx)
		saved, err := readPublished(tx)
		if err != nil {
			return records.Damaged(err.Error())
		}
		t := &txn{Tx: tx, now: plan.Now{Wall: time.Now().UTC()}, next: saved}
		if err := t.takeOver(s.roster, self, backup.TakenAt); err != nil {
			return err
		}
		first = t.next.firstDocuments()
		for _, m := range s.manifests {
			first.Manifests = append(first.Manifests, m.doc)
			t.noteSecrets(m.Manifest)
			if !m.Deleted {
				resp.Policies++
			}
		}
		return nil
	})
	return first, resp, err
}

// takeOver makes self the controller of the newest roster. The old controller
// stays a member, since it may be a voter, unless self has taken its name.
func (t *txn) takeOver(newest *cluster.Roster, self cluster.Member, takenAt time.Time) error {
	planner, err := newPlanner(t.Tx, plan.Settings{}, t.now)
	if err != nil {
		return err
	}
	roster := &cluster.Roster{Revision: newest.Revision + rosterLeap}
	for _, m := range newest.Members {
		if m.Name == self.Name && m.ID != self.ID {
			t.Put(tableRemoved, removedKey(m.TLSKey), m.Name)
			continue
		}
		m.Roles = slices.DeleteFunc(slices.Clone(m.Roles), func(r api.Role) bool { return r == api.RoleController })
		roster.Members = append(roster.Members, m)
	}
	t.next.roster = roster
	t.markRestored(roster.Revision)
	if err := t.admit(self); err != nil {
		return err
	}
	t.record(api.Event{Type: api.EventRestored, NodeID: self.Name, Message: fmt.Sprintf(
		"the controller was restored on %s from a backup of %s", self.Name, takenAt.Format(time.RFC3339))})
	t.planner = planner
	planner.SetRoster(t.now, *t.next.roster)
	planner.Restored(t.now)
	return t.store(planner.Step(t.now))
}

// markRestored moves secret versions and event ids past any that were used
// after the records were copied. The roster's revision has leapt, and so tells
// this restore from every other.
func (t *txn) markRestored(rosterRevision uint64) {
	floor := rosterRevision * 1000
	t.Put(tableMeta, keyRestored, true)
	t.Put(tableMeta, keySecretFloor, floor)
	t.Put(tableMeta, keyLastEvent, number(t.Tx, keyLastEvent)+floor)
}
