package workload

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/workload/container"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// prestartTimeout ends a call to a runtime that hangs.
	prestartTimeout = time.Minute
	// prestartPoll is how often a runtime that has yet to reach the cgroup is looked for.
	prestartPoll = 10 * time.Millisecond
)

// stage is the first half of a start. The runtime has been asked to set the
// containers up, and waits at the frozen cgroup.
type prestart struct {
	// calls has, by container, a wait for the runtime's answer.
	calls map[string]func() (container.Starter, error)
	// answered is closed once all are in.
	answered chan struct{}
}

// Prestart does as much of a start as needs no process to run in the cgroup, and
// undoes it unless Start has come by the given time. It returns then. Where
// the placement is not an idle standby, or its runtime cannot, it does nothing.
func (m *Manager) Prestart(ctx context.Context, policy string, until lease.Time) error {
	p := m.placement(policy)
	s, err := p.prestart(ctx, until)
	if s == nil {
		return err
	}
	select {
	case <-time.After(until.Sub(deadline.Now())):
	case <-s.answered:
	case <-ctx.Done():
	}
	done, err := p.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer done()
	if p.prestarted != s {
		return nil
	}
	return p.cancelPrestart(ctx)
}

func (p *placement) prestart(ctx context.Context, until lease.Time) (*prestart, error) {
	prestarter, ok := p.runtime.(container.Prestarter)
	if !ok {
		return nil, nil
	}
	done, err := p.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	rec, f := p.record.Load(), p.fence.Load()
	if rec == nil || f == nil || p.prestarted != nil {
		return nil, nil
	}
	s := &prestart{calls: map[string]func() (container.Starter, error){}, answered: make(chan struct{})}
	var cgroups []cgroup.Dir
	for _, service := range rec.Services {
		if len(service.DependsOn) > 0 {
			continue
		}
		cgroups = append(cgroups, p.cgroups.Join(service.Cgroup))
		s.calls[service.ID] = sync.OnceValues(func() (container.Starter, error) {
			ctx, cancel := context.WithTimeout(p.life, prestartTimeout)
			defer cancel()
			return prestarter.Prestart(ctx, service.ID)
		})
	}
	if err := f.Prestart(cgroups, until); errors.Is(err, gate.ErrNotClosed) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var all sync.WaitGroup
	for _, call := range s.calls {
		all.Go(func() { _, _ = call() }) // A failure only costs the head start.
	}
	go func() { all.Wait(); close(s.answered) }()
	p.prestarted = s
	return s, nil
}

// unstage kills what waits in the cgroup, until the runtime has given up. The caller has the turn.
func (p *placement) cancelPrestart(ctx context.Context) error {
	for p.prestarted != nil {
		if err := p.fence.Load().CancelPrestart(); err != nil {
			return err
		}
		select {
		case <-p.prestarted.answered:
			p.prestarted = nil
		case <-time.After(prestartPoll):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// finish starts a staged container, and reports whether that worked.
func (s *prestart) finish(ctx context.Context, id string) bool {
	if s == nil || s.calls[id] == nil {
		return false
	}
	select {
	case <-s.answered:
	case <-ctx.Done():
		return false
	}
	start, err := s.calls[id]()
	return err == nil && start(ctx) == nil
}
