package cluster

import (
	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// Mirror is the controller's part in a mirrored volume. Which two nodes have it
// is not here: a holder picks its peer, and the voters keep the record.
type Mirror struct {
	// ID names the volume on its disks. It is random, even, and not 0.
	ID uint64 `json:"id,string"`
	// Creator is the one node that may make the volume, until its first use is recorded.
	// Another creator needs another ID.
	Creator lease.NodeID `json:"creator,string,omitempty"`
	// Unused are the ids of volumes that were given up before any copy wrote to them. Their disks may be overwritten.
	Unused []uint64 `json:"unused,omitempty"`
	// Next is the node that the holder is to have as its peer, in the place of any other.
	Next lease.NodeID `json:"next,string,omitempty"`
	// Forced may be promoted once with whatever it has, while the period of records is ForcedIn.
	Forced   lease.NodeID `json:"forced,string,omitempty"`
	ForcedIn uint64       `json:"forcedIn,omitempty"`
}

// Mirrored reports whether the policy's volume is a mirror.
func (m *Manifest) Mirrored() bool {
	v := m.Policy.Volume
	return v != nil && v.Driver == api.DriverMirror && m.Data.Mirror != nil
}

// ReplicaState is how far a node's own disk can be trusted. Each is better than the last.
type ReplicaState uint8

// The states. The numbers are part of the wire format.
const (
	// ReplicaAbsent has no disk for the volume.
	ReplicaAbsent ReplicaState = 0
	// ReplicaDetached has one that is not in use, or that has failed.
	ReplicaDetached ReplicaState = 1
	// ReplicaInconsistent is being filled, or was when it was cut off.
	ReplicaInconsistent ReplicaState = 2
	// ReplicaConsistent has the volume as it was at some moment.
	ReplicaConsistent ReplicaState = 3
	// ReplicaUpToDate has been promoted or synced since it was attached, and had every
	// write for as long as it was connected. One that is cut off stays so.
	ReplicaUpToDate ReplicaState = 4
)

func (s ReplicaState) String() string {
	return [...]string{"absent", "detached", "inconsistent", "consistent", "up_to_date", "unknown"}[min(s, ReplicaUpToDate+1)]
}

// MirrorReport is a candidate's replica of a mirrored volume. It is nil until the node has looked.
type MirrorReport struct {
	State ReplicaState `json:"state"`
	// Size is the replicated device's, or less until a holder's file system has grown to fill it.
	// Capacity is the largest that the node has room for.
	Size     int64       `json:"size,omitempty"`
	Capacity int64       `json:"capacity,omitempty"`
	Stamp    lease.Stamp `json:"stamp,omitzero"`
	// Primary is true while the node holds the slot and may write.
	Primary bool `json:"primary,omitempty"`
	// Peer is the node that it last replicated with, or is about to.
	Peer      lease.NodeID `json:"peer,string,omitempty"`
	Connected bool         `json:"connected,omitempty"`
	PeerState ReplicaState `json:"peerState,omitempty"`
	// PeerPromotable is the peer's own word, for the metrics of a node that asks no other.
	PeerPromotable bool `json:"peerPromotable,omitempty"`
	// Unsynced is how many bytes a resync has yet to copy, of ToSync.
	Unsynced int64 `json:"unsynced,omitempty"`
	ToSync   int64 `json:"toSync,omitempty"`
	// Record is the newest that the node has come across. Saved is true
	// if the node wrote it as the holder, and a majority has it.
	Record *lease.Record `json:"record,omitempty"`
	Saved  bool          `json:"saved,omitempty"`
	// Promotable is true if the node would be promoted, were the slot free now.
	// If not, Why says so for people, and WaitsFor is the node that could help, if any.
	Promotable bool         `json:"promotable,omitempty"`
	Why        string       `json:"why,omitempty"`
	WaitsFor   lease.NodeID `json:"waitsFor,string,omitempty"`
	// Undecided is true if it is not Promotable only because it has yet to find out, or to step down.
	Undecided bool `json:"undecided,omitempty"`
	// Problem is what keeps the node from its part: api.CodeMirrorUnfit or api.CodeMirrorFailed.
	Problem *api.Reason `json:"problem,omitempty"`
}

// MirrorFinding is what a runner says of itself before a policy with a mirror is applied.
type MirrorFinding struct {
	// Unfit says what the host lacks, and Remedy what to do about it. Both are empty if it is fit.
	Unfit  string `json:"unfit,omitempty"`
	Remedy string `json:"remedy,omitempty"`
	// Capacity is the largest size that it has room for, counting what it keeps under the policy's name.
	Capacity int64 `json:"capacity,omitempty"`
	// Unreached are the other candidates whose mirror port does not answer it.
	Unreached []ClosedPort `json:"unreached,omitempty"`
	// Volume is the id of the mirror that it keeps under the policy's name, or 0, and Size is that one's.
	// They are set even on a host that is unfit.
	Volume uint64 `json:"volume,string,omitempty"`
	Size   int64  `json:"size,omitempty"`
	// Missing is the id of a mirror that it once kept, and whose disk it cannot find, or 0. It is then unfit.
	Missing uint64 `json:"missing,string,omitempty"`
}

// ClosedPort is a node's UDP port for mirrors.
type ClosedPort struct {
	Node lease.NodeID `json:"node,string"`
	Port int          `json:"port"`
}
