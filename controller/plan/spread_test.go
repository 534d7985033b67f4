package plan_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// beginnings counts the policies by their first two candidates.
func (w *world) beginnings() map[string]int {
	counts := map[string]int{}
	for _, m := range w.manifests {
		counts[w.names(m.Lease.Candidates[:2])]++
	}
	return counts
}

func TestPoliciesThatNameNoCandidatesAreSpread(t *testing.T) {
	w := newWorld(t, "ctl:controller+relay", "n1", "n2", "n3")
	for i := range 18 {
		w.apply(named(fmt.Sprint("p", i)))
	}
	w.run(10 * time.Second)
	equal(t, "orders", w.beginnings(), map[string]int{"n1 n2": 3, "n1 n3": 3, "n2 n1": 3, "n2 n3": 3, "n3 n1": 3, "n3 n2": 3})

	// A new runner gets its share of the successors, and no copy moves.
	w.join("n4")
	w.run(time.Minute)
	w.startController()
	w.run(time.Minute)
	equal(t, "orders", w.beginnings(), map[string]int{
		"n1 n2": 2, "n1 n3": 2, "n1 n4": 2, "n2 n1": 2, "n2 n3": 2, "n2 n4": 2, "n3 n1": 2, "n3 n2": 2, "n3 n4": 2,
	})
	equal(t, "takeovers", len(w.takeovers()), 0)
}

func TestANewRunnerIsNoCauseForAFailback(t *testing.T) {
	w := newWorld(t, "ctl:controller+relay", "n1", "n2", "n3")
	for i := range 9 {
		w.apply(named(fmt.Sprint("p", i)), replicas(2), func(p *api.Policy) { p.FailbackAfter = api.Duration(10 * time.Second) })
	}
	w.run(time.Minute)
	starts := len(w.starts)
	w.join("n4")
	w.run(2 * time.Minute)
	equal(t, "copies started", len(w.starts)-starts, 0)
}
