package sim

import (
	"fmt"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// host is one machine. What a daemon's crash loses is in daemon; what a power
// cut loses is here; what survives both is in disk.
type host struct {
	hostLayout
	world *world
	index int
	id    lease.NodeID
	name  string
	disk  disk

	// boot is 0 while the power is off.
	boot   lease.BootID
	memory memory
	clock  clock
	slew   lease.Time
	pause  pause
	// pausedAt is when the pause began, in true time.
	pausedAt time.Duration
	// postponed is what the kernel would have done while the host was frozen.
	postponed  []func()
	placements []placement
	daemon     *daemon
	// drbd is nil while the power is off, and in a run with no mirror.
	drbd *drbd
	// wake is when the daemon's timer fires, in true time.
	wake time.Duration
	// stale is the latest deadline that may predate the stop of the clock at stoppedAt.
	stale, stoppedAt lease.Time
	// stoppedBefore is the stop before that one.
	stoppedBefore lease.Time

	port port
	// dialled has a bit for each host that the NAT lets answer.
	dialled uint8
	// offline counts the reasons why the controller is out of reach.
	offline int
	// behind counts those why no peer's manifest reaches it either.
	behind int
	// noLeases is the node's setting at its next start.
	noLeases bool
	// scrapped is off for good.
	scrapped bool
	// retired is a host that the operator has asked to remove, and removed is off the roster.
	retired, removed bool

	// These count the faults in force.
	runtimeHung, startsFail, armsFail, unkillable, watchdogStalled int
	// unfit keeps the next daemon from opening the fences.
	unfit                                                                   bool
	storageSlow, storageHung, storageFails, mountsBusy, misnamed, mirrorCut int
	// beat is the watchdog's last heartbeat before it stalled.
	beat lease.Time
	// unwatched is when a long stall of the watchdog ends or ended.
	unwatched time.Duration
	// blocked waits for one of those faults to end.
	blocked []func()
}

// pause is a way of standing still.
type pause uint8

const (
	awake pause = iota
	// stalled stops only the daemon.
	stalled
	// frozen stops the whole host, and its clocks run on.
	frozen
	// suspended stops the host and its Raw clock.
	suspended
	// stopped stops the host and both clocks.
	stopped
)

func (w *world) addHost(id lease.NodeID, l hostLayout) *host {
	h := &host{
		hostLayout: l, world: w, index: len(w.hosts), id: id, name: fmt.Sprintf("n%d", id),
		wake: never, unwatched: -never, slew: 100, port: port(len(w.hosts)),
	}
	h.disk.manifests = make(documents, len(w.policies))
	w.hosts = append(w.hosts, h)
	return h
}

func (h *host) now() lease.Now { return h.clock.read(h.world.now) }

// executes reports whether the host's processes are running.
func (h *host) executes() bool { return h.boot != 0 && h.pause < frozen }

// listens reports whether its daemon is, too.
func (h *host) listens() bool { return h.daemon != nil && h.pause == awake }

func (h *host) powerOn() {
	w := h.world
	if h.boot != 0 || h.scrapped {
		return
	}
	w.boots++
	h.boot, h.stale, h.stoppedAt = w.boots, 0, 0
	// A new boot's clocks often read less than the last one's did.
	reading := lease.Time(w.between(time.Second, time.Minute))
	h.clock = clock{since: w.now, base: lease.Now{Boot: reading, Raw: reading / 2}, bootRate: h.slew, rawRate: 100}
	h.beat = reading
	h.placements = make([]placement, len(w.policies))
	for i, p := range w.policies {
		h.placements[i] = placement{host: h, policy: p, closed: true, fenceAt: never}
	}
	if w.mirrored() {
		h.drbd = &drbd{host: h, state: cluster.ReplicaDetached}
	}
	w.logf(h, "boots")
	h.startDaemon()
}

func (h *host) powerOff() {
	if h.boot == 0 {
		return
	}
	h.world.logf(h, "loses power")
	h.boot, h.pause, h.postponed, h.blocked, h.drbd = 0, awake, nil, nil, nil
	for i := range h.placements {
		h.placements[i].process = nil
	}
	h.killDaemon()
	h.memory = memory{rebooted: true}
}

// later runs something in the host's kernel or runtime, which outlive the daemon.
func (h *host) later(d time.Duration, action func()) {
	boot := h.boot
	h.world.after(d, func() {
		switch {
		case h.boot != boot:
		case h.pause >= frozen:
			h.postponed = append(h.postponed, action)
		default:
			action()
		}
	})
}

// unblock retries whatever waited for a fault to end.
func (h *host) unblock() {
	for _, action := range h.blocked {
		h.later(0, action)
	}
	h.blocked = nil
}

func (h *host) setSlew(rate lease.Time) {
	h.slew = rate
	if h.boot != 0 && h.pause != stopped {
		h.clock.setRates(h.world.now, rate, h.clock.rawRate)
		h.resetTimers()
	}
}

func (h *host) resetTimers() {
	for i := range h.placements {
		h.placements[i].setFence()
	}
	if h.listens() {
		h.wake = h.world.now
	}
}

// freeze reports whether the host was there to be paused.
func (h *host) freeze(how pause) bool {
	w := h.world
	if h.boot == 0 || h.pause != awake {
		return false
	}
	h.pause, h.pausedAt, h.wake = how, w.now, never
	switch how {
	case suspended:
		h.clock.setRates(w.now, h.slew, 0)
	case stopped:
		h.clock.setRates(w.now, 0, 0)
		h.noteStoppedClock()
	default:
	}
	w.reassess()
	return true
}

func (h *host) thaw() {
	w, was := h.world, h.pause
	if was == awake {
		return
	}
	w.logf(h, "wakes")
	if was == stopped && w.layout.hinted {
		h.hint(h.stoppedAt, w.now-h.pausedAt)
	}
	h.pause = awake
	h.clock.setRates(w.now, h.slew, 100)
	w.reassess()
	for _, action := range h.postponed {
		h.later(w.between(0, ms), action)
	}
	h.postponed = nil
	if was >= frozen {
		for i := range h.placements {
			h.placements[i].thaw()
		}
		w.checkWindows()
	}
	h.resetTimers()
	if h.daemon != nil {
		h.daemon.catchUp()
	}
}

// hint is the daemon's next look at an RTC that has jumped ahead of its clock.
func (h *host) hint(since lease.Time, gap time.Duration) {
	if d := h.daemon; d != nil {
		d.later(h.world.between(0, 100*ms), func() { d.tell(func() { d.agent.Suspect(h.now(), since, gap) }) })
	}
}
