package agent

import (
	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// Arms reports whether the operation begins by writing the lease to the pinned map.
func (o Op) Arms() bool { return o == OpArm || o == OpStart || o == OpAttach }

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
	lapsed := c.written != 0 && c.written <= now.Boot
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
