package paths

import (
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

// Freeze is evidence that this host's clock stood still. Many frames may
// report one freeze, so two of them must not be added up.
type Freeze struct {
	// Since is a reading of our clock from before it stopped.
	Since lease.Time
	// Lost is how much time went by uncounted since then, at the least. It is
	// zero when there is no evidence.
	Lost time.Duration
}

// anchor ties two clocks together: the peer's read theirs after ours read ours.
type anchor struct{ ours, theirs lease.Time }

// test compares the two clocks' progress. What the peer measured lies wholly
// inside what we measured, so delay or the peer's own freeze can only hide a
// freeze, never feign one. A quarter covers two clocks slewed 10% apart each way.
func (a anchor) test(now, stamp lease.Time) Freeze {
	if a.ours == 0 {
		return Freeze{}
	}
	elapsed := now.Sub(a.ours)
	lost := stamp.Sub(a.theirs) - elapsed - elapsed/4
	if lost <= freezeSlack {
		return Freeze{}
	}
	return Freeze{Since: a.ours, Lost: lost}
}

// checkClock tests a frame against the stored anchor and against its own echo,
// and keeps the later of the two anchors.
func (b *boot) checkClock(now, stamp lease.Time, echoed anchor) Freeze {
	freeze := b.anchor.test(now, stamp)
	if own := echoed.test(now, stamp); own.Lost > freeze.Lost {
		freeze = own
	}
	if echoed.ours > b.anchor.ours {
		b.anchor = echoed
	}
	return freeze
}

// wentBack finds a snapshot that was reverted, by an echo of a stamp that our
// clock has yet to reach. That needs no anchor, so even a peer that has booted
// since the snapshot can show it.
func (t *Table) wentBack(now lease.Time, echo Echo) Freeze {
	if echo.Boot != t.self.Boot || echo.Clock <= max(now, t.ahead) {
		return Freeze{}
	}
	t.ahead = echo.Clock
	return Freeze{Since: now, Lost: echo.Clock.Sub(now)}
}
