package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// MemberID finds a member by its name.
func (p *Planner) MemberID(name string) (lease.NodeID, error) {
	n, err := p.fleet.findMember(name)
	if err != nil {
		return 0, err
	}
	return n.ID, nil
}

// nodeCommand looks a member up for a command that changes it.
func (p *Planner) nodeCommand(now Now, name string) (*node, error) {
	p.now = now
	n, err := p.fleet.findMember(name)
	if err != nil {
		return nil, err
	}
	return n, p.recovery.check(nil)
}

// involving are the live policies in which the node has a part.
func (p *Planner) involving(n *node) []*pass {
	var passes []*pass
	for _, pol := range p.policies {
		if n.hasStray(pol.name()) || (!pol.Finalized && pol.names(n.ID)) {
			passes = append(passes, p.begin(pol))
		}
	}
	return passes
}

func (pol *policy) names(id lease.NodeID) bool {
	cfg := &pol.Manifest.Lease
	return slices.Contains(cfg.Candidates, id) || slices.Contains(cfg.AllVoters(), id) || slices.Contains(pol.nodes(cfg), id)
}

// checkLeaving refuses to take a node away from a policy that cannot do without it.
func (s *pass) checkLeaving(r *recovery, n *node, verb string) error {
	if err := r.check(s.pol); err != nil {
		return err
	}
	if s.ledger.cannotTell(n) {
		return api.Errorf(api.CodeCopyUnknown, "%s may still be running a copy of %s", n.Name, s.name()).WithRemedy("%s", s.ledger.unknownRemedy())
	}
	stays := func(v *node) bool { return v != n && v.online && !v.member.Drained && !v.removing() }
	if s.cfg.Mode != lease.ModeLegacy && slices.Contains(s.cfg.AllVoters(), n.ID) && !s.majorities(stays) {
		gone := without(s.cfg.AllVoters(), func(id lease.NodeID) bool { return id == n.ID || stays(s.fleet.node(id)) })
		return api.Errorf(api.CodeMajorityAtRisk, "to %s %s would leave %s without a majority of its voters: %s is offline, drained or leaving",
			verb, n.Name, s.name(), s.fleet.list(gone)).WithRemedy("%s", s.regainVotes(gone))
	}
	if s.m.Deleted || !s.holds(n.ID) {
		return nil
	}
	fit := func(other *node) bool {
		return other != n && s.usable(other) && (s.holds(other.ID) || !s.failing(other))
	}
	if others := only(s.wanted, fit); len(others) > 0 && !s.m.Stopped &&
		!slices.ContainsFunc(others, func(other *node) bool { return checkFill(s.facts, n, other) == nil }) {
		return checkFill(s.facts, n, others[0])
	}
	if s.pol.Disabled || !slices.ContainsFunc(s.wanted, fit) {
		return nowhereToRun(s.facts, verb, n)
	}
	h, _ := s.heldBy(n.ID)
	if err := s.checkReachable(h); err != nil || s.m.Stopped {
		return err
	}
	return cmp.Or(s.pol.checkIdle(), s.checkServing(), checkSurveyed(s.facts))
}

// regainVotes is the remedy for voters that cannot be counted on. A host that is confirmed down still has its vote until it is replaced.
func (s *pass) regainVotes(ids []lease.NodeID) string {
	if id, found := find(ids, func(id lease.NodeID) bool { return s.fleet.node(id).online && s.fleet.node(id).member.Drained }); found {
		return fmt.Sprintf("run `incumbent undrain %s` first", s.fleet.node(id).Name)
	}
	if away := only(ids, func(id lease.NodeID) bool { return !s.fleet.node(id).onlineOrDown() }); len(away) > 0 {
		return s.fleet.bringBack(away)
	}
	return "try again once its voters have changed; if no host is free to vote, join one first"
}

