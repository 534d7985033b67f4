package controller

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
)

// rosterLeap puts a restored controller's roster above any that its predecessor
// signed and no node that answers has seen.
const rosterLeap = 1000

// Restore makes a controller's records from a backup, and returns the documents
// for its node. It only reads from other nodes: they hear of their new
// controller once that runs.
func Restore(ctx context.Context, r cluster.Revival) (cluster.Bundle, api.RestoreResponse, error) {
	return revive(ctx, r, nil)
}

// revive is a rebuild if it is given that one's check.
func revive(ctx context.Context, r cluster.Revival, rebuild func(*gathering) error) (first cluster.Bundle, resp api.RestoreResponse, err error) {
	backup, err := records.ParseBackup(r.Backup)
	if err != nil {
		return first, resp, err
	}
	g, err := newGathering(backup)
	if err != nil {
		return first, resp, err
	}
	from := "a backup of " + backup.TakenAt.Format(time.RFC3339)
	if rebuild != nil {
		if from, err = "its own records", cmp.Or(g.merge(r.Local()), rebuild(g)); err != nil {
			return first, resp, err
		}
	}
	if err := g.run(ctx, r); err != nil {
		return first, resp, err
	}
	resp.TakenAt, resp.Warnings = backup.TakenAt, g.warnings(r)
	err = records.Create(r.Dir, func(tx *records.Tx) error {
		backup.Fill(tx)
		saved, err := readPublished(tx)
		if err != nil {
			return records.Damaged(err.Error())
		}
		t := &txn{Tx: tx, now: plan.Now{Wall: time.Now().UTC()}, next: saved, caller: api.RootOn(r.Self.Name)}
		if g.roster.Revision > saved.roster.Revision {
			t.takeAPITokens(g.roster)
		}
		if err := t.takeOver(g.roster, r.Self, r.Gone, from); err != nil {
			return err
		}
		if rebuild != nil {
			t.Put(tableMeta, keyRotationDue, true)
		}
		if to, err := url.Parse(webhookTarget(tx).URL); err == nil && to.Host != "" && rebuild == nil {
			resp.Warnings = append(resp.Warnings, api.Reason{Code: api.CodeBackupStale, NodeIDs: []string{}, RelayIDs: []string{}, Message: "events go to the webhook at " +
				to.Hostname() + " that the backup has; if you have replaced or removed it since, do that again"})
		}
		first = t.next.firstDocuments()
		for _, m := range g.manifests {
			first.Manifests = append(first.Manifests, m.doc)
			t.noteSecrets(m.Manifest)
			if !m.Deleted {
				resp.Policies++
			}
		}
		resp.Warnings = append(resp.Warnings, missingSecrets(tx, g.manifests)...)
		return nil
	})
	return first, resp, err
}

// missingSecrets tells of each policy that uses values which were set after the backup.
func missingSecrets(tx *records.Tx, manifests map[string]signedManifest) (warnings []api.Reason) {
	for _, policy := range slices.Sorted(maps.Keys(manifests)) {
		m := manifests[policy]
		for _, name := range slices.Sorted(maps.Keys(m.SecretVersions)) {
			if _, kept := secretValue(tx, cluster.SecretRef{Name: name, Version: m.SecretVersions[name]}); kept || m.Deleted {
				continue
			}
			what, remedy := "the value of secret "+name, "if `incumbent secret list` still shows it as missing, run `incumbent secret set "+name+"`"
			if cluster.IsCarriedSecret(name) {
				what, remedy = "the files", "if none is left, apply the policy again"
			}
			message := fmt.Sprintf("the backup lacks %s that %s uses now, which the controller takes back from a candidate; %s", what, policy, remedy)
			warnings = append(warnings, api.Reason{Code: api.CodeSecretMissing, Message: message, NodeIDs: []string{}, RelayIDs: []string{}})
		}
	}
	return warnings
}

// takeOver makes self the only controller of the newest roster. An old controller
// stays a member, since it may be a voter, unless self has taken its name.
func (t *txn) takeOver(newest *cluster.Roster, self cluster.Member, gone []string, from string) error {
	planner, err := newPlanner(t.Tx, plan.Settings{}, t.now)
	if err != nil {
		return err
	}
	// It comes to know by name the nodes that joined after the backup and leave now.
	planner.SetRoster(t.now, *newest)
	t.remover = t.caller
	roster := &cluster.Roster{Revision: newest.Revision + rosterLeap, Removed: newest.Removed}
	t.markRestored(roster.Revision)
	for _, m := range newest.Members {
		if m.ID == self.ID {
			// The restore grants the controller's roles, and nothing that the host's config asks for.
			self = reported(m, self)
			self.Roles = (config.Config{Roles: append([]api.Role{api.RoleController}, m.Roles...)}).Normalized().Roles
		} else if m.Name == self.Name || slices.Contains(gone, m.Name) {
			t.record(api.Event{Type: api.EventNodeRemoved, NodeID: m.Name, Message: "node " + m.Name + " was removed by a restore"})
			t.Put(tableRemoved, removedKey(m.TLSKey), m.Name)
			roster.Remove(m)
			continue
		}
		if m.ID != self.ID {
			m.Roles, m.Seat = withoutController(m.Roles), 0
		}
		roster.Members = append(roster.Members, m)
	}
	t.next.roster = roster
	t.Drop(tableMeta, keyLeader)
	// A new seat keeps its log apart from that of any old controller.
	if err := t.admit(t.seatFor(cluster.Member{}, self)); err != nil {
		return err
	}
	t.record(api.Event{Type: api.EventRestored, NodeID: self.Name, Message: "the controller was restored on " + self.Name + " from " + from})
	t.planner = planner
	planner.SetRoster(t.now, *t.next.roster)
	planner.Restored(t.now)
	t.savePlan(planner.Step(t.now))
	return nil
}

// catchUp takes in what the controller's own node has from its peers and the
// records lack. That happens after a restore, and when the records were put
// back from a copy of the disk.
func (t *txn) catchUp(local cluster.Documents, log *slog.Logger) {
	var newer []cluster.Manifest
	for name, m := range local.Manifests {
		if ours, ok := t.next.manifests[name]; ok && m.Revision <= ours.Revision {
			continue
		}
		// One that cannot be read was signed with a retired key, which no node takes any more.
		if whole, err := forPlanner(t.next.signer, *m); err == nil {
			newer = append(newer, whole)
		}
	}
	rosterAhead := local.Roster.Revision > t.next.roster.Revision
	// After a restore, newer manifests are expected. Without one, they show that the records went back in time.
	manifestsAhead := len(newer) > 0 && !wasRestored(t.Tx)
	if rosterAhead || manifestsAhead {
		log.Warn("the cluster is ahead of the controller's records, so it catches up before it signs a manifest")
		if rosterAhead {
			t.next.roster = local.Roster
			t.takeAPITokens(local.Roster)
		}
		t.editRoster(func(r *cluster.Roster) { r.Revision += rosterLeap })
		t.markRestored(t.next.roster.Revision)
		t.planner.SetRoster(t.now, *t.next.roster)
		t.planner.Restored(t.now)
	}
	for i := range newer {
		t.noteSecrets(&newer[i])
		t.planner.Import(t.now, newer[i])
	}
	t.signManifests(newer)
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

func wasRestored(tx *records.Tx) bool { return tx.Get(tableMeta, keyRestored, new(bool)) }
