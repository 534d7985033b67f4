package view

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file foretells a drain. The planner's tests hold it to what the planner then does.

// FailingAfter is how many faults in a row make the planner pass a candidate over.
const FailingAfter = 3

var worstFirst = []api.DrainOutcome{
	api.DrainRefused, api.DrainMayGoDown, api.DrainStays, api.DrainStopsReplica, api.DrainMoves, api.DrainWeakens, api.DrainUnchanged,
}

// Drain says what draining a node would do to each policy that it could run, or whose majority needs it.
func (s *Snapshot) Drain(node string) ([]api.DrainEffect, error) {
	if removal := s.ownRemoval(); removal != nil {
		return nil, &api.Error{Code: removal.Code, Message: removal.Message, Remedy: removal.remedy}
	}
	member, ok := s.Roster.ByName(node)
	if !ok {
		return nil, s.Roster.NoSuchNode(node)
	}
	all := []api.DrainEffect{}
	for _, m := range s.Manifests {
		if m.Deleted {
			continue
		}
		v := view{s, m}
		e := drain{v.mirror(), v.holdings(), member.ID}.effect()
		if e.Outcome != api.DrainUnchanged || slices.Contains(m.Lease.Candidates, member.ID) {
			all = append(all, e)
		}
	}
	slices.SortFunc(all, func(a, b api.DrainEffect) int {
		return cmp.Or(cmp.Compare(slices.Index(worstFirst, a.Outcome), slices.Index(worstFirst, b.Outcome)), cmp.Compare(a.Policy, b.Policy))
	})
	return all, nil
}

// drain is a policy as it would be if one node were drained now.
type drain struct {
	mirrorView
	held []Holding
	node lease.NodeID
}

func (d drain) say(outcome api.DrainOutcome, format string, args ...any) api.DrainEffect {
	return api.DrainEffect{Policy: d.m.Policy.Name, Outcome: outcome, Message: fmt.Sprintf(format, args...)}
}

func (d drain) effect() api.DrainEffect {
	switch why := d.refusal(); {
	case why != "":
		return d.say(api.DrainRefused, "%s", why)
	case d.m.Stopped:
		return d.say(api.DrainUnchanged, "stays stopped")
	case !holds(d.held, d.node):
		return d.ofStandby()
	}
	if to := d.successor(); to != 0 {
		e := d.ofMove(to)
		e.To = d.name(to)
		return e
	}
	others := filter(d.held, func(h Holding) bool { return h.Ready && d.usable(h.Node) })
	if len(others) == 0 {
		return d.say(api.DrainStays, "stays on %s, and the drain fails: no candidate is free, and no other copy is ready", d.name(d.node))
	}
	return d.say(api.DrainStopsReplica, "loses a replica, since no candidate is free: %d of %d will serve", len(others), d.m.Lease.Slots)
}

// refusal is why the controller would refuse the drain for this policy's sake, if it would.
func (d drain) refusal() string {
	name, cfg := d.name(d.node), &d.m.Lease
	stays := func(id lease.NodeID) bool { return id != d.node && !d.silent(id) && !d.member(id).Drained }
	switch fit := d.fit(); {
	case d.part(d.node).Problem(api.CodeCopyUnknown) != nil:
		return fmt.Sprintf("may have a copy on %s that cannot be handed over", name)
	case cfg.Mode != lease.ModeLegacy && slices.Contains(cfg.AllVoters(), d.node) && !cfg.HasMajority(stays):
		gone := filter(cfg.AllVoters(), func(id lease.NodeID) bool { return id != d.node && !stays(id) })
		if members := slices.DeleteFunc(slices.Clone(gone), d.removed); len(members) > 0 {
			return fmt.Sprintf("would lose its majority; first bring back or undrain %s", d.spell(members))
		}
		return fmt.Sprintf("would lose its majority, since %s %s; wait for another host to get the vote, or join one", d.spell(gone), agree(gone, "was removed", "were removed"))
	case !holds(d.held, d.node):
	case d.disabled():
		return fmt.Sprintf("is disabled, so its copy cannot move; run `incumbent start %[1]s` or `incumbent stop %[1]s`", d.m.Policy.Name)
	case len(fit) == 0:
		return fmt.Sprintf("would have nowhere to run; give it another candidate that is up and does not fail, or run `incumbent stop %s`", d.m.Policy.Name)
	case cfg.Mode == lease.ModeLegacy && d.silent(d.node):
		return fmt.Sprintf("has its copy on %s, which does not answer; %s", name, d.ifGone(d.node))
	case d.m.Stopped:
	case !slices.ContainsFunc(fit, d.canGetData):
		return fmt.Sprintf("has its data on %s, and no other candidate can be filled from there", name)
	case cfg.Mode == lease.ModeBootstrapping || cfg.Mode == lease.ModeClosing:
		return "is changing its mode; wait for that to end"
	}
	return ""
}

