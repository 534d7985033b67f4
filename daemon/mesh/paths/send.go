package paths

import (
	"net/netip"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

// Next is the time of the next heartbeat, or lease.Forever.
func (t *Table) Next() lease.Time {
	if t.reorder {
		t.next, t.reorder = lease.Forever, false
		for _, p := range t.peers {
			t.next = min(t.next, p.due)
		}
	}
	return t.next
}

// Due appends the peers that need a frame now. Call it after sending the
// frames that have messages, since those count as heartbeats.
func (t *Table) Due(now lease.Time, due []lease.NodeID) []lease.NodeID {
	if now = t.advance(now); now < t.Next() {
		return due
	}
	for _, p := range t.peers {
		// Those that are nearly due go along, which saves wake-ups.
		if p.due != lease.Forever && now >= p.due.Add(-p.due.Sub(p.sent)/9) {
			due = append(due, p.ID)
		}
	}
	return due
}

// Send fills in the header of one frame and returns the paths that it must
// take. The caller sets Path for each copy. There are none for a stranger.
func (t *Table) Send(now lease.Time, to lease.NodeID, h *Header) Set {
	p := t.find(to)
	if p == nil {
		return 0
	}
	now = t.advance(now)
	// Starting from the clock keeps the numbers rising across daemon restarts.
	if p.seq == 0 {
		p.seq = uint64(now)
	}
	p.seq++
	*h = Header{
		From: t.self, Clock: now, Seq: p.seq, Digest: t.digest, Able: t.able,
		Interval: t.interval(p), Heard: p.heardBy(now),
	}
	if b := p.current; b != nil {
		// Two nodes that each took the other's last boot for current would
		// otherwise never give each other the echo that proves the new one.
		if p.rival != nil && p.rival.outlasts(b, h.Interval) {
			b, h.Heard = p.rival, 0
		}
		h.Echo = Echo{Boot: b.id, Clock: b.stamp, Age: now.Sub(b.last)}
	}
	pace := h.Interval
	if p.asked > 0 && (pace == 0 || p.asked < pace) && p.isHeard(now) {
		pace = max(p.asked, soonest)
	}
	p.sent, p.due, t.reorder = now, lease.Forever, true
	if pace > 0 {
		// A little late, so that a renewal at the same pace always comes first.
		p.due = now.Add(pace + pace/8)
	}
	return p.choose(now, pace)
}

// outlasts reports whether b seems to have taken the other's place: it turned
// up after the other's last frame, or goes on while the other misses two
// heartbeats. The first alone is undone for good by one late frame.
func (b *boot) outlasts(other *boot, heartbeat time.Duration) bool {
	return b.first > other.last || b.last.Sub(other.last) > 2*heartbeat
}

// choose picks two working paths, so that losing either loses nothing. It
// picks all when it knows too little, and now and then to stay informed.
func (p *peer) choose(now lease.Time, pace time.Duration) Set {
	all := p.usable(now)
	working := p.confirmed & all
	if working == 0 || p.clone != nil {
		return all
	}
	if now.Sub(p.current.anchor.ours) > 3*pace+2*p.roundTrip {
		p.floodUntil = now.Add(floodFor)
	}
	if now >= p.probeAt {
		p.probeAt = now.Add(probeEvery)
		return all
	}
	if now < p.floodUntil {
		return all
	}
	first := working.lowest()
	others := working &^ first
	if relayed := others &^ direct; relayed != 0 {
		others = relayed
	}
	return first | others.lowest() | all&(1<<rival)
}

func (p *peer) usable(now lease.Time) Set {
	all := p.listed
	if b := p.current; b != nil && b.source.IsValid() && !slices.Contains(p.Addresses, b.source) {
		all |= 1 << learnt
	}
	if b := p.rival; b != nil && b.source.IsValid() && b.source != p.current.source && now.Sub(b.last) < silence {
		all |= 1 << rival
	}
	return all
}

// Route resolves a path that Send has just returned to a relay or an address.
func (t *Table) Route(to lease.NodeID, path Path) (relay lease.NodeID, address netip.AddrPort) {
	if path.Relayed() {
		return t.relays[path-firstRelay], netip.AddrPort{}
	}
	return 0, t.find(to).address(path)
}

// Direct appends the addresses for a datagram that can take no relay: one that
// is known to work, or else all. It serves both hops of a relayed frame.
func (t *Table) Direct(now lease.Time, to lease.NodeID, addresses []netip.AddrPort) []netip.AddrPort {
	p := t.find(to)
	if p == nil {
		return addresses
	}
	set := p.usable(now) & direct
	if working := set & p.confirmed; working != 0 && now >= p.floodUntil && p.clone == nil {
		set = working.lowest()
	}
	for ; set != 0; set = set.Rest() {
		addresses = append(addresses, p.address(set.First()))
	}
	return addresses
}

func (p *peer) address(path Path) netip.AddrPort {
	switch path {
	case learnt:
		return p.current.source
	case rival:
		return p.rival.source
	}
	return p.Addresses[path-firstAddress]
}
