package daemon

import (
	"context"
	"fmt"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/host"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	powerTimeout = 5 * time.Minute
	// idleTimeout is for a standby's report.
	idleTimeout = 5 * time.Second
	// resetTimeout is short: the longer a reset is tried, the likelier that the host has come back.
	resetTimeout = 30 * time.Second
)

// switchPower carries out an order, and gives the agent its result.
func (n *node) switchPower(order agent.PowerOrder) {
	ctx, cancel := context.WithTimeout(n.daemon.life, powerTimeout)
	defer cancel()
	p, target := &order.Manifest.Policy, n.nodeName(order.Node)
	log := n.log.With("policy", p.Name, "action", order.Action, "host", target)
	log.Info("switching a host's power")
	s := host.PowerSwitch{Node: n.config.Name, GCE: n.config.GCE}
	var err error
	switch order.Action {
	case agent.PowerStart:
		err = s.Start(ctx, p, target)
	case agent.PowerStop:
		if err = n.checkIdle(ctx, order.Node); err == nil {
			err = s.Stop(ctx, p, target)
		}
	case agent.PowerReset:
		ctx, cancel := context.WithTimeout(ctx, resetTimeout)
		defer cancel()
		err = s.Reset(ctx, p, target)
	default:
		// The release leaves first.
		time.Sleep(agent.HostInterval)
		err = host.Halt(ctx, string(order.Action))
	}
	if err = wrap(fmt.Sprintf("cannot %s %s", order.Action, target), err); err != nil {
		log.Error(err.Error(), "code", api.CodePowerFailed)
	}
	n.loop.post(func(now lease.Now) { n.loop.agent.PowerDone(now, order, err) })
}

// checkIdle refuses to stop a host that any policy still has a use for.
func (n *node) checkIdle(ctx context.Context, id lease.NodeID) error {
	ctx, cancel := context.WithTimeout(ctx, idleTimeout)
	defer cancel()
	report, err := n.Report(ctx, id)
	if err != nil {
		return err
	}
	manifests := n.docs.Snapshot().Manifests
	for policy, part := range report.Policies {
		m := manifests[policy]
		switch placed := part.Placement; {
		case placed != nil && placed.Copy != nil:
			return fmt.Errorf("it runs a copy of %s", policy)
		case placed != nil && placed.State == api.PlacementPreparing:
			return fmt.Errorf("it is still preparing its standby of %s", policy)
		case m != nil && !m.Deleted && len(part.Votes) > 0 && !m.Policy.ColdStandby.Has(n.nodeName(id)):
			return fmt.Errorf("it votes for %s; leave it out of that policy's `candidates` and `witness`", policy)
		}
	}
	return nil
}
