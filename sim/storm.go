package sim

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// storm is the faults of one run. Each seed draws its own few kinds and its
// own rates, because rare bugs need one fault many times over rather than a
// little of each.
type storm struct {
	raging bool
	kinds  []fault
	// gap is the mean time between faults.
	gap time.Duration
	// ambushes is the chance, in percent, of a fault right at a step of the protocol.
	ambushes int
	// backlog is how many datagrams wait for a paused daemon.
	backlog int
	// batching is the chance, in percent, that a daemon waits for more frames.
	batching int
	// ends has the way to end each fault that is in force.
	ends []*func()
}

func (w *world) unleash() {
	s, hold := &w.storm, w.layout.timings[0].Hold()
	s.raging, s.gap = true, w.scale(hold/8, 2*hold)
	if w.layout.opening != noData {
		s.gap *= 4 // Or few rollouts would get to their end.
	}
	s.ambushes, s.backlog = pick(&w.dice, 0, 0, 2, 5, 15), pick(&w.dice, 0, 4, maxBacklog)
	s.batching = pick(&w.dice, 0, 0, 50, 100)
	s.kinds = some(&w.dice, 1+w.below(8), faults)
	if w.mirrored() {
		s.kinds = append(s.kinds[:min(4, len(s.kinds))], some(&w.dice, 1+w.below(4), mirrorFaults)...)
	} else if w.layout.driver != "" {
		s.kinds = append(s.kinds, some(&w.dice, 1+w.below(3), storageFaults)...)
	}
	if w.layout.driver == api.DriverShared {
		s.kinds = slices.DeleteFunc(s.kinds, func(f fault) bool { return f.needsFence })
	}
	for _, h := range w.hosts {
		h.setSlew(pick(&w.dice, slews...))
	}
	if w.percent(25) {
		w.lasting(w.layout.storm, badWeather(w, nil))
	}
	w.every(s.gap, func() { w.strike(pick(&w.dice, s.kinds...), w.victim()) })
	if w.layout.opening != noData && w.percent(50) {
		w.every(2*hold, func() { w.lasting(w.scale(hold, 6*hold), withholdManifests(w, pick(&w.dice, w.hosts...))) })
	}
	if w.layout.forgetful {
		w.keepForgetting()
	}
	if w.layout.hinted {
		w.every(s.gap, func() { stepWallClock(w, w.victim()) })
	}
	if w.percent(50) || w.layout.planned {
		w.every(w.scale(hold/2, 2*hold), w.signer.meddle)
	}
}

// every repeats an action at random while the storm lasts.
func (w *world) every(gap time.Duration, action func()) {
	w.after(w.between(0, 2*gap), func() {
		if w.storm.raging {
			action()
			w.every(gap, action)
		}
	})
}

// victim is a host with a copy or a disk as often as not.
func (w *world) victim() *host {
	first := w.below(len(w.hosts))
	if w.percent(50) {
		for i := range w.hosts {
			if h := w.hosts[(first+i)%len(w.hosts)]; h.placements[0].process != nil || h.placements[0].volume.attached || h.disk.mirror.volume != 0 {
				return h
			}
		}
	}
	return w.hosts[first]
}

func (w *world) strike(f fault, h *host) {
	t := w.layout.timings[0]
	length := w.scale(t.Renew/8, 2*t.Hold())
	if w.percent(40) {
		length = w.between(t.Term/2, 2*t.Hold()) // Around a lease's end is where it matters.
	}
	w.stats[Faults]++
	w.logf(h, "FAULT %s for %v", f.name, length)
	w.lasting(length, f.begin(w, h))
}

// lasting ends a fault after a while, or when the world heals.
func (w *world) lasting(length time.Duration, end func()) {
	w.reassess()
	if end == nil {
		return
	}
	w.storm.ends = append(w.storm.ends, &end)
	w.after(length, func() { w.finish(&end) })
}

func (w *world) finish(end *func()) {
	if action := *end; action != nil {
		*end = nil
		action()
		w.reassess()
	}
}

// ambush may strike a host in the middle of a step. A crash comes at once,
// before the rest of the turn's effects; any other fault a moment later.
func (w *world) ambush(h *host) {
	if !w.storm.raging || !w.percent(w.storm.ambushes) {
		return
	}
	f := pick(&w.dice, w.storm.kinds...)
	if f.sudden && w.percent(50) {
		w.strike(f, h)
		return
	}
	w.after(w.between(0, 2*w.layout.diskLatency+2*w.layout.latency), func() {
		if w.storm.raging {
			w.strike(f, h)
		}
	})
}

// heal ends every fault, except that a minority may stay dead.
func (w *world) heal() {
	w.logf(nil, "the world heals")
	w.storm.raging, w.healed = false, true
	for _, end := range w.storm.ends {
		w.finish(end)
	}
	if w.signer.heal(); w.mirrored() {
		w.attendMirror(w.now)
	}
	dead := pick(&w.dice, w.hosts...)
	needed := dead.relay && slices.ContainsFunc(w.hosts, func(h *host) bool { return h.behindNAT })
	if w.percent(30) && !needed && !w.layout.planned && !w.mirrored() {
		dead.powerOff()
	}
}
