package daemon

import (
	"context"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload/containers"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const codeFirewallRulesLost api.Code = "firewall_rules_lost"

// checkFirewall tells of the rules that a reload of the firewall has taken, and that cannot be made again.
func (n *node) checkFirewall(ctx context.Context) {
	host, ok := n.runner.containers.(*containers.Host)
	if !ok {
		return
	}
	for lacking := map[string]bool{}; ; {
		select {
		case <-ctx.Done():
			return
		case <-loops.Next(time.Second):
		}
		now := map[string]bool{}
		for _, m := range n.docs.Snapshot().Manifests {
			if !n.isCandidate(m) {
				continue
			}
			if severity, err := host.CheckFirewall(m); err != nil {
				now[m.Policy.Name] = true
				n.setLack(m.Policy.Name, codeFirewallRulesLost, severity, err)
			}
		}
		for policy := range lacking {
			if !now[policy] {
				n.setLack(policy, codeFirewallRulesLost, 0, nil)
			}
		}
		lacking = now
	}
}
