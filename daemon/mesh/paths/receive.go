package paths

import (
	"net/netip"

	"github.com/incumbent-ha/incumbent/lease"
)

// Verdict says what to do with a frame's messages.
type Verdict uint8

// The verdicts. Only a Counted frame is passed on to the lease.
const (
	Counted Verdict = iota
	// Copy already came by another path.
	Copy
	// Stranger is not from a member.
	Stranger
	// OtherBoot is from a boot that has ended, or has yet to show that it is new.
	OtherBoot
	// Cloned is from a key that two hosts use at once.
	Cloned
)

// Arrival is what a frame amounts to.
type Arrival struct {
	Verdict Verdict
	Peer    lease.Peer
	// Digest is the latest that the peer has sent, which a late frame's is not.
	Digest uint64
	// Freeze holds whatever the verdict.
	Freeze Freeze
}

// Receive takes in an authenticated header. now must have been read after the
// frame arrived: an earlier reading would look like a freeze.
func (t *Table) Receive(now lease.Time, h *Header, source netip.AddrPort) Arrival {
	p := t.find(h.From.Node)
	if p == nil {
		return Arrival{Verdict: Stranger}
	}
	now = t.advance(now)
	b := p.bootFor(now, h.From.Boot)
	novelty := b.frames.Admit(h.Seq)
	if novelty == Newest {
		// A peer that was silent for long may have been paused, and needs our clock to know.
		if now.Sub(b.last) >= silence {
			t.hurry(p)
		}
		b.stamp, b.last = h.Clock, now
	}
	if !h.Path.Relayed() && h.Seq > b.sourceSeq {
		b.source, b.sourceSeq = source, h.Seq
	}
	var echoed anchor
	if h.Echo.Boot == t.self.Boot && h.Echo.Clock <= now {
		echoed = anchor{ours: h.Echo.Clock, theirs: h.Clock.Add(-h.Echo.Age)}
	}
	// The first echo of a stamp gives a true round trip, as the lease would see it.
	timed := echoed.ours > b.anchor.ours && b.anchor.ours != 0
	a := Arrival{
		Peer:   lease.Peer{Holder: h.From, Clock: h.Clock, Able: h.Able},
		Freeze: b.checkClock(now, h.Clock, echoed),
	}
	if back := t.wentBack(now, h.Echo); a.Freeze.Lost == 0 {
		a.Freeze = back
	}
	if p.clone != nil {
		p.settle(now)
	}
	if b != p.current && novelty == Newest {
		p.contest(b)
		// It cannot prove itself without a stamp of ours, nor use a path without an echo.
		if b.first == now || b == p.current || p.due == lease.Forever {
			t.hurry(p)
		}
	}
	if b == p.current && novelty != Forgotten {
		p.heardBy(now)
		p.heard |= 1 << h.Path
		if novelty == Newest {
			t.update(p, now, h, timed && a.Freeze.Lost == 0)
		}
	}
	a.Digest = p.digest
	switch {
	case p.clone != nil:
		a.Verdict = Cloned
	case b != p.current:
		a.Verdict = OtherBoot
	case novelty == Seen:
		a.Verdict = Copy
	}
	return a
}

// update takes in the newest frame of the current boot.
func (t *Table) update(p *peer, now lease.Time, h *Header, timed bool) {
	echoes := h.Echo.Boot == t.self.Boot
	started := !echoes && (p.echoes || p.current.first == now)
	faster := h.Interval > 0 && (p.due == lease.Forever || h.Interval < p.asked)
	// A peer that has just started needs our stamp, and one that wants a faster
	// heartbeat must not wait out the slower one.
	if started || faster {
		t.hurry(p)
	}
	p.echoes, p.digest, p.asked, p.confirmed = echoes, h.Digest, h.Interval, 0
	if echoes {
		p.confirmed = h.Heard
	}
	if !timed {
		return
	}
	// One stall on either side must not pass for a long path.
	sample := max(1, now.Sub(h.Echo.Clock)-h.Echo.Age)
	if p.roundTrip == 0 {
		p.roundTrip = min(sample, IdleInterval)
	} else {
		p.roundTrip += (min(sample, 2*p.roundTrip+soonest) - p.roundTrip) / 4
	}
}
