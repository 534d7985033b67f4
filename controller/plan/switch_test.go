package plan_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

func splitting(mode string) option { return func(p *api.Policy) { p.PartitionMode = mode } }

// behind names the nodes that the view says a setting has yet to reach.
func (w *world) behind() string {
	warnings := w.snapshot().Policies()[0].Warnings
	if i := slices.IndexFunc(warnings, func(r api.Reason) bool { return r.Code == api.CodeSettingPending }); i >= 0 {
		return strings.Join(warnings[i].NodeIDs, " ")
	}
	return ""
}

func TestStrictIsNotInForceWhileAFormerHolderRunsAvailable(t *testing.T) {
	w := usual(t)
	w.deploy(splitting(api.PartitionAvailable))
	equal(t, "behind, for a new policy", w.behind(), "")
	w.host("n1").isolated = true
	w.runsOn("n1 n2", time.Minute)

	op := w.apply(splitting(api.PartitionStrict)).Operation
	w.run(time.Second)
	w.startController()
	w.fails(op, api.CodeTimedOut)
	says(t, []string{w.operation(op).Error.Message}, "until it has reached n1")
	equal(t, "running", w.running(), "n1 n2")
	w.succeeds(w.apply(func(p *api.Policy) { p.FailbackAfter = api.Duration(time.Hour) }).Operation)
	equal(t, "behind", w.behind(), "n1")

	w.p, w.host("n1").isolated = nil, false
	w.runsOn("n2", time.Minute)
	equal(t, "behind, with no controller", w.behind(), "")
	w.startController()
	w.run(time.Second)
	w.kill("n1")
	equal(t, "behind, once the controller has seen it", w.behind(), "")
}

func TestAvailableWaitsForNoStandby(t *testing.T) {
	w := usual(t)
	w.deploy()
	w.kill("n3")
	op := w.apply(splitting(api.PartitionAvailable)).Operation
	equal(t, "behind, at first", w.behind(), "n1")
	w.succeeds(op)
	equal(t, "behind", w.behind(), "")
}
