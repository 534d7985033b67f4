package agent

import (
	"cmp"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// phase is how far a copy has come. It only moves forward. docs/internals/phases.md has the diagram.
type phase uint8

const (
	// waiting has the slot, and has started nothing. Nothing is armed.
	waiting phase = iota
	starting
	serving
	draining
	terminating
	// sealing has a deadline of 0, and waits for proof that the copy is gone.
	sealing
	// stuck is a kill that was not confirmed within a term. Its lease is not renewed.
	stuck
)

// running is a copy, from the moment that its slot is won or assigned until it
// is confirmed gone.
type running struct {
	id    CopyID
	phase phase
	// lease is what the fences are told. From sealing on, nothing puts its deadline off.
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
	// harmed is since when a lack has kept clients from the copy while another node could take over, or 0.
	harmed lease.Time
	// stranded is true if the lack has kept clients from it at a time when no other node could.
	stranded bool
	// sealAt is when a seal that failed is tried again, or 0.
	sealAt lease.Time
	// wasLegacy is set for good once the copy has had no deadline, and unwritten
	// once a write to the map has failed.
	wasLegacy, unwritten bool

	ready, unhealthy bool
	// readyAt is when the copy was first ready, or 0.
	readyAt lease.Time
	detail  string
	// paused names the service whose pause keeps the copy from being ready.
	paused string
	// blamed is set once a fault of this copy has been counted.
	blamed bool
	// reason is the first that was given for a stop.
	reason    api.Code
	successor lease.NodeID
	told      notice
	calls     calls

	disk volume
	// mirrored is true if its volume is the mirror. Mends is true while the node has
	// the slot only to bring its peer up to date, and starts nothing.
	mirrored, mends bool
	// previous held the slot before. It is also failed, if it did not hand over, until it is reset.
	previous, failed lease.NodeID
}

// legacy reports whether the copy runs on the controller's word, with no deadline.
func (c *running) legacy() bool { return c.lease.Deadline == lease.Forever }

// armed reports whether the copy is certain to be under a deadline. On that
// report the controller opens the slot to others.
func (c *running) armed() bool {
	return c.stray == "" && // A stray has no fence.
		!c.legacy() && // It has yet to win a lease.
		(!c.wasLegacy || !c.unwritten) // After a failed write, the map may still have no deadline.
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

// followLease carries a change of the lease or of the assignment to the fence.
func (a *Agent) followLease(now lease.Now, p *placement) {
	c, l := p.copy, a.node.LeaseState(p.name)
	if c.phase >= sealing {
		return
	}
	next := c.lease
	named, assigned := a.assignment(p)
	needsNoLease := p.manifest.Lease.Mode == lease.ModeLegacy && // While leases close, only a majority's confirmation lifts the deadline.
		assigned && named.Slot == next.Slot // Any other slot may be given to another node once its hold has run out.
	switch {
	case l != nil && l.Ended != 0:
		a.kill(now, p, endCodes[l.Ended])
		return
	case needsNoLease:
		next.Token, next.Deadline = max(next.Token, named.Token), lease.Forever
	case l != nil:
		next, c.round = l.Lease, l.Round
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
	case c.phase == waiting && !c.mends && a.mayStart(p):
		a.beginStart(p)
	case c.phase == starting:
		a.advanceDisk(now, p)
	case c.phase >= draining:
		a.advanceStop(now, p)
		a.guardDisk(p)
	}
	if p.copy != nil {
		a.advanceCalls(now, p)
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
	case cmd.Op == OpRoute:
		c.callDone(now, err)
	case cmd.Op >= OpAttach && cmd.Op <= OpDetach:
		a.diskDone(now, p, cmd, err)
	default:
		a.stopDone(now, p, cmd.Op, err)
	}
	a.reconcile(now, p)
	a.settle(now)
}

// Observe reports news of a copy. The detail is for people; with Unready it is only ever the name of a paused service.
func (a *Agent) Observe(now lease.Now, policy string, id CopyID, seen Observation, detail string) {
	a.catchUp(now)
	p := a.byName[policy]
	c := p.copyOf(id)
	if c == nil {
		return
	}
	c.paused = ""
	switch seen {
	case Ready:
		c.ready, c.readyAt, c.unhealthy = true, cmp.Or(c.readyAt, now.Boot), false
	case Unready:
		c.ready, c.paused = false, detail
	case Unhealthy:
		c.ready, c.unhealthy, c.detail = false, true, detail
	case Exited:
		a.fail(now, p, api.CodeCrashed, detail)
	}
	a.reconcile(now, p)
	a.settle(now)
}

// Armed reports that a command's lease is in the map, by a clock read after the write.
//
// The fences go by the map. A round that was won in time but written late has
// left them free to kill all of the copy or a part, or to close its cgroup under a start. So
// the holding has lapsed, and what becomes of the copy is no fault of its own.
func (a *Agent) Armed(now lease.Now, cmd Command) {
	p := a.byName[cmd.Policy]
	c := p.copyOf(cmd.Copy)
	if c == nil {
		return
	}
	lapsed := c.written != 0 && // With no deadline in the map, there was none to miss.
		c.written <= now.Boot // The last deadline passed before this one was in the map.
	if c.written = cmd.Lease.Deadline; !lapsed || c.phase >= sealing {
		return
	}
	a.catchUp(now)
	a.kill(now, p, api.CodeLeaseExpired)
	a.reconcile(now, p)
	a.settle(now)
}

// catchUp comes before any news of a copy, since a lease that has run out
// explains a failure better than the failure does.
func (a *Agent) catchUp(now lease.Now) {
	a.node.Tick(now)
	a.settle(now)
}
