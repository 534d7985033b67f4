package daemon

import (
	"github.com/incumbent-ha/incumbent/daemon/grants"
	"github.com/incumbent-ha/incumbent/lease"
)

// createGrants starts the store of a key that has never voted, and so need not wait to.
func (d *daemon) createGrants() error {
	boot, err := readBootID()
	if err == nil {
		err = grants.Create(d.StateDir)
	}
	if err != nil {
		return err
	}
	return grants.MarkNew(d.StateDir, d.Paths.Run, boot)
}

// beginVoting returns what cause the node has to doubt its saved grants.
func (n *node) beginVoting() lease.Doubt {
	now := readClocks().Raw
	doubt, err := n.grants.Begin(n.daemon.Paths.Run, n.self.Boot, now)
	n.warnUnmarked(err)
	if max(doubt.Booted, doubt.Proven, doubt.Hinted) == now {
		n.log.Info("the saved votes may be old, so no new holder is granted for one hold")
	}
	return doubt
}

// keepDoubt leaves the voter's doubt for the next daemon, if it has changed.
func (l *loop) keepDoubt() {
	if doubt := l.agent.Doubt(); doubt != l.doubt {
		l.doubt = doubt
		l.node.warnUnmarked(l.node.grants.KeepDoubt(doubt))
	}
}

func (n *node) warnUnmarked(err error) {
	if err != nil {
		n.log.Warn("cannot mark the saved votes as current, so the next daemon will wait a hold before it grants", "error", err)
	}
}
