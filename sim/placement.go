package sim

import (
	"errors"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

var errInjected = errors.New("injected fault")

// placement is one policy's cgroup, containers and entry in the pinned map. It
// outlives the daemon, but not the boot.
type placement struct {
	host   *host
	policy *policy

	exists   bool
	workload string
	// made is the manifest that the containers were last made for.
	made   *cluster.Manifest
	lease  lease.Lease
	volume volume
	// closed is a cgroup in which no start can land.
	closed  bool
	process *process
	// watched is the copy that the daemon hears news of.
	watched agent.CopyID
	// cutShort answers the start that is under way, ahead of the runtime.
	cutShort func()

	// fenceAt is when the fences next look at the deadline, in true time.
	fenceAt time.Duration
	// unwritten is true while the last write to the map has failed.
	unwritten bool
	// failures bounds the node's back-off.
	failures int
	// ended is the reason that the node gave for its last stop.
	ended api.Code
}

// process is a copy that exists.
type process struct {
	slot int
	// killed has been sent SIGKILL. stopping has been asked to end in any way.
	killed, stopping bool
	// cutOff could not be killed in time, so only its gate holds it.
	cutOff bool
	// ailing has given the daemon a reason to stop it.
	ailing bool
	// sick counts the faults that fail its probe.
	sick int
	// overlapped has been counted as an exception.
	overlapped bool
}

// execute carries out one of the agent's commands. An arm is done, or has
// failed, by the time it returns.
func (p *placement) execute(d *daemon, cmd *agent.Command) {
	if cmd.Op.Arms() && !cmd.Stray {
		if p.unwritten = p.host.armsFail > 0; p.unwritten {
			d.world.logf(p.host, "%s: cannot arm", cmd.Policy)
			p.ail()
			d.agent.Done(p.host.now(), *cmd, errInjected)
			return
		}
		p.arm(cmd.Lease)
	}
	if cmd.Op != agent.OpArm {
		p.begin(d, *cmd)
	}
}

// begin sets the runtime or the fences to work on a command.
func (p *placement) begin(d *daemon, cmd agent.Command) {
	h, w := p.host, d.world
	if w.trace != nil {
		w.logf(h, "%s: %v", cmd.Policy, cmd.Op)
	}
	done := func(err error) { d.tell(func() { d.agent.Done(h.now(), cmd, err) }) }
	switch cmd.Op {
	case agent.OpPrepare, agent.OpRemove:
		p.remake(d, cmd, done)
	case agent.OpStart:
		p.start(d, cmd.Copy, done)
	case agent.OpWatch:
		w.stats[Resumes]++
		p.process.stopping = p.process.killed // It may have sat out the last daemon's SIGTERM.
		p.watch(d, cmd.Copy)
	case agent.OpDrain:
		w.checkCause(p, "drained")
		d.later(p.while(), func() { done(nil) })
	case agent.OpTerminate:
		p.terminate(d, done)
	case agent.OpSeal:
		p.leaveDisk()
		d.later(w.between(0, killLatency/4), func() { p.seal(d, done) })
	case agent.OpAttach, agent.OpMount, agent.OpFill, agent.OpWatchDisk, agent.OpDiscard, agent.OpUnmount, agent.OpDetach:
		p.beginDisk(d, cmd)
	case agent.OpArm, agent.OpPublish, agent.OpPrestart:
	}
}

// while is how long a step of the runtime or the workload takes.
func (p *placement) while() time.Duration {
	w := p.host.world
	return w.scale(ms, w.layout.timings[0].Renew)
}

// inRuntime runs a step of the runtime, whenever that stops hanging.
func (p *placement) inRuntime(step func()) {
	h := p.host
	h.later(p.while(), func() {
		if h.runtimeHung > 0 {
			h.blocked = append(h.blocked, func() { p.inRuntime(step) })
		} else {
			step()
		}
	})
}

func (p *placement) remake(d *daemon, cmd agent.Command, done func(error)) {
	p.inRuntime(func() {
		switch {
		case !d.alive():
		case p.process != nil, p.host.startsFail > 0 && d.world.percent(30),
			cmd.Op == agent.OpPrepare && p.policy.versionOf(cmd.Manifest).flaw == cannotBePulled:
			p.failures++
			done(errInjected)
		case cmd.Op == agent.OpRemove:
			p.exists, p.workload, p.lease, p.closed = false, "", lease.Lease{}, true
			done(nil)
		default:
			p.exists, p.workload, p.made, p.closed = true, cmd.Manifest.Workload, cmd.Manifest, true
			done(nil)
		}
	})
}

// start lands whenever the runtime gets to it, even after the daemon has given
// up on it or died.
func (p *placement) start(d *daemon, id agent.CopyID, done func(error)) {
	h, w := p.host, d.world
	w.checkStart(p, min(d.decided, h.now().Boot))
	p.closed = false
	answered := false
	answer := func(err error) {
		if !answered {
			answered = true
			done(err)
		}
	}
	p.cutShort = func() { answer(errInjected) }
	p.inRuntime(func() {
		if p.closed || (h.startsFail > 0 && w.percent(70)) || p.policy.versionOf(p.made).flaw == cannotStart {
			if !answered {
				p.ail() // An earlier start may have landed in its place.
			}
			answer(agent.ErrNothingStarted)
			return
		}
		if p.process == nil {
			p.launch()
		}
		if h.startsFail > 0 {
			p.ail() // The runtime reports a failure, and the copy runs all the same.
			answer(errInjected)
		} else if !answered {
			answer(nil)
			p.watch(d, id)
		}
	})
}

func (p *placement) launch() {
	w := p.host.world
	w.stats[Starts]++
	// A start that lands after the deadline finds the gate closed, and one that
	// lands after a failed write of the deadline has been given up for that.
	p.process = &process{slot: p.lease.Slot, cutOff: !p.gateOpen(), stopping: !p.gateOpen(), ailing: p.unwritten}
	w.logf(p.host, "%s/%d: COPY STARTS with token %v", p.policy.name, p.lease.Slot, p.lease.Token)
	p.setFence()
	w.checkCopies(p)
	w.noteStart(p)
	p.openData()
}

func (p *placement) watch(d *daemon, id agent.CopyID) {
	if !d.alive() {
		return
	}
	p.watched = id
	if p.process == nil {
		d.later(0, func() { p.observe(agent.Exited) })
		return
	}
	process := p.process
	d.later(p.while(), func() {
		switch flaw := p.policy.versionOf(p.made).flaw; {
		case p.process != process, p.watched != id, flaw == isNeverReady:
		case flaw == crashes:
			p.exit()
		default:
			p.observe(agent.Ready)
		}
	})
}

func (p *placement) observe(seen agent.Observation) {
	d, id := p.host.daemon, p.watched
	if id != 0 {
		d.tell(func() { d.agent.Observe(p.host.now(), p.policy.name, id, seen, "injected") })
	}
}

// probe looks at a copy's health only when the daemon runs, so that a pause
// cannot put two results out of order.
func (p *placement) probe(process *process) {
	d, id := p.host.daemon, p.watched
	if id == 0 || p.process != process || p.policy.versionOf(p.made).flaw != flawless {
		return
	}
	d.tell(func() {
		seen := agent.Ready
		if process.sick > 0 {
			seen = agent.Unhealthy
		}
		d.agent.Observe(p.host.now(), p.policy.name, id, seen, "injected")
	})
}

func (p *placement) ail() {
	if p.process != nil {
		p.process.ailing = true
	}
}

// terminate is SIGTERM, which a workload may ignore.
func (p *placement) terminate(d *daemon, done func(error)) {
	process := p.process
	d.world.checkCause(p, "terminated")
	if process != nil && d.world.percent(20) {
		return
	}
	p.inRuntime(func() {
		if p.host.unkillable == 0 && p.process == process {
			p.exit()
			done(nil)
		}
	})
}

// seal goes through the cgroup, so a hung runtime does not hold it up.
func (p *placement) seal(d *daemon, done func(error)) {
	w := d.world
	p.closed = true
	// The fence closes the gate itself, and so makes good a write that failed.
	if p.unwritten && p.host.armsFail == 0 {
		ended := p.lease
		ended.Deadline, p.unwritten = 0, false
		p.arm(ended)
	}
	if p.cutShort != nil && w.percent(70) {
		d.later(0, p.cutShort)
	}
	p.kill()
	wait := w.between(0, killLatency/4)
	if p.process != nil {
		wait += w.between(killLatency/2, killLatency)
	}
	unclosed := p.unwritten
	d.later(wait, func() {
		if p.process != nil || unclosed {
			done(errInjected)
		} else {
			done(nil)
		}
	})
}

func (p *placement) exit() {
	if p.process == nil {
		return
	}
	p.host.world.logf(p.host, "%s/%d: COPY GONE", p.policy.name, p.process.slot)
	p.process = nil
	p.observe(agent.Exited)
}
