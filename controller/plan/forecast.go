package plan

import (
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// operationFor is the kind of operation that puts a salted spec into effect on a policy that exists.
func operationFor(f *facts, spec Spec) api.OperationKind {
	switch {
	case spec.Workload() != f.m.Workload:
		return api.OperationRollout
	case spec.Policy.Slots() != f.cfg.Slots:
		return api.OperationScale
	case reorders(f, spec):
		return api.OperationReorder
	}
	return api.OperationReconfigure
}

// forecast says what accepting a spec does to the copies. It has no rule of its
// own: it asks the questions that the operation will ask, of the facts under the spec.
func (p *Planner) forecast(spec Spec) (api.Effect, string) {
	pol := p.policies.get(spec.Policy.Name)
	if pol == nil || pol.Manifest.Deleted {
		if spec.Adopted != nil && spec.Policy.Volume == nil {
			return api.EffectNothing, "the container on " + p.fleet.node(spec.Adopted.Node).Name + " runs on"
		} else if spec.Adopted != nil {
			return api.EffectRestart, "the container on " + p.fleet.node(spec.Adopted.Node).Name + " is adopted, and then restarted on its volume"
		}
		return api.EffectStart, copies(spec.Policy.Slots(), "copy starts", "copies start")
	}
	spec = p.salted(pol, spec)
	now, next := factsOf(pol, p.fleet, &p.journal.counters), p.admission().preview(spec)
	effect, words := effectOn(now, next, spec)
	if pol.Disabled {
		words += "; failover is enabled again"
	}
	return effect, words
}

func effectOn(now, next *facts, spec Spec) (api.Effect, string) {
	if now.m.Stopped {
		return api.EffectNothing, "it stays stopped, and has the change at its next start"
	}
	rollsOut := operationFor(now, spec) == api.OperationRollout
	where := func(all []holding) string {
		var ids []lease.NodeID
		for _, h := range all {
			ids = append(ids, h.Node)
		}
		return now.fleet.list(ids)
	}
	// A copy that is out of sight is taken to be of the version in force.
	old := only(next.serving(), func(h holding) bool { return next.outdated(h) || (rollsOut && h.Workload == "") })
	extra := only(now.serving(), func(h holding) bool { return h.Slot >= next.cfg.Slots })
	var scaling string
	had := now.cfg.Slots
	if now.mode.Disabled {
		had = 1
	}
	if added := next.cfg.Slots - had; added > 0 {
		scaling = "; " + copies(added, "more copy starts", "more copies start")
	} else if len(extra) > 0 {
		scaling = "; the copy on " + where(extra) + " stops"
	}
	successor := next.bestSuccessor()
	for slot := had; slot < next.cfg.Slots; slot++ { // The added copies take the best hosts, before any moves.
		if n := next.bestSuccessor(); n != nil && next.holdings[slot].Vacant() {
			next.holdings[slot] = holding{Assignment: lease.Assignment{Slot: slot, Holder: lease.Holder{Node: n.ID}}, Ready: true}
		}
	}
	m := evacuation(next)
	next.holdings = next.holdings[:next.cfg.Slots] // The hosts of the extra copies become free.
	better := mover{&tracker{facts: next, op: &operation{}}}.promotion()
	if better.active() && reorders(now, spec) {
		m = better
	}
	name := func(id lease.NodeID) string { return now.fleet.node(id).Name }
	switch {
	case len(old) > 1:
		return api.EffectRestart, "the copies on " + where(old) + " are replaced, one at a time" + scaling
	case len(old) == 1 && successor != nil:
		return api.EffectRestart, "the copy on " + where(old) + " stops, and a new one starts on another candidate" + scaling
	case len(old) == 1:
		return api.EffectRestart, "the copy on " + where(old) + " stops, and a new one starts there" + scaling
	case m.active() && m.To == 0:
		return api.EffectStop, "the copy on " + name(m.From.Node) + " stops, since no candidate is free" + scaling
	case m.active():
		return api.EffectMove, fmt.Sprintf("the copy on %s moves to %s%s", name(m.From.Node), name(m.To), scaling)
	case slices.ContainsFunc(next.serving(), func(h holding) bool { return next.rank(h.Node) == len(next.wanted) }):
		return api.EffectMove, "a copy is on a node that is no candidate, and moves once one can take it" + scaling
	case better.active() && spec.Policy.FailbackAfter != 0:
		return api.EffectMove, fmt.Sprintf("`failbackAfter` moves the copy on %s to %s, after %v%s", name(better.From.Node), name(better.To), spec.Policy.FailbackAfter, scaling)
	case len(extra) > 0:
		return api.EffectStop, scaling[2:]
	case scaling != "":
		return api.EffectStart, scaling[2:]
	case rollsOut && len(next.serving()) == 0:
		return api.EffectStart, "no copy runs now, and the new version starts"
	}
	return api.EffectNothing, "no copy restarts or moves"
}

func copies(n int, one, many string) string {
	if n == 1 {
		return "one " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
