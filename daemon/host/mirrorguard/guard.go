// Package mirrorguard is the service that fails a frozen mirror's writes when the daemon
// does not. Until they fail, the writer outlives SIGKILL, and the host cannot shut down.
//
// It never lets a write be acknowledged, and decides nothing about leases. What it does to
// a mirror is what a failed disk would do, which the daemon must be ready for at any time.
package mirrorguard

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/volume/drbd"
	"github.com/incumbent-ha/incumbent/daemon/workload/census"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	lookEvery = time.Second
	// grace leaves a daemon that works the time to do it. It is half of the hardware watchdog's default timeout.
	grace = 10 * time.Second
)

// Guard watches one host's mirrors.
type Guard struct {
	Dirs   drbd.Dirs
	Census census.Census
	Log    *slog.Logger
}

// facts are about one mirror that is frozen.
type facts struct {
	// lapsed is true if its copy has processes and no lease.
	lapsed bool
	// daemonStopping is true while systemd waits for the daemon to exit, and hostStopping during a shutdown.
	daemonStopping, hostStopping bool
}

// cause says why nothing should wait for the frozen writes, or "". A mirror whose daemon is
// merely away has none: its writes go on when the daemon or the link is back.
func (f facts) cause() string {
	switch {
	case f.hostStopping:
		return "the host is shutting down"
	case f.lapsed:
		return "its copy has no lease, and cannot exit"
	case f.daemonStopping:
		// A daemon with a frozen write of its own cannot exit, so no other can start and resume it.
		return "the daemon cannot exit"
	}
	return ""
}

// stuck has, by policy, since when a mirror has been frozen with a cause.
type stuck map[string]time.Time

// after returns the mirrors that are stuck now, and those that have been so for all of the grace.
func (s stuck) after(now time.Time, frozen map[string]facts) (next stuck, due []string) {
	next = stuck{}
	for policy, f := range frozen {
		if f.cause() == "" {
			continue
		}
		since, was := s[policy]
		if !was {
			since = now
		}
		if next[policy] = since; now.Sub(since) >= grace {
			due = append(due, policy)
		}
	}
	return next, due
}

// Run watches until ctx ends.
func (g Guard) Run(ctx context.Context) {
	var seen stuck
	for loops.Sleep(ctx, lookEvery) {
		frozen := g.look(ctx)
		var due []string
		seen, due = seen.after(time.Now(), frozen)
		for _, policy := range due {
			delete(seen, policy)
			g.Log.Warn("failing the writes of a frozen mirror", "policy", policy, "cause", frozen[policy].cause())
			if err := g.FailWrites(policy); err != nil {
				g.Log.Error("cannot fail the writes of a frozen mirror", "policy", policy, "error", err)
			}
		}
	}
}

// FailWrites kills the policy's copy, and then fails its frozen writes. The kernel calls a direct
// write good if this disk had it before the freeze, and a live copy would tell its client so.
func (g Guard) FailWrites(policy string) error {
	seen, err := g.Census.Look(policy, nil)
	if err == nil {
		err = seen.Kill()
	}
	if err != nil {
		return fmt.Errorf("kill its copy first: %w", err)
	}
	return drbd.FailFrozen(g.Dirs, policy)
}

// look opens no file on a mirror, since that could wait for as long as it is frozen.
func (g Guard) look(ctx context.Context) map[string]facts {
	policies, err := drbd.Frozen()
	if err != nil {
		g.Log.Error("cannot see which mirrors are frozen", "error", err)
	}
	if len(policies) == 0 {
		return nil
	}
	frozen, f := map[string]facts{}, facts{hostStopping: HostStopping(ctx), daemonStopping: daemonStopping(ctx)}
	for _, policy := range policies {
		seen, lookErr := g.Census.Look(policy, nil)
		l, leaseErr := g.Census.Paths.Lease(policy)
		f.lapsed = lookErr == nil && !seen.Empty() && leaseErr == nil && !l.Live(deadline.Now())
		frozen[policy] = f
	}
	return frozen
}
