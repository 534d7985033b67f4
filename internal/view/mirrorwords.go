package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Describe returns the part of a policy's status that tells of its mirror's condition.
func (s *Snapshot) Describe(m *cluster.Manifest, c Mirror) api.DataStatus {
	return mirrorView{view{s, m}, c}.describe()
}

func (v view) mirror() mirrorView { return mirrorView{v, v.evidence().Mirror(v.m)} }

// mirrorView puts the condition of a mirror into words.
type mirrorView struct {
	view
	Mirror
}

func (v mirrorView) describe() (st api.DataStatus) {
	if v.State == "" {
		return st
	}
	st.State, st.InSync, st.Size, st.Reason = v.State, v.names(v.InSync), api.Bytes(v.Size), v.why()
	if v.State == api.DataSyncing {
		st.SyncPercent = new(v.Percent)
	}
	return st
}

// why is nil for a mirror that is protected.
func (v mirrorView) why() *api.Reason {
	switch v.State {
	case api.DataSyncing:
		return new(v.reason(api.CodeDataSyncing, []lease.NodeID{v.Peer},
			"only %s has the data until %s has been filled", v.name(v.Source), v.name(v.Peer)))
	case api.DataDegraded:
		about, message := v.whyDegraded()
		return new(v.reason(api.CodeDataDegraded, about, "%s", message))
	case api.DataWaiting:
		return new(v.reason(api.CodeDataWaiting, v.WaitsFor, "%s", v.whyWaiting()))
	case api.DataUnknown:
		return new(v.reason(api.CodeDataUnknown, v.WaitsFor, "%s", v.whyUnknown()))
	}
	return nil
}

func (v mirrorView) whyDegraded() (about []lease.NodeID, message string) {
	peer, only := []lease.NodeID{v.Peer}, fmt.Sprintf("only %s has the data: ", v.name(v.Source))
	switch {
	case v.Cause == CauseNoLeases:
		return nil, fmt.Sprintf("only %s counts as having the data: in %s mode nothing can record a second copy", v.name(v.Source), v.m.Lease.Mode)
	case v.Cause == CauseNoPeer:
		others := filter(v.m.Lease.Candidates, func(id lease.NodeID) bool { return id != v.Source })
		return others, only + cmp.Or(v.troubles(v.m.Lease.Candidates), "no second node has been chosen yet; it must be a candidate in another fault domain")
	case v.Cause == CausePeerSilent && len(v.InSync) > 1:
		return peer, fmt.Sprintf("%s has the data too, but does not answer, so it may not be able to take over", v.spell(peer))
	case v.Cause == CausePeerSilent:
		return peer, only + v.spell(peer) + " " + v.whyAbsent(v.Peer) + "; " + v.rebuilding()
	case v.Cause == CausePeerBarred:
		return peer, fmt.Sprintf("%s has the data too, but could not take over: %s", v.spell(peer), v.whyBarred(v.Peer))
	case v.Cause == CausePeerUnready:
		return peer, fmt.Sprintf("%s has the data too, but could not take over: %s", v.spell(peer), cmp.Or(v.obstacle(v.Peer), "it has lost the link"))
	case len(v.InSync) > 1:
		return peer, fmt.Sprintf("%s have the data, but are not connected; they connect when a copy starts", v.spell(v.InSync))
	case !slices.Contains(v.m.Lease.Candidates, v.Peer):
		return peer, only + cmp.Or(v.troubles(v.m.Lease.Candidates), v.spell(peer)+" is no longer a candidate, and no other has been filled")
	}
	return peer, only + cmp.Or(v.troubles([]lease.NodeID{v.Peer, v.Source}), v.spell(peer)+" is not in step with it")
}

func (v mirrorView) whyBarred(id lease.NodeID) string {
	if v.member(id).Drained {
		return fmt.Sprintf("it is drained, until `incumbent undrain %s`", v.name(id))
	}
	return "it may run no copy"
}

