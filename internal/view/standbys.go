package view

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file says which candidates are ready to take over, and so whether a policy's failover would work.

// notReady says why nobody should count on a candidate that holds no slot. It is
// nil only if all that a takeover needs of the node was checked lately.
func (v mirrorView) notReady(id lease.NodeID) *api.Reason {
	why := v.notReadyItself(id)
	if why == nil && v.m.Lease.Mode == lease.ModeLease && !v.m.Lease.Available && !v.hasMajority() {
		return new(v.reason(api.CodeNoMajority, []lease.NodeID{id}, "%s could not get a majority of the votes", v.name(id)))
	}
	return why
}

// notReadyItself leaves the voters out of that.
func (v mirrorView) notReadyItself(id lease.NodeID) *api.Reason {
	say := func(code api.Code, format string, args ...any) *api.Reason {
		return new(v.reason(code, []lease.NodeID{id}, "%s "+format, slices.Concat([]any{v.name(id)}, args)...))
	}
	r, p := v.Reports[id], v.placement(id)
	switch unfit := Unfit(r, v.m); {
	case r == nil:
		return say(api.CodeOffline, "%s", v.whyAbsent(id))
	case v.cloned(id):
		return say(api.CodeNodeCloned, "shares its key with another host")
	case v.member(id).Drained:
		return say(api.CodeDrained, "is drained; `incumbent undrain %s` ends that", v.name(id))
	case r.Problem(unfit) != "":
		return new(v.from(id, r.Problems[slices.IndexFunc(r.Problems, func(p api.Reason) bool { return p.Code == unfit })]))
	case unfit != "":
		return say(unfit, "has no %s", cluster.Prerequisites[v.m.WorkloadKind()].Name)
	case v.m.Lease.Mode != lease.ModeLegacy && !r.Leases:
		return say(api.CodeDaemonOutdated, "takes no leases")
	case v.m.Lease.Mode != lease.ModeLegacy && !r.Fences.Watchdog:
		return say(api.CodeWatchdogMissing, "has no watchdog; run `systemctl start incumbent-watchdog` there")
	case len(p.Lacks) > 0:
		return new(v.from(id, p.Lacks.Worst().Reason()))
	case p.Image != nil:
		return say(api.CodePreparing, "is copying the image %s from %s", p.Image.Image, v.name(p.Image.From))
	case v.cannotPrepare(id):
		return new(v.from(id, *p.Fault))
	case !v.hasData(id):
		return say(api.CodeDataDegraded, "could not serve the data: %s", v.whyNotPromotable(id))
	case slices.Contains(v.m.Lease.Barred, id):
		return say(api.CodeNodeExcluded, "may not take over")
	case p.Fault != nil && p.BackOff > 0:
		return say(p.Fault.Code, "has just lost a copy: %s", p.Fault.Message)
	case p.Fault != nil && p.FailedStart && !v.curedElsewhere():
		return say(p.Fault.Code, "failed to start its last copy: %s; once that is mended, `incumbent move %s --to %s` tries it",
			p.Fault.Message, v.m.Policy.Name, v.name(id))
	case v.outOfClientsReach(id):
		return say(api.CodeUnreachable, "cannot be reached from a route's ingress; let TCP port %d through to it or to a relay", v.member(id).LinkPort)
	case p.State == api.PlacementStandby && p.Workload == v.m.Workload:
		return nil
	case slices.Contains(v.m.Standbys, id):
		return say(api.CodePreparing, "is still preparing its standby")
	case p.LacksImage != "":
		return say(api.CodeSpare, "keeps no standby, and would first have to copy the local image %s", p.LacksImage)
	}
	return say(api.CodeSpare, "keeps no standby, and would first have to prepare its copy")
}

// cannotPrepare reports whether a standby's last try to prepare failed. It takes no slot until one works.
func (v view) cannotPrepare(id lease.NodeID) bool {
	fault := v.placement(id).Fault
	return fault != nil && fault.Code == api.CodePrepareFailed && slices.Contains(v.m.Standbys, id)
}

// curedElsewhere reports whether a copy serves on a node where it had failed to
// start too. Then the cause was no one host's, and is gone.
func (v view) curedElsewhere() bool {
	return slices.ContainsFunc(v.m.Lease.Candidates, func(id lease.NodeID) bool {
		p := v.placement(id)
		return p.FailedStart && p.Serves()
	})
}

// goesLast reports whether a candidate lets all the others try first.
func (v view) goesLast(id lease.NodeID) bool {
	p := v.placement(id)
	return p.BackOff > 0 || p.FailedStart || len(p.Lacks) > 0
}

// standbys are the candidates that are ready to take over.
func (v mirrorView) standbys(held []Holding) []lease.NodeID {
	return filter(v.m.Lease.Candidates, func(id lease.NodeID) bool { return !holds(held, id) && v.notReady(id) == nil })
}

// failover says whether a copy would serve again, unattended and in the usual time, if any one holder died.
func (v mirrorView) failover(held []Holding) api.Failover {
	f := api.Failover{State: api.FailoverReady, Standbys: v.names(v.standbys(held))}
	switch {
	case v.ownRemoval() != nil:
		f.State = api.FailoverUnknown
	case v.m.Deleted, v.m.Stopped:
		f.State = api.FailoverNone
	case v.m.Notes.Pinned != nil:
		f.State, f.Reason = api.FailoverAtRisk, new(complete(*v.m.Notes.Pinned))
	case v.wantsNoSpare():
		f.State = api.FailoverNone
	case v.disabled():
		f.State, f.Reason = api.FailoverAtRisk, new(complete(*v.m.Notes.Reason))
	case len(held) == 0 || slices.ContainsFunc(held, func(h Holding) bool { return v.Reports[h.Node] == nil }):
		f.State = api.FailoverUnknown
	default:
		for _, h := range held {
			if forecast := v.forecast(held, h.Node); forecast.risk != nil {
				f.State, f.Reason = api.FailoverAtRisk, forecast.risk
				break
			}
		}
	}
	return f
}

// wantsNoSpare reports whether the policy has a slot for every candidate that it asks for.
func (v view) wantsNoSpare() bool {
	noted := v.m.Notes.Reason
	if noted != nil && noted.Code == api.CodeSingleCandidate && len(v.m.Policy.Candidates) <= 1 {
		return true
	}
	return max(len(v.m.Lease.Candidates), len(v.m.Policy.Candidates)) <= v.m.Lease.Slots && len(v.m.Notes.Excluded) <= v.m.Lease.Slots
}

// OwnStandby reports whether a candidate is ready to take over, going by its own report alone.
func OwnStandby(roster *cluster.Roster, m *cluster.Manifest, own *cluster.Report) bool {
	v := view{&Snapshot{Roster: roster, Reports: map[lease.NodeID]*cluster.Report{own.Holder.Node: own}}, m}
	return slices.Contains(m.Lease.Candidates, own.Holder.Node) && mirrorView{v, OwnMirror(m, own)}.notReadyItself(own.Holder.Node) == nil
}
