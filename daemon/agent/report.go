package agent

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Report describes the node's part in every policy.
func (a *Agent) Report(now lease.Now) map[string]cluster.PolicyReport {
	reports := make(map[string]cluster.PolicyReport, len(a.placements))
	for _, p := range a.placements {
		m := p.manifest
		if m == nil {
			continue
		}
		r := cluster.PolicyReport{Revision: m.Revision, Generation: m.Lease.Generation, Votes: a.node.Votes(now, p.name)}
		if p.exists || p.copy != nil || a.candidate(p) {
			r.Placement = p.report(now)
			r.Placement.Lacks = a.lacks(p)
		}
		if p.hidesSlot() {
			// A controller of any release frees a slot only on a report of the manifest that ended it.
			r.Revision, r.Generation = 0, 0
		}
		if m.Mirrored() && a.candidate(p) {
			r.Mirror = p.mirror.Report()
		}
		r.Problems = p.problems()
		reports[p.name] = r
	}
	return reports
}

// Ignored counts the messages that their sender was not allowed to send.
func (a *Agent) Ignored() uint64 { return a.node.Ignored }

func (p *placement) report(now lease.Now) *cluster.PlacementReport {
	r := &cluster.PlacementReport{State: p.state(), Workload: p.made, NeverStarted: p.starts == neverStarted, FailedStart: p.faults.failedStart}
	c := p.copy
	if f := p.faults; f.count > 0 && (c == nil || c.phase != serving || now.Boot.Sub(c.lease.Began) < ranWell) {
		r.Failures, r.BackOff = f.count, max(0, f.backOff.Sub(now.Boot))
		r.Fault = &api.Reason{Code: f.code, Message: f.message}
	}
	if c == nil {
		return r
	}
	r.Copy = &cluster.CopyReport{
		Slot: c.lease.Slot, Token: c.lease.Token, Armed: c.armed(),
		Ready: c.ready && c.phase <= serving && !c.unrouted(), Age: now.Boot.Sub(c.lease.Began), Filled: c.disk.filled, Mends: c.mends,
		Unrouted: c.unrouted(), Unhealthy: c.unhealthy, Paused: c.paused, Unproven: p.faults.failedStart && !c.steady(now),
	}
	if r.Copy.Armed {
		r.Copy.Headroom = max(0, c.lease.Deadline.Sub(now.Boot))
	}
	if c.unhealthy {
		r.Fault = &api.Reason{Code: api.CodeUnhealthy, Message: c.detail}
	}
	if c.phase == stuck && c.stray == "" {
		r.Fault = &api.Reason{Code: api.CodeFenceFailed, Message: "the copy does not die; its gate is closed and its lease is left to run out"}
		if c.disk.step == unmounting {
			r.Fault.Message = "the disk is not seen to be unmounted, so the lease is left to run out"
		}
	}
	return r
}

func (p *placement) state() api.PlacementState {
	switch c := p.copy; {
	case c != nil && c.stray != "":
		return api.PlacementUnknown
	case c != nil && c.phase > serving:
		return api.PlacementStopping
	case c != nil && c.phase == serving:
		return api.PlacementRunning
	case c != nil && (c.mends || !p.mirrorReady() || (c.disk.step != noDisk && c.disk.step < mounted)):
		return api.PlacementWaitingForDisk
	case c != nil:
		return api.PlacementStarting
	case p.prepared():
		return api.PlacementStandby
	case p.busy == OpPrepare:
		return api.PlacementPreparing
	}
	return api.PlacementAbsent
}

// problems are a stray, a disk that takes no writes under a copy that runs on,
// an addressCommand that fails, and a cold standby that does not obey.
func (p *placement) problems() []api.Reason {
	var all []api.Reason
	if c := p.copy; c != nil && c.stray != "" {
		fate := "it is left running, with no checks"
		if c.phase > serving {
			fate = "it is being stopped, and is not yet seen gone"
		}
		all = append(all, api.Reason{Code: api.CodeCopyUnknown, Message: "the copy cannot be taken up again, so " + fate + ": " + c.stray})
	}
	if c := p.copy; c != nil && (c.disk.seen == DiskFull || c.disk.seen == DiskFilled) {
		all = append(all, api.Reason{Code: api.CodeDiskFull, Message: c.disk.detail})
	}
	if p.copy != nil {
		if why, wrong := p.copy.callProblem(); wrong {
			all = append(all, why)
		}
	}
	if p.cold.problem != "" {
		all = append(all, api.Reason{Code: api.CodePowerFailed, Message: p.cold.problem})
	}
	return all
}

// Serves reports whether the policy's copy is ready here, with a disk that takes writes.
func (a *Agent) Serves(policy string) bool {
	p := a.byName[policy]
	if p == nil || p.copy == nil {
		return false
	}
	c := p.copy
	return c.phase == serving && c.ready && (c.disk.step == noDisk || c.disk.seen == DiskWritable) &&
		(!p.manifest.Policy.AddressOnly() || a.lacks(p).Worst().Severity < cluster.Harmful) // An address has no probe but the host's checks.
}

// Fit reports whether the host is ready for its disks, or has them and can write.
// A host that is not may be replaced, so nothing counts against one that runs a
// copy but what only a new host would mend: not a full disk, nor a hung runtime.
func (a *Agent) Fit() bool {
	answers := slices.Equal(a.host.CannotRun, a.host.NotInstalled) // All that is installed does.
	ready, busy := a.host.Runs && answers && (a.Watched() || a.noLeases) && !a.host.leaving, false
	for _, p := range a.placements {
		switch c := p.copy; {
		case c == nil && p.manifest != nil && a.standsBy(p) && !a.canRun(p):
			ready = false
		case c == nil:
			ready = ready && (p.manifest == nil || p.manifest.Policy.Volume == nil || !p.exists || p.prepared())
		case c.phase == stuck, c.disk.seen == DiskFailing, c.disk.seen == DiskLost:
			return false
		default:
			busy = true
		}
	}
	return ready || busy
}

// Peers lists the nodes that this one must stay in touch with, each with its
// heartbeat interval: the shortest round of the policies that they share. The
// relays keep the pace of this node's fastest policy.
func (a *Agent) Peers() map[lease.NodeID]time.Duration {
	peers := map[lease.NodeID]time.Duration{}
	add := func(ids []lease.NodeID, interval time.Duration) {
		for _, id := range ids {
			if known, ok := peers[id]; id != a.self.Node && (!ok || interval < known) {
				peers[id] = interval
			}
		}
	}
	var relays []lease.NodeID
	for _, member := range a.roster.Members {
		if member.Has(api.RoleRelay) {
			relays = append(relays, member.ID)
		}
	}
	add(relays, time.Second)
	for _, p := range a.placements {
		if p.manifest == nil || (p.manifest.Deleted && p.copy == nil) {
			continue
		}
		c := &p.manifest.Lease
		interval, voters := min(c.Pace().Renew, time.Second), c.AllVoters()
		switch {
		case a.candidate(p) || p.copy != nil:
			add(voters, interval)
			add(p.proxies, interval)
		case !slices.Contains(voters, a.self.Node) && !slices.Contains(p.proxies, a.self.Node):
			continue
		}
		add(c.Candidates, interval)
		add(relays, interval)
	}
	return peers
}