func nowhereToRun(f *facts, verb string, n *node) *api.Error {
	err := api.Errorf(api.CodeNowhereToRun, "to %s %s would leave %s nowhere to run", verb, n.Name, f.name())
	if f.mode.Disabled {
		return err.WithRemedy("it is disabled; run `incumbent start %[1]s` or `incumbent stop %[1]s`", f.name())
	}
	return err.WithRemedy("give it another candidate that is up and does not fail, or run `incumbent stop %s`", f.name())
}

// Drain moves every copy off a node and lets it take no more. It still votes.
func (p *Planner) Drain(now Now, name string) ([]api.Operation, error) {
	n, err := p.nodeCommand(now, name)
	if err != nil {
		return nil, err
	}
	passes := p.involving(n)
	for _, s := range passes {
		if err := s.checkLeaving(p.recovery, n, "drain"); err != nil {
			return nil, err
		}
	}
	p.setDrained(n, true)
	var ops []api.Operation
	for _, s := range passes {
		notes := oneCopyNotes(s.facts, n, "that can serve while "+n.Name+" is drained, and one in all while it is off")
		if s.holds(n.ID) && !s.m.Deleted && !s.m.Stopped {
			ops = append(ops, p.launch(s, api.OperationDrain, func(op *operation) { op.NodeID, op.Total, op.Notes = n.Name, 1, notes })...)
		} else if len(notes) > 0 {
			// Nothing moves, so the operation is only its note.
			op := p.journal.newOperation(api.OperationDrain, s.name()).Operation
			op.NodeID, op.Notes = n.Name, notes
			p.journal.finish(op, nil)
			op, _ = p.Operation(op.ID)
			ops = append(ops, op)
		}
	}
	return ops, nil
}

// Undrain lets a node take slots again.
func (p *Planner) Undrain(now Now, name string) ([]api.Operation, error) {
	n, err := p.nodeCommand(now, name)
	if err == nil {
		p.setDrained(n, false)
	}
	return nil, err
}

func (p *Planner) setDrained(n *node, drained bool) {
	if n.member.Drained != drained {
		n.member.Drained = drained
		p.journal.out.Members = append(p.journal.out.Members, MemberChange{ID: n.ID, Drained: drained})
	}
}

// ConfirmDown takes the operator's word that a node is off and stays off. It
// also works for a node that has been removed while a policy still names it.
func (p *Planner) ConfirmDown(now Now, name string) ([]api.Operation, error) {
	p.now = now
	n, unknown := p.fleet.findMember(name)
	p.recallStranger(name)
	if i := slices.IndexFunc(p.fleet.former, func(n *node) bool { return (n.Name == name || n.ID == p.fleet.roster.FormerID(name)) && !n.Down }); i >= 0 {
		n = p.fleet.former[i]
	} else if unknown != nil {
		return nil, unknown
	}
	const remedy = "switch it off first, and if you just have, try again in a few seconds"
	switch peer := p.fleet.heardBy(n.ID); {
	case n.Down:
		return nil, nil
	case n.online:
		return nil, api.Errorf(api.CodeNodeAlive, "%s is connected to the controller", name).WithRemedy(remedy)
	case peer != nil:
		return nil, api.Errorf(api.CodeNodeAlive, "%s is still heard by %s", name, peer.Name).WithRemedy(remedy)
	}
	n.Down = true
	p.journal.saveNode(n)
	p.journal.event(api.Event{Type: api.EventConfirmedDown, NodeID: name, Message: name + " was confirmed down"})
	return nil, nil
}

// recallStranger makes a former member of a node that a manifest names and no
// planner's record does: it joined after the backup, and left before the restore.
func (p *Planner) recallStranger(name string) {
	if n := p.fleet.node(p.fleet.roster.FormerID(name)); p.fleet.nodes[n.ID] == nil && n.Name == name && len(p.involving(n)) > 0 {
		p.fleet.nodes[n.ID], p.fleet.former = n, append(p.fleet.former, n)
	}
}

