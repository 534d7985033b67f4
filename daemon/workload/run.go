package workload

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload/ports"
	"github.com/incumbent-ha/incumbent/gate/address"
)

// ErrStopping is why a copy is no longer started or watched.
var ErrStopping = errors.New("the copy is being stopped")

// run is one copy, from its Start or its recovery until its Seal.
type run struct {
	Copy
	prepared *prepared
	// began is zero for a copy that an earlier daemon started.
	began time.Time
	// failed is true once it has not started or has exited, and while it is unhealthy.
	failed atomic.Bool
	ports  *ports.Copy
	// wanted ends when a stop begins. Nothing is started or reported after that.
	wanted context.Context
	unwant context.CancelCauseFunc
}

func (p *Placement) newRun(c Copy, record *prepared, began time.Time) *run {
	r := &run{Copy: c, prepared: record, began: began, ports: p.tenant().NewCopy(record.Workload, record.Floating.Prefixes())}
	r.wanted, r.unwant = context.WithCancelCause(p.node.life)
	p.run.Swap(r).beginStop()
	return r
}

// beginStop may be called on nil.
func (r *run) beginStop() {
	if r != nil {
		r.unwant(ErrStopping)
	}
}

// whileWanted returns a context that also ends when a stop begins.
func (r *run) whileWanted(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(r.wanted, func() { cancel(context.Cause(r.wanted)) })
	return ctx, func() { stop(); cancel(nil) }
}

// Start runs a prepared placement under the lease that was last armed, and
// returns when all of it has started. Whether it fails or not, the copy may run
// until Seal has succeeded.
func (m *Manager) Start(ctx context.Context, policy string) error {
	p := m.placement(policy)
	done, err := p.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer done()
	rec := p.prepared.Load()
	if rec == nil || p.Fence() == nil {
		return ErrNotPrepared
	}
	if rec.Adopted {
		// It has been serving, and its traffic does not wait for a first check.
		p.note(noteStarted, true)
		p.note(noteReady, true)
		return p.resume(rec)
	}
	c := rec.workload.NewCopy(rec.record)
	if p.prestarted != nil {
		c, p.prestarted = p.prestarted.Copy, nil
	}
	// Seal closes the lease and then looks for a run, so it either finds this one or fails Open.
	r := p.newRun(c, rec, time.Now().Add(-clockTick))
	ctx, cancel := r.whileWanted(ctx)
	defer cancel()
	p.note(noteStarted, false)
	p.note(noteRouted, false)
	p.note(noteReady, false)
	if err := p.open(ctx, r); err != nil {
		p.keeper.exit.Store(nil)
		return fmt.Errorf("%w; %w", err, agent.ErrNothingStarted)
	}
	if err := r.Start(ctx); err != nil {
		p.keeper.exit.Store(nil)
		r.failed.Store(r.wanted.Err() == nil && !errors.Is(err, agent.ErrNothingStarted))
		return err
	}
	p.note(noteStarted, true)
	return nil
}

// open gives a copy all that its lease brings, before its first process runs:
// that may read its token and bind the floating address at once. The fence comes
// first, since it refuses a lease that is over.
func (p *Placement) open(ctx context.Context, r *run) error {
	if err := p.Fence().Open(ctx); err != nil {
		return err
	}
	if err := p.node.Publish(p.Policy); err != nil {
		return err
	}
	if err := p.floating.Hold(r.prepared.wish()); err != nil {
		return err
	}
	p.floating.Keep(r.wanted, false)
	return nil
}

// resume takes up a copy that is running already.
func (p *Placement) resume(rec *prepared) error {
	r := p.newRun(rec.workload.NewCopy(rec.record), rec, time.Time{})
	err := p.floating.Hold(r.prepared.wish())
	if errors.Is(err, address.ErrNoLease) {
		return r.Resume() // It is about to be sealed.
	}
	p.floating.Keep(r.wanted, p.noted(noteReady))
	return errors.Join(err, r.Resume())
}

// dropFloating returns nil once no floating address is on the host.
func (p *Placement) dropFloating() error {
	err := p.floating.Drop()
	if errors.Is(err, address.ErrFilterLeft) {
		p.log.Warn("the floating addresses are gone, but their filter is not", "error", err)
		return nil
	}
	return err
}

