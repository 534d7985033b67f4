package plan

import (
	"slices"
	"time"
)

// clock is the time of the call that is being served.
type clock struct {
	now Now
	// started is when this Planner was made.
	started time.Duration
}

// wall is the time in the form that it has after a trip to the disk.
func (c *clock) wall() time.Time { return c.now.Wall.UTC().Round(0) }

func (c *clock) since(mono time.Duration) time.Duration { return c.now.Mono - mono }

// timers measure for how long conditions have held without a break. A timer
// that is not asked about in a pass is dropped, so none outlives its condition.
type timers struct {
	clock   *clock
	running []timer
}

type timer struct {
	key   timerKey
	start Now
	asked bool
}

type timerKey struct {
	name string
	a, b uint64
}

// started returns when the condition was first asked about.
func (t *timers) started(key timerKey) Now {
	for i := range t.running {
		if e := &t.running[i]; e.key == key {
			e.asked = true
			return e.start
		}
	}
	t.running = append(t.running, timer{key, t.clock.now, true})
	return t.clock.now
}

// lasted is for how long every pass has got as far as this call.
func (t *timers) lasted(name string, a, b uint64) time.Duration {
	return t.clock.since(t.started(timerKey{name, a, b}).Mono)
}

func (t *timers) sweep() {
	t.running = slices.DeleteFunc(t.running, func(e timer) bool { return !e.asked })
	for i := range t.running {
		t.running[i].asked = false
	}
}
