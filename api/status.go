package api

import "time"

// PolicyStatus is a policy as the members that could be reached see it now.
// Its lists are empty, never null.
type PolicyStatus struct {
	Name  string      `json:"name"`
	State PolicyState `json:"state"`
	// Ready of Replicas copies take traffic.
	Ready    int         `json:"ready"`
	Replicas int         `json:"replicas"`
	Lease    LeaseStatus `json:"lease"`
	Failover Failover    `json:"failover"`
	// Placements has an entry for each candidate, in takeover order, and then
	// for each other node that still has the policy's containers.
	Placements []Placement `json:"placements"`
	Warnings   []Reason    `json:"warnings"`
	// History has the latest starts and stops, oldest first.
	History []Transition `json:"history"`

	// Workload is the image, the Compose file, the adopted container, the units, or "only an address".
	Workload string     `json:"workload"`
	Routes   []Route    `json:"routes"`
	Address  string     `json:"address,omitempty"`
	Revision uint64     `json:"revision"`
	Data     DataStatus `json:"data"`
	// Recovery is set for a policy with a volume.
	Recovery *Recovery `json:"recovery,omitempty"`
	// Settled is true when every member in reach acts on this revision, and
	// has finished preparing for it or has failed to.
	Settled bool `json:"settled"`
	// IfLost has each node that answers, while a slot is held. A list of policies leaves it out.
	IfLost []Forecast `json:"ifLost,omitempty"`
	// Answers is set only for a caller that asks for it.
	Answers *Answers `json:"answers,omitempty"`
}

// Serves reports whether every copy takes traffic. A policy that does is still
// degraded while its mirror is not protected, or one of several ways in is shut.
func (s *PolicyStatus) Serves() bool {
	return s.State == StateServing || (s.State == StateDegraded && s.Ready >= s.Replicas)
}

// Failover says whether a policy would get over the loss of a holder.
type Failover struct {
	State FailoverState `json:"state"`
	// Standbys are the candidates that are ready to take over: all that it needs of them was checked lately.
	Standbys []string `json:"standbys"`
	// Reason is set for FailoverAtRisk.
	Reason *Reason `json:"reason"`
}

// FailoverState sums that up in a word.
type FailoverState string

// The states of a failover.
const (
	FailoverReady  FailoverState = "ready"
	FailoverAtRisk FailoverState = "at_risk"
	// FailoverNone is that of a policy that is stopped, or has no more candidates than replicas.
	FailoverNone FailoverState = "none"
	// FailoverUnknown is the answer while no holder answers.
	FailoverUnknown FailoverState = "unknown"
)

// Forecast is what the loss of one node would do to a policy now.
type Forecast struct {
	NodeID string `json:"nodeId"`
	// Outage is true if some slot or route would stay unserved, or has only a node that is not ready to fall back on.
	Outage  bool   `json:"outage"`
	Message string `json:"message"`
	// Successors would take the slots of the copies that stop.
	Successors []string `json:"successors,omitempty"`
}

// DataStatus says where a policy's data is.
type DataStatus struct {
	// State, InSync and SyncPercent are a mirror's. InSync has the nodes that have every
	// acknowledged write, and SyncPercent is set while another is being filled.
	State       DataState `json:"state,omitempty"`
	InSync      []string  `json:"inSync,omitempty"`
	SyncPercent *int      `json:"syncPercent,omitempty"`
	// Reason says why a mirror is not protected.
	Reason *Reason `json:"reason,omitempty"`
	// Size is what a mirror has now. It is below `volume.size` until the mirror has grown.
	Size Bytes `json:"size,omitempty"`

	Places []Place `json:"places"`
	// NodeIDs have the places that are neither on the volume nor unmanaged.
	NodeIDs []string `json:"nodeIds"`
	// Pending has the folders that are yet to be brought onto the volume.
	Pending []string `json:"pending,omitempty"`
	// Filesystem is the volume's UUID, once it has been mounted.
	Filesystem string `json:"filesystem,omitempty"`
	// Fence says, for people, what keeps a former holder from writing to the volume.
	Fence string `json:"fence,omitempty"`
}

// Replica is one candidate's part in a mirror.
type Replica struct {
	// State is its disk's: absent, detached, inconsistent, consistent, up_to_date or unknown.
	// A disk that is cut off stays up_to_date, so only Promotable says that it lacks nothing.
	State string `json:"state"`
	// Promotable is true if the node serves the data, or could take it over now. If not, Why is set.
	Promotable bool   `json:"promotable"`
	Why        string `json:"why,omitempty"`
	// Problem is what is wrong on the node itself.
	Problem *Reason `json:"problem,omitempty"`
}

// DataState sums a mirror up in a word.
type DataState string

// The states of a mirror.
const (
	// DataProtected is on two nodes, either of which could take over.
	DataProtected DataState = "protected"
	// DataSyncing has one good copy, and a second is being filled.
	DataSyncing DataState = "syncing"
	// DataDegraded has one good copy.
	DataDegraded DataState = "degraded"
	// DataWaiting has no node in reach that is known to have every acknowledged write.
	DataWaiting DataState = "waiting"
	// DataUnknown is the answer while those who know are out of reach or have yet to look, and before the volume is made.
	DataUnknown DataState = "unknown"
)

