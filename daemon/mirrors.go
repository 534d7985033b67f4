package daemon

import (
	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/daemon/volume/drbd"
	"github.com/incumbent-ha/incumbent/daemon/volume/tunnel"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// openMirrors joins the agent's replicas to the kernel. It touches nothing until the first command.
func (n *node) openMirrors(t *tunnel.Tunnel) *drbd.Driver {
	d := n.daemon
	return drbd.New(d.life, drbd.Options{
		Dirs: d.mirrorDirs(), Self: n.self.Node, Log: n.log,
		Tunnel:   t,
		Manifest: func(policy string) *cluster.Manifest { return n.docs.Snapshot().Manifests[policy] },
		Addresses: func(id lease.NodeID) []string {
			member, _ := n.docs.Roster().ByID(id)
			return member.Addresses
		},
		Done: func(cmd mirror.Command, disk mirror.Disk, err error) {
			n.loop.tell(cmd.Op != mirror.OpStamp || err != nil, func(now lease.Now) { n.loop.agent.MirrorDone(now, cmd, disk, err) })
		},
		Seen: func(policy string, disk mirror.Disk, changed bool) {
			n.loop.tell(changed, func(now lease.Now) { n.loop.agent.MirrorSeen(now, policy, disk) })
		},
	})
}

// tell spares the controller an event that is no news, such as each second's stamp.
func (l *loop) tell(news bool, do func(lease.Now)) {
	if news {
		l.post(do)
	} else {
		l.ask(do)
	}
}
