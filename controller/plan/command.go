package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// command looks a policy up for a command that changes it.
func (p *Planner) command(now Now, name string) (*pass, error) {
	p.now = now
	pol := p.policies.get(name)
	if pol == nil || !pol.exists() {
		var known []string
		for _, other := range p.policies {
			if other.exists() {
				known = append(known, other.name())
			}
		}
		return nil, api.NoSuchPolicy(name, known)
	}
	return p.begin(pol), p.recovery.check(pol)
}

// idleCommand is for a command that needs the policy to itself.
func (p *Planner) idleCommand(now Now, name string) (*pass, error) {
	s, err := p.command(now, name)
	if err != nil {
		return nil, err
	}
	if s.m.Deleted {
		return nil, busy(s.pol.Queued)
	}
	return s, s.pol.checkIdle()
}

func (pol *policy) checkIdle() error {
	if pol.Running.ID != 0 && !pol.Running.yields() {
		return busy(pol.Running)
	}
	return nil
}

func busy(op operation) error {
	return api.Errorf(api.CodeBusy, "%s is busy with operation %d (%s)", op.Policy, op.ID, op.Kind).
		WithRemedy("wait for it to end; `incumbent ops` shows its progress")
}

// launch starts a command's operation, once change has been made.
func (p *Planner) launch(s *pass, kind api.OperationKind, change func(*operation)) []api.Operation {
	s.cancel("a " + string(kind))
	op := s.journal.newOperation(kind, s.name())
	change(&op)
	s.tracker.run(op)
	p.reconcile(s.pol)
	started, _ := p.Operation(op.ID)
	return []api.Operation{started}
}

// Delete stops a policy's copies and removes their placements. It ends any other operation.
func (p *Planner) Delete(now Now, name string) ([]api.Operation, error) {
	s, err := p.command(now, name)
	if err != nil {
		return nil, err
	}
	p.journal.event(api.Event{Type: api.EventPolicyDeleted, Policy: name, Message: name + " was deleted"})
	s.dropQueued(gaveWay("a delete"))
	return p.launch(s, api.OperationDelete, func(op *operation) {
		op.Notes = append(keptNotes(s.facts), p.strandedNotes(s.m)...)
		s.m.Deleted, s.pol.Fallback = true, nil
		s.pol.dropSettings()
	}), nil
}

// strandedNotes name the other policies whose routes listen on a policy's address.
func (p *Planner) strandedNotes(m *cluster.Manifest) (notes []string) {
	for _, other := range p.policies {
		if o := &other.Manifest; o != m && !o.Deleted && slices.ContainsFunc(o.Policy.Routes, m.Floats) {
			notes = append(notes, fmt.Sprintf("a route of %s listens on the address of %s, and no client gets in there without it", other.name(), m.Policy.Name))
		}
	}
	return notes
}

// Stop stops a policy's copies and keeps their placements.
func (p *Planner) Stop(now Now, name string) ([]api.Operation, error) {
	s, err := p.idleCommand(now, name)
	if err != nil || s.m.Stopped {
		return nil, err
	}
	for _, h := range s.serving() {
		p.log.Ended(now, lease.Slot{Policy: name, Index: h.Slot}, h.Token, h.Node, api.CodeStopped)
	}
	return p.launch(s, api.OperationStop, func(op *operation) { op.Notes, s.m.Stopped = p.strandedNotes(s.m), true }), nil
}

// Start undoes Stop and Disable.
func (p *Planner) Start(now Now, name string) ([]api.Operation, error) {
	s, err := p.idleCommand(now, name)
	if err != nil || (!s.m.Stopped && !s.pol.Disabled) {
		return nil, err
	}
	return p.launch(s, api.OperationStart, func(op *operation) {
		s.m.Stopped, op.Enables = false, s.pol.Disabled
		s.pol.enable()
	}), nil
}

func (r *modeRecord) enable() {
	if r.Disabled {
		r.Disabled, r.Survivor, r.Eager = false, 0, true
	}
}

// Disable ends failover, leaves one copy running and removes the other placements.
func (p *Planner) Disable(now Now, name string) ([]api.Operation, error) {
	s, err := p.idleCommand(now, name)
	if err != nil || s.pol.Disabled {
		return nil, err
	}
	if s.pol.Queued.ID != 0 {
		// It would take force on a disabled policy, and wait for copies that may not start.
		return nil, busy(s.pol.Queued)
	}
	return p.launch(s, api.OperationDisable, func(*operation) { s.pol.Disabled = true }), nil
}

