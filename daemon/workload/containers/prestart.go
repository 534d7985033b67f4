package containers

import (
	"context"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/lease"
)

// prestartTimeout ends a call to a runtime that hangs.
const prestartTimeout = time.Minute

// prestart is the first half of a start. The runtime has been asked to set the
// containers up, and waits at the closed cgroup.
type prestart struct {
	// calls has, by container, a wait for the runtime's answer.
	calls map[string]func() (runtimes.Starter, error)
	// answered is closed once all are in.
	answered chan struct{}
}

// prestarting is a project whose runtime lets it be a [workload.Prestarter].
type prestarting struct {
	*project
	prestarter runtimes.Prestarter
}

func (p prestarting) Prestart(r workload.Record, until lease.Time) (<-chan struct{}, error) {
	s := &prestart{calls: map[string]func() (runtimes.Starter, error){}, answered: make(chan struct{})}
	var cgroups []cgroup.Dir
	for _, service := range r.(*Record).Services {
		if len(service.DependsOn) > 0 {
			continue
		}
		cgroups = append(cgroups, p.cgroups.Join(service.Cgroup))
		s.calls[service.ID] = sync.OnceValues(func() (runtimes.Starter, error) {
			ctx, cancel := context.WithTimeout(p.life, prestartTimeout)
			defer cancel()
			return p.prestarter.Prestart(ctx, service.ID)
		})
	}
	if err := p.Fence().Prestart(cgroups, until); err != nil {
		return nil, err
	}
	var all sync.WaitGroup
	for _, call := range s.calls {
		all.Go(func() { _, _ = call() }) // A failure only costs the head start.
	}
	go func() { all.Wait(); close(s.answered) }()
	p.lastPrestart = s
	return s.answered, nil
}

// finish starts a prestarted container, and reports whether that worked.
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
