package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/view"
	"github.com/incumbent-ha/incumbent/lease"
)

// ForceVolume starts a mirror from one node's copy, although that may lack acknowledged writes.
func (p *Planner) ForceVolume(now Now, req api.ForceRequest) ([]api.Operation, error) {
	s, err := p.command(now, req.Policy) // Any operation that is under way waits for the same data.
	if err != nil {
		return nil, err
	}
	on, unknown := p.fleet.findMember(req.On)
	if unknown != nil {
		return nil, unknown
	}
	if err := cmp.Or(s.checkWaitsForData(), checkForced(s.facts, on)); err != nil {
		return nil, err
	}
	copies := describeCopies(s.facts)
	if !req.AcceptDataLoss {
		return nil, api.Errorf(api.CodeInvalid, "to start %s from the copy on %s loses for good every acknowledged write that %[2]s lacks, "+
			"and the other copies are then overwritten:\n  %s", s.name(), on.Name, strings.Join(copies, "\n  ")).
			WithRemedy("bring back %s if you can; if not, add --accept-data-loss", cmp.Or(s.fleet.list(s.mirror.WaitsFor), "the node that served it last"))
	}
	p.journal.event(api.Event{
		Type: api.EventVolumeForced, Policy: s.name(), NodeID: on.Name,
		Message: fmt.Sprintf("%s was forced to start from the copy on %s (%s)", s.name(), on.Name, strings.Join(copies, "; ")),
	})
	return p.launch(s, api.OperationForce, func(op *operation) {
		op.NodeID = on.Name
		beginRecords(s.facts)
		editMirror(s.facts, func(m *cluster.Mirror) { m.Forced, m.ForcedIn = on.ID, s.cfg.RecordsFrom })
		if s.pol.Disabled {
			s.pol.Survivor = on.ID
		}
		if a, named := s.cfg.Assignment(0); named && a.Node != on.ID {
			s.ledger.unassign(a) // It has the slot, and cannot start.
		}
	}), nil
}

// checkWaitsForData refuses a force while the policy could serve with no loss, or might be serving.
func (s *pass) checkWaitsForData() error {
	status := fmt.Sprintf("see `incumbent status %s`", s.name())
	able := idsOf(s.fleet.members, func(n *node) bool { return s.replica(n).Promotable })
	switch {
	case !s.m.Mirrored(), s.m.Deleted:
		return api.Errorf(api.CodeInvalid, "%s has no mirror", s.name()).WithRemedy("%s", status)
	case s.changingMode(), !s.informed(), s.m.Stopped:
		return s.checkServing()
	case s.replica(s.fleet.node(s.mirror.Source)).Primary:
		return api.Errorf(api.CodeConflict, "%s has its data on %s, so there is nothing to force", s.name(), s.fleet.node(s.mirror.Source).Name).WithRemedy("%s", status)
	case len(able) > 0:
		return api.Errorf(api.CodeConflict, "%s can start on %s with every acknowledged write, so there is nothing to force", s.name(), s.fleet.list(able)).WithRemedy("%s", status)
	case len(s.ledger.unaccounted()) > 0, s.mirror.Cause == view.CauseNoMajority:
		return api.Errorf(api.CodeConflict, "%s may still be serving, out of the controller's sight", s.name()).WithRemedy("%s", s.ledger.accountingRemedy())
	case s.mirror.State != api.DataWaiting:
		return api.Errorf(api.CodeBusy, "it is not known yet whether %s can serve %s with no loss", s.fleet.list(s.mirror.WaitsFor), s.name()).
			WithRemedy("try again in a few seconds; %s", status)
	}
	return nil
}

// checkForced refuses a node that could not start from its copy.
func checkForced(f *facts, n *node) error {
	r := f.replica(n)
	switch {
	case !slices.Contains(f.wanted, n):
		return api.Errorf(api.CodeInvalid, "%s is not a candidate of %s", n.Name, f.name()).WithRemedy("choose one of %s", f.fleet.list(idsOf(f.wanted, nil)))
	case r.State < cluster.ReplicaConsistent || r.Stamp == (lease.Stamp{}):
		return api.Errorf(api.CodeDataWaiting, "%s has no whole copy of the data of %s to start from:\n  %s", n.Name, f.name(), strings.Join(describeCopies(f), "\n  ")).
			WithRemedy("choose a node that has one, or bring one back")
	case !f.usable(n):
		return api.Errorf(api.CodeNodeExcluded, "%s is drained, or cannot run a copy", n.Name).WithRemedy("see `incumbent nodes`")
	}
	return nil
}

// describeCopies says what is known of each candidate's copy.
func describeCopies(f *facts) []string {
	var newest lease.Stamp
	for _, id := range f.cfg.Candidates {
		if r := f.replica(f.fleet.node(id)); r.State >= cluster.ReplicaConsistent && newest.Before(r.Stamp) {
			newest = r.Stamp
		}
	}
	var lines []string
	for _, id := range f.cfg.Candidates {
		n := f.fleet.node(id)
		var text string
		switch r := f.replica(n); {
		case !n.online && slices.Contains(f.mirror.WaitsFor, id):
			text = "does not answer, and may have the newest writes"
		case !n.online:
			text = "does not answer"
		case r.State < cluster.ReplicaConsistent || r.Stamp == (lease.Stamp{}):
			text = cmp.Or(r.Why, "has not looked at its disk")
		case r.Stamp == newest:
			text = "has the newest whole copy in reach, but " + r.Why
		default:
			text = "has an older whole copy, and " + r.Why
		}
		lines = append(lines, n.Name+": "+text)
	}
	return lines
}

// awaitForced says so if the data came from elsewhere after all.
func (t *tracker) awaitForced() {
	if h, held := t.worstHolder(); held && h.Ready && t.fleet.node(h.Node).Name != t.op.NodeID {
		t.op.Notes = []string{fmt.Sprintf("%s serves on %s, whose copy was found to be no older", t.name(), t.fleet.node(h.Node).Name)}
	}
	t.awaitReady()
}
