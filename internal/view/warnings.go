package view

import (
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// warnings are in order of urgency.
func (v view) warnings(held []Holding) []api.Reason {
	if v.m.Deleted || v.ownRemoval() != nil {
		return nil
	}
	all := v.mirror().mirrorWarnings()
	for _, h := range held {
		if about := []lease.NodeID{h.Node}; h.Token == 0 {
			all = append(all, v.reason(api.CodeProvisional, about,
				"%s serves without a majority, as `partitionMode: available` allows; another copy may be running too", v.spell(about)))
		}
	}
	all = slices.Concat(all, v.switchWarning(), v.m.Policy.Risks())
	for _, noted := range []*api.Reason{v.m.Notes.Pinned, v.m.Notes.Exposed} {
		if noted != nil {
			all = append(all, complete(*noted))
		}
	}
	if v.m.Lease.Mode != lease.ModeLegacy {
		all = slices.Concat(all, v.marginWarning(), v.zoneWarning())
	}
	all = slices.Concat(all, WitnessWarning(&v.m.Policy, v.m.Notes.Witness), v.ingressWarning(), v.diskWarning())
	nodes := v.participants()
	nodes = slices.DeleteFunc(nodes, v.resting)
	for i, id := range nodes {
		all = slices.Concat(all, slices.DeleteFunc(v.hostWarnings(id, v.m.Lease.Pace()), v.beside), v.placementWarnings(id))
		for _, other := range nodes[:i] {
			// Only candidates talk about this policy; witnesses and ingresses just answer them.
			if slices.Contains(v.m.Lease.Candidates, other) {
				all = append(all, v.linkWarning(other, id)...)
			}
		}
	}
	return all
}

func (v view) marginWarning() []api.Reason {
	m := v.margin()
	if m.Voters == 0 || m.Margin > 0 {
		return nil
	}
	voters := v.m.Lease.AllVoters()
	missing := filter(voters, func(id lease.NodeID) bool { return !v.voting(id) })
	relays := filter(voters, v.localRelay)
	w := v.reason(api.CodeMarginExhausted, missing, "one more loss ends failover")
	if v.mirror().hasNoSuccessor() {
		w.Message = "one more loss stops the policy"
	}
	if !v.hasMajority() {
		w.Message = "there is no failover without a majority"
	}
	w.Message += fmt.Sprintf(": %d of %d voters count, and %d are needed", m.Reachable, m.Voters, m.Required)
	if w.RelayIDs = v.names(relays); len(relays) > 0 {
		w.Message += fmt.Sprintf(" (the controller's relay, %s, is left out)", v.spell(relays))
	}
	w.Message += "; " + v.regainVotes(missing)
	return []api.Reason{w}
}

func (v view) zoneWarning() []api.Reason {
	zones := map[string][]lease.NodeID{}
	for _, id := range v.m.Lease.Voters {
		zone := v.member(id).Zone
		zones[zone] = append(zones[zone], id)
	}
	for zone, ids := range zones {
		if zone != "" && len(ids) >= lease.Majority(len(v.m.Lease.Voters)) {
			return []api.Reason{v.reason(api.CodeZoneMajority, ids,
				"zone %q has a majority of the voters (%s), so losing it stops the policy; spread them over three zones",
				zone, v.spell(ids))}
		}
	}
	return nil
}

// WitnessWarning puts the controller's note on a policy's witness into words. The note may be nil.
func WitnessWarning(p *api.Policy, w *api.Witness) []api.Reason {
	if w == nil || w.Warning == "" {
		return nil
	}
	r := complete(api.Reason{Code: w.Warning, Message: "the witness needs attention"})
	if w.NodeID != "" {
		r.NodeIDs = []string{w.NodeID}
	}
	switch w.Warning {
	case api.CodeWitnessNearCandidate:
		r.Message = fmt.Sprintf("the witness %s is under 2 ms from one candidate and far from another, so losing its site stops both; "+
			"join a host at a third site, and name it in `witness`", w.NodeID)
	case api.CodeNoEligibleWitness:
		r.Message = "a witness is needed and no node can be one; on another host, run `incumbent join TOKEN --roles relay`"
	case api.CodeConfiguredWitnessUnavailable:
		r.Message = fmt.Sprintf("the witness %s cannot vote", p.Witness)
		if w.NodeID != "" {
			r.Message += fmt.Sprintf(", so %s stands in", w.NodeID)
		}
		r.Message += "; in `witness`, name a relay or runner that is up and shares no host with a candidate, or `auto`"
	default:
	}
	return []api.Reason{r}
}

// ingressWarning tells of a route that no ingress listens for, whether or not a copy serves.
func (v view) ingressWarning() []api.Reason {
	if shut, _ := v.shutWay(nil); shut != nil {
		return []api.Reason{*shut}
	}
	return nil
}

func (v view) placementWarnings(id lease.NodeID) []api.Reason {
	var all []api.Reason
	for _, p := range v.part(id).Problems {
		if p.Code != api.CodeUnreachable || !v.missesOnlyTheSilent(id) {
			all = append(all, v.from(id, p))
		}
	}
	for _, lack := range v.placement(id).Lacks {
		if v.Reports[id].Problem(lack.Code) == "" { // What is wrong with the whole host has been said.
			all = append(all, v.from(id, lack.Reason()))
		}
	}
	// A fault is news while it keeps the node back or unprepared. After that it is history.
	if p := v.placement(id); p.Fault != nil && (p.BackOff > 0 || p.Fault.Code == api.CodePrepareFailed) && !v.mirrorExplains(id, p.Fault) {
		w := v.from(id, *p.Fault)
		if p.Failures > 1 {
			w.Message += fmt.Sprintf(" (%d failures)", p.Failures)
		}
		if p.BackOff > 0 {
			w.Message += fmt.Sprintf("; it ranks last for %v", seconds(p.BackOff))
		}
		all = append(all, w)
	}
	return all
}

// hostWarnings are those of the node itself. Its lag is judged against timing.
func (s *Snapshot) hostWarnings(id lease.NodeID, timing lease.Timing) []api.Reason {
	about, r := []lease.NodeID{id}, s.Reports[id]
	switch {
	case s.cloned(id):
		return []api.Reason{s.reason(api.CodeNodeCloned, about,
			"two hosts use the key of %s, so neither counts; on the clone, make a new /etc/machine-id, then run `incumbent reset` and join with a name of its own", s.name(id))}
	case r == nil && (s.removed(id) || s.ownRemoval() != nil):
		return nil // No port that is opened would make it answer.
	case r == nil:
		return []api.Reason{s.reason(api.CodeNodeUnreachable, about, "%s does not answer %s", s.name(id), s.name(s.Self))}
	}
	var all []api.Reason
	for _, p := range r.Problems {
		all = append(all, s.from(id, p))
	}
	if err := CheckLag(s.name(id), r.Lag, timing); err != nil {
		all = append(all, s.reason(api.CodeLagging, about, "%v", err))
	}
	return all
}

// UsualTiming is that by which the lag of a node with nothing at stake is judged.
func UsualTiming() lease.Timing {
	usual, _ := api.NamedTiming(api.TimingDefault)
	return cluster.LeaseTiming(usual)
}

// CheckLag refuses a lateness that is a large part of what a holder survives.
func CheckLag(node string, lag time.Duration, timing lease.Timing) error {
	if limit := timing.RideOut(0); lag > limit/4 {
		return fmt.Errorf("%s ran %v late, and a holder survives %v; give the host more CPU or memory, or choose a slower timing",
			node, api.Duration(lag.Round(time.Millisecond)), api.Duration(limit))
	}
	return nil
}
