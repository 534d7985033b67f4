package agent

import (
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// runtimeWait is how long an interrupted attach waits for word of the runtime.
const runtimeWait = 5 * time.Second

// diskStep is how far a copy's volume has come. It only moves forward, but for
// a fill that is done again under a newer manifest.
type diskStep uint8

const (
	noDisk diskStep = iota
	// interrupted is an attach of the last daemon's, which this one has yet to repeat.
	interrupted
	attaching
	// attached waits for a round of the lease that was sent after the attach.
	attached
	mounting
	filling
	// filled waits for the controller to record an intake, if there was one.
	filled
	// mounted has the containers on it.
	mounted
	unmounting
	detaching
	// steppingDown waits a little for the mirror, so that the next holder finds it free.
	steppingDown
)

// volume is a copy's disk, from before its attach until after its detach.
type volume struct {
	step       diskStep
	attachedAt lease.Time
	// filled is the intake that the last fill did, or 0 if it had none to do.
	filled uint64
	// runtimeBy is how long a new daemon's runtime has to answer for the first time.
	runtimeBy lease.Time
	seen      DiskNews
	detail    string
	discarded bool
	// halt is the policy's onDiskLoss, from the loss until it is ordered.
	halt string
	// stepDownBy is the end of steppingDown.
	stepDownBy lease.Time
}

// DiskNews is the result of the checks of a mounted disk.
type DiskNews uint8

// The news.
const (
	DiskWritable DiskNews = iota + 1
	// DiskFailing has missed a check, and may recover.
	DiskFailing
	// DiskFull was so when the copy got it, so another holder would do no better.
	DiskFull
	DiskFilled
	DiskLost
)

// beginStart starts the containers, or first gets their disk.
func (a *Agent) beginStart(p *placement) {
	c := p.copy
	c.phase, c.workload, p.fresh = starting, p.manifest.Workload, false
	if p.manifest.Policy.Volume == nil {
		a.startContainers(p)
		return
	}
	c.disk.step = attaching
	a.command(p, OpAttach)
}

func (a *Agent) startContainers(p *placement) {
	p.busy, p.starts = OpStart, p.starts.begun()
	a.command(p, OpStart)
}

// advanceDisk takes the steps of a start that wait for something other than the disk.
func (a *Agent) advanceDisk(now lease.Now, p *placement) {
	switch c, m := p.copy, p.manifest; {
	case c.disk.step == noDisk || c.disk.step >= mounted:
	case c.workload != m.Workload:
		// Its containers have not run yet, and the data may be another version's by now.
		c.successor = a.self.Node
		a.kill(now, p, api.CodeHandoff)
	case c.disk.step == interrupted && a.canRun(p) && p.mirrorReady():
		c.disk.runtimeBy = 0
		a.beginStart(p)
	case c.disk.step == attached && a.heldSince(now, p, c.disk.attachedAt):
		c.disk.step = mounting
		a.command(p, OpMount)
	case c.disk.step != filled:
	case c.disk.filled != m.Data.Intake.Number():
		a.fill(p)
	case m.Data.Intake != nil:
		// Until the controller has recorded it, the data's old place is the true one.
	case !m.Data.Halted:
		c.disk.step, c.disk.seen = mounted, DiskWritable
		a.command(p, OpWatchDisk)
		a.startContainers(p)
	}
}

func (a *Agent) fill(p *placement) {
	p.copy.disk.step = filling
	a.command(p, OpFill)
}

// Confirmed reports whether a starting copy has had its slot since the given
// time. The daemon asks until it has, before each call that takes the disk from others.
func (a *Agent) Confirmed(now lease.Now, policy string, id CopyID, since lease.Time) bool {
	a.catchUp(now)
	p := a.byName[policy]
	c := p.copyOf(id)
	return c != nil && c.phase == starting && a.heldSince(now, p, since)
}

// heldSince keeps a disk from being touched on the word of the local clock, which
// may have stood still. If the proof is lacking, it has a round sent.
func (a *Agent) heldSince(now lease.Now, p *placement, since lease.Time) bool {
	held := p.copy.legacy() || // It has no rounds, and the controller names no rival until it is gone.
		p.copy.round > since // A majority granted a round that was sent later.
	if !held {
		a.node.RenewAfter(now, p.name, since)
	}
	return held
}

// diskDone takes the next step after one of the disk's commands.
func (a *Agent) diskDone(now lease.Now, p *placement, cmd Command, err error) {
	c, op := p.copy, cmd.Op
	switch {
	case op == OpDetach:
		a.haltIfDue(p)
		a.finish(now, p)
	case op == OpUnmount && err != nil:
		c.sealAt = now.Boot.Add(sealRetry)
	case op == OpUnmount:
		// The copy can harm nothing now, so a slow detach does not cost the lease.
		c.disk.step, c.limit = detaching, lease.Forever
		a.command(p, OpDetach)
	case c.phase != starting:
	case err != nil:
		a.fail(now, p, api.CodeDiskFailed, err.Error())
	case op == OpAttach:
		c.disk.step, c.disk.attachedAt = attached, now.Boot
	case op == OpMount:
		a.fill(p)
	case op == OpFill:
		c.disk.step, c.disk.filled = filled, cmd.Manifest.Data.Intake.Number()
	}
}

// sealed follows the proof that the copy's processes are gone.
func (a *Agent) sealed(now lease.Now, p *placement) {
	c := p.copy
	if c.disk.step == noDisk {
		a.finish(now, p)
		return
	}
	if c.disk.step < unmounting && c.phase != stuck {
		c.limit = now.Boot.Add(p.manifest.Lease.Pace().Term)
	}
	c.disk.step = unmounting
	a.command(p, OpUnmount)
}

// Flushing says that a stopped copy's disk is getting on with what it left unwritten.
// That gives the unmount another term. The lease is renewed meanwhile, so no other node has the disk.
func (a *Agent) Flushing(now lease.Now, policy string, id CopyID) {
	a.catchUp(now)
	p := a.byName[policy]
	if c := p.copyOf(id); c != nil && c.phase == sealing && c.disk.step == unmounting && !c.disk.discarded {
		c.limit = now.Boot.Add(p.manifest.Lease.Pace().Term)
	}
}

// guardDisk drops what a stopped copy left unwritten, as soon as the disk may be
// another holder's.
func (a *Agent) guardDisk(p *placement) {
	c := p.copy
	if c == nil {
		return
	}
	if a.diskTaken(p) {
		a.discard(p)
	}
	if c.phase == stuck {
		a.haltIfDue(p)
	}
}

func (a *Agent) diskTaken(p *placement) bool {
	c, l := p.copy, a.node.LeaseState(p.name)
	return c.phase == stuck || // Its lease is left to run out.
		(l != nil && l.Ended != 0) || // Its lease has run out, or another node has won.
		c.disk.seen == DiskLost // The storage may have fenced this host off for another.
}

func (a *Agent) discard(p *placement) {
	d := &p.copy.disk
	mayBeMounted := d.step >= mounting && // A mount that is under way may yet land.
		d.step < detaching // Only an unmount that succeeded shows that it is gone.
	if mayBeMounted && !d.discarded {
		d.discarded = true
		a.command(p, OpDiscard)
	}
}

func (a *Agent) haltIfDue(p *placement) {
	if d := &p.copy.disk; d.halt != "" {
		a.Power = append(a.Power, PowerOrder{Action: PowerAction(d.halt), Manifest: p.manifest, Node: a.self.Node})
		d.halt = ""
	}
}

// ObserveDisk reports news of a copy's mounted disk. The detail is for people.
func (a *Agent) ObserveDisk(now lease.Now, policy string, id CopyID, seen DiskNews, detail string) {
	a.catchUp(now)
	p := a.byName[policy]
	c := p.copyOf(id)
	if c == nil || c.disk.discarded {
		return
	}
	c.disk.seen, c.disk.detail = seen, detail
	if seen == DiskLost {
		a.loseDisk(now, p, detail)
	}
	a.reconcile(now, p)
	a.settle(now)
}

func (a *Agent) loseDisk(now lease.Now, p *placement, detail string) {
	c := p.copy
	c.disk.seen, c.disk.detail = DiskLost, detail
	if v := p.manifest.Policy.Volume; v != nil && v.OnDiskLoss != api.LossRelease {
		c.disk.halt = v.OnDiskLoss
	}
	if c.reason == api.CodeCrashed || c.reason == api.CodeUnhealthy {
		c.reason, p.faults.code, p.faults.message = api.CodeDiskLost, api.CodeDiskLost, detail
	}
	a.fail(now, p, api.CodeDiskLost, detail)
}
