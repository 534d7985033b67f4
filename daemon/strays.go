package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/host/retire"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// strayPoll is how often a stray's cgroups are looked at.
	strayPoll = 500 * time.Millisecond
	// orphanRetry follows a failure to end the copies of a host that is in no cluster.
	orphanRetry = 5 * time.Second
)

// doStray begins a command for a copy that only the census can reach, and
// reports whether it was one that concerns the copy itself.
func (r *runner) doStray(cmd agent.Command) bool {
	l, policy := r.node.loop, cmd.Policy
	switch cmd.Op {
	case agent.OpArm, agent.OpPublish:
	case agent.OpWatch:
		ctx, cancel := context.WithCancel(r.node.daemon.life)
		r.watching[policy] = task{cmd, cancel}
		go func() {
			if r.census.AwaitEmpty(ctx, policy, cmd.Manifest, strayPoll) == nil {
				l.post(func(now lease.Now) { l.agent.Observe(now, policy, cmd.Copy, agent.Exited, "its cgroup is empty") })
			}
		}()
	case agent.OpTerminate:
		r.unwatch(policy)
		r.begin(cmd, time.Duration(cmd.Manifest.Policy.StopTimeout), func(ctx context.Context) error {
			return r.census.Terminate(ctx, policy, cmd.Manifest)
		})
	default:
		return false
	}
	return true
}

// seal returns nil once every cgroup that the copy could be in was seen empty.
func (r *runner) seal(ctx context.Context, cmd agent.Command) error {
	policy, m := cmd.Policy, cmd.Manifest
	if !cmd.Stray && r.placements != nil {
		// A container that has yet to be adopted may be unknown to its placement.
		if err := r.placements.Seal(ctx, policy); err != nil || !m.AdoptsOn(r.node.self.Node) {
			return err
		}
		return r.census.End(ctx, policy, m)
	}
	if err := r.census.End(ctx, policy, m); err != nil || r.placements == nil {
		return err
	}
	// The copy is gone. A fence that cannot be made again fails the next prepare.
	if err := errors.Join(r.census.Mend(policy, m), r.placements.Seal(ctx, policy)); err != nil {
		r.node.log.Warn("cannot close the fence of a copy that is gone", "policy", policy, "error", err)
	}
	return nil
}

// endOrphans ends the copies on a host that is in no cluster, and tries until
// that has worked. No node answers for them, so their cluster will replace them.
func (d *daemon) endOrphans() {
	for told := ""; ; {
		d.enrolling.Lock()
		err := d.checkOrphans()
		d.enrolling.Unlock()
		if err == nil {
			return
		}
		if err.Error() != told {
			told = err.Error()
			d.Log.Error(told, "code", api.CodeCopyUnknown)
		}
		if !loops.Sleep(d.life, orphanRetry) {
			return
		}
	}
}

// checkOrphans returns nil once the host is a node, or is seen to run no copy. It needs d.enrolling.
func (d *daemon) checkOrphans() error {
	if _, err := d.host.Load(); d.node.Load() != nil || api.CodeOf(err) != api.CodeNotJoined {
		return nil
	}
	ended, err := retire.Orphans(d.host, d.Paths)
	if len(ended) > 0 {
		d.Log.Warn("stopped copies that an earlier node left on this host", "policies", ended)
	}
	if err != nil {
		return api.Errorf(api.CodeCopyUnknown, "a copy that an earlier node left on this host may still run: %v", err).
			WithRemedy("mend that or reboot, before you confirm that node down")
	}
	return nil
}
