// Package sim runs whole clusters in simulated time, under faults, and checks
// the promise from outside.
//
// It drives the lease, the agent, the mesh's path choice and the controller's
// planner as they ship, and owns only the world around them: clocks, network,
// disks, runtimes and fences. The checkers judge by that world, never by what a
// node believes. A seed decides everything, so any run can be replayed.
package sim

import (
	"fmt"
	"io"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// PlannedEvery says which seeds run the real planner: its multiples. They take
// several times as long as the others.
const PlannedEvery = 25

// hintedEvery says which seeds have an RTC.
const hintedEvery = 9

// DataEvery says which seeds run the real planner on a policy that has data.
const DataEvery = 61

// VolumeEvery says which of the script's seeds have a volume.
const VolumeEvery = 8

// MirrorEvery says which seeds have a mirror.
const MirrorEvery = 11

// plannedMirrorEvery says which of those run the real planner.
const plannedMirrorEvery = 6

// Result is the outcome of one seed.
type Result struct {
	// Violation is the first broken rule, or nil.
	Violation *Violation
	Stats     Stats
}

// Violation is a rule that was broken.
type Violation struct {
	Checker string
	At      time.Duration
	Detail  string
}

func (v *Violation) Error() string { return fmt.Sprintf("%s at %v: %s", v.Checker, v.At, v.Detail) }

// Run plays one seed: faults for a while, then a healed world that must serve
// again. If trace is not nil, it gets every event and message.
func Run(seed uint64, trace io.Writer) Result {
	w := drawWorld(seed, trace)
	w.play()
	return Result{Violation: w.violation, Stats: w.stats}
}

func drawWorld(seed uint64, trace io.Writer) *world {
	dice := newDice(seed)
	l := drawLayout(&dice)
	switch {
	case seed%DataEvery == 0:
		l = drawDataLayout(&dice)
	case seed%(MirrorEvery*plannedMirrorEvery) == 0:
		l = drawDataLayout(&dice)
		l.useMirror(&dice)
	case seed%MirrorEvery == 0:
		l.addMirror(&dice)
	case seed%PlannedEvery == 0:
		l = drawPlannedLayout(&dice)
	case seed%VolumeEvery == 0:
		l.addVolume(&dice)
	}
	l.hinted = seed%hintedEvery == 0
	l.forgetful = seed%forgetfulEvery == 0 && !l.planned && l.opening == noData && (l.driver == "" || l.driver == api.DriverMirror)
	return newWorld(dice, l, trace)
}

func (w *world) play() {
	w.begin()
	w.unleash()
	w.runFor(w.layout.storm)
	w.heal()
	w.checkService()
}