// usable reports whether the planner would count on another node for a copy.
func (d drain) usable(id lease.NodeID) bool {
	return id != d.node && d.able(id) &&
		!slices.ContainsFunc(d.m.Notes.Excluded, func(e api.ExcludedNode) bool { return e.NodeID == d.name(id) })
}

// fit are the other candidates that have a copy, or would be given one.
func (d drain) fit() []lease.NodeID {
	return filter(d.m.Lease.Candidates, func(id lease.NodeID) bool {
		return d.usable(id) && (holds(d.held, id) || d.placement(id).Failures < FailingAfter)
	})
}

// canGetData reports whether a candidate has a mirror's data, or the drained node could fill it.
func (d drain) canGetData(id lease.NodeID) bool {
	r := d.part(id).Mirror
	unfit := r != nil && r.Problem != nil && r.Problem.Code == api.CodeMirrorUnfit
	return d.hasData(id) || (d.m.Lease.Mode == lease.ModeLease && d.host(id) != d.host(d.node) && !unfit)
}

// successor is the candidate that the planner would hand the copy to, or 0.
func (d drain) successor() lease.NodeID {
	free := filter(d.fit(), func(id lease.NodeID) bool { return !holds(d.held, id) && d.canGetData(id) })
	prepares := filter(free, func(id lease.NodeID) bool { return !d.cannotPrepare(id) })
	withData := filter(prepares, d.hasData)
	noWorseOff := filter(withData, func(id lease.NodeID) bool { return !d.lacksMore(id) })
	return cmp.Or(slices.Concat(noWorseOff, withData, prepares, free)...)
}

// lacksMore reports whether a candidate lacks something that some holder does not.
func (d drain) lacksMore(id lease.NodeID) bool {
	for _, lack := range d.placement(id).Lacks {
		for _, h := range d.held {
			if !slices.ContainsFunc(d.placement(h.Node).Lacks, func(own cluster.Lack) bool { return own.Code == lack.Code }) {
				return true
			}
		}
	}
	return false
}

func (d drain) ofMove(to lease.NodeID) api.DrainEffect {
	moves := "moves to " + d.name(to)
	switch why := d.notReady(to); {
	case d.cannotPrepare(to):
		return d.say(api.DrainStays, "stays on %s, and the drain fails, unless this is mended: %s", d.name(d.node), d.from(to, *d.placement(to).Fault).Message)
	case !(loss{view: d.view}).mayServe(to):
		return d.say(api.DrainMayGoDown, "may go down: it is handed to %s, which is cut off from a majority", d.name(to))
	case !d.hasData(to) && d.silent(d.node):
		return d.say(api.DrainMayGoDown, "may go down: %s does not answer, and %s is not known to have the data", d.name(d.node), d.name(to))
	case !d.hasData(to):
		moves += ", which is filled with the data first"
	case why == nil:
	case why.Code == api.CodePreparing, why.Code == api.CodeSpare:
		moves += ", once its copy is prepared there"
	default:
		return d.say(api.DrainMayGoDown, "may go down: it is handed to %s, which is not ready; %s", d.name(to), why.Message)
	}
	return d.say(api.DrainMoves, "%s%s", moves, d.whatIsLeft(to))
}

// ofStandby is for a node that has no copy.
func (d drain) ofStandby() api.DrainEffect {
	var serving []lease.NodeID
	for _, h := range filter(d.held, d.serves) {
		serving = append(serving, h.Node)
	}
	counted := slices.Contains(d.m.Lease.Candidates, d.node) && d.able(d.node)
	switch left := d.whatIsLeft(0); {
	case len(serving) == 0 && counted && !slices.ContainsFunc(d.fit(), d.hasData):
		return d.say(api.DrainMayGoDown, "is not serving, and may stay down: no other candidate is fit to start it")
	case len(serving) == 0:
		return d.say(api.DrainUnchanged, "is not serving, and has no copy on %s", d.name(d.node))
	case d.onlyOn(d.node):
		return d.say(api.DrainMayGoDown, "serves on from %s, and goes down if %s is turned off: it alone has the data", d.spell(serving), d.name(d.node))
	case counted && left != "":
		return d.say(api.DrainWeakens, "serves on from %s%s", d.spell(serving), left)
	}
	return d.say(api.DrainUnchanged, "serves on from %s", d.spell(serving))
}

// whatIsLeft says what protection the policy would be without, once the successor, if any, had the copy.
func (d drain) whatIsLeft(successor lease.NodeID) string {
	switch spare := func(id lease.NodeID) bool { return id != successor && !holds(d.held, id) }; {
	case slices.Contains(d.InSync, d.node):
		return fmt.Sprintf("; its data has one copy while %s is off", d.name(d.node))
	case !slices.ContainsFunc(d.fit(), spare):
		return "; no other node could then take over"
	}
	return ""
}
