package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
)

// This file is `status --wide`.

func stateOf(st api.PolicyStatus) styled {
	if st.State == api.StateServing && atRisk(st) {
		return styled{string(st.State), yellow}
	}
	return styled{string(st.State), map[api.PolicyState]style{
		api.StateServing: green, api.StateDown: red,
		api.StateDegraded: yellow, api.StateStarting: yellow, api.StateUnknown: yellow,
	}[st.State]}
}

func atRisk(st api.PolicyStatus) bool { return st.Failover.State == api.FailoverAtRisk }

func failoverOf(st api.PolicyStatus) styled {
	if atRisk(st) {
		return styled{"at risk", yellow}
	}
	return plain(string(st.Failover.State))
}

func marginOf(st api.PolicyStatus) styled {
	switch m := st.Lease.VoterMargin.Margin; {
	case st.Lease.Mode == api.LeaseModeLegacy:
		return plain("")
	case m <= 0:
		return styled{fmt.Sprint(m), yellow}
	default:
		return plain(fmt.Sprint(m))
	}
}

func (s *screen) policies(all []api.PolicyStatus) {
	columns := []string{"POLICY", "STATE", "READY", "HOLDERS", "STANDBYS", "MODE", "MARGIN"}
	withData, withFailover := slices.ContainsFunc(all, mirrored), slices.ContainsFunc(all, atRisk)
	if withData {
		columns = append(columns, "DATA")
	}
	if withFailover {
		columns = append(columns, "FAILOVER")
	}
	t := newTable(columns...)
	t.ifEmpty = "No policies yet. Add one with `incumbent apply -f FILE`."
	for _, st := range all {
		cells := []any{st.Name, stateOf(st), fmt.Sprintf("%d/%d", st.Ready, st.Replicas),
			commas(st.Lease.HolderIDs()), commas(st.Failover.Standbys), st.Lease.Mode, marginOf(st)}
		if withData {
			cells = append(cells, dataOf(st.Data))
		}
		if withFailover {
			cells = append(cells, failoverOf(st))
		}
		t.add(cells...)
	}
	s.table(t)
	s.notes(sharedNotes(all))
}

func (s *screen) policy(st api.PolicyStatus) {
	l := st.Lease
	s.printf("%s: %s, %d of %d ready", styled{st.Name, bold}, stateOf(st), st.Ready, st.Replicas)
	if atRisk(st) {
		s.printf("; its failover is %s", failoverOf(st))
	}
	s.printf("\n\n")
	facts := &table{}
	fact := func(name, format string, args ...any) { facts.add(styled{name, dim}, fmt.Sprintf(format, args...)) }
	fact("Workload", "%s", st.Workload)
	addWaysIn(facts, st)
	if mirrored(st) {
		facts.add(styled{"Mirror", dim}, mirrorFact(st.Data))
	}
	if r := st.Recovery; r != nil && r.NoSuccessor {
		fact("Recovery", "none until a second node could serve the data")
	} else if r != nil {
		fact("Recovery", "%s after a lost host, %s after a lost disk, %s after failed probes, plus the copy's start; the attach took %s",
			brief(r.HostLoss), brief(r.DiskLoss), brief(r.ProbeFailure), brief(r.Attach))
	}
	for _, place := range st.Data.Places {
		fact("Data", "%s: %s", place.Name, whereIs(place, st.Data))
	}
	if st.Data.Fence != "" {
		fact("Disk fence", "%s", st.Data.Fence)
	}
	fact("Mode", "%s, %s", l.Mode, l.PartitionMode)
	switch {
	case l.Mode != api.LeaseModeLegacy:
		fact("Timing", "%v: takes over in %s, rides out %s", l.Timing, brief(l.Takeover), brief(l.RideOut))
		fact("Voters", "%s: %d reachable, %d needed, margin %d",
			commas(l.Voters), l.VoterMargin.Reachable, l.VoterMargin.Required, l.VoterMargin.Margin)
	case l.Reason != nil && l.Reason.Code == api.CodeDisabled:
		fact("Failover", "disabled")
	case len(st.Placements) == 1 || (l.Reason != nil && l.Reason.Code == api.CodeSingleCandidate):
		fact("Failover", "none, with one candidate")
	case l.LegacyFailover == api.LegacyAuto:
		fact("Failover", "by the controller, 15s after the node goes offline")
	default:
		fact("Failover", "by the controller, once the copy is known stopped or after confirm-down")
	}
	if l.Reason != nil && !l.Reason.ChangeAt.IsZero() {
		fact("Changes", "at %s, for a reason that has held since %s", stamp(l.Reason.ChangeAt), stamp(l.Reason.Since))
	}
	if l.Witness != nil && l.Witness.NodeID != "" {
		fact("Witness", "%s", l.Witness.NodeID)
	}
	for _, e := range l.ExcludedNodes {
		fact("Excluded", "%s (%s)", e.NodeID, e.Reason)
	}
	for _, r := range l.RetainedHolders {
		fact("Retained", "%s, slot %d (%s)", r.HolderNodeID, r.Slot, map[bool]string{true: "confirmed", false: "not yet confirmed"}[r.Confirmed])
	}
	s.table(facts)
	s.printf("\n")
	s.table(placementTable(st))
	if mirrored(st) {
		s.printf("\n")
		s.table(replicaTable(st, ""))
	}
	s.notes(notesOf(st))
}

