package view

import (
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Answered returns one of the snapshot's statuses with its answers.
func (s *Snapshot) Answered(st api.PolicyStatus) api.PolicyStatus {
	i := slices.IndexFunc(s.Manifests, func(m *cluster.Manifest) bool { return m.Policy.Name == st.Name })
	v := view{s, s.Manifests[i]}
	held := v.holdings()
	st.Answers = &api.Answers{Serving: v.isServing(st, held), Survives: v.survives(st, held), DataSafe: v.isDataSafe(st.Data)}
	return st
}

func answer(tone api.Tone, format string, args ...any) api.Answer {
	return api.Answer{Text: fmt.Sprintf(format, args...), Tone: tone}
}

func (v view) isServing(st api.PolicyStatus, held []Holding) api.Answer {
	var on []string
	for _, h := range filter(held, v.serves) {
		on = append(on, v.name(h.Node))
	}
	switch shut, _ := v.shutWay(held); {
	case st.State == api.StateUnknown:
		return answer(api.ToneDoubtful, "unknown")
	case st.State == api.StateDown:
		return answer(api.ToneBad, "no")
	case st.State == api.StateStarting && slices.ContainsFunc(held, func(h Holding) bool { return v.placement(h.Node).Fault != nil }):
		return answer(api.ToneBad, "no, trying again")
	case st.State == api.StateStarting:
		return answer(api.ToneDoubtful, "not yet")
	case v.m.Stopped, v.m.Deleted:
		return answer(api.ToneNeutral, "%s", st.State)
	case v.servesTwice(held):
		return answer(api.ToneDoubtful, "too many copies, on %s", few(on, "and"))
	case st.Ready < st.Replicas:
		return answer(api.ToneDoubtful, "%d of %d, on %s", st.Ready, st.Replicas, few(on, "and"))
	case shut != nil:
		return answer(api.ToneDoubtful, "in part, on %s", few(on, "and"))
	}
	return answer(api.ToneGood, "yes, on %s", few(on, "and"))
}

// servesTwice reports whether two copies serve in one slot, as available mode allows during a partition.
func (v view) servesTwice(held []Holding) bool {
	return len(filter(held, func(h Holding) bool { return v.serves(h) && h.Slot < v.m.Lease.Slots })) > v.readySlots(held)
}

// survives asks about every host, and not only the holders: a route may have a single ingress.
func (v view) survives(st api.PolicyStatus, held []Holding) api.Answer {
	if st.State == api.StateUnknown {
		return answer(api.ToneDoubtful, "unknown")
	} else if st.Ready == 0 || st.State == api.StateDown || v.m.Stopped || v.m.Deleted {
		return api.Answer{Tone: api.ToneNeutral}
	}
	var needed, successors []string
	var why *api.Reason
	mirror, leavesSome := v.mirror(), true
	for _, m := range v.Roster.Members {
		if v.Reports[m.ID] == nil {
			continue
		}
		f := mirror.forecast(held, m.ID)
		successors = append(successors, f.Successors...)
		if !f.Outage {
			continue
		}
		if needed = append(needed, m.Name); why == nil && st.Failover.Reason == nil {
			why = f.risk
		}
		leavesSome = leavesSome && loss{view: v, data: mirror, held: held, lost: m.ID}.leavesACopyServing()
	}
	slices.Sort(needed)
	switch {
	case len(needed) > 0 && leavesSome:
		return api.Answer{Text: "with fewer copies", Tone: api.ToneDoubtful, Reason: why}
	case len(needed) > 0:
		return api.Answer{Text: fmt.Sprintf("not if %s dies", few(needed, "or")), Tone: api.ToneDoubtful, Reason: why}
	case st.Failover.State == api.FailoverAtRisk:
		return answer(api.ToneDoubtful, "at risk")
	case st.Failover.State == api.FailoverUnknown:
		return answer(api.ToneDoubtful, "unknown")
	case len(successors) == 1:
		return answer(api.ToneGood, "yes, %s takes over", successors[0])
	}
	return answer(api.ToneGood, "yes")
}

// leavesACopyServing reports whether clients would still reach a copy that serves now.
func (l loss) leavesACopyServing() bool {
	return !l.strandsARoute() && !l.data.onlyOn(l.lost) && slices.ContainsFunc(l.held, func(h Holding) bool {
		return h.Node != l.lost && l.serves(h) && l.mayServe(h.Node) && !l.losesItsWayIn(h.Node)
	})
}

// onlyOn reports whether a node alone is known to have a mirror's data.
func (v mirrorView) onlyOn(id lease.NodeID) bool { return slices.Equal(v.InSync, []lease.NodeID{id}) }

func (v view) isDataSafe(d api.DataStatus) api.Answer {
	var unmanaged []string
	for _, p := range d.Places {
		if p.Unmanaged {
			unmanaged = append(unmanaged, p.Name)
		}
	}
	a := v.isManagedDataSafe(d)
	switch {
	case len(unmanaged) == 0:
	case len(unmanaged) == len(d.Places) && v.m.Policy.Volume == nil:
		a = answer(api.ToneNeutral, "left to you")
	case a.Tone == api.ToneGood:
		a.Text += ", except " + few(unmanaged, "and")
	}
	return a
}

// isManagedDataSafe says yes only of a mirror, since nothing is known of the copies that a shared disk keeps.
func (v view) isManagedDataSafe(d api.DataStatus) api.Answer {
	local, volume := slices.ContainsFunc(d.Places, api.Place.Local), v.m.Policy.Volume
	switch {
	case d.State == api.DataWaiting:
		return answer(api.ToneBad, "out of reach")
	case local && len(d.NodeIDs) == 0:
		return answer(api.ToneDoubtful, "no, on one host's disk")
	case local:
		return answer(api.ToneDoubtful, "no, only on %s", few(d.NodeIDs, "and"))
	case volume == nil:
		return answer(api.ToneNeutral, "none declared")
	case len(d.Pending) > 0:
		return answer(api.ToneDoubtful, "not yet")
	case volume.Driver == api.DriverShared:
		return answer(api.ToneDoubtful, "on an unguarded shared disk")
	case !volume.Mirrored():
		return answer(api.ToneNeutral, "on a shared disk")
	case d.State == api.DataProtected:
		return answer(api.ToneGood, "yes, on %s", few(d.InSync, "and"))
	case d.State == api.DataSyncing && d.SyncPercent != nil:
		return answer(api.ToneDoubtful, "not yet, %d%% copied", *d.SyncPercent)
	case d.State == api.DataSyncing:
		return answer(api.ToneDoubtful, "not yet")
	case d.State == api.DataDegraded && len(d.InSync) == 1:
		return answer(api.ToneDoubtful, "no, only on %s", d.InSync[0])
	case d.State == api.DataDegraded:
		return answer(api.ToneDoubtful, "no, one good copy")
	}
	return answer(api.ToneDoubtful, "unknown")
}

// few lists some names as a sentence would, and counts the rest.
func few(names []string, and string) string {
	if len(names) > 4 {
		names = append(names[:3:3], fmt.Sprintf("%d others", len(names)-3))
	}
	return joined(names, and)
}
