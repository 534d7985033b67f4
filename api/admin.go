package api

import (
	"context"
	"io"
	"time"
)

// Admin is everything that changes the cluster or reads the controller's
// records. A refusal is an *Error, and a refused call has changed nothing, unless
// its code is CodeOutcomeUnknown.
type Admin interface {
	// Apply stores all of the policies or none of them.
	Apply(ctx context.Context, req ApplyRequest) (ApplyResponse, error)
	Amend(ctx context.Context, policy string, req Amendment) (ApplyResult, error)
	Versions

	// These start operations and return at once. Operation follows them. A
	// call that finds nothing to do returns none.
	Delete(ctx context.Context, policy string) ([]Operation, error)
	Move(ctx context.Context, req MoveRequest) ([]Operation, error)
	Stop(ctx context.Context, policy string) ([]Operation, error)
	Start(ctx context.Context, policy string) ([]Operation, error)
	Restart(ctx context.Context, policy string) ([]Operation, error)
	Disable(ctx context.Context, policy string) ([]Operation, error)
	Drain(ctx context.Context, node string) ([]Operation, error)
	Undrain(ctx context.Context, node string) ([]Operation, error)
	// ConfirmDown is the operator's word that a node is off and stays off.
	ConfirmDown(ctx context.Context, node string) ([]Operation, error)
	RemoveNode(ctx context.Context, node string) ([]Operation, error)
	// ForceVolume starts a mirror that waits for its data from a copy that may lack acknowledged writes.
	ForceVolume(ctx context.Context, req ForceRequest) ([]Operation, error)

	// SetNode returns once the roster has the new settings.
	SetNode(ctx context.Context, node string, req NodeSettings) (Enrolment, error)

	// Operations and Events list oldest first.
	Operations(ctx context.Context, query OperationQuery) ([]Operation, error)
	Operation(ctx context.Context, id uint64) (Operation, error)
	Events(ctx context.Context, query EventQuery) ([]Event, error)

	// RecordExec puts a command in the audit log, and returns what it kept. A controller calls it for [Client.OpenExec].
	RecordExec(ctx context.Context, policy string, e ExecEvent) (ExecEvent, error)

	// Units says what each candidate, present or former, has of a policy's systemd units. A policy with none gets no entry.
	Units(ctx context.Context, policy string) ([]HostUnits, error)

	// Volumes lists the data that runners keep on their own disks, of one policy or with "" of all.
	Volumes(ctx context.Context, policy string) ([]KeptData, error)
	// RemoveVolume deletes one of those, by its Source, and succeeds once the data is gone.
	RemoveVolume(ctx context.Context, node, source string) error

	CreateJoinToken(ctx context.Context, req JoinTokenRequest) (JoinToken, error)
	JoinTokens(ctx context.Context) ([]JoinToken, error)
	RemoveJoinToken(ctx context.Context, id string) error

	// SetSecret returns once the rollouts have begun. They are in the answer's Uses.
	SetSecret(ctx context.Context, name string, value []byte) (Secret, error)
	Secrets(ctx context.Context) ([]Secret, error)
	RemoveSecret(ctx context.Context, name string) error

	CreateAPIToken(ctx context.Context, req APITokenRequest) (APIToken, error)
	APITokens(ctx context.Context) ([]APIToken, error)
	RemoveAPIToken(ctx context.Context, name string) error

	// These return the webhook as it then is.
	SetWebhook(ctx context.Context, req WebhookRequest) (Webhook, error)
	RemoveWebhook(ctx context.Context) (Webhook, error)
	Webhook(ctx context.Context) (Webhook, error)
	// TestWebhook succeeds only if the receiver took a post.
	TestWebhook(ctx context.Context) (WebhookTest, error)
	WebhookSecret(ctx context.Context) (WebhookSecret, error)

	// Backup returns the controller's records, with its signing key and the secrets.
	Backup(ctx context.Context) ([]byte, error)
	RotateSigningKey(ctx context.Context) (KeyRotation, error)

	// PutRelease stores a release's archive, if it has that SHA-256.
	PutRelease(ctx context.Context, sha256 string, archive io.Reader) error
	// These return at once. Upgrade follows the latest roll.
	StartUpgrade(ctx context.Context, req UpgradeRequest) (Upgrade, error)
	RollBackUpgrade(ctx context.Context) (Upgrade, error)
	CancelUpgrade(ctx context.Context) (Upgrade, error)
	Upgrade(ctx context.Context) (Upgrade, error)
}

