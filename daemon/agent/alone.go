package agent

import (
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// resumeAfter is how long a rebooted sole candidate leaves for the controller
	// to name its new boot, and for its peers to bring it a newer manifest.
	resumeAfter = 10 * time.Second
	resumePoll  = 250 * time.Millisecond
)

// alone reports whether this node is the only candidate, and so runs with no lease.
func (a *Agent) alone(p *placement) bool {
	c := &p.manifest.Lease
	return c.Mode == lease.ModeLegacy && len(c.Candidates) == 1 && a.candidate(p)
}

// mayResume reports whether a sole candidate may take up the slot that was given
// to it before it rebooted, with no word from the controller.
//
// The controller gives the slot to another node only once this one has saved a
// newer manifest, or is confirmed down. A host that comes back although it was
// confirmed down learns of that from the voters, so it waits until it hears them.
func (a *Agent) mayResume(now lease.Now, p *placement) bool {
	a.wakeAt(p, now.Boot.Add(resumePoll))
	switch {
	case !a.hearsMajority(now, p, nil):
		p.inTouch = 0
	case p.inTouch == 0:
		p.inTouch = now.Boot
	}
	return p.inTouch != 0 && now.Boot.Sub(p.inTouch) >= resumeAfter
}
