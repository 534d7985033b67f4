package plan_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func (w *world) force(node string, accept bool) ([]api.Operation, error) {
	return w.p.ForceVolume(w.now(), api.ForceRequest{Policy: "web", On: node, AcceptDataLoss: accept})
}

func TestForceIsRefusedUnlessItIsTheOnlyWay(t *testing.T) {
	w := usual(t)
	force := func(node string, accept bool) func() ([]api.Operation, error) {
		return func() ([]api.Operation, error) { return w.force(node, accept) }
	}
	w.deploy()
	w.refuses(api.CodeInvalid, "no mirror", force("n2", true))

	w = protected(t)
	w.refuses(api.CodeConflict, "has its data on n1", force("n2", true))
	w.host("n1").unseen = true
	w.run(5 * time.Second)
	w.refuses(api.CodeConflict, "can start on n2 with every acknowledged write", force("n2", true))
	w.host("n2").replica.blocked = true
	w.run(5 * time.Second)
	w.refuses(api.CodeBusy, "not known yet whether n1", force("n2", true))

	w = protected(t, image("v1"))
	w.do(w.p.Stop(w.now(), "web"))
	w.refuses(api.CodeConflict, "is stopped", force("n2", true))

	w = waiting(t)
	w.refuses(api.CodeDataWaiting, "n3 has no whole copy", force("n3", true))
	w.refuses(api.CodeInvalid, "n1: does not answer, and may have the newest writes", force("n2", false))
	w.refuses(api.CodeInvalid, "--accept-data-loss", force("n2", false))
	w.host("n2").replica.blocked, w.host("n3").replica.blocked = true, true
	w.host("n1").noWatchdog = true
	w.boot("n1")
	w.inSync("n1")
	w.refuses(api.CodeConflict, "nothing to force", force("n2", true))
}

func TestForceStartsFromTheChosenCopyOnce(t *testing.T) {
	w := waiting(t)
	w.crashy = true
	period := w.period()
	op := w.started(w.force("n2", true))
	backup, cfg := maps.Clone(w.records), w.web().Lease
	equal(t, "the wish", w.mirror(), cluster.Mirror{ID: w.mirror().ID, Forced: w.host("n2").self.Node, ForcedIn: cfg.Generation})
	equal(t, "a new period", cfg.RecordsFrom > period && cfg.RecordsFrom == cfg.Generation && cfg.ClaimsFrom == cfg.Generation, true)
	equal(t, "audited", slices.ContainsFunc(w.events, func(e api.Event) bool { return e.Type == api.EventVolumeForced && e.NodeID == "n2" }), true)
	w.crashy = false
	w.succeeds(op)
	equal(t, "running", w.running(), "n2")
	equal(t, "afterwards", w.mirror(), cluster.Mirror{ID: w.mirror().ID})
	w.boot("n1")
	w.until("protected", time.Minute, func() bool { return w.condition().State == api.DataProtected })

	w.restore(backup)
	w.catchUp(time.Minute)
	equal(t, "after a restore", w.mirror(), cluster.Mirror{ID: w.mirror().ID})
}

func TestARestoreBringsBackNoForce(t *testing.T) {
	w := waiting(t)
	w.started(w.force("n2", true))
	w.restore(maps.Clone(w.records))
	signed := len(w.signed)
	w.catchUp(time.Minute)
	equal(t, "forced", w.signed[signed].Data.Mirror.Forced, 0)
}
