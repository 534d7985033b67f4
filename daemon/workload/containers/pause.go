package containers

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

// pauseLook is how often a container is looked at for the pauses that the kernel does not announce.
const pauseLook = time.Second

// pause says what keeps a live container from running, and is empty if nothing does.
func (p *process) pause() string {
	switch {
	case p.gone():
		return ""
	case p.cgroup.Paused():
		return "paused"
	case p.stopped():
		return "stopped by a signal"
	}
	return ""
}

// unpause lets a container act on its stop signal. It kills one that is held by
// a cgroup above its own, which may be the fence and is never opened from here.
func (p *process) unpause() {
	if p.pause() == "" {
		return
	}
	p.signal(syscall.SIGCONT)
	if p.cgroup.Unpause() != nil || p.cgroup.Paused() {
		p.signal(syscall.SIGKILL)
	}
}

// pauseLimit is as long as the policy's probe may fail. One that is quicker than
// the default does not shorten it: a pause is somebody's act, and most end soon.
func pauseLimit(policy *api.Policy) time.Duration {
	span := func(p api.Probe) time.Duration { return time.Duration(p.Interval) * time.Duration(p.FailureThreshold) }
	limit := span(api.DefaultProbe())
	if ready := policy.WithDefaults().Ready; ready != nil {
		limit = max(limit, span(*ready))
	}
	return limit
}

// pauses follows one process.
type pauses struct {
	proc *process
	// changes is nil if the cgroup cannot be watched, and the looks then do it all.
	changes <-chan struct{}
}

// await returns once the process is paused or not, as wanted. It gives up, and
// reports false, when the process exits or the context ends.
func (p pauses) await(ctx context.Context, paused bool) bool {
	for (p.proc.pause() != "") != paused {
		select {
		case <-p.changes:
		case <-loops.Next(pauseLook):
		case <-p.proc.exited:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return !p.proc.gone()
}

// sitOut keeps the copy from being ready until a pause is over, and makes it unhealthy if that takes
// too long. It reports whether the service runs again.
func (w *watch) sitOut(ctx context.Context, s service, p pauses) (runs bool) {
	how := p.proc.pause()
	w.update(func() { w.paused[s.Name] = "" })
	brief, cancel := context.WithTimeout(ctx, w.pauseLimit)
	defer cancel()
	// The limit may have passed with the whole host standing still, so the last word is a fresh look's.
	if runs = p.await(brief, false); !runs && ctx.Err() == nil && p.proc.pause() != "" {
		w.update(func() { w.paused[s.Name] = fmt.Sprintf("%s has been %s for more than %v", s.Name, how, w.pauseLimit) })
	}
	// One that was killed meanwhile must not count as ready on its way out.
	if runs = runs || p.await(ctx, false); runs {
		w.update(func() { delete(w.paused, s.Name) })
	}
	return runs
}
