package cluster

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// Report is all that a node says of itself: to the controller as it changes,
// and to any member that is asked for a status.
type Report struct {
	Holder lease.Holder `json:"holder"`
	// Process changes with each start of the daemon.
	Process uint64 `json:"process,string"`
	Version string `json:"version"`
	// Wall is the node's wall clock. It dates events and decides nothing.
	Wall time.Time `json:"wall"`
	// Leases is the lease capability.
	Leases bool `json:"leases"`
	// Features are those of the daemon's release that a policy may need.
	Features []string   `json:"features,omitempty"`
	Runtime  string     `json:"runtime,omitempty"`
	Fences   api.Fences `json:"fences"`
	// Without has the kinds of workload whose software the host does not have, and of which it keeps
	// no placement. That is a problem only while the node is a candidate of such a policy.
	Without []WorkloadKind `json:"without,omitempty"`
	// Problems say why the node takes no slot, or needs attention.
	Problems       []api.Reason `json:"problems,omitempty"`
	RosterRevision uint64       `json:"rosterRevision"`
	// Lag is the lease loop's worst recent lateness.
	Lag time.Duration `json:"lag"`
	// Traffic has the counters of links and routes by name.
	Traffic map[string]uint64 `json:"traffic,omitempty"`
	// Dropped counts refused datagrams and messages by cause.
	Dropped  map[string]uint64       `json:"dropped,omitempty"`
	Peers    []PeerReport            `json:"peers,omitempty"`
	Policies map[string]PolicyReport `json:"policies,omitempty"`
	// History has the latest starts and stops on this node, oldest first. It
	// outlives the daemon, so a controller that was down can catch up.
	History []Change     `json:"history,omitempty"`
	Update  UpdateReport `json:"update,omitzero"`
	// Seat is nil on a node that has none, and on one of a release that has no seats.
	Seat *SeatReport `json:"seat,omitempty"`
}

// HasCopy reports whether the node says that a copy of the policy may run on it. A nil report does not.
func (r *Report) HasCopy(policy string) bool {
	return r != nil && r.Policies[policy].Placement != nil && r.Policies[policy].Placement.Copy != nil
}

// Problem is the first of the node's problems that has one of the codes. A nil report has none.
func (r *Report) Problem(codes ...api.Code) api.Code {
	if r != nil {
		for _, p := range r.Problems {
			if slices.Contains(codes, p.Code) {
				return p.Code
			}
		}
	}
	return ""
}

// PeerReport is the node's view of its paths to one peer.
type PeerReport struct {
	Node lease.NodeID `json:"node,string"`
	// Heard is true while the peer's frames arrive, by any path. HearsUs is
	// true while they echo ours.
	Heard   bool `json:"heard"`
	HearsUs bool `json:"hearsUs"`
	// DirectIn and DirectOut say which directions work with no relay.
	DirectIn  bool           `json:"directIn"`
	DirectOut bool           `json:"directOut"`
	Relays    []lease.NodeID `json:"relays,omitempty"`
	RoundTrip time.Duration  `json:"roundTrip"`
	// Silent is the time since the last frame of a peer that has missed three, and otherwise 0.
	Silent time.Duration `json:"silent,omitempty"`
	// Cloned is true while two hosts use the peer's key. Neither is counted.
	Cloned bool `json:"cloned,omitempty"`
}

// PolicyReport is the node's part in one policy.
type PolicyReport struct {
	// Revision and Generation are those of the manifest that is saved and in force.
	Revision   uint64           `json:"revision"`
	Generation uint64           `json:"generation"`
	Votes      []lease.Vote     `json:"votes,omitempty"`
	Placement  *PlacementReport `json:"placement,omitempty"`
	// Mirror is set on a candidate of a policy that has one.
	Mirror *MirrorReport `json:"mirror,omitempty"`
	// Unserved are the indexes of the routes that this ingress cannot listen for,
	// and Unreached the candidates to which it has no path.
	Unserved  []int          `json:"unserved,omitempty"`
	Unreached []lease.NodeID `json:"unreached,omitempty"`
	// Problems are such things as a route's port being in use.
	Problems []api.Reason `json:"problems,omitempty"`
}

// Problem is the one that has the code, or nil.
func (p PolicyReport) Problem(code api.Code) *api.Reason {
	if i := slices.IndexFunc(p.Problems, func(r api.Reason) bool { return r.Code == code }); i >= 0 {
		return &p.Problems[i]
	}
	return nil
}

