package controller

import (
	"cmp"
	"context"

	"github.com/incumbent-ha/incumbent/api"
)

// Amend applies a policy again with another witness or partition mode. Its
// images stay pinned as they are, so no copy restarts.
func (c *Controller) Amend(ctx context.Context, policy string, req api.Amendment) (result api.ApplyResult, err error) {
	c.awaitReports(ctx)
	err = c.changeFor(ctx, func(t *txn) error {
		spec, ok := c.planner.Spec(policy)
		m, signed := c.saved.manifests[policy]
		switch {
		case !ok || !signed || m.Deleted:
			return api.NoSuchPolicy(policy, nil)
		case m.Notes.Reason != nil && m.Notes.Reason.Code == api.CodeDisabled:
			// An apply would enable it.
			return api.Errorf(api.CodeConflict, "%s is disabled", policy).WithRemedy("run `incumbent start %s` first", policy)
		}
		p := spec.Policy
		p.Witness, p.PartitionMode = cmp.Or(req.Witness, p.Witness), cmp.Or(req.PartitionMode, p.PartitionMode)
		// The automatic failover that `available` brings by default must not outlive it.
		if p = p.WithDefaults(); p.PartitionMode == api.PartitionStrict && spec.Policy.PartitionMode != api.PartitionStrict {
			p.LegacyFailover = api.LegacyManual
		}
		spec.Policy = p
		result, err = c.planner.Amend(t.now, spec)
		return err
	})
	return result, err
}
