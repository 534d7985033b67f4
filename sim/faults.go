package sim

import (
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

// fault is one kind of trouble. begin brings it on a host, and returns the way
// to end it, or nil.
type fault struct {
	name  string
	begin func(*world, *host) (end func())
	// sudden faults can fall between two effects of one turn.
	sudden bool
	// needsFence keeps a daemon from discarding in time. With `driver: shared` that may ruin the disk.
	needsFence bool
}

var faults = []fault{
	{name: "one-way cut", begin: oneWayCut},
	{name: "isolation", begin: isolate},
	{name: "isolation", begin: isolate},
	{name: "deafness or dumbness", begin: halfIsolate},
	{name: "partition", begin: partition},
	{name: "bad weather", begin: badWeather},
	{name: "new NAT port", begin: rebind},
	{name: "uplink down", begin: dropUplink},
	{name: "daemon crash", begin: crashDaemon, sudden: true, needsFence: true},
	{name: "daemon restart", begin: restartDaemon, sudden: true, needsFence: true},
	{name: "power cut", begin: cutPower, sudden: true},
	{name: "power cut everywhere", begin: cutAllPower, sudden: true},
	{name: "shutdown", begin: shutDown},
	{name: "daemon stall", begin: pausing(stalled), needsFence: true},
	{name: "freeze", begin: pausing(frozen), needsFence: true},
	{name: "suspend", begin: pausing(suspended), needsFence: true},
	{name: "freeze with stopped clock", begin: pausing(stopped), needsFence: true},
	{name: "clock slew", begin: slew},
	{name: "slow disk", begin: counted(func(h *host) *int { return &h.disk.slow })},
	{name: "failing disk", begin: counted(func(h *host) *int { return &h.disk.failing })},
	{name: "hung runtime", begin: counted(func(h *host) *int { return &h.runtimeHung })},
	{name: "failing starts", begin: counted(func(h *host) *int { return &h.startsFail })},
	{name: "failing map writes", begin: counted(func(h *host) *int { return &h.armsFail })},
	{name: "unkillable copy", begin: counted(func(h *host) *int { return &h.unkillable })},
	{name: "watchdog stall", begin: stallWatchdog},
	{name: "copy crash", begin: crashCopy},
	{name: "unhealthy copy", begin: sicken},
}

// storageFaults are for the runs that have a volume.
var storageFaults = []fault{
	{name: "slow storage", begin: counted(func(h *host) *int { return &h.storageSlow })},
	{name: "hung storage", begin: counted(func(h *host) *int { return &h.storageHung })},
	{name: "failing storage", begin: counted(func(h *host) *int { return &h.storageFails })},
	{name: "busy mount", begin: counted(func(h *host) *int { return &h.mountsBusy })},
	{name: "device name leads elsewhere", begin: counted(func(h *host) *int { return &h.misnamed })},
}

// slews are the rates of a Boot clock, in percent.
var slews = []lease.Time{90, 90, 100, 100, 110}

// cutLinks drops everything on the links that match.
func (w *world) cutLinks(match func(from, to *host) bool) (end func()) {
	var links []*int8
	for _, from := range w.hosts {
		for _, to := range w.hosts {
			if link := &w.network.cut[from.index][to.index]; from != to && match(from, to) {
				*link++
				links = append(links, link)
				w.logf(from, "cannot reach %s", to.name)
			}
		}
	}
	return func() {
		w.logf(nil, "links are mended")
		for _, link := range links {
			*link--
		}
	}
}

func oneWayCut(w *world, h *host) func() {
	other, out := pick(&w.dice, w.hosts...), w.percent(50)
	return w.cutLinks(func(from, to *host) bool {
		return (out && from == h && to == other) || (!out && from == other && to == h)
	})
}

func isolate(w *world, h *host) func() {
	links, uplink := w.cutLinks(func(from, to *host) bool { return from == h || to == h }), dropUplink(w, h)
	return func() { links(); uplink() }
}

func halfIsolate(w *world, h *host) func() {
	out := w.percent(50)
	return w.cutLinks(func(from, to *host) bool { return (out && from == h) || (!out && to == h) })
}

func partition(w *world, _ *host) func() {
	sides := w.below(1 << maxHosts)
	return w.cutLinks(func(from, to *host) bool { return sides>>from.index&1 != sides>>to.index&1 })
}

func badWeather(w *world, _ *host) func() {
	d, t := &w.dice, w.layout.timings[0]
	w.network.weather = weather{
		loss: pick(d, 0, 5, 20, 40), duplication: pick(d, 0, 5, 20), delay: pick(d, 0, 10, 50, 100),
		longest: pick(d, t.Renew, t.Term/2, t.Term, 2*t.Hold()),
	}
	w.logf(nil, "weather %+v", w.network.weather)
	return func() { w.network.weather = weather{} }
}

func rebind(w *world, h *host) func() {
	if h.behindNAT {
		h.port, h.dialled = h.port+maxHosts, 0
		w.disturb(h)
	}
	return nil
}

func dropUplink(_ *world, h *host) func() {
	h.offline++
	return func() { h.offline--; h.dialController() }
}

// withholdManifests also keeps the host's reports from the controller. Its votes go on.
func withholdManifests(w *world, h *host) func() {
	h.behind++
	uplink := dropUplink(w, h)
	return func() { h.behind--; uplink() }
}

func crashDaemon(_ *world, h *host) func() {
	if !h.executes() {
		return nil
	}
	h.killDaemon()
	return h.startDaemon
}

func restartDaemon(w *world, h *host) func() {
	if start := crashDaemon(w, h); start != nil {
		w.lasting(w.scale(ms, w.layout.timings[0].Renew), start)
	}
	return nil
}

func cutPower(_ *world, h *host) func() {
	h.powerOff()
	return h.powerOn
}

func cutAllPower(w *world, _ *host) func() {
	for _, h := range w.hosts {
		w.lasting(w.scale(ms, w.layout.timings[0].Hold()), cutPower(w, h))
	}
	return nil
}

func shutDown(_ *world, h *host) func() {
	d := h.daemon
	d.tell(func() { d.leaving = true; d.agent.Leave(h.now()) })
	return func() { h.powerOff(); h.powerOn() }
}

func pausing(how pause) func(*world, *host) func() {
	return func(_ *world, h *host) func() {
		if !h.freeze(how) {
			return nil
		}
		return h.thaw
	}
}

func slew(w *world, h *host) func() {
	h.setSlew(pick(&w.dice, slews...))
	return nil
}

// stepWallClock is no cause for a stop, so it leaves the record of health alone.
func stepWallClock(w *world, h *host) {
	w.logf(h, "FAULT wall clock step")
	h.hint(h.now().Boot, w.scale(time.Second, time.Hour))
}

func counted(count func(*host) *int) func(*world, *host) func() {
	return func(_ *world, h *host) func() {
		*count(h)++
		return func() { *count(h)--; h.unblock() }
	}
}

// watchdogPatience is the longest stall of the watchdog that must stop nothing.
const watchdogPatience = 8 * time.Second

func stallWatchdog(w *world, h *host) func() {
	if h.watchdogStalled > 0 {
		return nil
	}
	h.watchdogStalled++
	over := false
	w.after(watchdogPatience, func() {
		if !over {
			h.unwatched = never
		}
	})
	return func() {
		over = true
		h.watchdogStalled--
		h.unwatched = min(h.unwatched, w.now)
		// It beats at once, even if it stalls again before the daemon looks.
		h.later(0, func() { h.beat = h.now().Boot })
		h.unblock()
	}
}

func crashCopy(w *world, h *host) func() {
	if h.executes() {
		h.placements[w.below(len(h.placements))].exit()
	}
	return nil
}

func sicken(w *world, h *host) func() {
	p := &h.placements[w.below(len(h.placements))]
	process := p.process
	if process == nil {
		return nil
	}
	process.ailing = true
	process.sick++
	p.probe(process)
	return func() {
		process.sick--
		p.probe(process)
	}
}
