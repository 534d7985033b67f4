package agent

import (
	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// phase is how far a copy has come. It only moves forward.
type phase uint8

const (
	// waiting has the slot and no containers yet. Nothing is armed.
	waiting phase = iota
	starting
	serving
	draining
	terminating
	sealing
	// stuck is a kill that was not confirmed within a term.
	stuck
)

// running is a copy, from the moment that its slot is won or assigned until it
// is confirmed gone.
type running struct {
	id    CopyID
	phase phase
	lease lease.Lease
	// workload is the one that its containers were made for, once it has any.
	workload string
	// stray says why the node cannot take the copy up, and is empty if it has.
	stray string
	// written is the deadline that the map is known to have, or 0.
	written lease.Time
	// round is the latest moment at which the copy is known to have had its slot.
	round lease.Time
	// limit is the end of the present phase of a stop.
	limit lease.Time
	// sealAt is when a seal that failed is tried again, or 0.
	sealAt lease.Time
	// wasLegacy is set once the copy has had no deadline, and unwritten once a
	// write to the map has failed. With both, the map may still have none.
	wasLegacy, unwritten bool

	ready, unhealthy bool
	wasReady         bool
	detail           string
	reason           api.Code
	successor        lease.NodeID
	told             notice

	disk volume
	// previous held the slot before. It is also failed, if it did not hand over, until it is reset.
	previous, failed lease.NodeID
}

// legacy reports whether the copy runs on the controller's word, with no deadline.
func (c *running) legacy() bool { return c.lease.Deadline == lease.Forever }

// armed reports whether the copy is certain to be under a deadline. The
// controller takes that as leave to open the slot to others.
func (c *running) armed() bool {
	return c.stray == "" && !c.legacy() && (!c.wasLegacy || !c.unwritten)
}

func leaseOf(t *lease.LeaseState) lease.Lease {
	return lease.Lease{Slot: t.Slot, Token: t.Holding.Token, Began: t.Holding.Began, Deadline: t.Deadline}
}

// assignment returns the slot that the manifest gives to this boot of this node
// or, if it is the only candidate, to any boot.
// A closing manifest may also name one that the node has left, so the slot of
// its copy goes first.
func (a *Agent) assignment(p *placement) (found lease.Assignment, ok bool) {
	if c := &p.manifest.Lease; c.Mode != lease.ModeLease {
		for _, named := range c.Assigned {
			mine := named.Holder == a.self || named.Node == a.self.Node && a.alone(p)
			if mine && (!ok || p.copy != nil && p.copy.lease.Slot == named.Slot) {
				found, ok = named, true
			}
		}
	}
	return found, ok
}

// begin takes up a slot that the node has won or has been assigned.
func (a *Agent) begin(now lease.Now, p *placement) {
	m := p.manifest
	if t := a.node.LeaseState(p.name); t != nil {
		if t.Ended != 0 {
			a.node.Release(now, p.name, 0, false)
			return
		}
		c := a.newCopy(p, leaseOf(t))
		if c.round, c.previous = t.Round, t.Previous.Node; !t.Planned {
			c.failed = c.previous
		}
		a.record(p, cluster.Change{Previous: t.Previous, Planned: t.Planned})
	} else {
		named, ok := a.assignment(p)
		if !ok || m.Lease.Mode != lease.ModeLegacy || m.Stopped || m.Deleted || a.host.leaving || p.busy == OpStart {
			return
		}
		// A container that is to be adopted runs already, whether or not its runtime answers.
		if !a.canRun(p) && !m.AdoptsOn(a.self.Node) {
			return
		}
		if named.Holder != a.self && !a.mayResume(now, p) {
			return
		}
		if now.Boot < p.faults.pause {
			a.wakeAt(p, p.faults.pause)
			return
		}
		a.newCopy(p, lease.Lease{Slot: named.Slot, Token: named.Token, Began: now.Boot, Deadline: lease.Forever})
		a.record(p, cluster.Change{})
	}
	a.advanceCopy(now, p)
}

func (a *Agent) newCopy(p *placement, l lease.Lease) *running {
	a.copies++
	p.copy = &running{id: a.copies, lease: l}
	return p.copy
}

// copyOf returns the copy that some news is about, or nil if that one is gone.
func (p *placement) copyOf(id CopyID) *running {
	if c := p.copy; c != nil && c.id == id {
		return c
	}
	return nil
}

func (a *Agent) record(p *placement, change cluster.Change) {
	change.Slot, change.Token = lease.Slot{Policy: p.name, Index: p.copy.lease.Slot}, p.copy.lease.Token
	a.Changes = append(a.Changes, change)
}

// recover carries on with what the last daemon left. A copy under a live lease
// keeps its token, and its container or its turn at the disk; anything else that
// may run is killed.
func (a *Agent) recover(now lease.Now, p *placement, f *Found) {
	if f.Stray != "" {
		a.recoverStray(now, p, f)
		return
	}
	if !f.Running && !f.Disk && f.Lease.Deadline == 0 {
		return
	}
	c := a.newCopy(p, f.Lease)
	c.phase, c.written, c.workload = serving, f.Lease.Deadline, f.Workload
	switch {
	case f.Mounted || f.Disk && f.Running:
		c.disk.step = mounted
	case !f.Running && (f.Disk || p.manifest.Policy.Volume != nil):
		c.phase, c.disk = starting, volume{step: interrupted, runtimeBy: now.Boot.Add(runtimeWait)}
	}
	if !c.legacy() {
		holding := lease.Holding{Holder: a.self, Token: f.Lease.Token, Began: f.Lease.Began}
		a.node.Resume(now, p.name, f.Lease.Slot, holding, f.Lease.Deadline)
	}
	switch {
	case f.Lease.Deadline <= now.Boot:
		a.discard(p)
		a.kill(now, p, api.CodeLeaseExpired)
	case c.phase == starting && f.Workload != p.manifest.Workload:
		a.kill(now, p, api.CodeStartFailed) // The manifest may name another disk by now.
	case c.phase == starting:
	case !f.Running:
		a.kill(now, p, api.CodeCrashed)
	default:
		a.command(p, OpWatch)
		if f.Disk {
			a.command(p, OpWatchDisk)
		}
	}
}

// followLease carries a change of the lease or of the assignment to the fence.
func (a *Agent) followLease(now lease.Now, p *placement) {
	c, t := p.copy, a.node.LeaseState(p.name)
	if c.phase >= sealing {
		return
	}
	next := c.lease
	named, assigned := a.assignment(p)
	switch {
	case t != nil && t.Ended != 0:
		a.kill(now, p, endCodes[t.Ended])
		return
	case assigned && named.Slot == next.Slot && p.manifest.Lease.Mode == lease.ModeLegacy:
		next.Token, next.Deadline = max(next.Token, named.Token), lease.Forever
	case t != nil:
		next, c.round = leaseOf(t), t.Round
	}
	if next.Deadline == lease.Forever {
		a.node.Abandon(now, p.name)
	}
	if next == c.lease {
		return
	}
	newToken := next.Token != c.lease.Token
	c.wasLegacy = c.wasLegacy || c.legacy()
	c.lease = next
	if c.phase != waiting {
		a.command(p, OpArm)
	}
	if newToken {
		a.record(p, cluster.Change{Planned: true})
		if c.phase != waiting {
			a.command(p, OpPublish)
		}
	}
}

var endCodes = map[lease.Cause]api.Code{
	lease.Expired:    api.CodeLeaseExpired,
	lease.Superseded: api.CodeSuperseded,
	lease.Frozen:     api.CodeHostFrozen,
}

// advanceCopy takes the copy's next step, if it is due.
func (a *Agent) advanceCopy(now lease.Now, p *placement) {
	if p.copy != nil && p.copy.phase <= draining {
		a.checkCopy(now, p)
	}
	c := p.copy
	switch {
	case c == nil:
	case c.phase == waiting && p.busy == 0 && p.prepared() && !p.manifest.Data.Halted && a.atHome(p):
		a.beginStart(p)
	case c.phase == starting:
		a.advanceDisk(now, p)
	case c.phase >= draining:
		a.advanceStop(now, p)
		a.guardDisk(p)
	}
}

// Done reports the end of a command.
func (a *Agent) Done(now lease.Now, cmd Command, err error) {
	p := a.byName[cmd.Policy]
	if cmd.Op == OpStart {
		p.busy, p.starts = 0, p.starts.after(err)
	}
	a.catchUp(now)
	switch c := p.copyOf(cmd.Copy); {
	case cmd.Op == OpPrepare || cmd.Op == OpRemove:
		a.standbyDone(now, p, cmd, err)
	case c == nil:
	case cmd.Op == OpArm:
		c.unwritten = true
		a.fail(now, p, api.CodeFenceFailed, err.Error())
	case cmd.Op == OpStart && err != nil:
		a.fail(now, p, api.CodeStartFailed, err.Error())
	case cmd.Op == OpStart:
		c.phase = max(c.phase, serving)
	case cmd.Op >= OpAttach && cmd.Op <= OpDetach:
		a.diskDone(now, p, cmd, err)
	default:
		a.stopDone(now, p, cmd.Op, err)
	}
	a.reconcile(now, p)
	a.settle(now)
}

// Observe reports news of a copy. The detail is for people.
func (a *Agent) Observe(now lease.Now, policy string, id CopyID, seen Observation, detail string) {
	a.catchUp(now)
	p := a.byName[policy]
	c := p.copyOf(id)
	if c == nil {
		return
	}
	switch seen {
	case Ready:
		c.ready, c.wasReady, c.unhealthy = true, true, false
	case Unready:
		c.ready = false
	case Unhealthy:
		c.ready, c.unhealthy, c.detail = false, true, detail
	case Exited:
		a.fail(now, p, api.CodeCrashed, detail)
	}
	a.reconcile(now, p)
	a.settle(now)
}
