// Package paths is what a node knows of its peers: which boot of each is
// current, which paths reach it, when it is due a heartbeat, and whether its
// clock shows that ours stood still.
//
// It does no I/O, reads no clock, starts no goroutine and ranges over no map,
// so the daemon and the simulator drive the very same code. It trusts its
// caller to have authenticated every header, and never sees a lease message.
package paths

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// IdleInterval is the slowest heartbeat, and the one kept with relays. It
	// holds NAT mappings open and finds a returning network within a second.
	IdleInterval = 800 * time.Millisecond
	// probeEvery is how often a frame takes every path, to learn which work.
	probeEvery = 700 * time.Millisecond
	// epoch is how long a path is at least remembered as heard, and half of how
	// long at most. It spans two probes, so one lost probe forgets nothing.
	epoch = 2 * time.Second
	// floodFor is how long every path stays in use once echoes were overdue.
	// By then the peer has forgotten the paths that died.
	floodFor = 2 * epoch
	// silence is how long a peer may go unheard and still count as heard.
	silence = 3 * time.Second
	// cloneSilence is how long one of two clones must be silent for the other to count again.
	cloneSilence = 10 * time.Second
	// soonest spaces out frames that are sent ahead of their time.
	soonest = 5 * time.Millisecond
	// freezeSlack keeps a hypervisor's ordinary hiccups from counting as freezes.
	freezeSlack = 30 * time.Millisecond
	// maxBoots bounds the boots that are remembered for one peer.
	maxBoots = 4
)

// Member is what the roster says of a node.
type Member struct {
	ID        lease.NodeID
	Relay     bool
	Addresses []netip.AddrPort
}

// Table is one node's knowledge of all others. All times are its CLOCK_BOOTTIME.
type Table struct {
	self    lease.Holder
	relay   bool
	able    bool
	digest  uint64
	peers   []*peer // by ID
	relays  []lease.NodeID
	latest  lease.Time
	next    lease.Time
	reorder bool // next must be worked out again
	// ahead is the highest stamp that was echoed before our clock had reached it.
	ahead lease.Time
}

type peer struct {
	Member
	// listed has the paths that the roster gives.
	listed Set
	// wanted is the heartbeat that our policies need, and asked the one that the peer asks for.
	wanted, asked time.Duration

	boots []*boot
	// current is the boot that counts, unless clone is alive beside it. rival is
	// the latest other one, which is sent frames so that it can prove itself.
	current, clone, rival *boot
	digest                uint64
	echoes                bool // its newest frame echoed this boot of ours
	roundTrip             time.Duration

	// heard and heardBefore have its paths that reached us in this epoch and the last.
	heard, heardBefore Set
	epochEnd           lease.Time
	// confirmed has our paths that it says reach it.
	confirmed Set

	seq uint64
	// sent is the time of our last frame, and due that of the next heartbeat.
	sent, due           lease.Time
	probeAt, floodUntil lease.Time
}

// New returns a table with no members.
func New(self lease.Holder) *Table { return &Table{self: self, next: lease.Forever} }

// SetMembers replaces the roster. What is known of those who stay is kept.
func (t *Table) SetMembers(members []Member) {
	peers := make([]*peer, 0, len(members))
	t.relay, t.relays = false, t.relays[:0]
	for _, m := range members {
		if m.ID == t.self.Node {
			t.relay = m.Relay
			continue
		}
		p := t.find(m.ID)
		if p == nil {
			p = &peer{due: lease.Forever}
		}
		p.Member = m
		p.Addresses = m.Addresses[:min(len(m.Addresses), MaxAddresses)]
		peers = append(peers, p)
		if m.Relay && len(t.relays) < MaxRelays {
			t.relays = append(t.relays, m.ID)
		}
	}
	slices.SortFunc(peers, func(a, b *peer) int { return cmp.Compare(a.ID, b.ID) })
	t.peers, t.reorder = peers, true
	for _, p := range peers {
		p.listed = (1<<len(p.Addresses) - 1) << firstAddress
		for i, relay := range t.relays {
			if relay != p.ID {
				p.listed |= 1 << (firstRelay + Path(i))
			}
		}
		if t.interval(p) > 0 && p.due == lease.Forever {
			t.hurry(p)
		}
	}
}

