package containers

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/lease"
)

// prestartTimeout ends a call to a runtime that hangs.
const prestartTimeout = time.Minute

// Prestart has the runtime set up the containers that wait for no other.
func (r *run) Prestart(until lease.Time) (<-chan struct{}, error) {
	prestarter, ok := r.runtime.(runtimes.Prestarter)
	if !ok {
		return nil, nil
	}
	done := r.headStarts.Try()
	if done == nil {
		return nil, nil // It only costs the head start.
	}
	first := slices.DeleteFunc(slices.Clone(r.record.Services), func(s service) bool { return len(s.DependsOn) > 0 })
	var cgroups []cgroup.Dir
	for _, s := range first {
		cgroups = append(cgroups, r.cgroups.Join(s.Cgroup))
	}
	if err := r.Fence().Prestart(cgroups, until); err != nil {
		done()
		return nil, err
	}
	r.answered, r.prestarts = make(chan struct{}), map[string]func() (runtimes.Starter, error){}
	var all sync.WaitGroup
	for _, s := range first {
		call := sync.OnceValues(func() (runtimes.Starter, error) {
			ctx, cancel := context.WithTimeout(r.life, prestartTimeout)
			defer cancel()
			return prestarter.Prestart(ctx, s.ID)
		})
		r.prestarts[s.ID] = call
		all.Go(func() { _, _ = call() }) // A failure only costs the head start.
	}
	go func() { all.Wait(); done(); close(r.answered) }()
	return r.answered, nil
}

// finishPrestart starts a prestarted container, and reports whether that worked.
func (r *run) finishPrestart(ctx context.Context, id string) bool {
	if r.prestarts[id] == nil {
		return false
	}
	select {
	case <-r.answered:
	case <-ctx.Done():
		return false
	}
	start, err := r.prestarts[id]()
	return err == nil && start(ctx) == nil
}