// RemoveNode takes a node off the roster. One that is online first hands over
// its slots and its votes.
func (p *Planner) RemoveNode(now Now, name string) ([]api.Operation, error) {
	n, err := p.nodeCommand(now, name)
	switch {
	case err != nil:
		return nil, err
	case n.removing():
		return []api.Operation{n.Removal}, nil
	case p.fleet.isSelf(n) && n.online:
		return nil, api.Errorf(api.CodeConflict, "%s is the controller that leads", name)
	}
	var notes []string
	for _, s := range p.involving(n) {
		if notes = append(notes, oneCopyNotes(s.facts, n, "until another candidate has been filled")...); n.Down {
			continue
		}
		if slices.Contains(s.ledger.unaccounted(), n.ID) {
			return nil, api.Errorf(api.CodeConflict, "%s may still be running a copy of %s that has no deadline", name, s.name()).
				WithRemedy("%s", s.ledger.accountingRemedy())
		}
		if !s.m.Deleted && slices.Contains(homesOf(&s.m.Data), n.ID) {
			return nil, api.Errorf(api.CodeLocalData, "%s has the only copy of the data of %s", name, s.name()).
				WithRemedy("bring the data onto a mirror with `volume: {size: 20GiB}`, or delete the policy; if the host is off for good or has been reset, run `incumbent confirm-down %s --it-is-off`", name)
		}
		if err := cmp.Or(checkKeepsData(s.facts, n.is, "to remove "+name), s.checkLeaving(p.recovery, n, "remove")); err != nil {
			return nil, err
		}
	}
	op := p.journal.newOperation(api.OperationRemove, "").Operation
	op.NodeID, op.State, op.Message = name, api.OperationRunning, "handing over its copies and votes"
	op.Notes = notes
	n.Removal, n.removingSince = op, now.Mono
	p.journal.saveNode(n)
	return []api.Operation{op}, nil
}

// NoteRemoval adds to the notes of a removal that has just begun, and returns it.
func (p *Planner) NoteRemoval(id lease.NodeID, notes []string) []api.Operation {
	n := p.fleet.node(id)
	n.Removal.Notes = slices.Concat(n.Removal.Notes, notes)
	p.journal.saveNode(n)
	return []api.Operation{n.Removal}
}

// Leaving reports whether a member is being removed, or has been confirmed down.
func (p *Planner) Leaving(id lease.NodeID) bool {
	n := p.fleet.node(id)
	return n.removing() || n.Down
}

func (p *Planner) advanceRemovals() {
	for _, n := range p.fleet.members {
		if n.removing() && !p.journal.counters.Recovering {
			p.advanceRemoval(n)
		}
	}
	// A former member is remembered only while its word or its name may be needed.
	// A restored controller may have yet to read the manifest that names it.
	p.fleet.former = slices.DeleteFunc(p.fleet.former, func(n *node) bool {
		needs := func(pol *policy) bool { return pol.Stale || (!pol.Finalized && pol.names(n.ID)) }
		if len(p.fleet.members) == 0 || p.journal.counters.Recovering || slices.ContainsFunc(p.policies, needs) {
			return false
		}
		delete(p.fleet.nodes, n.ID)
		p.journal.save(nodeKey(n.ID), nil)
		return true
	})
}

