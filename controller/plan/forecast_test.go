package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func failsBack(p *api.Policy) { p.FailbackAfter = api.Duration(5 * time.Second) }

func (w *world) dryRun(s plan.Spec) api.ApplyResult {
	w.t.Helper()
	w.step()
	results, err := w.p.Apply(w.now(), []plan.Spec{s}, true)
	if err != nil {
		w.t.Fatal(err)
	}
	equal(w.t, "a dry run saved something", w.step(), false)
	return results[0]
}

// seenEffect applies a spec, and tells from the hosts alone what that did to the copies.
func (w *world) seenEffect(s plan.Spec) api.Effect {
	before, starts, workload := strings.Fields(w.running()), len(w.starts), w.web().Workload
	w.applySpec(s)
	w.run(20 * time.Second)
	after := strings.Fields(w.running())
	left := slices.ContainsFunc(before, func(n string) bool { return !slices.Contains(after, n) })
	switch started := len(w.starts) > starts; {
	case started && len(before) > 0 && workload != w.web().Workload:
		return api.EffectRestart
	case started && left:
		return api.EffectMove
	case started:
		return api.EffectStart
	case left:
		return api.EffectStop
	}
	return api.EffectNothing
}

func TestADryRunForetellsWhatTheApplyDoes(t *testing.T) {
	versions := [][]option{
		{}, {image("v2")}, {routed, timing("patient")}, {on("n1")}, {on("n2", "n1")}, {on("n3", "n2")}, {failsBack},
		{replicas(2)}, {replicas(2), on("n3", "n2", "n1")}, {replicas(3), image("v2")},
	}
	states := map[string]func(*world){
		"serving":  func(*world) {},
		"moved":    func(w *world) { w.do(w.move("n3")) },
		"stopped":  func(w *world) { w.do(w.p.Stop(w.now(), "web")) },
		"drained":  func(w *world) { w.started(w.p.Drain(w.now(), "n3")) },
		"disabled": func(w *world) { w.do(w.p.Disable(w.now(), "web")) },
	}
	for name, prepare := range states {
		for _, first := range []int{0, 7} {
			t.Run(fmt.Sprint(name, first), func(t *testing.T) {
				t.Parallel()
				for i, next := range versions {
					w := usual(t)
					w.deploy(versions[first]...)
					prepare(w)
					w.run(5 * time.Second)
					dry := w.dryRun(spec(next...))
					if dry.Outcome == api.OutcomeUnchanged {
						dry.Effect = api.EffectNothing
					}
					on := w.running()
					if seen := w.seenEffect(spec(next...)); seen != dry.Effect {
						t.Errorf("version %d: foretold %s (%s), and saw %s from %s to %s", i, dry.Effect, dry.Forecast, seen, on, w.running())
					} else if _, to, named := strings.Cut(dry.Forecast, " to "); named && !strings.Contains(w.running(), to[:2]) {
						t.Errorf("version %d: foretold %q, and it runs on %s", i, dry.Forecast, w.running())
					}
				}
			})
		}
	}
}

func TestADryRunLooksPastContainersThatStillRun(t *testing.T) {
	w := usual(t)
	inUse := func() plan.Spec {
		s := w.mirrored(project("shop", "rows"), mounts())
		s.Survey.Found[w.host("n1").self.Node]["shop_rows"] = cluster.Finding{Exists: true, HasData: true, UsedBy: []string{"old"}}
		return s
	}
	w.refusesApply(api.CodeConflict, "by the container old", inUse())
	says(t, []string{warned(w.dryRun(inUse()), api.CodeConflict)}, "by the container old")

	unfit := inUse()
	unfit.Survey.Mirrors[w.host("n1").self.Node] = cluster.MirrorFinding{Unfit: "no DRBD"}
	_, err := w.p.Apply(w.now(), []plan.Spec{unfit}, true)
	equal(t, "code", api.CodeOf(err), api.CodeMirrorUnfit)
	says(t, []string{err.Error()}, "by the container old")
}

func TestAFailbackGivesWayToAnApply(t *testing.T) {
	for _, next := range []option{routed, image("v2")} {
		for delay := range 4 {
			w := usual(t)
			w.deploy(failsBack)
			w.do(w.move("n2"))
			w.until("the failback begins", time.Minute, func() bool {
				return slices.ContainsFunc(w.p.Operations(api.OperationQuery{Active: true}), func(op api.Operation) bool { return op.Kind == api.OperationFailback })
			})
			w.run(time.Duration(delay) * tick)
			w.deploy(failsBack, next)
			w.runsOn("n1", time.Minute)
		}
	}
}

func TestARollbackLeavesDataWhereItIs(t *testing.T) {
	rollBack := func(w *world, s plan.Spec, accept bool) ([]api.Operation, error) {
		_, _, err := w.p.Submit(w.now(), plan.Request{Specs: []plan.Spec{s}, Rollback: &plan.Rollback{AcceptNewerData: accept}})
		return nil, err
	}
	otherDisk := func(p *api.Policy) { p.Volume.UUID = "1b5d6a0e-52c1-4a5e-9d55-1f0c8a2b7e11" }
	both := mounts("/srv/db:/data", "/srv/up:/uploads")
	for name, c := range map[string]struct{ now, then []option }{
		"drops a folder":           {[]option{both, on("n1")}, []option{db, on("n1")}},
		"takes an old folder up":   {[]option{db, on("n1")}, []option{both, on("n1")}},
		"stops minding it":         {[]option{db, on("n1")}, []option{db, unmanaged("/srv/db")}},
		"returns to the originals": {[]option{db, onDisk}, []option{db, unmanaged("/srv/db")}},
		"returns to an old share":  {[]option{db, unmanaged("/srv/db")}, []option{mounts("/srv/up:/data"), unmanaged("/srv/up")}},
		"names another disk":       {[]option{db, onDisk}, []option{db, onDisk, otherDisk}},
	} {
		t.Run(name, func(t *testing.T) {
			w := usual(t)
			w.deploySpec(w.surveyed(spec(c.now...), "n1:/srv/db", "n1:/srv/up"))
			w.do(w.p.Stop(w.now(), "web"))
			then := w.surveyed(spec(c.then...), "n1:/srv/db", "n1:/srv/up")
			w.dryRun(then) // An apply would take it.
			w.refuses(api.CodeDataLeftBehind, "never changes where data is kept", func() ([]api.Operation, error) { return rollBack(w, then, true) })
		})
	}

	w := usual(t)
	version := func(options ...option) plan.Spec {
		return w.surveyed(spec(append([]option{db, on("n1")}, options...)...), "n1:/srv/db")
	}
	w.deploySpec(version(image("v2"), routed))
	w.refuses(api.CodeConflict, "--accept-newer-data", func() ([]api.Operation, error) { return rollBack(w, version(), false) })
	w.undisturbed(func() { w.started(rollBack(w, version(image("v2")), false)) })
	w.started(rollBack(w, version(), true))
	w.until("the old version runs", time.Minute, func() bool { return w.starts[len(w.starts)-1].image == "v1" })

	ops, err := w.p.Delete(w.now(), "web")
	equal(t, "error", err, nil)
	says(t, ops[0].Notes, "current data of web stays on n1")
}
