package workload

import (
	"context"
	"errors"
	"time"

	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/lease"
)

// prestartPoll is how often a prestart that has yet to reach the cgroup is looked for.
const prestartPoll = 10 * time.Millisecond

// prestart is a copy that waits in the closed cgroup for its Start.
type prestart struct {
	Copy
	answered <-chan struct{}
}

// Prestart does as much of a start as needs no process to run in the cgroup, and
// undoes it unless Start has come by the given time. It returns then. Where
// the placement is not an idle standby, or its workload cannot, it does nothing.
func (m *Manager) Prestart(ctx context.Context, policy string, until lease.Time) error {
	p := m.placement(policy)
	waiting, err := p.prestart(ctx, until)
	if waiting == nil {
		return err
	}
	select {
	case <-time.After(until.Sub(deadline.Now())):
	case <-waiting.answered:
	case <-ctx.Done():
	}
	// Close cuts the workload's calls short. The next daemon would take what was killed here for a copy.
	if m.life.Err() != nil {
		return nil
	}
	done, err := p.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer done()
	if p.prestarted != waiting {
		return nil
	}
	return p.cancelPrestart(ctx)
}

func (p *Placement) prestart(ctx context.Context, until lease.Time) (*prestart, error) {
	done, err := p.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	rec := p.prepared.Load()
	if rec == nil || p.Fence() == nil || p.prestarted != nil {
		return nil, nil
	}
	c := rec.workload.NewCopy(rec.record)
	answered, err := c.Prestart(until)
	if answered != nil {
		p.prestarted = &prestart{c, answered}
	} else if errors.Is(err, gate.ErrNotClosed) {
		err = nil
	}
	return p.prestarted, err
}

// cancelPrestart kills what waits in the cgroup, until the workload has given up. The caller has the turn.
func (p *Placement) cancelPrestart(ctx context.Context) error {
	for p.prestarted != nil {
		if err := p.Fence().CancelPrestart(); err != nil {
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
