package api

import "time"

// Operation is planned work that the controller sees through, across its own crashes.
type Operation struct {
	ID     uint64         `json:"id"`
	Kind   OperationKind  `json:"kind"`
	Policy string         `json:"policy"`
	State  OperationState `json:"state"`
	// NodeID is the node that is moved to, drained or removed.
	NodeID string `json:"nodeId,omitempty"`
	// Message says what the operation is doing or waiting for.
	Message string `json:"message,omitempty"`
	// Reason is set while something holds the operation up.
	Reason Code `json:"reason,omitempty"`
	// Notes say what becomes of the data. They stay once the operation is over.
	Notes []string `json:"notes,omitempty"`
	// Done of Total steps, such as replicas, are complete.
	Done       int       `json:"done"`
	Total      int       `json:"total"`
	StartedAt  time.Time `json:"startedAt"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
	Error      *Error    `json:"error,omitempty"`
}

// Finished reports whether the operation is over, for better or worse.
func (o Operation) Finished() bool {
	return o.State == OperationDone || o.State == OperationFailed
}

// OperationKind says what an operation is for.
type OperationKind string

// The kinds of operation.
const (
	OperationMove        OperationKind = "move"
	OperationDrain       OperationKind = "drain"
	OperationFailback    OperationKind = "failback"
	OperationReorder     OperationKind = "reorder"
	OperationRollout     OperationKind = "rollout"
	OperationScale       OperationKind = "scale"
	OperationRepair      OperationKind = "repair"
	OperationReconfigure OperationKind = "reconfigure"
	OperationStop        OperationKind = "stop"
	OperationStart       OperationKind = "start"
	OperationRestart     OperationKind = "restart"
	OperationDisable     OperationKind = "disable"
	OperationDelete      OperationKind = "delete"
	OperationCreate      OperationKind = "create"
	OperationRemove      OperationKind = "remove"
	OperationForce       OperationKind = "force"
)

// OperationState is how far an operation is.
type OperationState string

// The states of an operation.
const (
	OperationQueued  OperationState = "queued"
	OperationRunning OperationState = "running"
	OperationDone    OperationState = "done"
	OperationFailed  OperationState = "failed"
)

// OperationQuery picks operations. The zero value picks all that are kept.
type OperationQuery struct {
	Policy string `json:"policy,omitempty"`
	// Active leaves out finished operations.
	Active bool `json:"active,omitempty"`
}

// Event is one entry of the audit log.
type Event struct {
	// ID rises with each entry. The controller sets it as it stores the event.
	ID      uint64    `json:"id"`
	Type    EventType `json:"type"`
	At      time.Time `json:"at"`
	Message string    `json:"message"`
	Policy  string    `json:"policy,omitempty"`
	// NodeID is the node that the event is about: in a takeover, the new holder.
	NodeID    string `json:"nodeId,omitempty"`
	Operation uint64 `json:"operation,omitempty"`
	// Caller asked for it: "root on NODE" or "API token NAME". What the cluster does by itself has none.
	Caller string `json:"caller,omitempty"`

	// The rest describes a takeover.
	Slot           int       `json:"slot"`
	FromNodeID     string    `json:"fromNodeId,omitempty"`
	Token          uint64    `json:"token,omitempty"`
	Reason         Code      `json:"reason,omitempty"`
	TakeoverAt     time.Time `json:"takeoverAt,omitzero"`
	NoticedAt      time.Time `json:"noticedAt,omitzero"`
	TakeoverSource string    `json:"takeoverSource,omitempty"`
	// EndedAt is when the former holder says that it gave the slot up, and LastSeenAt when it
	// was last heard before the takeover. Each is left out if it is not known.
	EndedAt    time.Time `json:"endedAt,omitzero"`
	LastSeenAt time.Time `json:"lastSeenAt,omitzero"`
	// TakeoverID names the holding. The log has one event for each.
	TakeoverID string `json:"takeoverId,omitempty"`
}

// EventType says what happened.
type EventType string

// The types of event.
const (
	EventLeaseFailover     EventType = "lease_failover"
	EventLeaseHandoff      EventType = "lease_handoff"
	EventLeaseReacquired   EventType = "lease_reacquired"
	EventLegacyAssigned    EventType = "legacy_assigned"
	EventDataProtected     EventType = "data_protected"
	EventDataSyncing       EventType = "data_syncing"
	EventDataDegraded      EventType = "data_degraded"
	EventDataWaiting       EventType = "data_waiting"
	EventPolicyDown        EventType = "policy_down"
	EventPolicyRecovered   EventType = "policy_recovered"
	EventFailoverAtRisk    EventType = "failover_at_risk"
	EventFailoverRestored  EventType = "failover_restored"
	EventNodeOffline       EventType = "node_offline"
	EventNodeOnline        EventType = "node_online"
	EventPolicyApplied     EventType = "policy_applied"
	EventPolicyDeleted     EventType = "policy_deleted"
	EventModeChanged       EventType = "mode_changed"
	EventOperationDone     EventType = "operation_done"
	EventOperationFailed   EventType = "operation_failed"
	EventNodeJoined        EventType = "node_joined"
	EventNodeRemoved       EventType = "node_removed"
	EventNodeChanged       EventType = "node_changed"
	EventJoinTokenCreated  EventType = "join_token_created"
	EventJoinTokenRemoved  EventType = "join_token_removed"
	EventBackupTaken       EventType = "backup_taken"
	EventConfirmedDown     EventType = "node_confirmed_down"
	EventExec              EventType = "exec"
	EventSecretSet         EventType = "secret_set"
	EventSecretRemoved     EventType = "secret_removed"
	EventVolumeRemoved     EventType = "volume_removed"
	EventVolumeNotRemoved  EventType = "volume_not_removed"
	EventVolumeForced      EventType = "volume_forced"
	EventAPITokenCreated   EventType = "api_token_created"
	EventAPITokenRemoved   EventType = "api_token_removed"
	EventKeyRotated        EventType = "signing_key_rotated"
	EventRestored          EventType = "controller_restored"
	EventControllersAtRisk EventType = "controllers_at_risk"
	EventControllersReady  EventType = "controllers_ready"
	EventSettingsChanged   EventType = "settings_changed"
	EventWebhookTest       EventType = "webhook_test"
	EventLeaderChanged     EventType = "leader_changed"
	EventControllerRemoved EventType = "controller_removed"
	EventUpgradeStarted    EventType = "upgrade_started"
	EventUpgradeDone       EventType = "upgrade_done"
	EventUpgradeFailed     EventType = "upgrade_failed"
)

// Whose clock dated a takeover.
const (
	SourceHolder  = "holder"
	SourceVoters  = "voters"
	SourceNoticed = "noticed"
)

// EventQuery picks events. The zero value picks the latest 1,000.
type EventQuery struct {
	Policy string `json:"policy,omitempty"`
	// After picks the first Limit events with a higher id, in place of the latest.
	After uint64 `json:"after,omitempty"`
	Limit int    `json:"limit,omitempty"`
	// Since and Until pick by [Event.Time]. Until itself is left out.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// ByTime picks the latest by [Event.Time], and lists them in that order. It cannot go with After.
	ByTime bool `json:"byTime,omitempty"`
}