// ApplyRequest has policies with their files already read in.
type ApplyRequest struct {
	Policies []Policy `json:"policies"`
	DryRun   bool     `json:"dryRun,omitempty"`
	// Files has the carried files of each policy that mounts any, by its name.
	Files map[string]Carried `json:"files,omitempty"`
	// Pins has, by policy and image, those that are not to be resolved.
	Pins map[string]map[string]Pin `json:"pins,omitempty"`
}

// ApplyResponse has one result for each policy, in the request's order.
type ApplyResponse struct {
	Results []ApplyResult `json:"results"`
}

// ApplyResult says what applying one policy did or, in a dry run, would do.
type ApplyResult struct {
	Policy   string   `json:"policy"`
	Outcome  Outcome  `json:"outcome"`
	Warnings []Reason `json:"warnings,omitempty"`
	// Notes say what becomes of the policy's data.
	Notes []string `json:"notes,omitempty"`
	// Revision is that of the policy's manifest after the call.
	Revision uint64 `json:"revision,omitempty"`
	// Operation is the id of the one that is putting the policy into effect, if any.
	Operation uint64 `json:"operation,omitempty"`
	// Effect and, for people, Forecast say what becomes of the copies, unless the policy is unchanged.
	Effect   Effect `json:"effect,omitempty"`
	Forecast string `json:"forecast,omitempty"`
	// Changes are listed for a dry run and for a rollback. They have no secret's value.
	Changes []Change `json:"changes,omitempty"`
}

// Outcome is the effect of Apply on one policy.
type Outcome string

// The outcomes.
const (
	OutcomeCreated   Outcome = "created"
	OutcomeChanged   Outcome = "changed"
	OutcomeUnchanged Outcome = "unchanged"
)

// MoveRequest hands a slot to a node. From picks the replica, by its holder.
type MoveRequest struct {
	Policy string `json:"policy"`
	To     string `json:"to"`
	From   string `json:"from,omitempty"`
}

// ForceRequest names the node whose copy of a mirror is to be the true one. Without
// AcceptDataLoss it is refused, with what is known of each node's copy.
type ForceRequest struct {
	Policy         string `json:"policy"`
	On             string `json:"on"`
	AcceptDataLoss bool   `json:"acceptDataLoss,omitempty"`
}

// JoinTokenRequest asks for a join token that lasts TTL, or an hour if that is zero.
type JoinTokenRequest struct {
	TTL Duration `json:"ttl,omitempty"`
	// Roles are those that the host may join with. None means any, and
	// the controller's only as [JoinToken.Controller] says.
	Roles []Role `json:"roles,omitempty"`
}

// JoinToken lets one host join. Token is set only when it is made.
type JoinToken struct {
	ID        string    `json:"id"`
	Token     string    `json:"token,omitempty"`
	Roles     []Role    `json:"roles,omitempty"`
	ExpiresAt time.Time `json:"expiresAt"`
	// Controller is true if the host may become a controller, and so get the signing key and every secret.
	Controller bool `json:"controller,omitempty"`
}

// MaxSecretSize is the longest value that a secret may have, in bytes.
const MaxSecretSize = 64 << 10

// Secret describes a secret. No call returns its value.
type Secret struct {
	Name      string    `json:"name"`
	Version   uint64    `json:"version"`
	UpdatedAt time.Time `json:"updatedAt"`
	// Policies are those that name the secret.
	Policies []string `json:"policies"`
	// Uses says which version each of those has, as it is applied now.
	Uses []SecretUse `json:"uses"`
	// Missing is true for a version that was set after the backup from which
	// the controller was restored. It must be set again to reach a new node.
	Missing bool `json:"missing,omitempty"`
}

