package api

import "time"

// Overview is the whole cluster at one moment, as one node sees it. The web page draws it.
type Overview struct {
	Info
	// At is the time on the clock of the node that answers.
	At time.Time `json:"at"`
	// ReadOnly says why the caller can change nothing here. It is null if it can.
	ReadOnly    *Error           `json:"readOnly"`
	Policies    []PolicyOverview `json:"policies"`
	Nodes       []NodeStatus     `json:"nodes"`
	Paths       []Path           `json:"paths"`
	Controllers Controllers      `json:"controllers"`
	// Operations are those not finished. Other nodes know them only while the leader answers.
	Operations []Operation `json:"operations"`
}

// PolicyOverview is a policy's status, with what changes too often or is too long to be part of it.
type PolicyOverview struct {
	PolicyStatus
	// Witness is the policy's setting: auto, or a node.
	Witness string `json:"witness"`
	// Cause says why it does not serve in full. The lease's reason may be about its mode instead.
	Cause     *Reason    `json:"cause,omitempty"`
	Headrooms []Headroom `json:"headrooms"`
	// Tenures are oldest first.
	Tenures []Tenure `json:"tenures"`
}

// Headroom is how long one holder's lease has to run, if no renewal comes.
type Headroom struct {
	Slot   int    `json:"slot"`
	NodeID string `json:"nodeId"`
	// Silent is true if the holder does not answer. The times are then those
	// of the voters' hold, after which another node can take the slot.
	Silent      bool    `json:"silent"`
	LeftSeconds float64 `json:"leftSeconds"`
	FullSeconds float64 `json:"fullSeconds"`
}

// Tenure is one holding of a slot, from its start to its end.
type Tenure struct {
	Slot   int    `json:"slot"`
	NodeID string `json:"nodeId"`
	Token  uint64 `json:"token"`
	// From is left out if no node in reach recalls the start, and Until while the holding lasts.
	From  time.Time `json:"from,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Ended is the holder's reason. Without one, Until is an estimate of its last renewal.
	Ended Code `json:"ended,omitempty"`
}

// Path is what gets through between two nodes that keep in touch.
type Path struct {
	A string `json:"a"`
	B string `json:"b"`
	// AToB and BToA say which directions work with no relay.
	AToB bool `json:"aToB"`
	BToA bool `json:"bToA"`
	// Heard is true if each gets the other's frames, directly or through Relays.
	Heard            bool     `json:"heard"`
	Relays           []string `json:"relays"`
	RoundTripSeconds float64  `json:"roundTripSeconds"`
}

// Amendment changes settings of a policy that restart no copy. What is left empty stays as it is.
type Amendment struct {
	Witness       string `json:"witness,omitempty"`
	PartitionMode string `json:"partitionMode,omitempty"`
	// IfWitness and IfPartitionMode are the settings as the caller last saw them.
	// If one is given and is no longer so, nothing is changed.
	IfWitness       string `json:"ifWitness,omitempty"`
	IfPartitionMode string `json:"ifPartitionMode,omitempty"`
}
