package plan_test

import (
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

func TestAWitnessIsTooNearOnlyIfTheCandidatesAreApart(t *testing.T) {
	w := newWorld(t, "ctl:controller+relay", "n1", "n2", "near:relay")
	for _, h := range w.hosts {
		h.rtt = 300 * time.Microsecond
	}
	w.deploy()
	w.run(2 * time.Minute)
	equal(t, "at one site", *w.web().Notes.Witness, api.Witness{NodeID: "near"})
	w.host("n2").rtt = 20 * time.Millisecond
	w.until("the warning", 2*time.Minute, func() bool { return w.web().Notes.Witness.Warning == api.CodeWitnessNearCandidate })
	w.join("third:relay").rtt = 10 * time.Millisecond
	w.run(time.Second)
	w.deploy(func(p *api.Policy) { p.Witness = "third" })
	equal(t, "after the remedy", *w.web().Notes.Witness, api.Witness{NodeID: "third"})
}

func TestARefusedDrainNamesTheOneStepThatLetsItThrough(t *testing.T) {
	w := newWorld(t, "ctl:controller+relay", "n1", "n2", "n3")
	w.deploy()
	taken := func(_ []api.Operation, err error) {
		t.Helper()
		equal(t, "refusal", err, nil)
	}
	drain := func() ([]api.Operation, error) { return w.p.Drain(w.now(), "n2") }
	taken(w.p.Drain(w.now(), "n3"))
	w.refuses(api.CodeMajorityAtRisk, "run `incumbent undrain n3` first", drain)
	taken(w.p.Undrain(w.now(), "n3"))
	w.kill("n3")
	w.run(time.Minute)
	w.refuses(api.CodeMajorityAtRisk, "bring n3 back or, for a host that is off for good, run `incumbent confirm-down n3 --it-is-off`", drain)
	taken(w.p.ConfirmDown(w.now(), "n3"))
	w.run(time.Minute)
	taken(drain())
}
