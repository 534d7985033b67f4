package sim

import (
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

// clock is a host's two clocks as functions of true time.
type clock struct {
	// base is what they read at true time since.
	since time.Duration
	base  lease.Now
	// bootRate and rawRate are in percent of true time.
	bootRate, rawRate lease.Time
}

func (c *clock) read(now time.Duration) lease.Now {
	elapsed := lease.Time(now - c.since)
	return lease.Now{Boot: c.base.Boot + elapsed*c.bootRate/100, Raw: c.base.Raw + elapsed*c.rawRate/100}
}

func (c *clock) setRates(now time.Duration, boot, raw lease.Time) {
	*c = clock{since: now, base: c.read(now), bootRate: boot, rawRate: raw}
}

// when returns the true time at which the Boot clock reaches a reading.
func (c *clock) when(reading lease.Time) time.Duration {
	switch {
	case reading <= c.base.Boot:
		return c.since
	case reading == lease.Forever || c.bootRate == 0:
		return never
	case c.bootRate == 100:
		return c.since + reading.Sub(c.base.Boot)
	}
	return c.since + time.Duration(((reading-c.base.Boot)*100+c.bootRate-1)/c.bootRate)
}