func placementTable(st api.PolicyStatus) *table {
	t := newTable("NODE", "COPY", "SLOT", "TOKEN", "SINCE", "FENCES")
	for _, p := range st.Placements {
		state, fences := plain(string(p.State)), fencesOf(p.Fences)
		if p.State == api.PlacementUnknown {
			state.style, fences = yellow, plain("")
		}
		cells := []any{"", "", ""}
		for _, h := range st.Lease.Holders {
			if h.HolderNodeID != p.NodeID {
				continue
			}
			if cells = []any{h.Slot, h.Token, ago(h.HolderSince)}; h.Ready {
				state = styled{"ready", green}
			} else if h.Mends {
				state = styled{"none, it only fills its peer", yellow}
				p.NodeState = ""
			}
		}
		if p.NodeState != "" && string(p.NodeState) != string(p.State) {
			state.text += ", " + string(p.NodeState)
		}
		if slices.Contains(st.Failover.Standbys, p.NodeID) {
			state.text += ", ready to take over"
		} else if r := p.NotReady; r != nil && p.State == api.PlacementStandby {
			state = styled{fmt.Sprintf("%s, not ready [%s]", state.text, r.Code), yellow}
		}
		if p.ImageCopy != nil {
			state.text += ", copying " + p.ImageCopy.String()
		}
		if p.Outdated {
			state.text += " (outdated)"
		}
		t.add(slices.Concat([]any{p.NodeID, state}, cells, []any{fences})...)
	}
	return t
}

func fencesOf(f api.Fences) styled {
	var names []string
	for i, has := range []bool{f.Watchdog, f.Gate, f.KernelKill, f.Reset, f.Hypervisor, f.RTC} {
		if has {
			names = append(names, []string{"watchdog", "gate", "kernel", "reset", "hypervisor", "rtc"}[i])
		}
	}
	switch {
	case len(names) == 0:
		return styled{"none", yellow}
	case !f.Watchdog || !f.Gate:
		return styled{strings.Join(names, ", "), yellow}
	}
	return plain(strings.Join(names, ", "))
}

func whereIs(place api.Place, data api.DataStatus) string {
	switch {
	case place.Unmanaged:
		return "unmanaged"
	case place.Local():
		return "only on " + commas(data.NodeIDs)
	case slices.Contains(data.Pending, place.Folder):
		return "not on the volume yet"
	case place.Folder == ".":
		return "the volume"
	}
	return "on the volume, in " + place.Folder
}
