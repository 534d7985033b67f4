package view

import (
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// state sums the policy up and, unless every slot serves, says why not.
func (v view) state(held []Holding, ready int) (api.PolicyState, *api.Reason) {
	shut, allShut := v.shutWay(held)
	switch unknown, removal := v.unknownCopy(), v.ownRemoval(); {
	case removal != nil:
		removal.Message += "; " + removal.remedy
		return api.StateUnknown, &removal.Reason
	case unknown != nil && (v.m.Deleted || v.m.Stopped || ready == 0):
		return api.StateUnknown, unknown
	case v.m.Deleted:
		return api.StateDeleting, nil
	case v.m.Stopped && slices.ContainsFunc(held, func(h Holding) bool { return !h.Mends }):
		return api.StateStopping, nil
	case v.m.Stopped:
		return api.StateStopped, new(v.reason(api.CodeStopped, nil,
			"the policy was stopped; `incumbent start %s` starts it", v.m.Policy.Name))
	case ready > 0 && allShut:
		return api.StateDown, shut
	case ready > 0 && shut != nil:
		return api.StateDegraded, shut
	case ready >= v.m.Lease.Slots && v.mirror().unprotected():
		return api.StateDegraded, nil // The first warning says why.
	case ready >= v.m.Lease.Slots:
		return api.StateServing, nil
	case ready > 0 && v.disabled():
		return api.StateDegraded, nil // It is meant to have one copy, and the noted reason says so.
	}
	state, why := v.whyNot(held)
	if ready > 0 {
		state = api.StateDegraded
	}
	return state, &why
}

// unknownCopy names a node that answers, and cannot say what has become of its copy.
func (v view) unknownCopy() *api.Reason {
	for _, m := range v.Roster.Members {
		if problem := v.part(m.ID).Problem(api.CodeCopyUnknown); problem != nil {
			return new(v.from(m.ID, *problem))
		}
	}
	for _, a := range v.m.Lease.Assigned {
		if r := v.Reports[a.Node]; r.Blind(v.m.Policy.Name) && r.Holder == a.Holder {
			return new(v.reason(api.CodeCopyUnknown, []lease.NodeID{a.Node},
				"the release on %s cannot tell whether its copy still runs; upgrade it, or reboot that host", v.name(a.Node)))
		}
	}
	return nil
}

// whyNot gives the deepest cause that is in sight, so that it hides its symptoms.
func (v view) whyNot(held []Holding) (api.PolicyState, api.Reason) {
	free, mirror := slices.Clone(v.m.Lease.Candidates), v.mirror()
	if mirror.State == api.DataWaiting {
		return api.StateDown, *mirror.why()
	}
	if why := v.failedAdoption(); why != nil {
		return api.StateDown, *why
	}
	for _, h := range held {
		free = slices.DeleteFunc(free, func(id lease.NodeID) bool { return id == h.Node })
		if about := []lease.NodeID{h.Node}; v.Reports[h.Node] == nil {
			return api.StateUnknown, v.reason(api.CodeHolderUnreachable, about,
				"%s has the copy but %s; %s", v.spell(about), v.whyAbsent(h.Node), v.ifGone(h.Node))
		} else if !v.serves(h) {
			return v.unready(h)
		}
	}
	// In available mode a side needs no majority, but a node that hears nobody is no side.
	needsMajority := !v.m.Lease.Available || v.alone()
	if v.m.Lease.Mode != lease.ModeLegacy && needsMajority && !v.hasMajority() {
		return v.noMajority()
	}
	able := filter(filter(free, v.able), mirror.hasData)
	if blocked := filter(filter(free, v.blocked), mirror.hasData); len(able) == 0 && len(blocked) > 0 {
		why := v.from(blocked[0], v.placement(blocked[0]).Lacks.Worst().Reason())
		return api.StateDown, v.reason(why.Code, blocked, "no candidate that is free passes its checks; %s", why.Message)
	}
	if mirror.State != "" && len(able) == 0 {
		return mirror.whyNoneStarts()
	}
	if pinned := v.m.Notes.Pinned; pinned != nil && len(able) == 0 {
		return api.StateDown, complete(*pinned)
	}
	if fault, ok := v.commonFault(able); ok {
		return api.StateDown, fault
	}
	preparing := filter(able, func(id lease.NodeID) bool { return v.placement(id).State == api.PlacementPreparing })
	switch {
	case len(able) == 0:
		return api.StateDown, v.reason(api.CodeNoCandidate, free,
			"no candidate is free and fit to run a copy; bring one back, or add one to the policy")
	case len(preparing) > 0:
		return api.StateStarting, v.preparing(preparing)
	case v.m.Lease.Mode == lease.ModeLegacy || v.m.Lease.Mode == lease.ModeClosing:
		return api.StateDown, v.awaitingController()
	}
	return api.StateStarting, v.reason(api.CodeTakeoverPending, able,
		"a candidate starts the copy as soon as it has the votes, within %v", api.Duration(v.m.Lease.Hold()))
}

// alone reports whether no other node answers the one that was asked.
func (s *Snapshot) alone() bool {
	return !slices.ContainsFunc(s.Roster.Members, func(m cluster.Member) bool { return m.ID != s.Self && !s.silent(m.ID) })
}

// failedAdoption is set while a container that runs cannot be taken in. No other node may start a copy beside it.
func (v view) failedAdoption() *api.Reason {
	if v.m.Adopted == nil || v.m.Lease.Mode != lease.ModeLegacy {
		return nil
	}
	node := v.m.Adopted.Node
	if p := v.placement(node); p.Copy != nil && p.Fault != nil && p.Fault.Code == api.CodePrepareFailed {
		return new(v.from(node, api.Reason{Code: api.CodeAdoptFailed, Message: p.Fault.Message}))
	}
	return nil
}

func (v view) awaitingController() api.Reason {
	next := "none that leads is in reach; `incumbent doctor` says what to do"
	if leader := v.council().leader; leader != 0 {
		next = v.name(leader) + " does so once it knows that no other copy runs"
	}
	return v.reason(api.CodeAwaitingController, nil, "in %s mode only the controller starts a copy, and %s", v.m.Lease.Mode, next)
}

func (v view) preparing(on []lease.NodeID) api.Reason {
	if v.m.WorkloadKind() != cluster.Containers {
		return v.reason(api.CodePreparing, on, "the copy is being prepared on %s", v.spell(on))
	}
	return v.reason(api.CodePreparing, on, "the image is being fetched and the containers made on %s", v.spell(on))
}

func (v view) ifGone(id lease.NodeID) string {
	switch {
	case v.m.Lease.Mode == lease.ModeLease:
		return fmt.Sprintf("if it is gone, its lease ends within %v", api.Duration(v.m.Lease.Hold()))
	case len(v.m.Lease.Candidates) == 1:
		return "it is the only candidate, so its copy runs on if it is up, and starts again when it is back"
	case v.m.Notes.Pinned != nil, v.m.Mirrored():
		return "it has the only copy of the data, so nothing serves until it is back"
	case v.m.Policy.LegacyFailover == api.LegacyAuto && !v.council().outlives(id):
		return "if it is gone, nothing replaces it until a controller leads"
	case v.m.Policy.LegacyFailover == api.LegacyAuto:
		return "if it is gone, the controller replaces it"
	}
	return "if it is off for certain, run " + v.confirmDown(id)
}

func (v view) unready(h Holding) (api.PolicyState, api.Reason) {
	about, p := []lease.NodeID{h.Node}, v.placement(h.Node)
	switch p.State {
	case api.PlacementRunning:
		if p.Fault != nil && p.Copy.Unhealthy {
			return api.StateDown, v.from(h.Node, *p.Fault)
		}
		if p.Copy.Paused != "" {
			return api.StateDown, v.reason(api.CodeCopyNotReady, about, "%s is paused on %s; unpause it, or the copy soon counts as unhealthy", p.Copy.Paused, v.spell(about))
		}
		if v.leadsNowhere(h) {
			return api.StateDown, v.from(h.Node, p.Lacks.Worst().Reason())
		}
		if problem := v.part(h.Node).Problem(api.CodeAddressCommandFailed); problem != nil && p.Copy.Unrouted {
			return api.StateDown, v.from(h.Node, *problem)
		}
		if p.Copy.Unrouted {
			return api.StateStarting, v.reason(api.CodeCopyNotReady, about, "%s is running the `addressCommand`", v.spell(about))
		}
		if p.Fault != nil && p.Copy.Unproven {
			return api.StateStarting, v.reason(api.CodeCopyNotReady, about, "%s is trying again, after its last copy failed: %s", v.spell(about), p.Fault.Message)
		}
	case api.PlacementPreparing:
		return api.StateStarting, v.preparing(about)
	case api.PlacementWaitingForDisk:
		return api.StateStarting, v.reason(api.CodeWaitingForDisk, about, "%s is to run the copy, and %s", v.spell(about), v.diskWork(p.Copy))
	case api.PlacementStopping:
		return api.StateStarting, v.reason(api.CodeTakeoverPending, about,
			"%s is stopping its copy, and then lets another start", v.spell(about))
	}
	return api.StateStarting, v.reason(api.CodeCopyNotReady, about,
		"the copy on %s is not ready yet; `incumbent logs %s` shows its output", v.spell(about), v.m.Policy.Name)
}

// noMajority tells a cluster that has lost its majority from a node that has
// lost the cluster: if the silent nodes could make one, they may be serving.
func (v view) noMajority() (api.PolicyState, api.Reason) {
	missing := filter(v.m.Lease.AllVoters(), func(id lease.NodeID) bool { return !v.voting(id) })
	silent := filter(v.m.Lease.Voters, func(id lease.NodeID) bool { return v.silent(id) && !v.removed(id) })
	if len(silent) >= lease.Majority(len(v.m.Lease.Voters)) {
		return api.StateUnknown, v.reason(api.CodeNoMajority, missing,
			"%s cannot reach a majority of the voters: if %s are up, ask there; if they are down, nothing serves until one is back; "+
				"if they are off for good, run %s, and so on", v.name(v.Self), v.spell(silent), v.confirmDown(silent[0]))
	}
	return api.StateDown, v.reason(api.CodeNoMajority, missing,
		"too few voters can vote, so no copy may run; %s", v.regainVotes(missing))
}

func (v view) disabled() bool {
	return v.m.Notes.Reason != nil && v.m.Notes.Reason.Code == api.CodeDisabled
}

// commonFault is the latest fault, if every one of the candidates has had one.
func (v view) commonFault(candidates []lease.NodeID) (api.Reason, bool) {
	if len(candidates) == 0 || slices.ContainsFunc(candidates, func(id lease.NodeID) bool { return v.placement(id).Fault == nil }) {
		return api.Reason{}, false
	}
	last, next := candidates[0], candidates[0]
	for _, id := range candidates {
		if v.placement(id).FailedAfter(v.placement(last)) {
			last = id
		}
		if v.placement(id).Pause() < v.placement(next).Pause() {
			next = id
		}
	}
	latest := v.from(last, *v.placement(last).Fault)
	why := v.reason(latest.Code, candidates, "it fails on every candidate that is free, last on %s", latest.Message)
	if pause := v.placement(next).Pause(); pause > 0 {
		why.Message += fmt.Sprintf("; next try in %v, on %s", seconds(pause), v.name(next))
	}
	why.Since = latest.Since
	return why, true
}

// seconds rounds up, so that a wait is never said to be 0s.
func seconds(d time.Duration) api.Duration {
	return api.Duration((d + time.Second - 1).Truncate(time.Second))
}
