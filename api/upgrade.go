package api

import "time"

// MaxReleaseSize bounds a release's archive, and each program in it, in bytes.
const MaxReleaseSize = 256 << 20

// UpgradeRequest names a release whose archives have been put.
type UpgradeRequest struct {
	Version string `json:"version"`
	// Archives has the SHA-256 of the archive for each architecture, such as amd64.
	Archives map[string]string `json:"archives"`
}

// Upgrade is one roll across the cluster.
type Upgrade struct {
	ID uint64 `json:"id,string"`
	// Version is empty for a rollback, in which each node has its own.
	Version    string         `json:"version"`
	State      OperationState `json:"state"`
	StartedAt  time.Time      `json:"startedAt"`
	FinishedAt time.Time      `json:"finishedAt,omitzero"`
	Nodes      []NodeUpgrade  `json:"nodes"`
	Warnings   []Reason       `json:"warnings,omitempty"`
	Error      *Error         `json:"error,omitempty"`
}

// NodeUpgrade is one node's part in a roll.
type NodeUpgrade struct {
	NodeID string `json:"nodeId"`
	// Version is the one that the node is to run.
	Version          string      `json:"version"`
	UpdatePhase      UpdatePhase `json:"updatePhase"`
	UpdateWaitingFor []string    `json:"updateWaitingFor,omitempty"`
	// Message says why the node failed.
	Message string `json:"message,omitempty"`
}

// UpdatePhase is how far a node is in a roll.
type UpdatePhase string

// The phases, in order.
const (
	UpdateStaging    UpdatePhase = "staging"
	UpdateQueued     UpdatePhase = "queued"
	UpdateWaiting    UpdatePhase = "waiting_for_lease_peers"
	UpdateRestarting UpdatePhase = "restarting"
	UpdateDone       UpdatePhase = "done"
	UpdateFailed     UpdatePhase = "failed"
)
