package api

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

// Versions is the part of [Admin] that reads what was applied, and goes back to it.
type Versions interface {
	// PolicyFile has no secret's value. The caller's scope decides whether it has the settings.
	PolicyFile(ctx context.Context, policy string, version uint64) (PolicyFile, error)
	// History lists a policy's latest versions, oldest first.
	History(ctx context.Context, policy string) ([]PolicyVersion, error)
	// RollBack applies an earlier version again, as a new one.
	RollBack(ctx context.Context, policy string, req RollbackRequest) (RollbackResult, error)
}

// PolicyVersion is one entry of a policy's history. It has no setting's value.
type PolicyVersion struct {
	Number uint64       `json:"number"`
	Cause  VersionCause `json:"cause"`
	// At and Caller are not known of a version that was found.
	At     time.Time `json:"at,omitzero"`
	Caller string    `json:"caller,omitempty"`
	// Restores is the version that a rollback went back to.
	Restores uint64 `json:"restores,omitempty"`
	// Changed names the first fields that differ from the version then in force. More counts the rest.
	Changed []string `json:"changed,omitempty"`
	More    int      `json:"more,omitempty"`

	State   VersionState `json:"state"`
	InForce bool         `json:"inForce"`
	// Error is why its operation failed.
	Error *Error `json:"error,omitempty"`
	// Kept is true if the version can still be printed and applied.
	Kept bool `json:"kept"`
}

// VersionCause says how a version came to be.
type VersionCause string

// The causes of a version.
const (
	CauseCreate   VersionCause = "create"
	CauseApply    VersionCause = "apply"
	CauseRollback VersionCause = "rollback"
	CauseSecret   VersionCause = "secret"
	// CauseFound is for one that an earlier release applied, or that came after the backup of a restore.
	CauseFound VersionCause = "found"
)

// VersionState says how a version has fared.
type VersionState string

// The states of a version.
const (
	VersionPending    VersionState = "pending"
	VersionDone       VersionState = "done"
	VersionFailed     VersionState = "failed"
	VersionRolledBack VersionState = "rolled_back"
	// VersionCancelled gave way to something else before it had worked.
	VersionCancelled VersionState = "cancelled"
)

// RollbackRequest picks a version. With To 0, it undoes the latest change.
type RollbackRequest struct {
	To     uint64 `json:"to,omitempty"`
	DryRun bool   `json:"dryRun,omitempty"`
	// AcceptNewerData is the caller's word that the version can read what later ones have written.
	AcceptNewerData bool `json:"acceptNewerData,omitempty"`
}

// RollbackResult is that of applying version To.
type RollbackResult struct {
	ApplyResult
	To uint64 `json:"to"`
}

// PolicyFile returns a version of a policy or, with 0, what was last applied.
func (c *Client) PolicyFile(ctx context.Context, policy string, version uint64) (PolicyFile, error) {
	return call[PolicyFile](ctx, c, http.MethodGet, policyPath(policy)+"/file?version="+strconv.FormatUint(version, 10), nil)
}

func (c *Client) History(ctx context.Context, policy string) ([]PolicyVersion, error) {
	return call[[]PolicyVersion](ctx, c, http.MethodGet, policyPath(policy)+"/history", nil)
}

func (c *Client) RollBack(ctx context.Context, policy string, req RollbackRequest) (RollbackResult, error) {
	return call[RollbackResult](ctx, c, http.MethodPost, policyPath(policy)+"/rollback", req)
}
