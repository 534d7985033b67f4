package sim

import (
	"fmt"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// storage is the shared disks that a policy's device name can lead to: the one
// that is meant, a blank one, and one with a stranger's file system.
type storage struct {
	devices [3]device
	// formats numbers the file systems.
	formats int
	// busyUntil has, for each host, the end of its last request. They are carried out in order.
	busyUntil [maxHosts]time.Duration
	// delay is what a scene adds to each request.
	delay time.Duration
}

// device is one shared disk and its fence.
type device struct {
	name string
	filesystem
	// writer is the only host that a fence admits, and key the token of its reservation.
	writer *host
	key    lease.Ballot
	// mirrored is the device of each host's own [drbd], and has no file system itself.
	mirrored bool
}

// filesystem is what a disk has, or a page cache. A blank disk has no uuid.
type filesystem struct {
	uuid string
	ledger
	folders [root + 1]folder
}

func newStorage(mirrored bool) *storage {
	s := &storage{devices: [...]device{{name: "disk A", mirrored: mirrored}, {name: "disk B"}, {name: "disk C"}}}
	s.devices[2].uuid = s.newUUID()
	return s
}

func (s *storage) newUUID() string {
	s.formats++
	return fmt.Sprintf("00000000-0000-0000-0000-%012d", s.formats)
}

// meant is the disk that a host's device name leads to when all is well. If the
// controller has recorded another than the first, the operator makes do with that.
func (p *policy) meant() *device {
	if p.recorded != nil {
		return p.recorded
	}
	return &p.storage.devices[0]
}

func (s *storage) withUUID(uuid string) *device {
	for i := range s.devices {
		if d := &s.devices[i]; uuid != "" && d.uuid == uuid {
			return d
		}
	}
	return nil
}

// lookUp follows the host's device name.
func (p *placement) lookUp() *device {
	w, meant := p.host.world, p.policy.meant()
	for p.host.misnamed > 0 {
		if other := &p.policy.storage.devices[w.below(len(p.policy.storage.devices))]; other != meant {
			return other
		}
	}
	return meant
}

// admits reports whether a host's write reaches the disk.
func (d *device) admits(h *host) bool {
	if d.mirrored {
		return h.drbd.hasData() && !h.drbd.stalled()
	}
	return h.storageFails+h.storageHung == 0 && (d.writer == h || h.world.layout.driver == api.DriverShared)
}

// readBy is what a host finds on the disk.
func (d *device) readBy(h *host) filesystem {
	if d.mirrored {
		return h.drbd.content().filesystem
	}
	return d.filesystem
}

// store writes a page cache out, and reports whether that is acknowledged.
func (d *device) store(p *placement, m *mount) bool {
	if d.mirrored {
		return p.host.drbd.write(func(b *backing) { b.filesystem = m.cache })
	}
	if !d.admits(p.host) {
		return false
	}
	p.host.world.checkFlush(p, m)
	d.filesystem = m.cache
	return true
}

// reserve is a fence that goes by the token.
func (d *device) reserve(h *host, token lease.Ballot) error {
	if token < d.key {
		return errInjected
	}
	d.writer, d.key = h, token
	return nil
}

// request asks a storage service for something, which it then does whatever
// becomes of the host. Such a fence goes by the order of arrival.
func (s *storage) request(h *host, action func()) {
	w := h.world
	takes := w.scale(ms, w.layout.timings[0].Renew)
	if h.storageSlow > 0 || (w.storm.raging && w.percent(30)) {
		takes = w.scale(takes, slowestRequest*w.layout.timings[0].Hold())
	}
	s.busyUntil[h.index] = max(s.busyUntil[h.index]+1, w.now+takes+s.delay)
	w.after(s.busyUntil[h.index]-w.now, action)
}

// slowestRequest is in holds.
const slowestRequest = 3

// mount is a file system in one host's kernel.
type mount struct {
	device *device
	// cache is never read again from the disk, so it goes stale if another host writes.
	cache filesystem
	// dirty is true while the kernel has pages to write back.
	dirty bool
	// stopped writes nothing more.
	stopped bool
	// checked has taken a write.
	checked bool
}

// flush writes the page cache out, and reports whether the disk took it.
func (p *placement) flush() bool {
	m := p.volume.mount
	if m == nil || m.stopped || !m.device.store(p, m) {
		return false
	}
	m.dirty = false
	return true
}

// writeBack is the kernel's own flushing, which needs neither a copy nor the daemon.
func (p *placement) writeBack(m *mount) {
	w := p.host.world
	p.host.later(w.between(0, 3*w.layout.timings[0].Hold()), func() {
		if p.volume.mount == m {
			if m.dirty {
				p.flush()
			}
			p.writeBack(m)
		}
	})
}
