package containers

import (
	"context"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	// handlerPoll is how often a process that had no handler for its stop signal is looked at again.
	handlerPoll = 10 * time.Millisecond
	// unpausePoll is how often a copy that is being stopped is looked at for a pause.
	unpausePoll = 100 * time.Millisecond
)

// Terminate sends each container its stop signal, once all that depend on it
// have exited, and waits for the last. It needs no runtime.
func (r *run) Terminate(ctx context.Context) error {
	stopped := map[string]chan struct{}{}
	for _, s := range r.record.Services {
		stopped[s.Name] = make(chan struct{})
	}
	// All are woken at once, and again if they are paused meanwhile: one that stops may need another.
	stopping, done := context.WithCancel(ctx)
	defer done()
	go func() {
		for again := true; again; again = loops.Sleep(stopping, unpausePoll) {
			for _, s := range r.record.Services {
				r.process(s).unpause()
			}
		}
	}()
	var all sync.WaitGroup
	for _, s := range r.record.Services {
		all.Go(func() {
			defer close(stopped[s.Name])
			for _, other := range r.record.Services {
				if slices.ContainsFunc(other.DependsOn, func(d api.Dependency) bool { return d.Service == s.Name }) {
					<-stopped[other.Name]
				}
			}
			if ctx.Err() == nil {
				terminate(ctx, s, r.process(s))
			}
		})
	}
	all.Wait()
	return ctx.Err()
}

// Terminate does the same for a copy that no placement has taken up.
func (r *Record) Terminate(ctx context.Context) error {
	cgroups, err := cgroup.Mount()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	found := (&project{Host: &Host{cgroups: cgroups, life: ctx}}).NewCopy(r)
	_ = found.Resume() // One that is not found is killed with the rest.
	return found.Terminate(ctx)
}

// TerminateAll does what it can with no record: it sends SIGTERM to each container below a cgroup.
func TerminateAll(ctx context.Context, dir cgroup.Dir) error {
	pids, err := dir.Processes()
	if err != nil {
		return err
	}
	cgroups, err := cgroup.Mount()
	if err != nil {
		return err
	}
	for _, pid := range pids {
		if own, err := cgroup.Of(pid); err == nil && isFirst(pid) {
			// It may have exited.
			_, _, _ = syscall.Kill(pid, syscall.SIGTERM), syscall.Kill(pid, syscall.SIGCONT), cgroups.Join(own).Unpause()
		}
	}
	return dir.WaitEmpty(ctx)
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
