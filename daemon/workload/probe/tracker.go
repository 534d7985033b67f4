// Package probe says when a copy is ready and when it has stopped being
// healthy. It owns the choice of checks, their pace and their thresholds.
//
// It stops nothing and knows no runtime: its caller gives it addresses and a
// way to run commands.
package probe

import "time"

// State is what a series of checks adds up to.
type State uint8

// The states, from best to worst. Only Starting is never come back to.
const (
	Ready State = iota + 1
	Starting
	Unhealthy
)

// Verdict is the outcome of one check.
type Verdict uint8

// The verdicts.
const (
	Pass Verdict = iota + 1
	Fail
	// Unknown is a check that could not be made. A hung runtime says nothing
	// about the copy.
	Unknown
)

// Rule is the pace and the thresholds of one check.
type Rule struct {
	Interval, Timeout, StartTimeout time.Duration
	Successes, Failures             int
	// Eager is the shortest pause while starting.
	Eager time.Duration
}

// Tracker applies a rule to verdicts. It is pure: its caller gives the time
// since the container started.
type Tracker struct {
	Rule
	State            State
	passes, failures int
}

// Observe takes the verdict of a check that ended at the given age.
func (t *Tracker) Observe(age time.Duration, v Verdict) {
	switch v {
	case Pass:
		t.passes, t.failures = t.passes+1, 0
	case Fail:
		t.passes, t.failures = 0, t.failures+1
	}
	switch {
	case v == Pass && t.passes >= t.Successes:
		t.State = Ready
	case t.State == Ready && v == Fail && t.failures >= t.Failures:
		t.State = Unhealthy
	case t.State == Starting && v != Pass && age >= t.StartTimeout:
		t.State = Unhealthy
	}
}

// Pause is the wait before the next check. Until the first pass it is a
// twentieth of the age, so waiting for readiness adds no more than that to a
// takeover, and a slow starter is not hammered.
func (t *Tracker) Pause(age time.Duration) time.Duration {
	if t.State != Starting || t.passes > 0 {
		return t.Interval
	}
	return min(max(age/20, t.Eager), t.Interval)
}
