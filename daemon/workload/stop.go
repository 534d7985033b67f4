package workload

import (
	"context"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// handlerPoll is how often a process that had no handler for its stop signal is looked at again.
const handlerPoll = 10 * time.Millisecond

// Terminate sends each container its stop signal, once all that depend on it
// have exited, and waits for the last. It needs no runtime, and Seal must follow.
func (m *Manager) Terminate(ctx context.Context, policy string) error {
	r := m.placement(policy).run.Load()
	if r == nil {
		return nil
	}
	r.unwant(errStopping)
	return r.record.terminate(ctx, func(s service) *process { return r.processes[s.Name].Load() })
}

// terminate stops the services in order. Find returns nil for one that has no process.
func (r *record) terminate(ctx context.Context, find func(service) *process) error {
	stopped := map[string]chan struct{}{}
	for _, s := range r.Services {
		stopped[s.Name] = make(chan struct{})
	}
	var all sync.WaitGroup
	for _, s := range r.Services {
		all.Go(func() {
			defer close(stopped[s.Name])
			for _, other := range r.Services {
				if slices.ContainsFunc(other.DependsOn, func(d api.Dependency) bool { return d.Service == s.Name }) {
					<-stopped[other.Name]
				}
			}
			if proc := find(s); proc != nil && ctx.Err() == nil {
				terminate(ctx, s, proc)
			}
		})
	}
	all.Wait()
	return ctx.Err()
}

func terminate(ctx context.Context, s service, proc *process) {
	var graceOver <-chan time.Time
	if s.StopGrace > 0 {
		graceOver = time.After(s.StopGrace)
	}
	// The kernel drops a signal for a container's first process unless it has a
	// handler, so one that is still starting up is told again when it has.
	signal := syscall.Signal(s.StopSignal)
	handled := proc.handles(signal)
	proc.signal(signal)
	for {
		var again <-chan time.Time
		if !handled {
			again = time.After(handlerPoll)
		}
		select {
		case <-proc.exited:
			return
		case <-ctx.Done():
			return
		case <-graceOver:
			proc.signal(syscall.SIGKILL)
		case <-again:
			if handled = proc.handles(signal); handled {
				proc.signal(signal)
			}
		}
	}
}

// Seal zeroes the deadline, closes the cgroup to late starts, kills the copy
// and sees the cgroup empty. It needs no runtime, waits for no other method,
// and cuts Start and Watch short. After an error the copy may still run.
// Only a container whose adoption never succeeded is ended through the runtime,
// though an adopted one is removed through it for as long as the context allows.
func (m *Manager) Seal(ctx context.Context, policy string) error {
	p := m.placement(policy)
	unwant := func() {
		if r := p.run.Load(); r != nil {
			r.unwant(errStopping)
		}
	}
	// Once before, so that the kill is not reported as a crash, and once after,
	// for a Start that came in between.
	unwant()
	defer unwant()
	if err := p.retireUnfenced(ctx); err != nil {
		return err
	}
	f := p.fence.Load()
	if f == nil {
		var err error
		if f, err = m.Gate.Ensure(policy); err != nil {
			return err
		}
		p.fence.Store(f)
	}
	defer p.dropFloating()
	if err := f.Seal(ctx); err != nil {
		return err
	}
	if r := p.run.Swap(nil); r != nil {
		r.unwant(errStopping)
	}
	p.forestallRestart(ctx)
	return nil
}
