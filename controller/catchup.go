package controller

import (
	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// superseded stops a controller whose node has heard of a successor, so that
// the old host can come back after a restore and do no harm.
func (c *Controller) superseded() error {
	local := c.opts.Docs()
	if self, _ := local.Roster.ByID(c.opts.Identity.ID()); local.Roster.Revision > c.saved.roster.Revision && !self.Has(api.RoleController) {
		refusal := api.Errorf(api.CodeNotController, "the controller has been restored on another host")
		for _, m := range local.Roster.Members {
			if m.Has(api.RoleController) {
				return refusal.WithRemedy("run the command on %s", m.Name)
			}
		}
		return refusal
	}
	if local.Chain.Epoch() > c.saved.signer.Chain.Epoch() {
		return api.Errorf(api.CodeBackupStale, "the cluster has a newer signing key than the controller's records").
			WithRemedy("restore a backup that was taken after the rotation")
	}
	return nil
}

// catchUp takes in what the controller's own node has from its peers and the
// records lack. That happens after a restore, and when the records were put
// back from a copy of the disk.
func (c *Controller) catchUp(t *txn) error {
	local := c.opts.Docs()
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
	if local.Roster.Revision > t.next.roster.Revision || len(newer) > 0 && !t.Get(tableMeta, keyRestored, new(bool)) {
		c.opts.Log.Warn("the cluster is ahead of the controller's records, so it catches up before it signs a manifest")
		if local.Roster.Revision > t.next.roster.Revision {
			t.next.roster = local.Roster
			t.takeAPITokens(local.Roster)
		}
		if err := t.editRoster(func(r *cluster.Roster) { r.Revision += rosterLeap }); err != nil {
			return err
		}
		t.markRestored(t.next.roster.Revision)
		c.planner.SetRoster(t.now, *t.next.roster)
		c.planner.Restored(t.now)
	}
	for i := range newer {
		t.noteSecrets(&newer[i])
		c.planner.Adopt(t.now, newer[i])
	}
	return t.signManifests(newer)
}
