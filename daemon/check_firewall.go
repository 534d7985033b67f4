package daemon

import (
	"context"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload/containers"
)

// checkFirewall tells of the rules that a reload of the firewall has taken, and that cannot be made again.
func (n *node) checkFirewall(ctx context.Context) {
	host, ok := n.runner.containers.(*containers.Host)
	if !ok {
		return
	}
	every(ctx, time.Second, func() {
		failed := map[string]finding{}
		for policy, m := range n.docs.Snapshot().Manifests {
			if !n.isCandidate(m) {
				continue
			}
			if severity, err := host.CheckFirewall(m); err != nil {
				failed[policy] = finding{severity, err}
			}
		}
		n.setLacks(api.CodeFirewallRulesLost, failed)
	})
}