// Restart stops and starts each copy where it is, one at a time.
func (p *Planner) Restart(now Now, name string) ([]api.Operation, error) {
	s, err := p.idleCommand(now, name)
	if err != nil {
		return nil, err
	}
	if err := s.checkServing(); err != nil {
		return nil, err
	}
	var slots []int
	for _, h := range s.serving() {
		if err := s.checkReachable(h); err != nil {
			return nil, err
		}
		if err := checkLack(s.facts, s.fleet.node(h.Node), cluster.Blocking); err != nil {
			return nil, err
		}
		slots = append(slots, h.Slot)
	}
	return p.launch(s, api.OperationRestart, func(op *operation) { op.Pending, op.Total = slots, len(slots) }), nil
}

// Vacant reports whether a policy should have a copy, and none is known.
func (p *Planner) Vacant(now Now, name string) bool {
	s, err := p.command(now, name)
	return err == nil && !s.m.Stopped && !s.m.Deleted && len(s.serving()) == 0
}

// checkServing refuses a handoff when there is nothing to hand off, or no safe way to.
func (s *pass) checkServing() error {
	switch {
	case s.m.Stopped:
		return api.Errorf(api.CodeConflict, "%s is stopped", s.name()).WithRemedy("run `incumbent start %s`", s.name())
	case s.changingMode():
		return api.Errorf(api.CodeBusy, "%s is %s", s.name(), s.cfg.Mode).WithRemedy("wait for its mode to change")
	case !s.informed():
		return api.Errorf(api.CodeRecovering, "the controller has only just started").WithRemedy("try again in a few seconds")
	case len(s.serving()) == 0:
		return api.Errorf(api.CodeConflict, "no copy of %s is running", s.name()).WithRemedy("see `incumbent status %s`", s.name())
	}
	return nil
}

func (s *pass) checkReachable(h holding) error {
	if n := s.fleet.node(h.Node); s.cfg.Mode == lease.ModeLegacy && !n.online {
		return api.Errorf(api.CodeNodeExcluded, "the copy of %s is on %s, which is offline", s.name(), n.Name).WithRemedy("%s", s.ledger.accountingRemedy())
	}
	return nil
}

// Move hands a slot to a node.
func (p *Planner) Move(now Now, req api.MoveRequest) ([]api.Operation, error) {
	s, err := p.idleCommand(now, req.Policy)
	if err != nil {
		return nil, err
	}
	to, unknown := p.fleet.findMember(req.To)
	if unknown != nil {
		return nil, unknown
	}
	if err := cmp.Or(s.checkServing(), checkSurveyed(s.facts)); err != nil {
		return nil, err
	}
	h, _ := s.worstHolder()
	if req.From != "" {
		from, unknown := p.fleet.findMember(req.From)
		if unknown != nil {
			return nil, unknown
		}
		var holds bool
		if h, holds = s.heldBy(from.ID); !holds {
			return nil, api.Errorf(api.CodeConflict, "%s runs no copy of %s", from.Name, s.name()).WithRemedy("see `incumbent status %s`", s.name())
		}
	}
	if s.holds(to.ID) && (req.From == "" || req.From == req.To) {
		return nil, nil
	}
	if err := cmp.Or(checkTarget(s.facts, to), s.checkReachable(h)); err != nil {
		return nil, err
	}
	if err := checkFill(s.facts, s.fleet.node(h.Node), to); err != nil {
		return nil, err
	}
	return p.launch(s, api.OperationMove, func(op *operation) {
		op.NodeID, op.Total, op.Move = to.Name, 1, move{From: h.Assignment, To: to.ID, Fills: true}
		op.Notes = failbackNotes(s.facts, h.Node, to.ID)
	}), nil
}

func checkTarget(f *facts, to *node) error {
	switch why := f.exclusion(to); {
	case f.mode.Disabled:
		return api.Errorf(api.CodeConflict, "%s is disabled", f.name()).WithRemedy("`incumbent start %s` takes it back", f.name())
	case !slices.Contains(f.wanted, to):
		return api.Errorf(api.CodeInvalid, "%s is not a candidate of %s", to.Name, f.name()).WithRemedy("choose one of %s", f.fleet.list(idsOf(f.wanted, nil)))
	case f.holds(to.ID):
		return api.Errorf(api.CodeConflict, "%s already runs a copy of %s", to.Name, f.name()).WithRemedy("choose a node that runs none")
	case to.member.Drained:
		return api.Errorf(api.CodeNodeExcluded, "%s is drained", to.Name).WithRemedy("run `incumbent undrain %s`", to.Name)
	case to.online && f.lacking(to):
		return checkLack(f, to, cluster.Doubtful)
	case why != "":
		return api.Errorf(api.CodeNodeExcluded, "%s is excluded: %s", to.Name, why).WithRemedy("`incumbent doctor` says what to do")
	}
	return nil
}