// SetIntervals sets each member's heartbeat. Zero means that no policy is
// shared with it. Relays are sent heartbeats in any case, and so is a peer
// that sends us some. Members that are added later start at zero.
func (t *Table) SetIntervals(interval func(lease.NodeID) time.Duration) {
	for _, p := range t.peers {
		was := p.wanted
		p.wanted = min(interval(p.ID), IdleInterval)
		if p.wanted > 0 && p.wanted != was {
			t.hurry(p)
		}
	}
}

// Advertise sets what every header says of this node. A change is sent at once.
func (t *Table) Advertise(able bool, digest uint64) {
	if able == t.able && digest == t.digest {
		return
	}
	t.able, t.digest = able, digest
	for _, p := range t.peers {
		if p.due != lease.Forever {
			t.hurry(p)
		}
	}
}

// Reports describes the paths to every peer that heartbeats go to or come from.
func (t *Table) Reports(now lease.Time) []cluster.PeerReport {
	var reports []cluster.PeerReport
	for _, p := range t.peers {
		r := cluster.PeerReport{Node: p.ID, Heard: p.isHeard(now), RoundTrip: p.roundTrip}
		if !r.Heard && t.interval(p) == 0 {
			continue
		}
		// A slot can be taken over while its holder still counts as heard.
		if every := t.interval(p); p.current != nil && every > 0 && now.Sub(p.current.last) > 3*every {
			r.Silent = now.Sub(p.current.last)
		}
		r.Cloned = p.clone != nil && now.Sub(min(p.clone.last, p.current.last)) < cloneSilence
		r.DirectIn = r.Heard && p.heardBy(now)&direct != 0
		r.HearsUs = r.Heard && now.Sub(p.current.anchor.ours) < silence+p.roundTrip
		if r.HearsUs {
			r.DirectOut = p.confirmed&direct != 0
			for s := p.confirmed & p.listed &^ direct; s != 0; s = s.Rest() {
				r.Relays = append(r.Relays, t.relays[s.First()-firstRelay])
			}
		}
		reports = append(reports, r)
	}
	return reports
}

// find runs several times for each frame, and slices.BinarySearchFunc takes three times as long.
func (t *Table) find(id lease.NodeID) *peer {
	low, high := 0, len(t.peers)
	for low < high {
		mid := (low + high) / 2
		switch p := t.peers[mid]; {
		case p.ID == id:
			return p
		case p.ID < id:
			low = mid + 1
		default:
			high = mid
		}
	}
	return nil
}

// advance keeps time from running backwards, since a frame's arrival may be
// timed after the caller last read its clock.
func (t *Table) advance(now lease.Time) lease.Time {
	t.latest = max(t.latest, now)
	return t.latest
}

// interval is the heartbeat that this node needs with a peer, or zero.
func (t *Table) interval(p *peer) time.Duration {
	if p.wanted == 0 && (p.Relay || t.relay) {
		return IdleInterval
	}
	return p.wanted
}

func (t *Table) hurry(p *peer) {
	p.due = min(p.due, p.sent.Add(soonest))
	t.next = min(t.next, p.due)
}

func (p *peer) isHeard(now lease.Time) bool {
	return p.current != nil && now.Sub(p.current.last) < silence
}

// heardBy returns the peer's paths that lately reached us.
func (p *peer) heardBy(now lease.Time) Set {
	if now >= p.epochEnd {
		p.heardBefore, p.heard = p.heard, 0
		if now >= p.epochEnd.Add(epoch) {
			p.heardBefore, p.epochEnd = 0, now
		}
		p.epochEnd = p.epochEnd.Add(epoch)
	}
	return p.heard | p.heardBefore
}
