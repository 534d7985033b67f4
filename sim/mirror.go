package sim

import (
	"errors"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file stands for daemon/volume/drbd.

var errRefused = errors.New("the kernel refuses")

// roomForMirror is more than any run grows its volume to.
const roomForMirror = 1 << 40

// mirrorWork is a daemon's work on the mirror.
type mirrorWork struct {
	// owner is the daemon that opened it last. An earlier one's command can land until then.
	owner *daemon
	// commands take turns with the looks. Cued is true while a look is due.
	commands           []mirror.Command
	working, cued      bool
	watched, idleLooks bool
	// stampBefore is the device's stamp before a write.
	stampBefore lease.Stamp
}

func (d *daemon) beginMirror(cmd mirror.Command) {
	k := d.host.drbd
	if d.world.trace != nil && cmd.Op != mirror.OpStamp {
		d.world.logf(d.host, "mirror: %v %s", cmd.Op, describeMirrorCommand(&cmd))
	}
	switch {
	case cmd.Op == mirror.OpStamp:
		k.stampUntilDone(d, cmd)
		return
	case k.owner != d:
		k.mirrorWork = mirrorWork{owner: d, stampBefore: k.stampBefore}
	}
	k.commands = append(k.commands, cmd)
	k.work()
}

// cue has the daemon take a look.
func (k *drbd) cue() {
	if k.cued = true; k.owner != nil && k.owner.alive() {
		k.work()
	}
}

// work takes the next command or look. Its result is a little out of date when the agent gets it.
func (k *drbd) work() {
	d, h := k.owner, k.host
	if k.working || (len(k.commands) == 0 && (!k.cued || !k.watched)) {
		return
	}
	k.working = true
	h.later(k.while(), func() {
		if k.owner != d {
			return
		}
		var cmd mirror.Command
		var err error
		if len(k.commands) > 0 {
			cmd, k.commands = k.commands[0], k.commands[1:]
			if err = k.carryOut(&cmd); err != nil {
				h.world.logf(h, "mirror: cannot %v: %v", cmd.Op, err)
			}
		}
		k.cued = false
		disk := k.look()
		d.later(k.while(), func() {
			d.tell(func() {
				if cmd.Op == 0 {
					d.agent.MirrorSeen(h.now(), h.world.policies[0].name, disk)
				} else {
					d.agent.MirrorDone(h.now(), cmd, disk, err)
				}
			})
			if d.alive() {
				k.working = false
				k.work()
			}
		})
	})
}

func (k *drbd) look() mirror.Disk {
	b := k.disk()
	disk := mirror.Disk{
		State: k.state, Volume: b.volume, Stamp: b.stamp, Primary: k.primary, Frozen: k.frozen,
		Link: k.link, PeerState: k.peerState, PeerPrimary: k.peerPrimary,
		Size: k.size, Backing: b.size, Capacity: roomForMirror, Note: b.note,
	}
	if b.volume == 0 {
		disk.State = cluster.ReplicaAbsent
	}
	if k.attached() {
		disk.Generation, disk.Parent, disk.WasPrimary = b.generation, b.parent, b.wasPrimary
	}
	if k.wire != nil && k.wire.target != nil {
		disk.Unsynced = k.wire.unsynced
	}
	return disk
}

// lookNowAndThen finds what no event tells of, such as the holder's stamps.
func (k *drbd) lookNowAndThen(d *daemon) {
	d.later(d.world.layout.timings[0].Term/2, func() {
		if k.idleLooks = k.watched; k.watched {
			k.cue()
			k.lookNowAndThen(d)
		}
	})
}

func (k *drbd) carryOut(cmd *mirror.Command) error {
	h, b := k.host, k.disk()
	touchesDisk := cmd.Op >= mirror.OpSave && cmd.Op <= mirror.OpResize
	if touchesDisk && h.storageFails+h.storageHung > 0 {
		if cmd.Op == mirror.OpSave && h.world.percent(30) {
			b.note = cmd.Note
		}
		return errInjected
	}
	switch cmd.Op {
	case mirror.OpOpen:
		if k.watched = true; !k.idleLooks {
			k.idleLooks = true
			k.lookNowAndThen(k.owner)
		}
	case mirror.OpClose:
		if k.primary {
			return errRefused
		}
		k.loseLink(mirror.StandAlone)
		k.state, k.watched = cluster.ReplicaDetached, false
	case mirror.OpSave:
		b.note = cmd.Note
	case mirror.OpCreate:
		return k.create(cmd)
	case mirror.OpAttach:
		return k.attach()
	case mirror.OpGrow:
		b.size = max(b.size, cmd.Size)
	case mirror.OpResize:
		if k.size = cmd.Size; k.wire != nil {
			k.other().size = cmd.Size
		}
	case mirror.OpConnect:
		k.link, k.peer, k.session, k.discard = mirror.Connecting, h.world.node(cmd.Peer), cmd.Session, cmd.Discard
		if !k.ticking {
			k.tick()
		}
	case mirror.OpDisconnect:
		k.loseLink(mirror.StandAlone)
	case mirror.OpPromote:
		return k.promote()
	case mirror.OpDemote:
		if h.placements[0].volume.mount != nil {
			return errRefused
		}
		if k.primary = false; k.attached() {
			b.wasPrimary = false
		}
		k.tellPeer()
	case mirror.OpResume:
		if k.frozen && k.attached() {
			k.diverge()
			h.world.stats[MirrorResumes]++
		}
		k.frozen = false
		h.unblock()
	case mirror.OpAbort:
		h.world.stats[MirrorAborts]++
		h.world.checkAbort(&h.placements[0])
		k.loseLink(mirror.StandAlone)
		k.state, k.frozen = cluster.ReplicaDetached, false
	default:
	}
	return nil
}

func (k *drbd) tellPeer() {
	if k.flows() {
		k.other().hearPeer()
	}
}

func (k *drbd) create(cmd *mirror.Command) error {
	if k.primary || k.link != mirror.StandAlone {
		return errRefused
	}
	b := k.disk()
	k.state, *b = cluster.ReplicaDetached, backing{volume: cmd.Volume, size: cmd.Size, generation: cmd.Volume, note: b.note}
	if cmd.Fill == mirror.FillWhole {
		b.inconsistent, b.generation = true, 0
	}
	return nil
}

func (k *drbd) attach() error {
	b := k.disk()
	if b.volume == 0 || k.attached() || k.link == mirror.Connected {
		return errRefused
	}
	if k.state, k.size = cluster.ReplicaConsistent, max(k.size, b.size); b.inconsistent {
		k.state = cluster.ReplicaInconsistent
	}
	return nil
}

// promote forces any disk that is consistent, however old.
func (k *drbd) promote() error {
	if k.state < cluster.ReplicaConsistent || (k.wire != nil && (!k.flows() || k.other().primary)) {
		return errRefused
	}
	if k.wire == nil || !k.other().attached() {
		k.diverge()
		k.host.world.stats[LonePromotions]++
	}
	k.primary, k.state, k.disk().wasPrimary, k.stampBefore = true, cluster.ReplicaUpToDate, true, k.disk().stamp
	k.tellPeer()
	return nil
}

// stampUntilDone is a write that waits out a freeze.
func (k *drbd) stampUntilDone(d *daemon, cmd mirror.Command) {
	d.later(k.while(), func() {
		var err error
		if !k.write(func(b *backing) { b.stamp = cmd.Stamp }) {
			if err = errInjected; k.stalled() {
				d.later(d.world.layout.timings[0].Renew/2, func() { k.stampUntilDone(d, cmd) })
				return
			}
		}
		d.tell(func() { d.agent.MirrorDone(k.host.now(), cmd, mirror.Disk{}, err) })
	})
}

// while is how long a command or a look takes.
func (k *drbd) while() time.Duration {
	w := k.host.world
	return w.scale(ms/4, w.layout.timings[0].Renew/4)
}
