// Package mirror decides what a node does with its replica of a mirrored volume:
// when it may be promoted, what the voters must record first, and who is filled
// from whom. It is as pure as the agent, and knows the kernel only as [Disk] and [Command].
//
// There is one way to become the source and one way to connect. A holder is
// promoted only on the evidence in verdict.go. It then invites a peer, and the
// peer discards whatever differs. So the kernel never picks the direction.
package mirror

import (
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Link is the state of the connection to the peer.
type Link uint8

// The states of a link. The numbers are part of the wire format.
const (
	// StandAlone accepts no connection, and stays so until OpConnect.
	StandAlone Link = 0
	// Connecting has yet to meet its peer, or has lost it and would take it back.
	Connecting Link = 1
	Connected  Link = 2
)

// Address is how a peer reaches a replica. Only the driver reads it.
type Address [48]byte

// Disk is one look at a replica. The driver takes looks and carries commands out
// one after the other, and reports them in that order.
type Disk struct {
	State cluster.ReplicaState
	// Volume and Stamp are read from the node's own disk, attached or not, and after the rest of the look.
	Volume uint64
	Stamp  lease.Stamp
	// Generation changes when the disk begins to take writes that its peer does not get.
	// Parent is the one that the peer was left with, until a resync begins, or 0.
	Generation, Parent uint64
	// WasPrimary is true if the disk is primary, or was when it was last detached or lost power.
	WasPrimary bool

	Primary bool
	// Frozen acknowledges no write. A primary freezes as it loses a peer whose disk was up to date or detached.
	Frozen bool

	Link Link
	// PeerState, PeerPrimary and Unsynced are known while it is connected.
	PeerState   cluster.ReplicaState
	PeerPrimary bool
	Unsynced    int64

	// Size is the replicated device's. Backing is the size that this node's disk has
	// been made for, and Capacity the largest that it could be made for.
	Size, Backing, Capacity int64
	Address                 Address
	// Unfit says what the host lacks for any mirror. LinkProblem says why a link stays Connecting.
	Unfit, LinkProblem string
	// Note is the saved one, in the look after OpOpen.
	Note Note
}

// attached reports whether the disk takes writes.
func attached(s cluster.ReplicaState) bool { return s >= cluster.ReplicaInconsistent }

// Fill is what a disk is made as.
type Fill uint8

// The ways to make a disk. The numbers are part of the wire format.
const (
	// FillKeep makes none: the peer keeps its disk, and gets what it has missed.
	FillKeep Fill = 1
	// FillWhole is inconsistent and has no past, so it is sent every block.
	FillWhole Fill = 2
	// FillEmpty is consistent, all zeros, and has the volume's id as its generation. It is
	// sent only what has been written. A driver that cannot have zeros makes FillWhole of it.
	FillEmpty Fill = 3
	// FillFirst is a volume's first disk, as FillEmpty. If it is not all zeros it has another generation.
	FillFirst Fill = 4
)

// Op is something to do to a replica.
type Op uint8

// The operations. Each ends in bounded time, and has no effect after it is
// reported done. One is under way at a time, but for OpStamp, which runs beside them.
const (
	// OpOpen ends what an earlier daemon had under way, changes nothing else, and begins the looks.
	OpOpen Op = iota + 1
	// OpClose takes a secondary down and ends the looks. It keeps the data.
	OpClose
	OpLook
	// OpSave makes Command.Note durable. A save that fails never lands after a later one.
	OpSave
	// OpCreate leaves a detached disk for Command.Volume, of at least Command.Size, made as
	// Command.Fill and with a zero stamp. It never overwrites another volume's data.
	OpCreate
	// OpAttach leaves the disk no better than consistent.
	OpAttach
	// OpGrow makes the node's own disk fit Command.Size. OpResize then makes the device that large.
	OpGrow
	OpResize
	// OpConnect leaves the link Connecting. It meets only a peer with the same
	// Command.Session, and a primary is never the target of a resync. With
	// Command.Discard, the device first grows to Command.Size, which is the holder's.
	OpConnect
	// OpDisconnect leaves the link StandAlone, with no word to the peer.
	OpDisconnect
	// OpPromote makes a consistent disk primary and up to date. It fails beside a connected primary.
	OpPromote
	// OpDemote fails while the device is open.
	OpDemote
	// OpResume lets frozen writes be acknowledged, and returns once they go on.
	OpResume
	// OpAbort fails the frozen writes of a StandAlone replica, and leaves it detached. A direct write
	// that had reached its own disk before the freeze may still return as done, so the copy must be fenced by then.
	OpAbort
	// OpStamp writes Command.Stamp through the device, as durably as any write. It
	// waits for as long as the device is frozen, and its result comes with no look.
	OpStamp

	opCount
)

func (o Op) String() string {
	return [...]string{
		"", "open", "close", "look at", "save the note of", "create", "attach", "grow", "resize",
		"connect", "disconnect", "promote", "demote", "resume", "abort", "stamp",
	}[o]
}

// Command is one operation on one policy's replica.
type Command struct {
	Op       Op
	Policy   string
	Manifest *cluster.Manifest
	Volume   uint64

	Note  Note
	Fill  Fill
	Size  int64
	Stamp lease.Stamp

	Peer    lease.NodeID
	Address Address
	Session uint64
	// Discard gives up whatever this disk has that the peer's has not.
	Discard bool
}

// Note is what a node keeps beside its disk. Whole and Alone are true from the moment
// that they are known, and are saved later. Each is saved as false before it stops being true.
type Note struct {
	Volume uint64 `json:"volume,string"`
	// Peer is the node that it last replicated with, or is about to.
	Peer lease.NodeID `json:"peer,string,omitempty"`
	// PeerStamp is one that the peer had. Refill is true for a new peer until it has been connected.
	PeerStamp lease.Stamp `json:"peerStamp,omitzero"`
	Refill    bool        `json:"refill,omitempty"`
	// Whole is true if the disk was up to date after its last connection had ended.
	Whole bool `json:"whole,omitempty"`
	// Alone is true if the node was all of the set in Period, and has not tried to share it since.
	// Unaided adds that leases had closed, after which the set does not grow.
	Alone   bool   `json:"alone,omitempty"`
	Unaided bool   `json:"unaided,omitempty"`
	Period  uint64 `json:"period,omitempty"`
}
