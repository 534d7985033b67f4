package daemon

import (
	"context"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/lease"
)

// Output fetches a page of what a policy's copies wrote on a member.
func (c *Calls) Output(ctx context.Context, from lease.NodeID, policy string, q output.Query) (output.Page, error) {
	page, err := ask[output.Page](ctx, c, from, callOutput, question{Name: policy, Output: q})
	if isUnknownCall(err) {
		err = api.Errorf(api.CodeDaemonOutdated, "it runs an earlier release, which gives only its last lines").WithRemedy("finish the upgrade")
	}
	return page, err
}
