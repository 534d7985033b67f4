package daemon

import (
	"context"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/lease"
)

// checks answers a load balancer from the lease loop, so that no answer outlives a lease.
type checks struct {
	*daemon
	// turn lets one question at a time wait on the loop, however many callers there are.
	turn chan struct{}
}

func (c checks) Instance(ctx context.Context) bool {
	return c.ask(ctx, func(n *node, a *agent.Agent) bool { return !n.has(api.RoleRunner) || a.Fit() })
}

func (c checks) App(ctx context.Context, policy string) bool {
	return c.ask(ctx, func(_ *node, a *agent.Agent) bool { return a.Serves(policy) })
}

func (c checks) ask(ctx context.Context, question func(*node, *agent.Agent) bool) bool {
	n := c.node.Load()
	if n == nil {
		return false
	}
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	return n.loop.holds(ctx, func(now lease.Now) bool {
		defer func() { <-c.turn }()
		n.loop.agent.Tick(now)
		return question(n, n.loop.agent)
	})
}
