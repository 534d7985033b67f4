// Package host owns the machine under a node: its power, and the reference clocks
// that run while a paused guest's own stands still, which are the hypervisor's and
// the RTC. It reports gaps, and leaves what they cost to the lease. It opens no
// vsock socket unless asked by name.
package host

import (
	"time"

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
