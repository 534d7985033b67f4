package containers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/daemon/workload/probe"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/gate/deadline"
)

// confirmWait is how long a runtime has to confirm an exit that the cgroup shows.
const confirmWait = 10 * time.Second

// run is a project's [workload.Copy].
type run struct {
	*project
	record *Record
	// prestarts has, by container, a wait for the runtime's answer to a prestart, and answered is closed once all are in.
	prestarts map[string]func() (runtimes.Starter, error)
	answered  chan struct{}
	// processes has each service's latest. One that has not been found counts as exited.
	processes map[string]*atomic.Pointer[process]
	// launched is set once any container may have run.
	launched atomic.Bool
	ending   atomic.Pointer[ending]
}

func (p *project) NewCopy(rec workload.Record) workload.Copy {
	r := &run{project: p, record: rec.(*Record), processes: map[string]*atomic.Pointer[process]{}}
	for _, s := range r.record.Services {
		r.processes[s.Name] = new(atomic.Pointer[process])
		r.processes[s.Name].Store(noProcess())
	}
	return r
}

func (r *run) process(s service) *process { return r.processes[s.Name].Load() }

func (r *run) Address(service string) (netip.Addr, error) {
	service = cmp.Or(service, r.record.Services[0].Name)
	latest := r.processes[service]
	if latest == nil {
		return netip.Addr{}, fmt.Errorf("%s has no service %s", r.Policy, service)
	}
	proc := latest.Load()
	switch {
	case proc.gone():
		return netip.Addr{}, fmt.Errorf("%s is not running", service)
	case !proc.address.IsValid():
		return netip.Addr{}, fmt.Errorf("%s is on no network", service)
	}
	return proc.address, nil
}

func (r *run) Resume() (err error) {
	for _, s := range r.record.Services {
		_, attachErr := r.attach(s)
		err = errors.Join(err, attachErr)
	}
	return err
}

func (r *run) Start(ctx context.Context) error {
	err := r.startAll(ctx)
	if err != nil && !r.launched.Load() {
		return fmt.Errorf("%w; %w", err, agent.ErrNothingStarted)
	}
	return err
}

// startAll starts each service as soon as all that it depends on allow.
func (r *run) startAll(ctx context.Context) error {
	reached := map[api.Dependency]chan struct{}{}
	for _, s := range r.record.Services {
		for _, when := range []string{api.WhenStarted, api.WhenHealthy, api.WhenCompleted} {
			reached[api.Dependency{Service: s.Name, When: when}] = make(chan struct{})
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range r.record.Services {
		group.Go(func() error {
			for _, d := range s.DependsOn {
				select {
				case <-reached[d]:
				case <-ctx.Done():
					return context.Cause(ctx)
				}
			}
			return r.bringUp(ctx, s, func(when string) { close(reached[api.Dependency{Service: s.Name, When: when}]) })
		})
	}
	return group.Wait()
}

func (r *run) bringUp(ctx context.Context, s service, reach func(when string)) error {
	if err := r.launch(ctx, s); err != nil {
		return err
	}
	reach(api.WhenStarted)
	if r.record.awaited(s.Name, api.WhenHealthy) {
		if err := r.awaitHealthy(ctx, s); err != nil {
			return err
		}
		reach(api.WhenHealthy)
	}
	if r.record.awaited(s.Name, api.WhenCompleted) {
		if status, err := r.runtime.Wait(ctx, s.ID); err != nil {
			return fmt.Errorf("wait for %s to complete: %w", s.Name, err)
		} else if status != 0 {
			r.noteExit(s)
			return fmt.Errorf("%s, which others wait for, exited with status %d", s.Name, status)
		}
		reach(api.WhenCompleted)
	}
	return nil
}

func (r *run) launch(ctx context.Context, s service) error {
	for _, source := range s.Relabelled {
		if found, err := lookPatiently(ctx, source); !found.Exists {
			return fmt.Errorf("start %s: it mounts %s: %w", s.Name, source, cmp.Or(err, fs.ErrNotExist))
		}
	}
	if !r.finishPrestart(ctx, s.ID) {
		done := r.starts.Take(ctx)
		err := r.runtime.Start(ctx, s.ID)
		if done(); err != nil {
			// Only a runtime that still answers has refused. One that was cut off may have gone on.
			if ctx.Err() != nil || r.runtime.Check(ctx) != nil {
				r.launched.Store(true)
			} else if r.leased() { // Otherwise the fence has killed it.
				if exit := r.exitOfOwner(ctx, s); exit != "" {
					return fmt.Errorf("%s, so %s cannot start in its network", exit, s.Name)
				}
				r.refusals.note(s, err)
			}
			return fmt.Errorf("start %s: %w", s.Name, runtimes.Discreet(err))
		}
	}
	r.launched.Store(true)
	r.refusals.note(s, nil)
	proc, err := r.attach(s)
	if err != nil || proc.pid != 0 {
		return err
	}
	// It has exited already, or it runs where no fence reaches it.
	confirm, cancel := context.WithTimeout(ctx, confirmWait)
	defer cancel()
	if _, err := r.runtime.Wait(confirm, s.ID); err == nil || ctx.Err() != nil {
		return err
	}
	return errors.Join(fmt.Errorf("%s did not start in its cgroup %s; use runc 1.1 or newer", s.Name, s.Cgroup), r.runtime.Remove(ctx, r.Policy))
}

func (r *run) attach(s service) (*process, error) {
	proc, err := findProcess(r.life, r.cgroups, s)
	if err != nil {
		return nil, fmt.Errorf("find the process of %s: %w", s.Name, err)
	}
	r.processes[s.Name].Store(proc)
	if proc.pid != 0 {
		go relieveOutput(r.life, proc, r.relog(s))
	}
	return proc, nil
}

// relog returns nil if the runtime's log is not ours to write.
func (r *run) relog(s service) *relog {
	logs, ok := r.runtime.(runtimes.LogAppender)
	if !ok {
		return nil
	}
	return &relog{write: func(note string, text []byte) error { return logs.AppendLog(s.ID, note, text) }}
}

// leased reports whether the fence lets the copy run.
func (r *run) leased() bool {
	l, err := r.Fence().Lease()
	return err == nil && l.Live(deadline.Now())
}

func (r *run) awaitHealthy(ctx context.Context, s service) error {
	if s.Health == nil {
		return fmt.Errorf("others wait for %s to be healthy, but it has no health check; give it one", s.Name)
	}
	checking, finish := context.WithCancelCause(ctx)
	defer finish(nil)
	healthy := errors.New("healthy")
	go func() {
		select {
		case <-r.process(s).exited:
			r.noteExit(s)
			finish(fmt.Errorf("%s exited before it was healthy", s.Name))
		case <-checking.Done():
		}
	}()
	limits := &api.Policy{Ready: &api.Probe{StartTimeout: api.Duration(r.record.StartTimeout)}}
	plan := probe.HealthPlan(limits, probe.Service{Name: s.Name, Health: s.Health})
	probe.Run(checking, plan, r.target(s), probe.Starting, func(state probe.State, cause string) {
		if state == probe.Ready {
			finish(healthy)
		} else {
			finish(errors.New(cause))
		}
	})
	if err := context.Cause(checking); !errors.Is(err, healthy) {
		return err
	}
	return nil
}
