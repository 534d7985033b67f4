package agent

import (
	"errors"
	"testing"
	"time"
)

// renewAt has a round won just before the deadline in the map, and its new
// deadline written this long after the old one.
func (r *rig) renewAt(late time.Duration) {
	r.cut = true
	old := r.pinned.Deadline
	r.run(old.Sub(r.now.Boot) - usual.Renew)
	for len(r.Sends) == 0 {
		r.pause(beat)
		r.Tick(r.now)
	}
	round := r.Sends[0]
	r.Reset()
	r.cut = false
	r.deliver(round)
	r.pause(old.Sub(r.now.Boot) + late)
	r.carryOut()
}

func (r *rig) expectNoFault() {
	r.t.Helper()
	if report := r.Report(r.now)["web"].Placement; report.Fault != nil {
		r.t.Fatalf("the node is blamed for %+v, and backs off for %v", report.Fault, report.BackOff)
	}
}

func TestACopyThatIsFencedAsItsRenewalLandsDidNotCrash(t *testing.T) {
	r := servingRig(t, usual)
	r.renewAt(0)
	r.observe(Exited)
	r.expect("close seal lease_expired release prepare")
	r.expectNoFault()
}

func TestAStartThatIsFencedAsItsRenewalLandsDidNotFail(t *testing.T) {
	r := newRig(t, usual)
	r.hold = []Op{OpStart}
	r.run(time.Second)
	r.renewAt(0)
	r.finishHeld(OpStart, errors.New("killed"))
	r.expect("prepare start close seal lease_expired release prepare")
	r.expectNoFault()
}

func TestARenewalThatIsWrittenJustInTimeStopsNothing(t *testing.T) {
	r := servingRig(t, usual)
	r.renewAt(-1)
	r.run(time.Minute)
	r.expect("")
	r.observe(Exited)
	r.expect("close seal workload_crashed release prepare")
}