// SecretUse is one policy's use of a secret.
type SecretUse struct {
	Policy string `json:"policy"`
	// Version is the one in force: the old one until a rollout has succeeded, and
	// after it is rolled back. It is 0 while the copies are not known to have any one.
	Version uint64 `json:"version"`
	// Operation is the id of the rollout that is bringing the latest version, if any.
	Operation uint64 `json:"operation,omitempty"`
}

// Scope is what an API token may do.
type Scope string

// The scopes.
const (
	ScopeAdmin    Scope = "admin"
	ScopeReadOnly Scope = "read-only"
)

// APITokenRequest asks for an API token.
type APITokenRequest struct {
	Name  string `json:"name"`
	Scope Scope  `json:"scope"`
}

// APIToken describes an API token. Token and Certificate are set only when it is made.
type APIToken struct {
	Name      string    `json:"name"`
	Scope     Scope     `json:"scope"`
	CreatedAt time.Time `json:"createdAt"`
	Token     string    `json:"token,omitempty"`
	// Certificate is the PEM root that a client trusts to reach the controller's API.
	Certificate string `json:"certificate,omitempty"`
}

// KeyRotation describes a new signing key. The first key's epoch is 0.
type KeyRotation struct {
	Epoch       uint64 `json:"epoch"`
	Fingerprint string `json:"fingerprint"`
}

// NodeOptions describe a host as it enrols. What is left empty comes from its
// config file, or else has a default.
type NodeOptions struct {
	Name      string `json:"name,omitempty"`
	Roles     []Role `json:"roles,omitempty"`
	Advertise string `json:"advertise,omitempty"`
	Runtime   string `json:"runtime,omitempty"`
}

// Enrolment is a host's place in its cluster.
type Enrolment struct {
	Cluster   string   `json:"cluster"`
	Name      string   `json:"name"`
	Roles     []Role   `json:"roles"`
	Addresses []string `json:"addresses"`
	// Runtime is a runner's container runtime, or NoRuntime. It is set when the host becomes a node.
	Runtime string `json:"runtime,omitempty"`
	// RuntimeNote is for people: why it is that one, and how to choose the other.
	RuntimeNote string `json:"runtimeNote,omitempty"`
	// Notes say what to do now that a node is no longer a controller.
	Notes []string `json:"notes,omitempty"`
}

// InitRequest makes a new cluster, with this host as its controller.
type InitRequest struct {
	NodeOptions
}

// InitResponse has the first join token.
type InitResponse struct {
	Enrolment
	Join JoinToken `json:"join"`
}

// JoinRequest adds this host to the join token's cluster.
type JoinRequest struct {
	NodeOptions
	Token string `json:"token"`
}

// JoinResponse answers a JoinRequest.
type JoinResponse struct {
	Enrolment
}

// MaxBackupSize is the longest backup that can be restored, in bytes.
const MaxBackupSize = 64 << 20

// RestoreRequest makes this host, a member or a new one, the controller of the
// backup's cluster.
type RestoreRequest struct {
	NodeOptions
	Backup []byte `json:"backup"`
	// Gone names members that will never come back. They are removed, and the restore needs a majority of the rest.
	Gone []string `json:"gone,omitempty"`
}

// RestoreResponse answers a RestoreRequest.
type RestoreResponse struct {
	Enrolment
	TakenAt  time.Time `json:"takenAt"`
	Policies int       `json:"policies"`
	Warnings []Reason  `json:"warnings,omitempty"`
}

type callerKey struct{}

// WithCaller notes who makes a call, for the events that it leaves.
func WithCaller(ctx context.Context, caller string) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerOf is what WithCaller noted, or "".
func CallerOf(ctx context.Context) string {
	caller, _ := ctx.Value(callerKey{}).(string)
	return caller
}

// RootOn names a caller that used a node's socket.
func RootOn(node string) string { return "root on " + node }

// TokenNamed names a caller that showed an API token.
func TokenNamed(name string) string { return "API token " + name }
