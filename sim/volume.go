package sim

import (
	"errors"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
)

// This file stands for daemon/volume.

var (
	errCancelled = errors.New("cut short")
	errMounted   = errors.New("the disk is mounted")
	errOtherDisk = errors.New("it is another disk")
)

// volume is a placement's disk. It outlives the daemon, but not the boot.
type volume struct {
	// attached is noted before an attach, and mayBeMounted before a mount.
	attached, mayBeMounted bool
	device                 *device
	mount                  *mount
	// late is true if another node had the slot by the time that the attach was done.
	late bool

	diskWork
}

// diskWork is the part of a volume that goes with the daemon.
type diskWork struct {
	// tasks take turns, and the first is under way.
	tasks []*diskTask
	// watcher is the copy that the daemon checks the disk for.
	watcher   agent.CopyID
	discarded bool
}

// diskTask is one command for a volume.
type diskTask struct {
	*placement
	agent.Command
	daemon    *daemon
	cancelled bool
}

func (p *placement) beginDisk(d *daemon, cmd agent.Command) {
	v := &p.volume
	switch cmd.Op {
	case agent.OpWatchDisk:
		v.watcher = cmd.Copy
		p.watchDisk(d, cmd.Copy, 0)
	case agent.OpDiscard:
		d.world.stats[Discards]++
		if v.discarded = true; v.mount != nil {
			v.mount.stopped = true
		}
	default:
		t := &diskTask{placement: p, Command: cmd, daemon: d}
		if v.tasks = append(v.tasks, t); len(v.tasks) == 1 {
			t.step(t.run)
		}
	}
}

// leaveDisk cuts short what is under way for a copy that is being sealed.
func (p *placement) leaveDisk() {
	p.volume.watcher = 0
	for _, t := range p.volume.tasks {
		t.cancelled = t.Op != agent.OpUnmount && t.Op != agent.OpDetach
	}
}

// step does the next part of a task, whenever the storage stops hanging.
func (t *diskTask) step(action func()) {
	d, h := t.daemon, t.host
	d.later(t.while(), func() {
		switch {
		case h.storageHung > 0, h.drbd.stalled() && t.Op != agent.OpDetach:
			h.blocked = append(h.blocked, func() { t.step(action) })
		case t.cancelled:
			t.finish(errCancelled)
		case h.storageFails > 0 && t.Op != agent.OpUnmount && d.world.percent(70):
			t.finish(errInjected)
		default:
			action()
		}
	})
}

func (t *diskTask) finish(err error) {
	d, v := t.daemon, &t.volume
	d.world.logf(t.host, "%s: %v is done: %v", t.Policy, t.Op, err)
	if t.Op == agent.OpDetach {
		v.attached = v.mayBeMounted
	}
	if v.tasks = v.tasks[1:]; len(v.tasks) > 0 {
		v.tasks[0].step(v.tasks[0].run)
	}
	d.tell(func() { d.agent.Done(t.host.now(), t.Command, err) })
}

func (t *diskTask) run() {
	switch t.Op {
	case agent.OpAttach:
		t.attach()
	case agent.OpMount:
		t.identify()
	case agent.OpFill:
		t.fill()
	case agent.OpUnmount:
		t.unmount()
	default:
		t.detach()
	}
}

func (t *diskTask) attach() {
	w, v := t.host.world, &t.volume
	if v.mount != nil {
		t.finish(errMounted)
		return
	}
	v.attached, v.device = true, t.lookUp()
	if w.layout.driver == api.DriverExec {
		t.confirm(t.force)
		return
	}
	t.step(func() {
		v.late = t.superseded()
		if w.layout.driver == api.DriverShared || w.mirrored() {
			t.finish(nil)
		} else {
			t.finish(v.device.reserve(t.host, t.Lease.Token))
		}
	})
}

