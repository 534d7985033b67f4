package api

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// SecretValue is the body that sets a secret.
type SecretValue struct {
	Value []byte `json:"value"`
}

// Info describes the daemon.
func (c *Client) Info(ctx context.Context) (Info, error) {
	return call[Info](ctx, c, http.MethodGet, "/v1/version", nil)
}

// Policies returns the status of every policy, by name.
func (c *Client) Policies(ctx context.Context) ([]PolicyStatus, error) {
	return call[[]PolicyStatus](ctx, c, http.MethodGet, "/v1/policies", nil)
}

// Policy returns the status of one policy.
func (c *Client) Policy(ctx context.Context, name string) (PolicyStatus, error) {
	return call[PolicyStatus](ctx, c, http.MethodGet, policyPath(name), nil)
}

// AnsweredPolicies is Policies with each one's Answers, unless the daemon's release has none.
func (c *Client) AnsweredPolicies(ctx context.Context) ([]PolicyStatus, error) {
	return call[[]PolicyStatus](ctx, c, http.MethodGet, "/v1/policies?answers=true", nil)
}

// AnsweredPolicy is the same for one policy.
func (c *Client) AnsweredPolicy(ctx context.Context, name string) (PolicyStatus, error) {
	return call[PolicyStatus](ctx, c, http.MethodGet, policyPath(name)+"?answers=true", nil)
}

// Nodes returns every member, by name.
func (c *Client) Nodes(ctx context.Context) ([]NodeStatus, error) {
	return call[[]NodeStatus](ctx, c, http.MethodGet, "/v1/nodes", nil)
}

// Host examines a host that has not joined, as the runner that it would be.
func (c *Client) Host(ctx context.Context) (NodeStatus, error) {
	return call[NodeStatus](ctx, c, http.MethodGet, "/v1/host", nil)
}

// HostChecks has each node check its host's kernel, firewall and SELinux.
func (c *Client) HostChecks(ctx context.Context) ([]HostCheck, error) {
	return call[[]HostCheck](ctx, c, http.MethodGet, "/v1/host-checks", nil)
}

// MirrorChecks has each runner check whether it could keep a mirror.
func (c *Client) MirrorChecks(ctx context.Context) ([]MirrorCheck, error) {
	return call[[]MirrorCheck](ctx, c, http.MethodGet, "/v1/mirror-checks", nil)
}

// Overview returns all that the web page shows.
func (c *Client) Overview(ctx context.Context) (Overview, error) {
	return call[Overview](ctx, c, http.MethodGet, "/v1/overview", nil)
}

// Init makes a new cluster on the daemon's host.
func (c *Client) Init(ctx context.Context, req InitRequest) (InitResponse, error) {
	return call[InitResponse](ctx, c, http.MethodPost, "/v1/init", req)
}

// Join adds the daemon's host to a cluster.
func (c *Client) Join(ctx context.Context, req JoinRequest) (JoinResponse, error) {
	return call[JoinResponse](ctx, c, http.MethodPost, "/v1/join", req)
}

// Restore makes the daemon's host the controller of a backup's cluster.
func (c *Client) Restore(ctx context.Context, req RestoreRequest) (RestoreResponse, error) {
	return call[RestoreResponse](ctx, c, http.MethodPost, "/v1/restore", req)
}

// Rebuild makes the daemon's host the only controller, from its own records.
func (c *Client) Rebuild(ctx context.Context, req RebuildRequest) (RestoreResponse, error) {
	return call[RestoreResponse](ctx, c, http.MethodPost, "/v1/rebuild", req)
}

// Controllers says who leads, and how many more can be lost.
func (c *Client) Controllers(ctx context.Context) (Controllers, error) {
	return call[Controllers](ctx, c, http.MethodGet, "/v1/controllers", nil)
}

// The rest of the calls are described at [Admin].
var _ Admin = (*Client)(nil)

func (c *Client) Apply(ctx context.Context, req ApplyRequest) (ApplyResponse, error) {
	return call[ApplyResponse](ctx, c, http.MethodPost, "/v1/policies", req)
}

func (c *Client) Amend(ctx context.Context, policy string, req Amendment) (ApplyResult, error) {
	return call[ApplyResult](ctx, c, http.MethodPatch, policyPath(policy), req)
}

func (c *Client) Delete(ctx context.Context, policy string) ([]Operation, error) {
	return call[[]Operation](ctx, c, http.MethodDelete, policyPath(policy), nil)
}

func (c *Client) Move(ctx context.Context, req MoveRequest) ([]Operation, error) {
	return call[[]Operation](ctx, c, http.MethodPost, policyPath(req.Policy)+"/move", req)
}

func (c *Client) ForceVolume(ctx context.Context, req ForceRequest) ([]Operation, error) {
	return call[[]Operation](ctx, c, http.MethodPost, policyPath(req.Policy)+"/force", req)
}

func (c *Client) Stop(ctx context.Context, policy string) ([]Operation, error) {
	return call[[]Operation](ctx, c, http.MethodPost, policyPath(policy)+"/stop", nil)
}

func (c *Client) Start(ctx context.Context, policy string) ([]Operation, error) {
	return call[[]Operation](ctx, c, http.MethodPost, policyPath(policy)+"/start", nil)
}

func (c *Client) Restart(ctx context.Context, policy string) ([]Operation, error) {
	return call[[]Operation](ctx, c, http.MethodPost, policyPath(policy)+"/restart", nil)
}

func (c *Client) Disable(ctx context.Context, policy string) ([]Operation, error) {
	return call[[]Operation](ctx, c, http.MethodPost, policyPath(policy)+"/disable", nil)
}

func (c *Client) Drain(ctx context.Context, node string) ([]Operation, error) {
	return call[[]Operation](ctx, c, http.MethodPost, nodePath(node)+"/drain", nil)
}

