package daemon

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// report gathers all that the node says of itself.
func (n *node) report(ctx context.Context) (*cluster.Report, error) {
	r := &cluster.Report{Holder: n.self, Process: n.process, Version: api.Version, Leases: n.config.Leases, Features: cluster.Features, Dropped: n.mesh.Dropped()}
	l := n.loop
	gathered := l.holds(ctx, func(now lease.Now) bool {
		// What is reported must already be in force.
		l.agent.Tick(now)
		l.carryOut()
		r.Wall, r.RosterRevision, r.Lag = time.Now(), l.snapshot.Roster.Revision, max(l.lag[0], l.lag[1])
		r.Policies, r.Peers, r.History = l.agent.Report(now), n.mesh.Peers(now.Boot), n.history.Changes()
		r.Fences.Watchdog = l.agent.Watched()
		if ignored := l.agent.Ignored(); ignored > 0 {
			r.Dropped["not_entitled"] = ignored
		}
		return true
	})
	if !gathered {
		return nil, ctx.Err()
	}
	if n.config.Has(api.RoleRunner) && n.has(api.RoleRunner) {
		r.Runtime = n.config.Runtime
	}
	if n.runner != nil {
		r.Fences.Gate, r.Fences.KernelKill = true, n.runner.gate.KernelKill() == nil
		r.Without = n.runner.kinds(func(a ability) bool { return a.without })
		n.reportFreezes(&r.Fences)
		for name, policy := range r.Policies {
			if p := policy.Placement; p != nil {
				p.Image = n.images.Progress(name)
				if p.Fault != nil && (p.Fault.Code == api.CodeCrashed || p.Fault.Code == api.CodeStartFailed) {
					p.Exit = n.runner.placements.Exit(name)
				}
				if lacked := n.runner.lackedImages.Load(); lacked != nil && p.Workload == "" {
					p.LacksImage = (*lacked)[name]
				}
			}
			if p := policy.Placement; p != nil && p.Copy != nil {
				disks := n.runner.disks
				p.Copy.Attach, p.Copy.Filesystem = disks.Took(name), disks.Filesystem(name)
				p.Copy.Copied, p.Copy.ToCopy = disks.Progress(name)
				addGrowth(policy.Mirror, disks.Growth(name))
			}
		}
		var missing error
		if why := n.runner.gate.Watchdog().Why; !r.Fences.Watchdog && why != "" {
			missing = errors.New(why)
		}
		n.problems.set(api.CodeWatchdogMissing, n.updates.explainMissing(missing))
	}
	r.Problems, r.Update, r.Seat = n.problems.list(), n.updates.Report(), n.seatReport()
	if n.traffic != nil {
		r.Traffic = n.traffic.Counters()
		r.Problems = append(r.Problems, n.traffic.Problems("")...)
		for name, policy := range r.Policies {
			policy.Problems = append(policy.Problems, n.traffic.Problems(name)...)
			policy.Unserved, policy.Unreached = n.traffic.Unserved(name), n.traffic.Unreached(name)
			r.Policies[name] = policy
		}
	} else {
		n.reportNoRoutes(r)
	}
	return r, nil
}

// reportNoRoutes is for a node that carries no traffic at all.
func (n *node) reportNoRoutes(r *cluster.Report) {
	for name, policy := range r.Policies {
		if m := n.docs.Snapshot().Manifests[name]; m != nil {
			for route := range m.Policy.Routes {
				policy.Unserved = append(policy.Unserved, route)
			}
			r.Policies[name] = policy
		}
	}
}

// problems are what is wrong with the node. Each is logged once as it comes and once as it goes.
type problems struct {
	log *slog.Logger

	mu      sync.Mutex
	present []api.Reason
}

// set notes a problem or, with a nil error, its end.
func (p *problems) set(code api.Code, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch i := slices.IndexFunc(p.present, func(r api.Reason) bool { return r.Code == code }); {
	case i < 0 && err != nil:
		p.present = append(p.present, api.Reason{Code: code, Message: err.Error(), Since: time.Now()})
		p.log.Error(err.Error(), "code", code)
	case err != nil:
		p.present[i].Message = err.Error()
	case i >= 0:
		p.present = slices.Delete(p.present, i, i+1)
		p.log.Info("a problem is over", "code", code)
	}
}

func (p *problems) list() []api.Reason {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.present)
}