// confirm waits for a round of the lease, as a driver must whose fence knows no token.
func (t *diskTask) confirm(then func()) {
	d, since, superseded := t.daemon, t.host.now().Boot, t.superseded()
	var ask func()
	ask = func() {
		confirmed := false
		d.tell(func() { confirmed = d.agent.Confirmed(t.host.now(), t.Policy, t.Copy, since) })
		switch {
		case !d.alive():
		case t.cancelled:
			t.finish(errCancelled)
		case confirmed:
			d.world.checkTaking(t.placement, "asks for", superseded)
			then()
		default:
			d.later(d.world.layout.timings[0].Renew/4, ask)
		}
	}
	ask()
}

// force takes the disk from whoever has it, even if the task has been given up by then.
func (t *diskTask) force() {
	w, device, landed, late := t.host.world, t.volume.device, false, false
	t.policy.storage.request(t.host, func() {
		w.logf(t.host, "is given %s", device.name)
		device.writer, landed, late = t.host, true, t.superseded()
		if late {
			w.stats[LateAttaches]++
		}
	})
	var wait func()
	wait = func() {
		if !landed {
			t.step(wait)
			return
		}
		t.volume.late = late
		t.finish(nil)
	}
	t.step(wait)
}

// identify refuses another file system than a recorded one, and formats a blank
// disk only while none is recorded.
func (t *diskTask) identify() {
	w, v, recorded := t.host.world, &t.volume, t.Manifest.Data.Filesystem
	w.checkTaking(t.placement, "mounts", v.late)
	if recorded != "" && v.device.readBy(t.host).uuid != recorded {
		w.stats[WrongDisks]++
		t.finish(errOtherDisk)
		return
	}
	v.mayBeMounted, v.discarded = true, false
	t.step(t.mountDevice)
}

func (t *diskTask) mountDevice() {
	w, v := t.host.world, &t.volume
	if !v.device.admits(t.host) {
		t.finish(errInjected)
		return
	}
	v.mount = &mount{device: v.device, cache: v.device.readBy(t.host), stopped: v.discarded}
	if v.mount.cache.uuid == "" {
		w.logf(t.host, "formats %s", v.device.name)
		v.mount.cache.uuid = t.policy.storage.newUUID()
	}
	w.stats[Mounts]++
	t.writeBack(v.mount)
	if !t.flush() {
		t.finish(errInjected)
		return
	}
	t.step(func() {
		v.mount.checked = true
		t.finish(nil)
	})
}

func (t *diskTask) unmount() {
	v := &t.volume
	if v.mount != nil && v.mount.dirty {
		t.flush()
	}
	if v.mount != nil && (t.process != nil || t.host.mountsBusy > 0) {
		t.finish(errMounted)
		return
	}
	v.mount, v.mayBeMounted = nil, false
	t.finish(nil)
}

// detach keeps a reservation, and touches no other host's attachment.
func (t *diskTask) detach() {
	h, device := t.host, t.volume.device
	if t.volume.mayBeMounted {
		t.finish(errMounted)
		return
	}
	if device != nil && h.world.layout.driver == api.DriverExec {
		t.policy.storage.request(h, func() {
			if device.writer == h {
				device.writer = nil
			}
		})
	}
	t.finish(nil)
}

// missedChecks is how many checks in a row may hang. A mirror's writes wait whenever its peer is lost.
func (w *world) missedChecks() int {
	if w.mirrored() {
		return 12
	}
	return 3
}

// watchDisk checks that a mounted disk takes writes, until it does not.
func (p *placement) watchDisk(d *daemon, id agent.CopyID, missed int) {
	h, v := p.host, &p.volume
	d.later(d.world.layout.timings[0].Term/2, func() {
		if v.watcher != id {
			return
		}
		seen, now := agent.DiskWritable, 0
		if v.mount == nil || v.mount.stopped || !v.mount.device.admits(h) {
			seen, now = agent.DiskFailing, missed+1
			if (h.storageHung == 0 && !h.drbd.stalled()) || now == d.world.missedChecks() {
				d.world.stats[LostDisks]++
				seen, v.watcher = agent.DiskLost, 0
				p.ail()
			}
		}
		if now+missed > 0 {
			d.tell(func() { d.agent.ObserveDisk(h.now(), p.policy.name, id, seen, "injected") })
		}
		p.watchDisk(d, id, now)
	})
}