// PolicyState sums a policy up in a word.
type PolicyState string

// The states of a policy.
const (
	StateServing  PolicyState = "serving"
	StateDegraded PolicyState = "degraded"
	StateStarting PolicyState = "starting"
	StateDown     PolicyState = "down"
	// StateUnknown is the answer of a node that cannot reach those who know.
	StateUnknown  PolicyState = "unknown"
	StateStopping PolicyState = "stopping"
	StateStopped  PolicyState = "stopped"
	StateDeleting PolicyState = "deleting"
)

// LeaseStatus says who holds a policy's slots, and how safely.
type LeaseStatus struct {
	// Mode is legacy, bootstrapping, lease or closing.
	Mode string `json:"mode"`
	// Reason says why the mode is as it is or is about to change, else why a
	// slot does not serve. It is null when there is nothing to explain.
	Reason          *Reason        `json:"reason"`
	Holders         []Holder       `json:"holders"`
	ExcludedNodes   []ExcludedNode `json:"excludedNodes"`
	RetainedHolders []Retained     `json:"retainedHolders"`
	Voters          []string       `json:"voters"`
	// Witness is null when the candidates need none.
	Witness     *Witness    `json:"witness"`
	VoterMargin VoterMargin `json:"voterMargin"`

	PartitionMode  string `json:"partitionMode"`
	LegacyFailover string `json:"legacyFailover"`
	Timing         Timing `json:"timing"`
	// RideOut is the longest pause or outage that a holder survives.
	RideOut Duration `json:"rideOut"`
	// Takeover is how long after a holder dies its slot is free.
	Takeover Duration `json:"takeover"`
}

// HolderIDs names the nodes that hold a slot.
func (l LeaseStatus) HolderIDs() []string {
	return mapped(l.Holders, func(h Holder) string { return h.HolderNodeID })
}

// The values of LeaseStatus.Mode.
const (
	LeaseModeLegacy        = "legacy"
	LeaseModeBootstrapping = "bootstrapping"
	LeaseModeLease         = "lease"
	LeaseModeClosing       = "closing"
)

// Holder is the node that runs one slot's copy.
type Holder struct {
	Slot         int       `json:"slot"`
	HolderNodeID string    `json:"holderNodeId"`
	PlacementID  string    `json:"placementId"`
	HolderSince  time.Time `json:"holderSince"`
	// Token is the fencing token. It is 0 for a provisional holding.
	Token uint64 `json:"token"`
	Ready bool   `json:"ready"`
	// Mends is true for a node that runs no copy, and has the slot only to bring its mirror's other node up to date.
	Mends bool `json:"mends,omitempty"`
}

// VoterMargin says how many more voters can be lost. Reachable leaves out the
// controller's local relay, since failover must not depend on that host.
type VoterMargin struct {
	Voters    int `json:"voters"`
	Reachable int `json:"reachable"`
	Required  int `json:"required"`
	Margin    int `json:"margin"`
}

// Placement is a policy's containers on one node.
type Placement struct {
	PlacementID string         `json:"placementId"`
	NodeID      string         `json:"nodeId"`
	State       PlacementState `json:"state"`
	// NotReady says why a candidate that holds no slot is not ready to take over.
	NotReady *Reason `json:"notReady,omitempty"`
	// NodeState is set for a policy with a volume.
	NodeState NodeState `json:"nodeState,omitempty"`
	// Replica is set for a candidate of a mirror that answers.
	Replica *Replica `json:"replica,omitempty"`
	// ImageCopy is set while a local image is being copied to the node.
	ImageCopy *ImageCopy `json:"imageCopy,omitempty"`
	// Cold is true for a cold standby, whose host is started when it is needed.
	Cold bool `json:"cold,omitempty"`
	// Outdated containers were made for an earlier workload.
	Outdated bool   `json:"outdated"`
	Fences   Fences `json:"fences"`
	// Failures counts faults since a copy last ran well here. Fault is the latest.
	Failures int     `json:"failures"`
	Fault    *Reason `json:"fault"`
	// Exit is set with a fault that a service's exit caused, if its status is known.
	Exit *Exit `json:"exit,omitempty"`
	// BackOff is how much longer the node ranks last.
	BackOff Duration `json:"backOff"`
}

// ImageCopy is a local image on its way from one node to another.
type ImageCopy struct {
	Image      string `json:"image"`
	FromNodeID string `json:"fromNodeId"`
	// Copied of about Size bytes have arrived.
	Copied int64 `json:"copied"`
	Size   int64 `json:"size"`
}

func (c ImageCopy) String() string {
	return c.Image + " from " + c.FromNodeID + ": " + Progress(c.Copied, c.Size)
}

