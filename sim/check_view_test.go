package sim

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/view"
	"github.com/incumbent-ha/incumbent/lease"
)

var viewSeeds = flag.Uint64("view-seeds", 1500, "how many seeds the view's forecasts are checked on")

// Each seed has its storm, is left with some lasting damage, and then loses a
// host. The view is given only what the nodes report, and is judged by the world.
func TestWhatTheViewForeseesIsWhatHappens(t *testing.T) {
	seen := map[string]int{}
	for seed := range *viewSeeds {
		w := drawWorld(seed, nil)
		if w.play(); w.violation != nil {
			continue // TestSeeds tells of it.
		}
		w.damage()
		w.comeToRest()
		w.checkForecasts(seen)
		if w.violation != nil {
			t.Errorf("seed %d: %v", seed, w.violation)
		}
	}
	for _, kind := range forecastKinds {
		if seen[kind] < 3 {
			t.Errorf("only %d forecasts said %q", seen[kind], kind)
		}
	}
	// The takeover order is a head start of half a round, which a slow path can undo.
	if seen[inOrder] == 0 || seen[overtaken]*100 > seen[inOrder] {
		t.Errorf("the successors that were named took over %d times, and others %d times", seen[inOrder], seen[overtaken])
	}
	t.Log(seen)
}

const inOrder, overtaken = "successors as named", "other successors"

var forecastKinds = []string{
	"serves on", "majority is lost", "majority, and its copy stops", "cut off from a majority", "no other candidate", "must first prepare", "from its standby",
}

func kindOf(f api.Forecast) string {
	for _, kind := range forecastKinds {
		if strings.Contains(f.Message, kind) {
			return kind
		}
	}
	return f.Message
}

// damage may leave hosts off, and links cut in one direction or both.
// Clocks run true again: one that is 10% slow costs a candidate its turn.
func (w *world) damage() {
	for _, h := range w.hosts {
		h.setSlew(100)
	}
	if w.percent(25) {
		pick(&w.dice, w.hosts...).powerOff()
	}
	for range pick(&w.dice, 0, 0, 1, 2, 3) {
		a, b, both := pick(&w.dice, w.hosts...), pick(&w.dice, w.hosts...), w.percent(60)
		w.cutLinks(func(from, to *host) bool { return (from == a && to == b) || (both && from == b && to == a) })
	}
	w.reassess()
}

// comeToRest waits out takeovers, back-offs and the memory of paths that have gone.
func (w *world) comeToRest() { w.runFor(w.serviceBound() + 3*time.Second) }

func (w *world) snapshot() *view.Snapshot {
	s := &view.Snapshot{Now: wallClock(w.now), Roster: w.roster, Reports: map[lease.NodeID]*cluster.Report{}}
	for _, p := range w.policies {
		m := *p.signed
		m.Policy.Routes = nil // The simulated hosts carry no traffic.
		s.Manifests = append(s.Manifests, &m)
	}
	for _, h := range w.hosts {
		if h.listens() {
			s.Self, s.Reports[h.id] = h.id, h.daemon.report()
		}
	}
	return s
}

// servers has, for each slot that is served, the hosts whose copy passes packets.
func (w *world) servers(p *policy) map[int][]string {
	bySlot := map[int][]string{}
	for _, h := range w.hosts {
		if c := &h.placements[p.index]; c.process != nil && c.gateOpen() {
			bySlot[c.lease.Slot] = append(bySlot[c.lease.Slot], h.name)
		}
	}
	return bySlot
}

// checkForecasts cuts one host's power, and counts the kinds of forecast that it put to the test.
func (w *world) checkForecasts(tally map[string]int) {
	lost, s := w.victim(), w.snapshot()
	var checks []func()
	for _, p := range w.policies {
		st, _ := s.Policy(p.name)
		before := w.servers(p)
		w.checkHolders(st, before)
		if i := slices.IndexFunc(st.IfLost, func(f api.Forecast) bool { return f.NodeID == lost.name }); i >= 0 {
			checks = append(checks, func() { w.checkForecast(p, st, st.IfLost[i], before, tally) })
		}
	}
	// A forecast does not count on the controller, which in time replaces a lost voter.
	for _, h := range w.hosts {
		h.offline++
	}
	lost.powerOff()
	w.reassess()
	w.comeToRest()
	for _, check := range checks {
		check()
	}
}

func (w *world) checkHolders(st api.PolicyStatus, serving map[int][]string) {
	said := map[int][]string{}
	for _, h := range st.Lease.Holders {
		if !h.Ready && st.Lease.Mode == api.LeaseModeLegacy {
			continue // With no lease to run out, a silent node's copy may be running for all that the others know.
		}
		said[h.Slot] = append(said[h.Slot], h.HolderNodeID)
		slices.Sort(said[h.Slot])
	}
	if fmt.Sprint(said) != fmt.Sprint(serving) {
		w.violate("view", "%s is said to be held by %v, and is served by %v", st.Name, said, serving)
	}
}

func (w *world) checkForecast(p *policy, st api.PolicyStatus, f api.Forecast, before map[int][]string, tally map[string]int) {
	after := w.servers(p)
	outage := len(after) < len(before)
	// One of a slot's two provisional copies may come to hear the other, and take another slot.
	// And a mirror's node that may not run the copy fills another, in time. One whose last start failed still tries.
	cautious := f.Outage && (len(st.Lease.Holders) > len(before) || strings.Contains(f.Message, "may yet"))
	if f.Outage != outage && !cautious {
		w.violate("view", "of %s it said %+v, and the copies went from %v to %v", p.name, f, before, after)
	}
	tally[kindOf(f)]++

	serving := slices.Concat(slices.Collect(maps.Values(after))...)
	switch {
	case len(f.Successors) == 0:
	case !w.candidatesHearEachOther(p): // Those that do not all claim at once.
	case slices.ContainsFunc(st.Placements, func(p api.Placement) bool { return p.BackOff > 0 && slices.Contains(f.Successors, p.NodeID) }):
		// Each that is backing off takes itself to be the last.
	case slices.ContainsFunc(f.Successors, func(name string) bool { return !slices.Contains(serving, name) }):
		tally[overtaken]++
	default:
		tally[inOrder]++
	}
}

func (w *world) candidatesHearEachOther(p *policy) bool {
	for _, a := range p.signed.Lease.Candidates {
		for _, b := range p.signed.Lease.Candidates {
			if from, to := w.node(a), w.node(b); from.listens() && to.listens() && w.routes(from, to) == 0 {
				return false
			}
		}
	}
	return true
}
