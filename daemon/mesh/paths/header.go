package paths

import (
	"math/bits"
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

// Header is what every frame says, apart from its messages.
type Header struct {
	From lease.Holder
	// Clock is the sender's stamp: its CLOCK_BOOTTIME.
	Clock lease.Time
	// Seq is shared by the copies of one frame. It rises throughout a boot.
	Seq  uint64
	Echo Echo
	// Digest sums up the signed documents that the sender has.
	Digest uint64
	// Interval is the heartbeat that the sender wants in return, if any.
	Interval time.Duration
	// Heard has the receiver's paths by which its frames lately arrived.
	Heard Set
	// Path is the sender's path that this copy takes.
	Path Path
	Able bool
}

// Echo returns the receiver's latest stamp to it.
type Echo struct {
	Boot  lease.BootID
	Clock lease.Time
	// Age is how long the sender has had the stamp.
	Age time.Duration
}

// Path numbers one way to a peer. Only the sender knows the address or relay
// behind a number; the receiver just reports which numbers arrive.
type Path uint8

const (
	// MaxAddresses bounds a peer's direct paths. Any further ones go unused.
	MaxAddresses = 6
	// MaxRelays bounds the relayed ones.
	MaxRelays = 24
	// Count is one more than the highest path.
	Count = firstRelay + MaxRelays

	// learnt is where the peer's frames come from, if the roster does not list that.
	learnt       Path = 0
	firstAddress Path = 1
	// rival is where frames come from that state another boot of the peer.
	rival      = firstAddress + MaxAddresses
	firstRelay = rival + 1

	direct Set = 1<<firstRelay - 1
)

// Relayed reports whether the path leads through a relay.
func (p Path) Relayed() bool { return p >= firstRelay }

// Set is a set of paths.
type Set uint32

// First returns the lowest path of a set that is not empty.
func (s Set) First() Path { return Path(bits.TrailingZeros32(uint32(s))) }

// Rest returns the set without its lowest path.
func (s Set) Rest() Set { return s & (s - 1) }

func (s Set) lowest() Set { return s & -s }
