package agent

import (
	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// A stray is a copy that may be running and that the node cannot take up: it
// has no fence to arm, or no record to probe it by. The node can only see its
// cgroups empty, and end it. It counts as a copy until then.

// recoverStray lets a stray that needs no lease run on, for as long as the
// manifest has a place for it. Any other is killed, since its lease cannot be renewed.
func (a *Agent) recoverStray(now lease.Now, p *placement, f *Found) {
	c := a.newCopy(p, f.Lease)
	c.phase, c.stray = serving, f.Stray
	if f.Disk {
		c.disk.step = mounted
	}
	if f.Lease == (lease.Lease{}) && p.manifest.Lease.Mode == lease.ModeLegacy {
		named, _ := a.assignment(p)
		c.lease = lease.Lease{Slot: named.Slot, Token: named.Token, Began: now.Boot, Deadline: lease.Forever}
	}
	switch {
	case !c.legacy():
		a.discard(p)
		a.kill(now, p, api.CodeCopyUnknown)
	case !f.Running:
		a.kill(now, p, api.CodeCrashed)
	default:
		a.command(p, OpWatch)
	}
}

// missedOriginal returns a container that the node was to adopt, if the slot had
// passed on by the time that it first heard of that. Old is the manifest before.
func (a *Agent) missedOriginal(p *placement, old *cluster.Manifest) *Found {
	_, named := a.assignment(p)
	news := a.started && (old == nil || old.Deleted)
	if !news || named || p.copy != nil || !p.manifest.AdoptsOn(a.self.Node) {
		return nil
	}
	return &Found{Policy: p.name, Running: true, Stray: "the container was never adopted"}
}

// betterRestarted reports whether a stray serves nobody as it is, since routes
// lead only to a copy that is probed, and the node could start a new one.
func (a *Agent) betterRestarted(p *placement) bool {
	return p.copy.stray != "" && len(p.manifest.Policy.Routes) > 0 && a.canRun(p)
}

// hidesSlot reports whether the node has a stray that could be any of several slots'.
func (p *placement) hidesSlot() bool {
	c := p.copy
	return c != nil && c.stray != "" && c.lease.Token == 0 && p.manifest.Lease.Slots > 1
}
