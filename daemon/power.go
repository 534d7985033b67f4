package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/host"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/gce"
	"github.com/incumbent-ha/incumbent/internal/hook"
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
	s := host.PowerSwitch{Node: n.config.Name, GCE: n.settings().GCE}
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

// powerChecks are the checks that this node, as a voter, could start a policy's cold standbys.
func (n *node) powerChecks(m *cluster.Manifest) []*diskCheck {
	p := &m.Policy
	if p.ColdStandby == nil || m.Deleted || !slices.Contains(m.Lease.AllVoters(), n.self.Node) {
		return nil
	}
	var all []*diskCheck
	for _, standby := range p.ColdStandby.Nodes {
		if standby == n.config.Name {
			continue
		}
		c, argv, instance := &diskCheck{diskCheckKey: diskCheckKey{p.Name, standby}}, p.ColdStandby.Start, p.Instances[standby]
		c.subject, c.cloud = []any{argv, instance}, p.ColdStandby.Driver == api.DriverGCE
		c.look = func(ctx context.Context) (cluster.Lacks, bool) {
			if c.cloud {
				return gce.CheckStart(ctx, n.settings().GCE, instance)
			}
			if err := hook.Find("the `start` command", argv); err != nil {
				return cluster.Lacks{{Code: api.CodePowerFailed, Severity: cluster.Blocking, Message: err.Error()}}, true
			}
			return nil, true
		}
		all = append(all, c)
	}
	return all
}

// powerProblem names each cold standby that this node could not start.
func powerProblem(checks map[diskCheckKey]*diskCheck) error {
	var all []string
	for _, c := range checks {
		if c.standby != "" && len(c.lacks) > 0 {
			all = append(all, fmt.Sprintf("could not start %s, the cold standby of %s: %s", c.standby, c.policy, c.lacks.Worst().Message))
		}
	}
	if len(all) == 0 {
		return nil
	}
	slices.Sort(all)
	return errors.New(strings.Join(all, "; "))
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
