package daemon

import (
	"context"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/daemon/workload/ports"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const portsInterval = time.Second

// checkPorts keeps looking for other programs on the ports that the node's copies need, or would.
func (n *node) checkPorts(ctx context.Context) {
	if n.runner.placements == nil {
		return
	}
	snapshot := n.docs.Snapshot()
	needs := n.neededPorts(snapshot)
	var last map[string]ports.Finding
	for {
		findings := n.runner.placements.CheckPorts(needs)
		for policy := range last {
			if _, still := findings[policy]; !still {
				n.setLack(policy, api.CodePortTaken, 0, nil)
			}
		}
		for policy, f := range findings {
			n.setLack(policy, api.CodePortTaken, f.Severity, f.Err)
		}
		last = findings
		select {
		case <-ctx.Done():
			return
		case <-loops.Next(portsInterval):
		case <-snapshot.Replaced():
			snapshot = n.docs.Snapshot()
			needs = n.neededPorts(snapshot)
		}
	}
}

func (n *node) neededPorts(snapshot *state.Snapshot) map[*cluster.Manifest][]api.HostPort {
	needs := map[*cluster.Manifest][]api.HostPort{}
	for _, m := range snapshot.Manifests {
		if !n.isCandidate(m) {
			continue
		}
		if all := m.Policy.HostPorts(); len(all) > 0 {
			needs[m] = all
		}
	}
	return needs
}
