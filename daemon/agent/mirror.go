package agent

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file ties a placement's copy to its replica of a mirrored volume. The
// replica has a life of its own, since a standby's disk must follow the holder's.

// configureMirror gives the replica a new manifest.
func (a *Agent) configureMirror(p *placement) {
	if p.manifest.Data.Mirror == nil {
		return
	}
	if p.mirror == nil {
		p.mirror = mirror.New(a.self, a.node, p.name)
	}
	p.mirror.Configure(p.manifest)
}

// advanceMirror gives the replica its duty, and acts on what it says.
// It reports whether the copy may have a step to take because of that.
func (a *Agent) advanceMirror(now lease.Now, p *placement) bool {
	if p.mirror == nil {
		return false
	}
	c, wasReady, wasPromotable := p.copy, p.mirrorReady(), p.mirror.Promotable()
	if c != nil && c.phase == waiting {
		c.mirrored = p.manifest.Mirrored()
	}
	out := p.mirror.Advance(now, a.mirrorTask(p), a.roster)
	a.Mirrors, a.Sends = append(a.Mirrors, out.Commands...), append(a.Sends, out.Sends...)
	a.wakeAt(p, out.Wake)
	switch {
	case c == nil:
		return p.mirror.Promotable() != wasPromotable
	case !c.mirrored:
		return false
	case c.disk.step == steppingDown:
		if p.mirror.MayBePrimary() && now.Boot < c.disk.stepDownBy {
			a.wakeAt(p, c.disk.stepDownBy)
			return false
		}
		a.finish(now, p) // If it is still primary, the next holder cuts it off.
		return true
	case out.Failure == nil || c.phase >= sealing:
		return p.mirrorReady() != wasReady
	case out.Failure.Code == api.CodeDiskLost:
		a.loseDisk(now, p, out.Failure.Message)
	default:
		a.fail(now, p, out.Failure.Code, out.Failure.Message)
	}
	return true
}

func (a *Agent) mirrorTask(p *placement) mirror.Task {
	c, m := p.copy, p.manifest
	if c == nil || !c.mirrored || c.disk.step >= detaching {
		if m.Mirrored() && !m.Deleted && a.candidate(p) && !a.host.leaving {
			return mirror.Task{Duty: mirror.Follow}
		}
		return mirror.Task{Duty: mirror.Leave}
	}
	task := mirror.Task{Duty: mirror.Hold, Copy: uint64(c.id), Token: c.lease.Token, Unaided: c.legacy(), Mounted: c.disk.step >= mounting}
	if c.phase >= sealing {
		// Its deadline is 0 by now, and only a copy that had none has no lease.
		task.Unaided = c.wasLegacy && a.node.LeaseState(p.name) == nil
	}
	if a.diskTaken(p) {
		task.Duty = mirror.Abandon
	}
	return task
}

// mirrorReady reports whether the copy has no mirror, or may use it.
func (p *placement) mirrorReady() bool {
	c := p.copy
	if c == nil || (!c.mirrored && (c.phase != waiting || !p.manifest.Mirrored())) {
		return true
	}
	return p.mirror.Ready(uint64(c.id))
}

// mirrorEligibility is for a node that has no copy.
func (a *Agent) mirrorEligibility(now lease.Now, p *placement) lease.Eligibility {
	m := p.manifest
	switch {
	case m.Deleted || a.noLeases || a.host.leaving:
		return lease.Ineligible
	case !p.mirror.Promotable():
		return lease.Watching
	case a.wouldRun(now, p):
		return a.runEligibility(now, p)
	case now.Boot < p.faults.pause && slices.Contains([]api.Code{api.CodeMirrorFailed, api.CodeDataWaiting}, p.faults.code):
		// It was the replica that failed, and not the workload.
	case !m.Stopped && p.busy != OpStart && p.mirror.Mends():
		return lease.Needed
	}
	return lease.Watching
}

// wouldRun reports whether the node would take a slot to run a copy, if it had the data.
func (a *Agent) wouldRun(now lease.Now, p *placement) bool {
	m := p.manifest
	if now.Boot < p.faults.pause {
		a.wakeAt(p, p.faults.pause)
		return false
	}
	return a.Able() && a.canRun(p) && !a.blocked(p) && !m.Stopped && !slices.Contains(m.Lease.Barred, a.self.Node)
}

// checkMending ends a holding that was only for the peer's sake, or lets it start a copy after all.
func (a *Agent) checkMending(now lease.Now, p *placement) {
	switch c := p.copy; {
	case a.wouldRun(now, p):
		c.mends = false
	case c.legacy() || (p.mirrorReady() && !p.mirror.Mends()):
		a.kill(now, p, api.CodeHandoff)
	}
}

// couldFollow reports whether a successor has the data. A handoff waits for that.
func (a *Agent) couldFollow(p *placement, successor lease.NodeID) bool {
	return !p.copy.mirrored || successor == 0 || successor == a.self.Node || p.mirror.InSync(successor)
}

func (a *Agent) onReplica(now lease.Now, from lease.Peer, m *lease.Message) {
	if p := a.byName[m.Slot.Policy]; p != nil && p.mirror != nil && p.mirror.Hear(now.Boot, from.Holder, m.Payload) {
		a.wakeAt(p, now.Boot)
	}
}

// MirrorDone reports the end of one of [Effects.Mirrors], with a look that was taken after it.
func (a *Agent) MirrorDone(now lease.Now, cmd mirror.Command, disk mirror.Disk, err error) {
	a.catchUp(now)
	p := a.byName[cmd.Policy]
	p.mirror.Done(now.Boot, cmd, disk, err)
	a.reconcile(now, p)
	a.settle(now)
}

// MirrorSeen reports a look at an open mirror that no command asked for.
func (a *Agent) MirrorSeen(now lease.Now, policy string, disk mirror.Disk) {
	a.catchUp(now)
	p := a.byName[policy]
	p.mirror.Seen(now.Boot, disk)
	a.reconcile(now, p)
	a.settle(now)
}
