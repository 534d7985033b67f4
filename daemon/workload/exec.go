package workload

import (
	"context"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/stream"
	"github.com/incumbent-ha/incumbent/gate/deadline"
)

// Executor is a Copy in which a user's command can run.
type Executor interface {
	// Exec starts the command inside the fence, and returns its exit status once all of its
	// output is written. When ctx ends it kills the command at once, with no help from a runtime.
	Exec(ctx context.Context, req api.ExecRequest, stdio stream.Stdio) (int, error)
}

// Exec runs a command in the copy that this node has a live lease for. The command is killed
// when a stop begins, so it holds none up. The status that goes with an error is as in [api.ExecResult].
func (m *Manager) Exec(ctx context.Context, policy string, req api.ExecRequest, stdio stream.Stdio) (int, error) {
	p := m.placement(policy)
	r := p.run.Load()
	if r == nil || !p.keeps(r) {
		return 0, api.Errorf(api.CodeConflict, "%s runs no copy of %s under a live lease, so the command has not run", m.Node, policy).
			WithRemedy("`incumbent status %s` names the holder", policy)
	}
	executor, ok := r.Copy.(Executor)
	if !ok {
		return 0, api.Errorf(api.CodeInvalid, "%s has no container in which a command could run", policy).WithRemedy("log in to %s", m.Node)
	}
	ctx, done := r.whileWanted(ctx)
	defer done()
	status, err := executor.Exec(ctx, req, stdio)
	// A kill at the deadline looks like any other exit by a signal.
	if failed := status != 0 || err != nil; failed && !p.keeps(r) {
		return 0, api.Errorf(api.CodeOutcomeUnknown, "the command was cut off, because %s no longer keeps its copy of %s; it may have done only part of its work", m.Node, policy).
			WithRemedy("`incumbent why %s` says what happened; see what the command did before you run it again", policy)
	}
	return status, err
}

// keeps reports whether the copy has a live lease, and no stop has begun.
func (p *Placement) keeps(r *run) bool {
	f := p.Fence()
	if f == nil || r.wanted.Err() != nil {
		return false
	}
	l, err := f.Lease()
	return err == nil && l.Live(deadline.Now())
}
