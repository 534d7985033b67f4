package plan_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/lease"
)

var seeds = flag.Uint64("seeds", 40, "how many random histories to try")

// The world checks safety throughout. Afterwards everything is healed, and the
// policy must come to serve in lease mode with no operation left.
func TestRandomCommandsAndFaults(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { randomHistory(t, seed) })
	}
}

// Whatever the lost controller signed last may reach the nodes after its
// successor has read them, and before they have heard from it.
func TestRandomRestoresWithAManifestOnItsWay(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, r := randomWorld(t, seed)
			for range 4 {
				backup, logged := maps.Clone(w.records), len(w.events)
				for range 1 + r.IntN(3) {
					signed := len(w.signed) + 1 + r.IntN(3)
					h := randomHost(w, r)
					if r.IntN(3) == 0 {
						randomFault(w, r, h)
					}
					randomCommand(w, r, h)
					w.step()
					for end := w.clock + 8*time.Second; len(w.signed) < signed && w.clock < end; {
						w.catchUp(tick)
					}
				}
				w.events = w.events[:logged] // the audit log goes back with the records
				w.restoreOvertakenBy(w.web(), backup)
				for _, h := range w.hosts[1:] {
					h.isolated = h.isolated || h.boxes["web"] != nil && h.boxes["web"].running && r.IntN(3) > 0
				}
				for range 3 {
					w.catchUp(5 * time.Second)
					randomCommand(w, r, randomHost(w, r))
					w.step()
				}
				healAll(w)
				w.catchUp(10 * time.Second)
			}
			comesToServe(w)
		})
	}
}

func TestSameInputsGiveTheSameManifests(t *testing.T) {
	a, b := randomHistory(t, 1), randomHistory(t, 1)
	equal(t, "manifests", a.signed, b.signed)
	equal(t, "events", a.events, b.events)
}

func randomWorld(t *testing.T, seed uint64) (*world, *rand.Rand) {
	t.Helper()
	w := newWorld(t, "ctl:controller+relay", "edge:relay+ingress", "n1", "n2", "n3", "n4", "n5")
	w.settings.Settle = 2 * time.Second
	w.startController()
	w.deploy(routed)
	return w, rand.New(rand.NewPCG(seed, 0))
}

// randomHost is any but the controller's.
func randomHost(w *world, r *rand.Rand) *host { return w.hosts[1+r.IntN(len(w.hosts)-1)] }

func randomHistory(t *testing.T, seed uint64) *world {
	t.Helper()
	w, r := randomWorld(t, seed)
	for range 60 {
		if h := randomHost(w, r); r.IntN(2) == 0 {
			randomFault(w, r, h)
		} else {
			randomCommand(w, r, h)
		}
		w.step()
		w.run([]time.Duration{0, tick, 2 * tick, time.Second, 4 * time.Second, 8 * time.Second}[r.IntN(6)])
	}
	comesToServe(w)
	return w
}

func comesToServe(w *world) {
	w.t.Helper()
	w.crashy = false
	for _, h := range w.hosts {
		heal(w, h)
		w.started(w.p.Undrain(w.now(), h.name))
	}
	idle := func() bool { return len(w.p.Operations(api.OperationQuery{Active: true})) == 0 }
	w.until("no operation", 15*time.Minute, idle)
	w.apply(routed, image("last"), replicas(2))
	w.until("no operation", 15*time.Minute, idle)
	w.started(w.p.Start(w.now(), "web"))
	w.until("service", 3*time.Minute, func() bool {
		current := w.boxesWhere(func(b *box) bool { return b.running && b.workload == w.web().Workload })
		return idle() && w.web().Lease.Mode == lease.ModeLease && w.web().Policy.Image == "last" && len(strings.Fields(current)) == 2
	})
	logged := map[string]bool{}
	for _, e := range w.events {
		equal(w.t, "logged twice: "+e.TakeoverID, e.TakeoverID != "" && logged[e.TakeoverID], false)
		logged[e.TakeoverID] = true
	}
}

func healAll(w *world) {
	for _, h := range w.hosts {
		heal(w, h)
	}
}

func heal(w *world, h *host) {
	h.isolated, h.unseen, h.noWatchdog = false, false, false
	if h.agent == nil {
		h.outdated = false
		w.boot(h.name)
	} else if h.outdated {
		w.setOutdated(h.name, false)
	}
}

func randomFault(w *world, r *rand.Rand, h *host) {
	switch n := r.IntN(14); {
	case n == 0:
		w.crashy = !w.crashy
		w.startController()
	case n == 1:
		healAll(w)
	case n < 5, h.agent == nil:
		heal(w, h)
	case n < 8:
		h.isolated = true
	case n == 8:
		h.unseen = true
	case n == 9:
		w.kill(h.name)
	case n == 10:
		w.setOutdated(h.name, true)
	case n == 11 && w.host("edge").agent != nil:
		w.setOutdated("edge", !w.host("edge").outdated)
	case n == 12:
		h.noWatchdog = true
	default:
		w.restartDaemon(h.name)
	}
}

// randomCommand ignores refusals, which are many.
func randomCommand(w *world, r *rand.Rand, h *host) {
	now, p := w.now(), w.p
	switch n := r.IntN(14); {
	case n < 5:
		var names []string
		for _, i := range r.Perm(5)[:2+r.IntN(4)] {
			names = append(names, fmt.Sprint("n", i+1))
		}
		_, _ = p.Apply(now, []plan.Spec{spec(routed, on(names...), replicas(1+r.IntN(2)),
			timing([]string{"default", "default", "fast", "patient"}[r.IntN(4)]),
			image([]string{"v1", "v1", "v1", "v2", "crashing"}[r.IntN(5)]))}, false)
	case n < 7:
		_, _ = w.move(h.name)
	case n < 13:
		commands := []func(plan.Now, string) ([]api.Operation, error){p.Stop, p.Start, p.Start, p.Restart, p.Disable, p.Delete}
		_, _ = commands[n-7](now, "web")
	default:
		_, _ = []func(plan.Now, string) ([]api.Operation, error){p.Drain, p.Undrain}[r.IntN(2)](now, h.name)
	}
}