// Transition is the start or the end of a holding, dated by its holder.
type Transition struct {
	At     time.Time `json:"at"`
	NodeID string    `json:"nodeId"`
	Slot   int       `json:"slot"`
	Token  uint64    `json:"token"`
	// Ended is the reason for an end, and empty for a start.
	Ended Code `json:"ended,omitempty"`
	// FromNodeID held the slot before a start, under FromToken. Planned is true for a handoff.
	FromNodeID string `json:"fromNodeId,omitempty"`
	FromToken  uint64 `json:"fromToken,omitempty"`
	Planned    bool   `json:"planned,omitempty"`
}

// NodeStatus is one member. What only the node itself knows is empty while it is not Online.
type NodeStatus struct {
	Name        string   `json:"name"`
	Roles       []Role   `json:"roles"`
	Addresses   []string `json:"addresses"`
	FaultDomain string   `json:"faultDomain"`
	Zone        string   `json:"zone"`
	Drained     bool     `json:"drained"`
	// Leader and ControllerVoter are its part among the [Controllers].
	Leader          bool `json:"leader,omitempty"`
	ControllerVoter bool `json:"controllerVoter,omitempty"`
	// Online is true if the node answered the one that was asked.
	Online  bool   `json:"online"`
	Version string `json:"version"`
	// Runtime is the one in a runner's config, or NoRuntime.
	Runtime string `json:"runtime"`
	Leases  bool   `json:"leases"`
	// Features are those of its release that a policy may need.
	Features []string `json:"features,omitempty"`
	Fences   Fences   `json:"fences"`
	// RoundTrip and ClockOffset are measured from the node that was asked.
	RoundTrip   Duration `json:"roundTrip"`
	ClockOffset Duration `json:"clockOffset"`
	// Lag is the lease loop's worst recent lateness.
	Lag Duration `json:"lag"`
	// Traffic has the counters of links and routes by name.
	Traffic map[string]uint64 `json:"traffic,omitempty"`
	// Dropped counts refused datagrams and messages by cause.
	Dropped map[string]uint64 `json:"dropped"`
	// Holds, Standbys and Votes name policies. A standby is ready to take over.
	Holds    []string `json:"holds"`
	Standbys []string `json:"standbys"`
	Votes    []string `json:"votes"`
	Warnings []Reason `json:"warnings"`
	// These are set while the node has a part in an upgrade.
	UpdatePhase      UpdatePhase `json:"updatePhase,omitempty"`
	UpdateWaitingFor []string    `json:"updateWaitingFor,omitempty"`
}

// Info describes the daemon that answers.
type Info struct {
	Version string `json:"version"`
	// Node and Controller are names, and empty until the host has joined.
	Node       string `json:"node,omitempty"`
	Controller string `json:"controller,omitempty"`
	// URL is where this daemon serves the API over TCP, if it does.
	URL string `json:"url,omitempty"`
	// Servers are the URLs at which the other controllers serve it to other hosts.
	Servers []string `json:"servers,omitempty"`
}

// Reason is a stable code with a text for people.
type Reason struct {
	Code     Code      `json:"code"`
	Message  string    `json:"message"`
	NodeIDs  []string  `json:"nodeIds"`
	RelayIDs []string  `json:"relayIds"`
	Since    time.Time `json:"since,omitzero"`
	// ChangeAt is when the policy leaves lease mode, unless the cause ends first.
	ChangeAt time.Time `json:"changeAt,omitzero"`
}

// ExcludedNode is a candidate that takes no slot for now.
type ExcludedNode struct {
	NodeID string `json:"nodeId"`
	Reason Code   `json:"reason"`
}

// Witness is the voter that never holds.
type Witness struct {
	NodeID  string `json:"nodeId"`
	Warning Code   `json:"warning"`
}

// Retained is a holder that keeps serving as its policy leaves lease mode.
type Retained struct {
	Slot         int    `json:"slot"`
	HolderNodeID string `json:"holderNodeId"`
	Confirmed    bool   `json:"confirmed"`
}

// Fences says which ways of stopping a copy a node has, besides its daemon.
type Fences struct {
	Watchdog   bool `json:"watchdog"`
	Gate       bool `json:"gate"`
	KernelKill bool `json:"kernelKill"`
	// Reset is the hardware watchdog.
	Reset bool `json:"reset"`
	// Hypervisor and RTC are reference clocks: they tell the node that it was paused, as its peers' do.
	Hypervisor bool `json:"hypervisor"`
	RTC        bool `json:"rtc"`
}

// PlacementState is how far a policy's containers are on one node.
type PlacementState string

// The states of a placement.
const (
	PlacementAbsent    PlacementState = "absent"
	PlacementPreparing PlacementState = "preparing"
	PlacementStandby   PlacementState = "standby"
	PlacementStarting  PlacementState = "starting"
	PlacementRunning   PlacementState = "running"
	PlacementStopping  PlacementState = "stopping"
	// PlacementWaitingForDisk has the slot, and is fencing, attaching or mounting the volume.
	PlacementWaitingForDisk PlacementState = "waiting_for_disk"
	// PlacementUnknown is on a node that did not answer, or that cannot tell what
	// has become of its copy. That copy may be running.
	PlacementUnknown PlacementState = "unknown"
)

// NoRuntime is the [NodeStatus.Runtime] of a runner that has none installed.
const NoRuntime = "none"
