package daemon

import (
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/lease"
)

// createGrants starts the store of a key that has never voted, and so need not wait to.
func (d *daemon) createGrants() error {
	boot, err := readBootID()
	if err == nil {
		err = state.CreateGrants(d.StateDir)
	}
	if err != nil {
		return err
	}
	return state.MarkNew(d.StateDir, d.Paths.Run, boot)
}

// beginVoting returns the quarantine of a node whose saved grants may be old.
func (n *node) beginVoting() lease.Quarantine {
	now := readClocks().Raw
	quarantine, err := n.grants.Begin(n.daemon.Paths.Run, n.self.Boot, now)
	n.warnUnmarked(err)
	if max(quarantine.Booted, quarantine.Proven, quarantine.Hinted) == now {
		n.log.Info("the saved votes may be old, so no new holder is granted for one hold")
	}
	return quarantine
}

// keepQuarantine leaves the voter's quarantine for the next daemon, if it has changed.
func (l *loop) keepQuarantine() {
	if quarantine := l.agent.Quarantine(); quarantine != l.quarantine {
		l.quarantine = quarantine
		l.node.warnUnmarked(l.node.grants.KeepQuarantine(quarantine))
	}
}

func (n *node) warnUnmarked(err error) {
	if err != nil {
		n.log.Warn("cannot mark the saved votes as current, so the next daemon will wait a hold before it grants", "error", err)
	}
}
