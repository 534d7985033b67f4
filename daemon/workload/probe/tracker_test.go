package probe

import (
	"testing"
	"time"
)

func TestThresholds(t *testing.T) {
	verdicts := map[rune]Verdict{'+': Pass, '-': Fail, '?': Unknown}
	letters := map[State]rune{Ready: 'R', Starting: 'S', Unhealthy: 'U'}
	// One check a second, and the state after each.
	for name, c := range map[string]struct {
		from         State
		checks, want string
	}{
		"passes must be in a row":               {Starting, "+-++", "SSSR"},
		"failures do not count while starting":  {Starting, "----++", "SSSSSR"},
		"a start that never passes times out":   {Starting, "--------", "SSSSSSSU"},
		"so does one that cannot be checked":    {Starting, "????????", "SSSSSSSU"},
		"a pass at the timeout may be followed": {Starting, "-------++", "SSSSSSSSR"},
		"a failure now and then is no flap":     {Ready, "--+--+--+", "RRRRRRRRR"},
		"failures in a row":                     {Ready, "---", "RRU"},
		"a hung runtime says nothing":           {Ready, "??????????", "RRRRRRRRRR"},
		"nor does it forgive":                   {Ready, "-?-?-", "RRRRU"},
		"recovery takes the passes again":       {Ready, "---+-++", "RRUUUUR"},
	} {
		tracker := Tracker{Rule: Rule{Successes: 2, Failures: 3, StartTimeout: 8 * time.Second}, State: c.from}
		var got []rune
		for i, check := range c.checks {
			tracker.Observe(time.Duration(i+1)*time.Second, verdicts[check])
			got = append(got, letters[tracker.State])
		}
		if string(got) != c.want {
			t.Errorf("%s: %s gave %s, want %s", name, c.checks, string(got), c.want)
		}
	}
}

func TestChecksBackOffWhileStarting(t *testing.T) {
	tracker := Tracker{Rule: Rule{Interval: time.Second, Eager: 5 * time.Millisecond, Successes: 2}, State: Starting}
	for age, want := range map[time.Duration]time.Duration{0: 5 * time.Millisecond, 2 * time.Second: 100 * time.Millisecond, time.Minute: time.Second} {
		if got := tracker.Pause(age); got != want {
			t.Errorf("at %v the pause is %v, want %v", age, got, want)
		}
	}
	// Passes a few milliseconds apart would prove no more than one.
	if tracker.Observe(0, Pass); tracker.Pause(0) != time.Second {
		t.Errorf("after a pass the pause is %v", tracker.Pause(0))
	}
}
