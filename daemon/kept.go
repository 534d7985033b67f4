package daemon

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/volume/drbd"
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

// kept lists the node's data of a policy, or with "" of all.
func (n *node) kept(ctx context.Context, policy string, sized bool) ([]api.KeptData, error) {
	volumes, err := n.runner.containers.Kept().List(ctx, policy, sized)
	mirrors, mirrorsErr := drbd.Listed(n.daemon.mirrorDirs(), policy)
	return append(volumes, mirrors...), errors.Join(err, mirrorsErr)
}

func (n *node) removeVolume(ctx context.Context, name string) (err error) {
	manifests := func() []*cluster.Manifest {
		_, manifests := n.Documents()
		return manifests
	}
	if drbd.IsListed(name) {
		err = drbd.RemoveListed(n.daemon.mirrorDirs(), name, manifests())
	} else {
		err = n.runner.containers.Kept().Remove(ctx, name, manifests)
	}
	if err == nil {
		n.log.Info("removed a volume, as the controller asked", "volume", name)
	}
	return err
}
