package cli

import (
	"slices"
	"strings"
)

// The usual steps of a start. An operation and a status each tell of some, and either may be ahead.
const (
	stepTelling    = "telling the nodes"
	stepPreparing  = "preparing on "
	stepController = "waiting for the controller to start a copy"
	stepLease      = "waiting for a lease"
	stepReady      = "waiting for the copy on "
	stepStandbys   = "preparing standbys"
	stepSteady     = "checking that the copy stays ready"
)

var startSteps = []string{stepTelling, stepPreparing, stepController, stepLease, stepReady, stepStandbys, stepSteady}

// forwards keeps a wait's line of progress from going back, unless the work has gone back to stay.
type forwards struct {
	// shown ends with the present line, and step is the furthest of startSteps among them.
	shown   []string
	step    int
	setback spell
}

// rememberedLines is more than any one step of an operation has.
const rememberedLines = 64

// line is what to show while the work is at doing.
func (f *forwards) line(doing string) string {
	step := slices.IndexFunc(startSteps, func(s string) bool { return strings.HasPrefix(doing, s) })
	back := slices.Contains(f.shown, doing) || (step >= 0 && step < f.step)
	if lasted := f.setback.lasted(doing); back && (lasted < stuckFor || doing == f.shown[len(f.shown)-1]) {
		return f.shown[len(f.shown)-1]
	}
	if back {
		f.shown, f.step = nil, 0
	}
	f.shown, f.step = append(f.shown[max(0, len(f.shown)-rememberedLines):], doing), max(f.step, step)
	return doing
}