func (c *Client) Undrain(ctx context.Context, node string) ([]Operation, error) {
	return call[[]Operation](ctx, c, http.MethodPost, nodePath(node)+"/undrain", nil)
}

func (c *Client) ConfirmDown(ctx context.Context, node string) ([]Operation, error) {
	return call[[]Operation](ctx, c, http.MethodPost, nodePath(node)+"/confirm-down", nil)
}

func (c *Client) RemoveNode(ctx context.Context, node string) ([]Operation, error) {
	return call[[]Operation](ctx, c, http.MethodDelete, nodePath(node), nil)
}

func (c *Client) Operations(ctx context.Context, q OperationQuery) ([]Operation, error) {
	query := url.Values{"policy": {q.Policy}, "active": {strconv.FormatBool(q.Active)}}
	return call[[]Operation](ctx, c, http.MethodGet, "/v1/operations?"+query.Encode(), nil)
}

func (c *Client) Operation(ctx context.Context, id uint64) (Operation, error) {
	return call[Operation](ctx, c, http.MethodGet, "/v1/operations/"+strconv.FormatUint(id, 10), nil)
}

func (c *Client) Events(ctx context.Context, q EventQuery) ([]Event, error) {
	query := url.Values{"policy": {q.Policy}, "after": {strconv.FormatUint(q.After, 10)}, "limit": {strconv.Itoa(q.Limit)}}
	for name, at := range map[string]time.Time{"since": q.Since, "until": q.Until} {
		if !at.IsZero() {
			query.Set(name, at.UTC().Format(time.RFC3339Nano))
		}
	}
	if q.ByTime {
		query.Set("byTime", "true")
	}
	return call[[]Event](ctx, c, http.MethodGet, "/v1/events?"+query.Encode(), nil)
}

func (c *Client) Units(ctx context.Context, policy string) ([]HostUnits, error) {
	return call[[]HostUnits](ctx, c, http.MethodGet, policyPath(policy)+"/units", nil)
}

func (c *Client) Volumes(ctx context.Context, policy string) ([]KeptData, error) {
	return call[[]KeptData](ctx, c, http.MethodGet, "/v1/volumes?"+url.Values{"policy": {policy}}.Encode(), nil)
}

func (c *Client) RemoveVolume(ctx context.Context, node, source string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/volumes/"+url.PathEscape(node)+"/"+url.PathEscape(source), nil)
	return err
}

func (c *Client) CreateJoinToken(ctx context.Context, req JoinTokenRequest) (JoinToken, error) {
	return call[JoinToken](ctx, c, http.MethodPost, "/v1/join-tokens", req)
}

func (c *Client) JoinTokens(ctx context.Context) ([]JoinToken, error) {
	return call[[]JoinToken](ctx, c, http.MethodGet, "/v1/join-tokens", nil)
}

func (c *Client) RemoveJoinToken(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/join-tokens/"+url.PathEscape(id), nil)
	return err
}

func (c *Client) SetNode(ctx context.Context, node string, req NodeSettings) (Enrolment, error) {
	return call[Enrolment](ctx, c, http.MethodPatch, nodePath(node), req)
}

func (c *Client) SetSecret(ctx context.Context, name string, value []byte) (Secret, error) {
	return call[Secret](ctx, c, http.MethodPut, "/v1/secrets/"+url.PathEscape(name), SecretValue{value})
}

func (c *Client) Secrets(ctx context.Context) ([]Secret, error) {
	return call[[]Secret](ctx, c, http.MethodGet, "/v1/secrets", nil)
}

func (c *Client) RemoveSecret(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/secrets/"+url.PathEscape(name), nil)
	return err
}

func (c *Client) CreateAPIToken(ctx context.Context, req APITokenRequest) (APIToken, error) {
	return call[APIToken](ctx, c, http.MethodPost, "/v1/api-tokens", req)
}

func (c *Client) APITokens(ctx context.Context) ([]APIToken, error) {
	return call[[]APIToken](ctx, c, http.MethodGet, "/v1/api-tokens", nil)
}

func (c *Client) RemoveAPIToken(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/api-tokens/"+url.PathEscape(name), nil)
	return err
}

func (c *Client) Backup(ctx context.Context) ([]byte, error) {
	return call[[]byte](ctx, c, http.MethodPost, "/v1/backup", nil)
}

func (c *Client) RotateSigningKey(ctx context.Context) (KeyRotation, error) {
	return call[KeyRotation](ctx, c, http.MethodPost, "/v1/signing-key/rotate", nil)
}

func (c *Client) PutRelease(ctx context.Context, sha256 string, archive io.Reader) error {
	_, err := send[struct{}](ctx, c, http.MethodPut, "/v1/releases/"+url.PathEscape(sha256), "application/gzip", archive)
	return err
}

func (c *Client) StartUpgrade(ctx context.Context, req UpgradeRequest) (Upgrade, error) {
	return call[Upgrade](ctx, c, http.MethodPost, "/v1/upgrade", req)
}

func (c *Client) RollBackUpgrade(ctx context.Context) (Upgrade, error) {
	return call[Upgrade](ctx, c, http.MethodPost, "/v1/upgrade/rollback", nil)
}

func (c *Client) CancelUpgrade(ctx context.Context) (Upgrade, error) {
	return call[Upgrade](ctx, c, http.MethodPost, "/v1/upgrade/cancel", nil)
}

func (c *Client) Upgrade(ctx context.Context) (Upgrade, error) {
	return call[Upgrade](ctx, c, http.MethodGet, "/v1/upgrade", nil)
}

func policyPath(name string) string { return "/v1/policies/" + url.PathEscape(name) }
func nodePath(name string) string   { return "/v1/nodes/" + url.PathEscape(name) }
