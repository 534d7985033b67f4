package plan_test

import (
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

// snapshot is the cluster as the controller's node sees it.
func (w *world) snapshot() *view.Snapshot {
	s := &view.Snapshot{
		Self: 1, Now: w.now().Wall, Roster: &w.roster, Manifests: slices.Collect(maps.Values(w.manifests)), Reports: map[lease.NodeID]*cluster.Report{},
	}
	for _, h := range w.hosts {
		if h.connected() {
			s.Reports[h.self.Node] = w.report(h)
		}
	}
	return s
}

// drainsAsForetold asks the view what a drain would do to web, and fails the test unless the planner then does that.
func (w *world) drainsAsForetold(node string) api.DrainEffect {
	w.t.Helper()
	effects, err := w.snapshot().Drain(node)
	equal(w.t, "the forecast's error", err, nil)
	e := append(effects, api.DrainEffect{Outcome: api.DrainUnchanged})[0]
	before := strings.Fields(w.running())
	ops, err := w.p.Drain(w.now(), node)
	if (err != nil) != (e.Outcome == api.DrainRefused) {
		w.t.Fatalf("foretold %+v, and the planner said %v\n%s", e, err, w.describe())
	}
	w.step()
	failed := slices.ContainsFunc(ops, func(op api.Operation) bool { return w.ends(op.ID).Error != nil })
	want, after := slices.Clone(before), strings.Fields(w.running())
	switch others := slices.DeleteFunc(before, func(name string) bool { return name == node }); e.Outcome {
	case api.DrainMayGoDown:
		return e // It promises nothing.
	case api.DrainMoves:
		want = append(others, e.To)
	case api.DrainStopsReplica:
		want = others
	default:
	}
	if slices.Sort(want); !slices.Equal(after, want) || failed != (e.Outcome == api.DrainStays) {
		w.t.Fatalf("foretold %+v, and it runs on %v, with failed %v\n%s", e, after, failed, w.describe())
	}
	return e
}

func TestADrainDoesWhatTheViewForetells(t *testing.T) {
	deployed := func(bend func(*world), options ...option) func(*testing.T) *world {
		return func(t *testing.T) *world {
			w := usual(t)
			w.deploy(options...)
			if bend != nil {
				bend(w)
			}
			w.run(time.Minute)
			return w
		}
	}
	crashesOnN2 := func(w *world) { w.fails(w.started(w.move("n2")), api.CodeHandoffMissed) }
	for name, c := range map[string]struct {
		world func(*testing.T) *world
		node  string
		want  api.DrainOutcome
		says  string
	}{
		"a holder":               {deployed(nil), "n1", api.DrainMoves, "moves to n2"},
		"one of two candidates":  {deployed(nil, on("n1", "n3")), "n1", api.DrainMoves, "moves to n3; no other node could then take over"},
		"a standby":              {deployed(nil), "n2", api.DrainUnchanged, "serves on from n1"},
		"the last standby":       {deployed(nil, on("n1", "n2")), "n2", api.DrainWeakens, "no other node could then take over"},
		"a replica":              {deployed(nil, replicas(2)), "n1", api.DrainMoves, "moves to n3"},
		"a replica, none free":   {deployed(nil, replicas(3)), "n1", api.DrainStopsReplica, "2 of 3 will serve"},
		"the only candidate":     {deployed(nil, on("n1")), "n1", api.DrainRefused, "nowhere to run"},
		"the others fail":        {deployed(nil, on("n1", "n2"), image("missing-on-n2")), "n1", api.DrainRefused, "nowhere to run"},
		"the next one fails":     {deployed(nil, image("missing-on-n2")), "n1", api.DrainMoves, "moves to n3"},
		"the next has no fence":  {deployed(func(w *world) { w.host("n2").noWatchdog = true }), "n1", api.DrainMoves, "moves to n3"},
		"a voter is off":         {deployed(func(w *world) { w.kill("n3") }, on("n1", "n2", "n3")), "n1", api.DrainRefused, "bring back or undrain n3"},
		"disabled":               {deployed(func(w *world) { w.do(w.p.Disable(w.now(), "web")) }), "n1", api.DrainRefused, "is disabled"},
		"stopped":                {deployed(func(w *world) { w.do(w.p.Stop(w.now(), "web")) }), "n1", api.DrainUnchanged, "stays stopped"},
		"it crashed on the next": {deployed(crashesOnN2, on("n1", "n2"), image("crashing-on-n2")), "n1", api.DrainMayGoDown, "exit status 1"},
		"a mirror's holder":      {func(t *testing.T) *world { return protected(t) }, "n1", api.DrainMoves, "moves to n2; its data has one copy"},
		"a mirror's peer":        {func(t *testing.T) *world { return protected(t) }, "n2", api.DrainWeakens, "its data has one copy while n2 is off"},
	} {
		t.Run(name, func(t *testing.T) {
			w := c.world(t)
			e := w.drainsAsForetold(c.node)
			equal(t, e.Message, e.Outcome, c.want)
			says(t, []string{e.Message}, c.says)
			if c.want == api.DrainMayGoDown {
				equal(t, "running", w.running(), "")
			}
		})
	}
}

func TestADrainAfterRandomFaultsDoesWhatTheViewForetells(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, r := randomWorld(t, seed)
			w.deploy(routed, replicas(1+r.IntN(5)))
			for range r.IntN(4) {
				if h := randomHost(w, r); r.IntN(2) == 0 {
					_, _ = w.p.Drain(w.now(), h.name)
				} else {
					randomFault(w, r, h)
				}
				w.crashy, w.host("ctl").unseen = false, false
				for _, h := range w.hosts {
					h.isolated = h.isolated || h.unseen // The snapshot has only what the controller sees.
				}
				w.run(15 * time.Second)
			}
			w.until("no operation", 15*time.Minute, func() bool { return len(w.p.Operations(api.OperationQuery{Active: true})) == 0 })
			t.Log(w.drainsAsForetold(append(strings.Fields(w.running()), "n1")[0]).Outcome)
		})
	}
}
