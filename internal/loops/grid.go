package loops

import "time"

var origin = time.Now()

// Next fires at the next multiple of interval since the process began, so
// within that interval. Waking up costs an idle process more than its chores
// do, and chores that are paced by Next share their wake-ups.
func Next(interval time.Duration) <-chan time.Time {
	return time.After(untilNext(time.Since(origin), interval))
}

func untilNext(age, interval time.Duration) time.Duration { return interval - age%interval }
