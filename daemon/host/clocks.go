// Package host owns the machine under a node: its power, and the reference clocks
// that run while a paused guest's own stands still, which are the hypervisor's and
// the RTC. It reports gaps, and leaves what they cost to the lease. It opens no
// vsock socket unless asked by name.
package host

import (
	"context"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/internal/kernel"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

// Gap is time that another clock counted and ours did not.
type Gap struct {
	// Since is a reading of our clock from before the gap.
	Since lease.Time
	// Length is a lower bound.
	Length time.Duration
}

// reading is another clock's time, which it showed between two of our own.
type reading struct {
	before, after lease.Time
	theirs        lease.Time
	// epoch changes when the other clock starts afresh.
	epoch lease.BootID
}

// gapSince compares two clocks' progress. What the other measured lies wholly
// inside what we measured, so a delay can hide a gap and never feign one. A
// quarter covers two clocks slewed 10% apart each way, and slack covers the
// other clock's resolution.
func (r reading) gapSince(last reading, slack time.Duration) (Gap, bool) {
	elapsed := r.after.Sub(last.before)
	gap := Gap{Since: last.before, Length: r.theirs.Sub(last.theirs) - elapsed - elapsed/4 - slack}
	return gap, last != reading{} && r.epoch == last.epoch && gap.Length > 0
}

// retryInterval is the wait after a clock could not be read.
const retryInterval = time.Second

// Observer is told what a reference clock shows, from the goroutine that watches it.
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

const rtcInterval = 100 * time.Millisecond

// WatchRTC watches the RTC whose sysfs folder is dir, until ctx ends. Its gaps
// are only hints, since an RTC can be set. It leaves /dev/rtc alone, which only
// one program at a time can open.
func WatchRTC(ctx context.Context, dir string, o Observer) {
	o.watch(ctx, source{interval: rtcInterval, slack: time.Second, read: func() (lease.Time, lease.BootID, error) {
		text, err := kernel.ReadFile(filepath.Join(dir, "since_epoch"))
		if err != nil {
			return 0, 0, err
		}
		seconds, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 34)
		return lease.Time(seconds) * lease.Time(time.Second), 0, err
	}})
}