// Watch reports each change in the condition of a copy that was started or
// recovered, one at a time, with a detail for people. A copy begins as Unready. It
// returns after Exited, at the beginning of a stop, or when the context ends; to
// change the probes, end it and call it again.
func (m *Manager) Watch(ctx context.Context, policy *api.Policy, report func(agent.Observation, string)) {
	p := m.placement(policy.Name)
	r := p.run.Load()
	if r == nil {
		report(agent.Exited, "this node has no record of the copy's workload")
		return
	}
	ctx, cancel := r.whileWanted(ctx)
	defer cancel()
	c := &condition{placement: p, run: r, report: report, seen: agent.Unready, told: agent.Unready}
	defer c.end()
	r.ports.Watch(policy.HostPorts(), c.retell)
	r.Watch(ctx, policy, Progress{p.noted(noteStarted), p.noted(noteReady)}, func(now agent.Observation, detail string) {
		if c.observe(now, detail); now == agent.Exited {
			cancel()
		}
	})
}

// condition adds up what a copy says of itself and who has its ports.
type condition struct {
	placement *Placement
	run       *run
	report    func(agent.Observation, string)

	mu sync.Mutex
	// seen and detail are the copy's last word, and told and toldDetail what was last reported.
	seen, told         agent.Observation
	detail, toldDetail string
	ended              bool
}

func (c *condition) observe(now agent.Observation, detail string) {
	c.mu.Lock()
	becomesReady := now == agent.Ready && c.seen != agent.Ready
	c.mu.Unlock()
	// A check by a command, or of another port, passes whoever has this one.
	if becomesReady {
		c.run.ports.Look()
	}
	c.mu.Lock()
	c.seen, c.detail = now, detail
	c.mu.Unlock()
	c.retell()
}

// retell reports a change.
func (c *condition) retell() {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, r, now, detail := c.placement, c.run, c.seen, c.detail
	if err := r.ports.Taken(); err != nil && now != agent.Exited {
		now, detail = agent.Unhealthy, err.Error()
	}
	same := now == c.told && (now != agent.Unready || detail == c.toldDetail) // A pause may begin or end before it is ready.
	if same || c.told == agent.Exited || c.ended || r.wanted.Err() != nil {
		return
	}
	c.told, c.toldDetail = now, detail
	if r.failed.Store(now == agent.Exited || now == agent.Unhealthy); now == agent.Exited {
		p.keeper.exit.Store(nil)
	}
	// The address comes first, so that status is never ahead of what clients find.
	if now != agent.Exited {
		p.floating.Keep(r.wanted, now == agent.Ready)
	}
	c.report(now, detail)
	p.note(noteReady, now == agent.Ready)
}

func (c *condition) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
}

// Terminate asks the copy to exit, and waits for that. Seal must follow.
func (m *Manager) Terminate(ctx context.Context, policy string) error {
	p := m.placement(policy)
	r := p.run.Load()
	if r == nil {
		return nil
	}
	r.beginStop()
	if r.prepared.Adopted {
		defer p.keepVersion(ctx) // The seal removes an original, and its log.
	}
	return r.Terminate(ctx)
}

// Seal zeroes the deadline, closes the cgroup to late starts, kills the copy
// and sees the cgroup empty and the floating addresses gone. It needs no help from the workload, waits for no other
// method, and cuts Start and Watch short. After an error the copy may still run.
// Only an original whose adoption never succeeded is ended through the workload,
// though an adopted one is removed through it for as long as the context allows.
func (m *Manager) Seal(ctx context.Context, policy string) (err error) {
	p := m.placement(policy)
	// Once before, so that the kill is not reported as a crash, and once after,
	// for a Start that came in between.
	p.run.Load().beginStop()
	defer func() { p.run.Load().beginStop() }()
	if err := p.retireUnfenced(ctx); err != nil {
		return err
	}
	f := p.Fence()
	if f == nil {
		if f, err = p.ensureFence(); err != nil {
			return err
		}
	}
	// The closed lease silences the addresses only where their filter is still attached.
	if err := errors.Join(f.Seal(ctx), p.dropFloating()); err != nil {
		return err
	}
	r := p.run.Swap(nil)
	if r.beginStop(); r != nil && r.failed.Load() {
		p.keepFailure(r)
	}
	p.forestallRestart(ctx)
	return nil
}
