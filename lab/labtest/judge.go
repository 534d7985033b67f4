package labtest

import (
	"fmt"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/lab/trace"
)

// Judge watches the copies of the test workload through their traces, and never
// asks a daemon. Its methods end the test if what they wait for does not come.
type Judge struct {
	t        testing.TB
	patience time.Duration
	traces   trace.Reader
}

// NewJudge judges the traces in a lab's shared folder.
func NewJudge(t testing.TB, dir string, patience time.Duration) *Judge {
	return &Judge{t: t, patience: patience, traces: trace.Reader{Dir: dir}}
}

// Trace is every copy that has run so far.
func (j *Judge) Trace() trace.Trace {
	j.t.Helper()
	runs, err := j.traces.Read()
	Must(j.t, err)
	return runs
}

// AwaitRun waits for a run that matches and shows life from now on.
func (j *Judge) AwaitRun(what string, match func(trace.Run) bool) (run trace.Run) {
	j.t.Helper()
	since := time.Now()
	AwaitFor(j.t, j.patience, what, func() error {
		alive := j.Trace().Since(since)
		runs := alive.Where(match)
		if len(runs) == 0 {
			return fmt.Errorf("running: [%v]", alive)
		}
		run = runs[len(runs)-1]
		return nil
	})
	return run
}

// AwaitSuccessor returns the process that runs old's slot after it, on any node.
func (j *Judge) AwaitSuccessor(old trace.Run) trace.Run {
	j.t.Helper()
	return j.AwaitRun(fmt.Sprint("a successor to ", old), func(r trace.Run) bool {
		return r.Policy == old.Policy && r.Slot == old.Slot && r.Instance != old.Instance
	})
}

// AwaitTakeover is AwaitSuccessor, which must be on another node with a higher token.
func (j *Judge) AwaitTakeover(old trace.Run) trace.Run {
	j.t.Helper()
	next := j.AwaitSuccessor(old)
	if next.Node == old.Node || next.Token <= old.Token {
		j.t.Fatalf("no takeover:\n%v\n%v", old, next)
	}
	return next
}

// Keeps watches a copy for a while. It must be alive at the end with its token,
// and no other may have begun in its slot since it did.
func (j *Judge) Keeps(run trace.Run, while time.Duration) {
	j.t.Helper()
	end := time.Now().Add(while)
	AwaitFor(j.t, while+j.patience, fmt.Sprint("life from ", run), func() error {
		runs := j.Trace().Policy(run.Policy).Slot(run.Slot).Where(func(r trace.Run) bool { return !r.First.Before(run.First) })
		if len(runs) != 1 {
			j.t.Fatalf("the copy did not keep its slot:\n%v", runs)
		}
		if !runs[0].Last.After(end) {
			return fmt.Errorf("it is %v", runs[0])
		}
		return nil
	})
}

// AwaitGone waits until a copy's process no longer exists, and returns its whole
// run. Silence in the trace could also be a pause.
func (j *Judge) AwaitGone(run trace.Run) trace.Run {
	j.t.Helper()
	AwaitFor(j.t, j.patience, fmt.Sprint("the end of ", run), func() error { return trace.Ended(j.traces.Dir, run.Instance) })
	return j.Trace().Where(func(r trace.Run) bool { return r.Instance == run.Instance })[0]
}
