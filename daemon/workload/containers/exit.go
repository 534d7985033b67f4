package containers

import (
	"context"
	"fmt"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/internal/output"
)

// exitWait is how long a runtime has to give the status of a service that has ended its copy. No takeover waits for it.
const exitWait = 2 * time.Second

func (p *project) Output(ctx context.Context, r workload.Record) ([]output.Stream, error) {
	var streams []output.Stream
	for _, s := range r.(*Record).Services {
		key, source, err := p.runtime.Log(ctx, s.ID)
		if err != nil {
			return nil, fmt.Errorf("read the log of %s: %w", s.Name, err)
		}
		streams = append(streams, output.Stream{Key: key, Service: s.Name, Source: source})
	}
	return streams, nil
}

// ending is the exit that has ended a copy. Its status is set before known is closed.
type ending struct {
	known chan struct{}
	exit  *api.Exit
}

// noteExit asks at once, since preparing the next standby makes the runtime forget. The first exit counts.
func (r *run) noteExit(s service) {
	e := &ending{known: make(chan struct{})}
	if !r.ending.CompareAndSwap(nil, e) {
		return
	}
	go func() {
		defer close(e.known)
		ctx, cancel := context.WithTimeout(r.life, exitWait)
		defer cancel()
		if status, err := r.runtime.Wait(ctx, s.ID); err == nil {
			e.exit = &api.Exit{Service: s.Name, Status: status}
		}
	}()
}

// Exit implements [workload.Exiter].
func (r *run) Exit(ctx context.Context) *api.Exit {
	e := r.ending.Load()
	if e == nil {
		return nil
	}
	select {
	case <-e.known:
		return e.exit
	case <-ctx.Done():
		return nil
	}
}
