package drbd

import (
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
)

const (
	// defaultSyncRate leaves a third of a gigabit link free.
	defaultSyncRate = 80 << 20
	// busyShare divides the rate of a resync while the copy uses the disk.
	busyShare = 8
	// resyncInFlight bounds what a write can be queued behind.
	resyncInFlight = 1 << 20
	// knockOuts is how many timeouts a peer that answers pings may take over one write.
	knockOuts = 2

	tenth = 100 * time.Millisecond
)

// tuning is what DRBD takes from the policy, in DRBD's units.
type tuning struct {
	timeouts
	// rate is in KiB a second.
	rate uint32
}

type timeouts struct {
	// pingEvery is in seconds, and the others are in tenths of one.
	pingEvery, pingTimeout, timeout uint32
}

// tuningFor gives up on a silent peer within 0.6 of a hold, and on a hung one within two
// thirds. The rest is for recording that. A shorter hold than 2 s gets the times of that
// one, since DRBD pings only once a second, and a busy disk is no quicker for a short term.
func tuningFor(m *cluster.Manifest) tuning {
	hold := max(m.Lease.Pace().Hold(), 2*time.Second)
	rate := int64(defaultSyncRate)
	if v := m.Policy.Volume; v != nil && v.SyncRate > 0 {
		rate = int64(v.SyncRate)
	}
	// The upper bounds are DRBD's.
	return tuning{timeouts{
		pingEvery:   uint32(min(max(hold/6/time.Second, 1), 120)),
		pingTimeout: uint32(min(hold/4/tenth, 300)),
		timeout:     uint32(min(hold/3/tenth, 600)),
	}, uint32(min(max(rate>>10, 250), 4<<20))}
}

func parseTuning(m message) tuning {
	net := func(member uint16) uint32 { return uint32(m.number(groupNet, member)) }
	return tuning{timeouts{net(netPingEvery), net(netPingTimeout), net(netTimeout)}, uint32(m.number(groupDisk, diskMaxRate))}
}

func (t timeouts) fields() fields {
	return fields{netPingEvery: t.pingEvery, netPingTimeout: t.pingTimeout, netTimeout: t.timeout, netKnockOuts: uint32(knockOuts)}
}

func (t tuning) rates() fields {
	return fields{
		diskMaxRate: t.rate, diskMinRate: t.rate / busyShare, diskResyncRate: t.rate / busyShare,
		diskFillTarget: uint32(resyncInFlight / sectorSize),
	}
}
