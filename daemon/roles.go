package daemon

import (
	"context"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/host/enroll"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/internal/release"
)

// restartPause lets the controller's own daemon answer the call that made it a runner.
const restartPause = 500 * time.Millisecond

// has reports whether the roster gives the node a role now.
func (n *node) has(role api.Role) bool {
	self, _ := n.docs.Roster().ByID(n.self.Node)
	return self.Has(role)
}

// followRoles keeps the config, and the parts that were opened at the start, in step with the roster.
func (n *node) followRoles(ctx context.Context, was cluster.Member) {
	host := n.daemon.host
	for revision := uint64(0); ; {
		snapshot := n.docs.Snapshot()
		if is, listed := snapshot.Roster.ByID(n.self.Node); listed && snapshot.Roster.Revision != revision {
			n.daemon.enrolling.Lock()
			if err := host.Follow(was, is); err != nil {
				n.log.Warn("cannot write the node's new settings to its config; they hold all the same", "error", err)
			}
			n.followSeat()
			n.daemon.enrolling.Unlock()
			// A config that is being edited is judged at the next reload.
			if cfg, err := host.Config().Load(); err == nil {
				n.problems.set(api.CodeConfigIgnored, enroll.Ignored(cfg, is))
			}
			if is.Has(api.RoleRunner) && !n.config.Has(api.RoleRunner) {
				n.restartAsRunner(ctx)
				return
			}
			was, revision = is, snapshot.Roster.Revision
		}
		select {
		case <-ctx.Done():
			return
		case <-snapshot.Replaced():
		}
	}
}

// restartAsRunner exits as for an upgrade, and the supervisor starts the daemon
// again. A new release that has not come up yet would be rolled back for it, so that goes first.
func (n *node) restartAsRunner(ctx context.Context) {
	for loops.Sleep(ctx, restartPause) {
		if state, err := release.In(n.daemon.StateDir).Read(); err != nil || !state.Unproven() {
			n.log.Info("the node is now a runner, and its daemon starts again as one")
			n.daemon.exit()
			return
		}
	}
}
