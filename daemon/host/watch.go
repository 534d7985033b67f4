package host

import (
	"context"
	"time"

	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

// retryInterval is the wait after a clock could not be read.
const retryInterval = time.Second

// Observer is told what a witness sees, from the witness's goroutine.
type Observer struct {
	// Now reads this host's CLOCK_BOOTTIME.
	Now func() lease.Time
	Gap func(Gap)
	// State is called with nil when the clock begins to answer, and with each failure.
	State func(error)
}

// source is another clock.
type source struct {
	interval, slack time.Duration
	read            func() (lease.Time, lease.BootID, error)
}

// watch keeps its last reading across failures, since a pause may cause one.
func (o Observer) watch(ctx context.Context, s source) {
	var last reading
	for answers := false; ; {
		r, wait := reading{before: o.Now()}, s.interval
		var err error
		r.theirs, r.epoch, err = s.read()
		r.after = o.Now()
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			if gap, ok := r.gapSince(last, s.slack); ok {
				o.Gap(gap)
			}
			last = r
		} else if !answers {
			wait = retryInterval
		}
		if err != nil || !answers {
			o.State(err)
		}
		answers = err == nil
		select {
		case <-ctx.Done():
			return
		case <-loops.Next(wait):
		}
	}
}
