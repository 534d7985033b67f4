package sim

import "github.com/incumbent-ha/incumbent/lease"

// This file is the gate, the kernel kill and the watchdog. All three read the
// pinned map, and none needs the daemon.

// killLatency is the longest that a killable copy takes to be gone. The
// smallest margin that a policy may have is 50 ms.
const killLatency = 30 * ms

func (p *placement) gateOpen() bool { return p.lease.Deadline > p.host.now().Boot }

func (p *placement) arm(next lease.Lease) {
	h, w := p.host, p.host.world
	if w.trace != nil {
		w.logf(h, "%s/%d: armed with token %v for %v", p.policy.name, next.Slot, next.Token, left(next.Deadline, h.now().Boot))
	}
	now := h.now().Boot
	if next.Deadline <= now {
		w.checkCause(p, "fenced by its daemon")
	}
	old := p.lease
	p.lease = next
	if next.Deadline > now {
		w.checkToken(p, old)
		w.checkOneSlot(p)
		w.checkCopies(p)
	}
	if next.Deadline < old.Deadline || p.fenceAt == never {
		p.setFence()
	}
}

// setFence makes the fences look at the deadline no later than when it passes.
func (p *placement) setFence() {
	h, w := p.host, p.host.world
	at := max(w.now, h.clock.when(p.lease.Deadline))
	if p.process == nil || at == never {
		p.fenceAt = never
		return
	}
	p.fenceAt = at
	h.later(at-w.now, func() {
		switch {
		case p.fenceAt != at:
		case p.process == nil || p.gateOpen():
			p.setFence()
		default:
			p.fenceAt = never
			p.expire()
		}
	})
}

// expire kills a copy whose deadline has passed, if any fence is there to do it.
func (p *placement) expire() {
	h := p.host
	if p.process == nil || p.gateOpen() {
		return
	}
	h.world.checkCause(p, "left to reach its deadline")
	if h.oldKernel && h.watchdogStalled > 0 {
		p.process.cutOff = true
		h.blocked = append(h.blocked, p.expire)
		return
	}
	p.kill()
}

func (p *placement) kill() {
	h, process := p.host, p.process
	if process == nil || process.killed {
		return
	}
	process.killed, process.stopping = true, true
	var die func()
	die = func() {
		switch {
		case p.process != process:
		case h.unkillable > 0, h.drbd.stalled():
			process.cutOff = true
			h.blocked = append(h.blocked, die)
		default:
			p.exit()
		}
	}
	if h.unkillable > 0 || h.drbd.stalled() {
		die()
		return
	}
	h.later(h.world.between(killLatency/30, killLatency), die)
}

// thaw is the moment at which a frozen host's copy runs again.
func (p *placement) thaw() {
	if p.process == nil {
		return
	}
	if !p.gateOpen() {
		p.process.cutOff, p.process.stopping = true, true
		if !p.host.oldKernel && p.host.unkillable == 0 {
			p.exit() // The kernel's timer fires before the copy is scheduled.
		}
	}
	p.host.world.checkCopies(p)
}
