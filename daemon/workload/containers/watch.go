package containers

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/daemon/workload/probe"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	// statusWait is how long news of an exit waits for the runtime to give its status.
	statusWait = 25 * time.Millisecond
	// A service that has been restarted maxRestarts times within restartWindow
	// ends the copy with its next crash. Each restart waits restartPause longer
	// than the one before, and may take restartWait.
	maxRestarts   = 3
	restartWindow = time.Minute
	restartPause  = 250 * time.Millisecond
	restartWait   = 15 * time.Second
)

// Watch also restarts the crashed services of a Compose project.
func (r *run) Watch(ctx context.Context, policy *api.Policy, progress workload.Progress, report func(agent.Observation, string)) {
	// Nobody would finish such a start, and the slot would be held with nothing running.
	if !progress.Started && (len(r.record.Services) > 1 || r.process(r.record.Services[0]).parked()) {
		report(agent.Exited, "the daemon restarted while the copy was starting")
		return
	}
	w := &watch{run: r, report: report, pauseLimit: pauseLimit(policy), paused: map[string]string{}}

	var lasting []service
	var checked []probe.Service
	for _, s := range r.record.Services {
		if !r.record.awaited(s.Name, api.WhenCompleted) {
			lasting, checked = append(lasting, s), append(checked, probe.Service{Name: s.Name, Health: s.Health})
		}
	}
	// A copy that was ready stays so until a check says otherwise, which with
	// the runtime hung may be never.
	from := probe.Starting
	if progress.Ready {
		from = probe.Ready
	}
	for _, plan := range probe.Plans(policy, checked) {
		w.checks = append(w.checks, &check{plan: plan, state: from})
	}
	w.active = len(lasting)
	for _, s := range lasting {
		if r.process(s).pause() != "" {
			w.paused[s.Name] = ""
		}
	}
	if !slices.ContainsFunc(lasting, func(s service) bool { return !r.record.Restarts && r.process(s).gone() }) {
		w.update(func() {})
	}
	var all sync.WaitGroup
	for _, s := range lasting {
		all.Go(func() {
			if cause := w.supervise(ctx, s); cause != "" && ctx.Err() == nil {
				w.update(func() { w.exit = cause })
			}
		})
	}
	all.Wait()
}

// watch adds up the news of a copy's services.
type watch struct {
	*run
	report     func(agent.Observation, string)
	pauseLimit time.Duration

	// sharing is held to restart a service whose network another has too.
	sharing sync.Mutex

	mu     sync.Mutex
	checks []*check
	// paused has the services that are, each with a detail once that has lasted too long.
	paused map[string]string
	// active counts the services that have not finished their work.
	active int
	exit   string
}

type check struct {
	plan  probe.Plan
	state probe.State
	cause string
}

// update makes a change, and reports the condition.
func (w *watch) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	now, detail := agent.Ready, ""
	if len(w.paused) > 0 {
		now, detail = agent.Unready, slices.Min(slices.Collect(maps.Keys(w.paused)))
	}
	for _, c := range w.checks {
		if c.state == probe.Unhealthy {
			now, detail = agent.Unhealthy, c.cause
		} else if c.state == probe.Starting && now == agent.Ready {
			now = agent.Unready
		}
	}
	for _, s := range w.record.Services {
		if cause := w.paused[s.Name]; cause != "" {
			now, detail = agent.Unhealthy, cause
		}
	}
	if w.exit != "" {
		now, detail = agent.Exited, w.exit
	} else if w.active == 0 {
		now, detail = agent.Exited, "every service has exited"
	}
	w.report(now, detail)
}

// supervise returns the cause if the service has ended the copy.
func (w *watch) supervise(ctx context.Context, s service) string {
	own := slices.DeleteFunc(slices.Clone(w.checks), func(c *check) bool { return c.plan.Service != s.Name })
	var restarts []time.Time
	for {
		if w.checkUntilExit(ctx, s, own); ctx.Err() != nil {
			return ""
		}
		if !w.record.Restarts {
			return w.describeExit(ctx, s, statusWait)
		}
		w.update(func() {
			delete(w.paused, s.Name)
			for _, c := range own {
				c.state = probe.Starting
			}
		})
		if !s.Endless && len(own) == 0 && !w.process(s).displaced.Load() && w.finished(ctx, s) {
			w.update(func() { w.active-- })
			return ""
		}
		restarts = slices.DeleteFunc(restarts, func(at time.Time) bool { return time.Since(at) > restartWindow })
		if len(restarts) >= maxRestarts {
			return fmt.Sprintf("%s, after %d restarts within %v", w.describeExit(ctx, s, statusWait), maxRestarts, restartWindow)
		}
		if err := w.restart(ctx, s, time.Duration(len(restarts))*restartPause); err != nil {
			return fmt.Sprintf("%s exited and could not be restarted: %v", s.Name, err)
		}
		restarts = append(restarts, time.Now())
	}
}

// checkUntilExit checks nothing during a pause, when a check would fail or pass for no merit of the service's.
func (w *watch) checkUntilExit(ctx context.Context, s service, own []*check) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p := pauses{proc: w.process(s)}
	p.changes, _ = w.cgroups.Join(s.Cgroup).Changes(ctx)
	w.mu.Lock()
	_, paused := w.paused[s.Name]
	w.mu.Unlock()
	for runs := !paused || w.sitOut(ctx, s, p); runs; {
		runs = w.checkUntilPause(ctx, s, own, p) && w.sitOut(ctx, s, p)
	}
}

// checkUntilPause reports false if the service has exited instead, or the context has ended.
func (w *watch) checkUntilPause(ctx context.Context, s service, own []*check, p pauses) bool {
	checking, stop := context.WithCancel(ctx)
	defer stop()
	for _, c := range own {
		w.mu.Lock()
		from := c.state
		w.mu.Unlock()
		// Nothing waits for a check to return: it may be stuck in the runtime.
		go probe.Run(checking, c.plan, w.target(s), from, func(state probe.State, cause string) {
			w.update(func() {
				if checking.Err() == nil {
					c.state, c.cause = state, cause
				}
			})
		})
	}
	return p.await(ctx, true)
}

func (r *run) describeExit(ctx context.Context, s service, wait time.Duration) string {
	r.noteExit(s)
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if status, err := r.runtime.Wait(ctx, s.ID); err == nil {
		return fmt.Sprintf("%s exited with status %d", s.Name, status)
	}
	return s.Name + " exited"
}

// finished reports whether a service that may end has ended well. While others
// run, it waits out a runtime that cannot say: the exit may be long past.
func (w *watch) finished(ctx context.Context, s service) bool {
	for {
		asking, cancel := context.WithTimeout(ctx, restartWait)
		status, err := w.runtime.Wait(asking, s.ID)
		cancel()
		if err == nil {
			return status == 0
		}
		if populated, _ := w.Fence().Populated(); !populated || !loops.Sleep(ctx, time.Second) {
			return false
		}
	}
}

func (w *watch) restart(ctx context.Context, s service, pause time.Duration) error {
	release, err := w.takeNetwork(ctx, s)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, restartWait)
	defer cancel()
	status, err := w.runtime.Wait(ctx, s.ID)
	if err != nil {
		return err
	}
	w.KeepCrash(api.Exit{Service: s.Name, Status: status})
	if !loops.Sleep(ctx, pause) {
		return ctx.Err()
	}
	if !w.leased() {
		return workload.ErrStopping
	}
	w.options.Log.Warn("restarting a service that exited", "policy", w.Policy, "service", s.Name, "status", status)
	return w.launch(ctx, s)
}