// PlacementReport is the state of the policy's containers on this node.
type PlacementReport struct {
	State api.PlacementState `json:"state"`
	// Workload is the digest that the containers were made for, if any are made.
	Workload string `json:"workload,omitempty"`
	// Copy is set from the moment that a slot is won or assigned until the
	// copy is confirmed gone. It is also set in the state api.PlacementUnknown.
	Copy *CopyReport `json:"copy,omitempty"`
	// Image is set while a local image is being copied to the node.
	Image *ImageCopy `json:"image,omitempty"`
	// LacksImage names a local image that a candidate with no standby would have to copy.
	LacksImage string `json:"lacksImage,omitempty"`
	// Failures counts faults since a copy last ran well. Fault is the latest.
	Failures int         `json:"failures,omitempty"`
	Fault    *api.Reason `json:"fault,omitempty"`
	// Exit is set with a fault that a service's exit caused, if its status is known.
	Exit *api.Exit `json:"exit,omitempty"`
	// BackOff is how much longer the node ranks last. It begins with [PlacementReport.Pause].
	BackOff time.Duration `json:"backOff,omitempty"`
	// FailedStart is true if the node's last copy failed before it was steady.
	FailedStart bool `json:"failedStart,omitempty"`
	// Lacks are what the node's checks say that a takeover would miss.
	Lacks Lacks `json:"lacks,omitempty"`
	// NeverStarted is the node's word that no container of the manifest's workload
	// has run here. A daemon that has restarted since it got the workload cannot give it.
	NeverStarted bool `json:"neverStarted,omitempty"`
}

// Serves reports whether the copy is ready, and is not just about to crash again.
func (p PlacementReport) Serves() bool { return p.Copy != nil && p.Copy.Ready && !p.Copy.Unproven }

// SteadyAfter is how long a copy must stay ready for its start to have worked. One with no probe is ready even if it is about to crash.
const SteadyAfter = 2 * time.Second

// CopyReport describes a copy that may be running.
type CopyReport struct {
	Slot int `json:"slot"`
	// Token is 0 for a provisional holding.
	Token lease.Ballot `json:"token"`
	// Armed is true while a deadline fences the copy. It is false for a legacy
	// copy, and for one whose close is confirmed.
	Armed bool `json:"armed"`
	// Unrouted is true until the policy's addressCommand has succeeded. The copy is not Ready before.
	Unrouted bool `json:"unrouted,omitempty"`
	// Headroom is the time left to an armed deadline.
	Headroom time.Duration `json:"headroom,omitempty"`
	Ready    bool          `json:"ready"`
	// Unhealthy is true while its checks fail. The placement's fault says how.
	Unhealthy bool `json:"unhealthy,omitempty"`
	// Paused names a service that is paused, which keeps the copy from being ready.
	Paused string `json:"paused,omitempty"`
	// Unproven is true after a failed start, until this copy is steady.
	Unproven bool `json:"unproven,omitempty"`
	// Age is the time since the holding began.
	Age time.Duration `json:"age"`
	// Attach is how long the copy waited for its volume.
	Attach time.Duration `json:"attach,omitempty"`
	// Filesystem is the UUID of the volume that the copy has mounted.
	Filesystem string `json:"filesystem,omitempty"`
	// Filled is the [Intake] that the volume has had in full.
	Filled uint64 `json:"filled,omitempty"`
	// Copied of ToCopy bytes have been brought onto the volume, while that goes on.
	Copied int64 `json:"copied,omitempty"`
	ToCopy int64 `json:"toCopy,omitempty"`
	// Mends is true while the node has the slot only to bring its mirror's other node up to date.
	Mends bool `json:"mends,omitempty"`
}

// Change is the start or the end of a holding, as its holder saw it.
type Change struct {
	Slot  lease.Slot   `json:"slot"`
	Token lease.Ballot `json:"token"`
	At    time.Time    `json:"at"`
	// Ended is the reason for an end, and empty for a start.
	Ended api.Code `json:"ended,omitempty"`
	// Previous is the holding before this one, as the voters remembered it.
	Previous lease.Holding `json:"previous,omitzero"`
	// Planned is true if that holding was released by plan: in a handoff, a stop
	// or a shutdown of its host. It is also true for a running copy's new token.
	Planned bool `json:"planned,omitempty"`
}

// OnlyNewToken reports whether the copy ran before, provisionally or in another mode.
func (c Change) OnlyNewToken() bool { return c.Planned && c.Previous.Token == 0 }

// UpdateOrder is a node's part in the roll that is under way. The node stages
// the release in any phase, and changes to it in api.UpdateRestarting.
type UpdateOrder struct {
	Roll    uint64 `json:"roll,string"`
	Version string `json:"version"`
	// SHA256 is empty for a release that the node should still have.
	SHA256     string          `json:"sha256,omitempty"`
	Phase      api.UpdatePhase `json:"phase"`
	WaitingFor []string        `json:"waitingFor,omitempty"`
}

// UpdateReport is a node's side of a roll.
type UpdateReport struct {
	Arch string `json:"arch"`
	// Order is the last that the node was given.
	Order UpdateOrder `json:"order,omitzero"`
	// Staged and Failed are rolls: the one whose release is ready to start, and
	// the latest whose release could not be staged or was rolled back.
	Staged uint64 `json:"staged,string,omitempty"`
	Failed uint64 `json:"failed,string,omitempty"`
	Why    string `json:"why,omitempty"`
	// Lacks are the running release's features that the staged one does not have.
	Lacks []string `json:"lacks,omitempty"`
	// Up is true once the daemon has found that it works, and has seen to its watchdog.
	Up bool `json:"up,omitempty"`
}
