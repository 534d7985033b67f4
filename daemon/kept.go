package daemon

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/workload/containers"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// keepTimeout bounds a call to the runtime, and the wait before a failure is tried again.
const keepTimeout = 10 * time.Second

// followData notes whose data the node has. It goes by the manifests and not
// by the placements, since a copy that runs through an upgrade is never prepared.
func (n *node) followData(ctx context.Context, host *containers.Host) {
	for failing := false; ; {
		snapshot := n.docs.Snapshot()
		var own []*cluster.Manifest
		for _, m := range snapshot.Manifests {
			if !m.Deleted && slices.Contains(m.Lease.Candidates, n.self.Node) {
				own = append(own, m)
			}
		}
		err := host.Kept().Note(own...)
		holding, cancel := context.WithTimeout(ctx, keepTimeout)
		for _, m := range own {
			err = errors.Join(err, host.HoldAdopted(holding, m))
		}
		cancel()
		var again <-chan time.Time
		if err != nil {
			if again = time.After(keepTimeout); !failing && ctx.Err() == nil {
				n.log.Warn("cannot look after the policies' volumes", "error", err)
			}
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-again:
		case <-snapshot.Replaced():
		}
	}
}

func (n *node) removeVolume(ctx context.Context, name string) error {
	err := n.runner.containers.Kept().Remove(ctx, name, func() []*cluster.Manifest {
		_, manifests := n.Documents()
		return manifests
	})
	if err == nil {
		n.log.Info("removed a volume, as the controller asked", "volume", name)
	}
	return err
}
