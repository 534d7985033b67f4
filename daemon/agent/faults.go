package agent

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// ranWell is how long a copy must run for earlier faults to be forgotten.
const ranWell = time.Minute

// faults is a placement's recent trouble on this node.
type faults struct {
	count   int
	code    api.Code
	message string
	// The node takes no slot until pause, and ranks last until backOff.
	pause, backOff lease.Time
	// failedStart is true if the last copy failed before it was steady. Time does not mend that.
	failedStart bool
}

func (f *faults) add(now lease.Time, code api.Code, message string) {
	f.pause = now.Add(cluster.PauseAfter(f.count + 1))
	f.backOff = f.pause.Add(cluster.RankLast)
	f.count, f.code, f.message = f.count+1, code, message
}

// fail kills a copy for a cause on this node.
func (a *Agent) fail(now lease.Now, p *placement, code api.Code, message string) {
	if p.copy.phase <= serving {
		a.blame(now, p, code, message)
	}
	a.kill(now, p, code)
}

func (a *Agent) blame(now lease.Now, p *placement, code api.Code, message string) {
	if now.Boot.Sub(p.copy.lease.Began) >= ranWell && p.copy.phase == serving {
		p.faults = faults{}
	}
	p.faults.add(now.Boot, code, message)
	p.faults.failedStart, p.copy.blamed = !p.copy.steady(now) && slices.Contains(startFaults, code), true
}

// forgive forgets the faults from before a copy that has now ended, as far as that copy has outlived them.
func (p *placement) forgive(now lease.Now) {
	c := p.copy
	switch {
	case !c.steady(now) || c.blamed:
	case now.Boot.Sub(c.lease.Began) >= ranWell:
		p.faults = faults{}
	default:
		p.faults.failedStart = false
	}
}

// startFaults are those that the next start on the host would meet again.
var startFaults = []api.Code{api.CodeStartFailed, api.CodeCrashed, api.CodeUnhealthy, api.CodeDiskFailed, api.CodeAddressCommandFailed}

func (c *running) steady(now lease.Now) bool {
	return c.readyAt != 0 && !c.unrouted() && now.Boot.Sub(c.readyAt) >= cluster.SteadyAfter
}
