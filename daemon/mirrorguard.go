package daemon

import (
	"context"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/host/mirrorguard"
	"github.com/incumbent-ha/incumbent/daemon/volume/drbd"
)

// guardRetry follows a failure to start the guard, and a look at a host that is not yet fit.
const guardRetry = 5 * time.Second

// startMirrorGuard starts it once the node is a candidate for a mirror that the host could keep.
func (n *node) startMirrorGuard(ctx context.Context) {
	d := n.daemon
	for {
		snapshot := n.docs.Snapshot()
		var again <-chan time.Time
		if len(n.mirrorsOf(n.ID())) > 0 {
			if again = time.After(guardRetry); drbd.Unfit(ctx) == "" {
				err := mirrorguard.Start(ctx, d.mirrorDirs().Data,
					"-guard-mirrors", "-config", d.ConfigPath, "-state-dir", d.StateDir, "-run-dir", d.Paths.Run, "-pin-dir", d.Paths.Pins)
				n.problems.set(api.CodeMirrorFailed, wrap(mirrorguard.Unit+" does not start, so a frozen mirror could hold up a shutdown", err))
				if err == nil {
					return
				}
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-again:
		case <-snapshot.Replaced():
		}
	}
}