func (v mirrorView) rebuilding() string {
	spare := func(id lease.NodeID) bool {
		r := v.part(id).Mirror
		return id != v.Source && r != nil && r.Problem == nil && !v.member(id).Drained
	}
	switch stuck := !slices.ContainsFunc(v.m.Lease.Candidates, spare); {
	case stuck && v.removed(v.Peer):
		return "add a candidate that has room"
	case stuck:
		return "bring it back, or add a candidate that has room"
	case v.m.Stopped:
		return "no other candidate is filled until `incumbent start " + v.m.Policy.Name + "`"
	}
	return fmt.Sprintf("once it has been gone for %v, another candidate is filled", v.m.Policy.Volume.RebuildAfter)
}

// troubles lists those of the nodes that do not answer or have a problem.
func (v mirrorView) troubles(ids []lease.NodeID) string {
	var all []string
	for _, id := range ids {
		if r := v.part(id).Mirror; v.Reports[id] == nil {
			all = append(all, v.name(id)+" "+v.whyAbsent(id))
		} else if r != nil && r.Problem != nil {
			all = append(all, v.from(id, *r.Problem).Message)
		}
	}
	return strings.Join(all, "; ")
}

// obstacle is why a node that answers does not call itself promotable. A problem hides the verdict that follows from it.
func (v mirrorView) obstacle(id lease.NodeID) string {
	switch r := v.part(id).Mirror; {
	case r == nil:
		return "it has not looked at its disk yet"
	case r.Promotable:
		return ""
	case r.Problem != nil:
		return r.Problem.Message
	default:
		return cmp.Or(r.Why, "it is still letting go of the volume")
	}
}

func (v mirrorView) whyWaiting() string {
	parts := []string{"no node in reach is known to have every acknowledged write"}
	if len(v.WaitsFor) > 0 {
		parts[0] += ", so it waits for " + v.spell(v.WaitsFor)
	}
	var forceable []lease.NodeID
	for _, id := range v.m.Lease.Candidates {
		r, awaited := v.part(id).Mirror, slices.Contains(v.WaitsFor, id)
		usable := r != nil && r.State >= cluster.ReplicaConsistent
		if usable {
			forceable = append(forceable, id)
		}
		if awaited && v.Reports[id] == nil {
			parts = append(parts, v.name(id)+" "+v.whyAbsent(id))
		} else if awaited || usable {
			parts = append(parts, v.name(id)+": "+v.whyNotPromotable(id))
		}
	}
	if len(forceable) == 0 {
		return strings.Join(append(parts, "no node in reach has a copy that `incumbent volume force` could use"), "; ")
	}
	newest := slices.MaxFunc(forceable, func(a, b lease.NodeID) int {
		return v.part(a).Mirror.Stamp.Compare(v.part(b).Mirror.Stamp)
	})
	for _, id := range v.m.Lease.Candidates {
		if v.Reports[id] == nil && !slices.Contains(v.WaitsFor, id) {
			parts = append(parts, fmt.Sprintf("%s does not answer, and may have a newer copy than %s", v.name(id), v.name(newest)))
		}
	}
	return strings.Join(append(parts, fmt.Sprintf("the last resort, which loses any write that %[2]s lacks, is "+
		"`incumbent volume force %[1]s --on %[2]s --accept-data-loss`", v.m.Policy.Name, v.name(newest))), "; ")
}

func (v mirrorView) whyUnknown() string {
	who := v.spell(v.WaitsFor)
	switch v.Cause {
	case CauseUnmade:
		if trouble := v.troubles(v.WaitsFor); trouble != "" {
			return fmt.Sprintf("the volume is yet to be made on %s; %s", who, trouble)
		}
		return "the volume is yet to be made on " + who
	case CauseHolderSilent:
		return who + " has the copy but does not answer, and no other node is known to have the data"
	case CauseNoMajority:
		return "too few voters answer to say who has the data"
	default:
		if first := v.WaitsFor[0]; v.placement(first).Copy != nil {
			return v.name(first) + " is taking over, and has yet to say that it may write"
		}
		return fmt.Sprintf("whether %s could be promoted is not known yet: %s", who, v.obstacle(v.WaitsFor[0]))
	}
}