func (p *Planner) advanceRemoval(n *node) {
	// Its handoffs last until their new copies have, although the policy may no longer name it by then.
	handsOff := func(pol *policy) bool { return pol.Running.Move.From.Node == n.ID }
	holds, votes := n.online && slices.ContainsFunc(p.policies, handsOff), false
	for _, s := range p.involving(n) {
		holds = holds || (s.holds(n.ID) && n.online) || slices.Contains(s.ledger.nodes(s.cfg), n.ID) || !s.informed() ||
			(!s.m.Deleted && slices.Contains(s.cfg.Candidates, n.ID) && neededForData(s.facts, n))
		votes = votes || (n.online && reconfiguring(s.facts))
	}
	// A node erases its copy of the controllers' log as it hears that it has no seat, and hears nothing once it is removed.
	seated, keepsLog := n.member.Seat != 0, n.online && n.report.Seat != nil
	var err *api.Error
	switch late := p.since(max(n.removingSince, p.started)) >= prepareLimit; {
	case holds && late:
		err = api.Errorf(api.CodeTimedOut, "%s still runs a copy, or has data that no other node has", n.Name).WithRemedy("see `incumbent ops`")
	case seated && late:
		err = api.Errorf(api.CodeTimedOut, "the controllers cannot do without the vote of %s", n.Name).WithRemedy("see `incumbent nodes`")
	case holds, seated, (votes || keepsLog) && !late:
		return
	default:
		p.journal.out.Members = append(p.journal.out.Members, MemberChange{ID: n.ID, Removed: true})
		n.onRoster, n.online = false, false
		p.fleet.members = without(p.fleet.members, func(other *node) bool { return other == n })
		p.fleet.former = append(p.fleet.former, n)
	}
	p.journal.finish(n.Removal, err)
	n.Removal = api.Operation{}
	p.journal.saveNode(n)
}

// CheckRoles refuses new roles that a node would not follow, or that would take
// it from a policy that cannot do without it. It changes nothing.
func (p *Planner) CheckRoles(now Now, name string, roles []api.Role) error {
	if n := p.fleet.member(name); n != nil && api.SameRoles(n.member.Roles, roles) {
		return nil
	}
	n, err := p.nodeCommand(now, name)
	if err != nil {
		return err
	}
	runs, relays := slices.Contains(roles, api.RoleRunner), slices.Contains(roles, api.RoleRelay)
	if runs != n.has(api.RoleRunner) && n.Reported && !slices.Contains(n.Features, cluster.FeatureRoles) {
		return api.Errorf(api.CodeDaemonOutdated, "the release on %s is a runner or not by its own config", name).
			WithRemedy("run `incumbent upgrade` first")
	}
	for _, s := range p.involving(n) {
		if err := p.recovery.check(s.pol); err != nil {
			return err
		}
		if n.has(api.RoleRunner) && !runs {
			if err := s.checkRunsWithout(n); err != nil {
				return err
			}
		}
		if !runs && !relays && !n.Down {
			if err := s.checkLeaving(p.recovery, n, "take the vote from"); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkRunsWithout refuses to take the runner's role from a node that has the policy's copy or its data.
func (s *pass) checkRunsWithout(n *node) error {
	wanted := !s.m.Deleted && slices.Contains(s.wanted, n)
	switch {
	case wanted && slices.Contains(homesOf(&s.m.Data), n.ID):
		return api.Errorf(api.CodeLocalData, "%s has data of %s that no other node has", n.Name, s.name()).
			WithRemedy("give the policy `volume: {size: 20GiB}` and a second candidate, or delete it, first")
	case wanted && len(s.wanted) == 1:
		return api.Errorf(api.CodeNowhereToRun, "%s is the only candidate of %s", n.Name, s.name()).
			WithRemedy("give the policy another candidate, or delete it, first")
	case slices.Contains(s.ledger.unaccounted(), n.ID):
		return api.Errorf(api.CodeConflict, "%s may still be running a copy of %s that has no deadline", n.Name, s.name()).
			WithRemedy("%s", s.ledger.accountingRemedy())
	case s.holds(n.ID), slices.Contains(s.ledger.nodes(s.cfg), n.ID), s.pol.Running.Move.To == n.ID:
		return api.Errorf(api.CodeConflict, "%s has a copy of %s", n.Name, s.name()).
			WithRemedy("run `incumbent drain %s` first", n.Name)
	case !s.informed():
		return api.Errorf(api.CodeRecovering, "the controller has just started, and does not know yet where %s runs", s.name()).
			WithRemedy("try again in a few seconds")
	}
	return checkKeepsData(s.facts, n.is, "to take the runner's role from "+n.Name)
}
