package view

import (
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file is what a mirror's condition means for the rest of a policy's status.
// For a policy with no mirror, each answer is the one that changes nothing.

// hasData reports whether nothing about the mirror keeps a node from starting a copy.
func (v mirrorView) hasData(id lease.NodeID) bool {
	if r := v.part(id).Mirror; v.Cause == CauseUnmade {
		return r != nil && r.Promotable
	}
	return v.State == "" || slices.Contains(v.Promotable, id)
}

func (v mirrorView) unprotected() bool { return v.State != "" && v.State != api.DataProtected }

// hasNoSuccessor reports whether no second node could be promoted.
func (v mirrorView) hasNoSuccessor() bool { return v.State != "" && len(v.Promotable) < 2 }

// replica is nil for a node that does not answer, or has no part in a mirror.
func (v mirrorView) replica(id lease.NodeID) *api.Replica {
	if v.State == "" || v.Reports[id] == nil || !slices.Contains(v.m.Lease.Candidates, id) {
		return nil
	}
	out := &api.Replica{State: "unknown", Promotable: slices.Contains(v.Promotable, id)}
	if r := v.part(id).Mirror; r != nil {
		if out.State = r.State.String(); r.Problem != nil {
			out.Problem = new(complete(*r.Problem))
		}
	}
	if !out.Promotable {
		out.Why = v.whyNotPromotable(id)
	}
	return out
}

// whyNotPromotable is also for a node whose own word others have overtaken.
func (v mirrorView) whyNotPromotable(id lease.NodeID) string {
	switch r := v.part(id).Mirror; {
	case r == nil || !r.Promotable:
		return v.obstacle(id)
	case r.Problem != nil:
		return r.Problem.Message
	case v.Cause == CauseUnmade:
		return "it has yet to make the volume"
	}
	return "it may have missed writes"
}

// whyNoneStarts is for a slot that is free, when none of the candidates that are able has the data.
func (v mirrorView) whyNoneStarts() (api.PolicyState, api.Reason) {
	switch {
	case len(v.Promotable) == 1 && v.member(v.Promotable[0]).Drained:
		return api.StateDown, v.reason(api.CodeNoCandidate, v.Promotable,
			"only %s has the data, and %s", v.spell(v.Promotable), v.whyBarred(v.Promotable[0]))
	case len(v.Promotable) > 0:
		return api.StateDown, v.reason(api.CodeNoCandidate, v.Promotable,
			"no candidate that has the data is fit to run a copy; see to %s", v.spell(v.Promotable))
	case v.troubles(v.WaitsFor) != "":
		return api.StateDown, *v.why()
	}
	return api.StateStarting, *v.why()
}

// mirrorWarnings leave out a problem that the mirror's own reason names.
func (v mirrorView) mirrorWarnings() (all []api.Reason) {
	why := v.why()
	// What keeps the state from being known has a reason or a warning of its own.
	if why != nil && v.Cause != CauseHolderSilent && v.Cause != CauseNoMajority {
		all = append(all, *why)
	}
	for _, id := range v.m.Lease.Candidates {
		if r := v.part(id).Mirror; v.State != "" && r != nil && r.Problem != nil && !tells(all, v.from(id, *r.Problem)) {
			all = append(all, v.from(id, *r.Problem))
		}
	}
	if v.undersized() {
		all = append(all, v.reason(api.CodeDataGrowing, v.InSync,
			"the volume has %v of the %v that `size` asks for; it grows while a copy runs, once each of its nodes has made room",
			api.Bytes(v.Size), v.m.Policy.Volume.Size))
	}
	return all
}

// mirrorExplains reports whether a node's fault is only a symptom of what its replica reports now.
func (v view) mirrorExplains(id lease.NodeID, fault *api.Reason) bool {
	r := v.part(id).Mirror
	return r != nil && ((fault.Code == api.CodeDataWaiting && !r.Promotable) ||
		(r.Problem != nil && (fault.Code == api.CodeMirrorFailed || fault.Code == api.CodeDiskLost)))
}

// tells reports whether one of the reasons has another's words in it.
func tells(all []api.Reason, other api.Reason) bool {
	return slices.ContainsFunc(all, func(r api.Reason) bool { return strings.Contains(r.Message, other.Message) })
}

func (v mirrorView) undersized() bool { return v.Source != 0 && v.Size < int64(v.m.Policy.Volume.Size) }

// growing reports whether the volume is about to reach the policy's size, with nothing in the way.
func (v mirrorView) growing() bool {
	return v.undersized() && v.State == api.DataProtected && v.part(v.Source).Mirror.Primary && v.troubles(v.InSync) == ""
}

// OwnMirror is a mirror's condition going by one candidate's report alone, which has its peer's word in it.
func OwnMirror(m *cluster.Manifest, own *cluster.Report) Mirror {
	self, name := own.Holder.Node, m.Lease.Policy
	reports := ownReports(own)
	if r := own.Policies[name].Mirror; r != nil && r.Connected && r.PeerPromotable {
		reports[r.Peer] = &cluster.Report{Policies: map[string]cluster.PolicyReport{name: {Mirror: &cluster.MirrorReport{
			State: r.PeerState, Size: r.Size, Peer: self, Connected: true, PeerState: r.State, Record: r.Record, Promotable: true,
			Unsynced: r.Unsynced, ToSync: r.ToSync,
		}}}}
	}
	return Evidence{Members: []lease.NodeID{self}, Report: func(id lease.NodeID) *cluster.Report { return reports[id] }}.Mirror(m)
}
