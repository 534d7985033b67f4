package server

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/server/metrics"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/lease"
)

// fake is a daemon of a cluster of ctl (1), n2 and n3, that records what it is asked to do.
type fake struct {
	self        lease.NodeID // 0 until joined
	reports     map[lease.NodeID]*cluster.Report
	certificate *tls.Certificate
	// uplink is nil while the controller is out of reach.
	uplink http.Handler
	// link is an uplink that can carry a tunnel.
	link http.RoundTripper
	// admin is one more admin token. A bystander knows that it is no candidate.
	admin      string
	bystander  bool
	operations ops

	mu    sync.Mutex
	calls []string
}

func (f *fake) record(call ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, strings.TrimSpace(fmt.Sprintln(call...)))
}

// take returns the calls since it was last called.
func (f *fake) take() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	calls := f.calls
	f.calls = nil
	return strings.Join(calls, "; ")
}

func newFake(self lease.NodeID) *fake {
	return &fake{self: self, reports: map[lease.NodeID]*cluster.Report{1: {}, 2: {}, 3: {}}}
}

func (f *fake) Node() Node {
	if f.self == 0 {
		return nil
	}
	return f
}

func (*fake) CheckHosts(context.Context) ([]api.HostCheck, error) { return []api.HostCheck{}, nil }

func (*fake) CheckMirrors(context.Context) ([]api.MirrorCheck, error) {
	return []api.MirrorCheck{}, nil
}

func (*fake) Examine(context.Context) (api.NodeStatus, error) {
	return api.NodeStatus{Name: "new"}, nil
}

func (f *fake) Controller() Controller {
	if f.self != 1 {
		return nil
	}
	return f
}

func (f *fake) Leading(ctx) (api.Admin, error) { return f, nil }
func (f *fake) CatchUp(ctx)                    {}
func (f *fake) OwnBackup() ([]byte, error)     { return []byte("own"), nil }
func (f *fake) Leader() lease.NodeID           { return 1 }

func (f *fake) AwaitLeader(ctx) error {
	_, err := f.Uplink()
	return err
}

func (f *fake) Rebuild(_ ctx, own []byte, r api.RebuildRequest) (api.RestoreResponse, error) {
	return did[api.RestoreResponse](f, "Rebuild", string(own), r)
}

func (f *fake) Uplink() (http.RoundTripper, error) {
	if f.link != nil {
		return f.link, nil
	}
	if f.uplink == nil && f.self != 1 {
		return nil, errors.New("connection refused")
	}
	return f, nil
}

func (f *fake) RoundTrip(r *http.Request) (*http.Response, error) {
	f.record("Passed")
	w, r := httptest.NewRecorder(), r.Clone(r.Context())
	r.Body = cmp.Or[io.ReadCloser](r.Body, http.NoBody)
	f.uplink.ServeHTTP(w, r)
	return w.Result(), nil
}

func (f *fake) ID() lease.NodeID { return f.self }

func (f *fake) Documents() (*cluster.Roster, []*cluster.Manifest) {
	all := []lease.NodeID{1, 2, 3}
	if f.bystander {
		all = []lease.NodeID{1, 3}
	}
	var tokens []cluster.APIToken
	// The controller has revoked the last, and the roster has yet to say so.
	for token, scope := range map[string]api.Scope{"reader": api.ScopeReadOnly, "root": api.ScopeAdmin, "revoked": api.ScopeAdmin, cmp.Or(f.admin, "root"): api.ScopeAdmin} {
		sum := sha256.Sum256([]byte(token))
		tokens = append(tokens, cluster.APIToken{Hash: hex.EncodeToString(sum[:]), Key: ed25519.PublicKey(api.TokenKey(token)[ed25519.SeedSize:]), Scope: scope})
	}
	return &cluster.Roster{APITokens: tokens, Members: []cluster.Member{
			{Name: "ctl", ID: 1, Roles: []api.Role{api.RoleController}, Addresses: []string{"192.0.2.1"}}, {Name: "n2", ID: 2}, {Name: "n3", ID: 3},
		}}, []*cluster.Manifest{{
			Policy: api.Policy{Name: "web"}, Lease: lease.Config{Policy: "web", Mode: lease.ModeLease, Slots: 1, Candidates: all, Voters: all},
		}}
}

func (f *fake) Report(ctx context.Context, from lease.NodeID) (*cluster.Report, error) {
	if r := f.reports[from]; r != nil {
		return r, nil
	}
	<-ctx.Done()
	return nil, ctx.Err()
}

// Output is that of an earlier release. The tests of logs bring nodes that have more.
func (f *fake) Output(context.Context, lease.NodeID, string, output.Query) (output.Page, error) {
	return output.Page{}, api.Errorf(api.CodeDaemonOutdated, "it gives only its last lines")
}

func (f *fake) Logs(_ context.Context, from lease.NodeID, policy string, lines int) ([]byte, error) {
	return fmt.Appendf(nil, "%d lines of %s on %d", lines, policy, from), nil
}

func (f *fake) Authenticate(token string) (api.Scope, error) {
	if scope, ok := map[string]api.Scope{"root": api.ScopeAdmin, "reader": api.ScopeReadOnly, cmp.Or(f.admin, "root"): api.ScopeAdmin}[token]; ok {
		return scope, nil
	}
	return "", errors.New("no such token")
}

func (f *fake) APICertificate() (*tls.Certificate, error) { return f.certificate, nil }

func (f *fake) SignAPIKey(cluster.Member, []byte) ([]byte, error) { return nil, errors.ErrUnsupported }

func (f *fake) Counts() metrics.Counts { return metrics.Counts{} }

func did[T any](f *fake, call ...any) (T, error) {
	f.record(call...)
	return *new(T), nil
}

type (
	ctx = context.Context
	ops = []api.Operation
)

func (f *fake) Init(_ ctx, r api.InitRequest) (api.InitResponse, error) {
	return did[api.InitResponse](f, "Init", r.Name)
}

func (f *fake) Join(_ ctx, r api.JoinRequest) (api.JoinResponse, error) {
	return did[api.JoinResponse](f, "Join", r.Token)
}

func (f *fake) Restore(_ ctx, r api.RestoreRequest) (api.RestoreResponse, error) {
	return did[api.RestoreResponse](f, "Restore", r.Backup)
}

func (f *fake) Apply(_ ctx, r api.ApplyRequest) (api.ApplyResponse, error) {
	return did[api.ApplyResponse](f, "Apply", len(r.Policies), r.DryRun)
}

func (f *fake) Amend(_ ctx, name string, r api.Amendment) (api.ApplyResult, error) {
	return did[api.ApplyResult](f, "Amend", name, r)
}

func (f *fake) ForceVolume(_ ctx, r api.ForceRequest) (ops, error) {
	return did[ops](f, "ForceVolume", r)
}

func (f *fake) Move(_ ctx, r api.MoveRequest) (ops, error)  { return did[ops](f, "Move", r) }
func (f *fake) Delete(_ ctx, name string) (ops, error)      { return did[ops](f, "Delete", name) }
func (f *fake) Stop(_ ctx, name string) (ops, error)        { return did[ops](f, "Stop", name) }
func (f *fake) Start(_ ctx, name string) (ops, error)       { return did[ops](f, "Start", name) }
func (f *fake) Restart(_ ctx, name string) (ops, error)     { return did[ops](f, "Restart", name) }
func (f *fake) Disable(_ ctx, name string) (ops, error)     { return did[ops](f, "Disable", name) }
func (f *fake) Drain(_ ctx, name string) (ops, error)       { return did[ops](f, "Drain", name) }
func (f *fake) Undrain(_ ctx, name string) (ops, error)     { return did[ops](f, "Undrain", name) }
func (f *fake) ConfirmDown(_ ctx, name string) (ops, error) { return did[ops](f, "ConfirmDown", name) }
func (f *fake) RemoveNode(_ ctx, name string) (ops, error)  { return did[ops](f, "RemoveNode", name) }
func (f *fake) Secrets(ctx) ([]api.Secret, error)           { return did[[]api.Secret](f, "Secrets") }
func (f *fake) APITokens(ctx) ([]api.APIToken, error)       { return did[[]api.APIToken](f, "APITokens") }
func (f *fake) Backup(ctx) ([]byte, error)                  { f.record("Backup"); return []byte{0, 255}, nil }
func (f *fake) RemoveSecret(_ ctx, name string) error       { f.record("RemoveSecret", name); return nil }
func (f *fake) RemoveAPIToken(_ ctx, name string) error     { f.record("RemoveAPIToken", name); return nil }

func (f *fake) Operations(_ ctx, q api.OperationQuery) (ops, error) {
	f.record("Operations", q)
	return f.operations, nil
}

func (f *fake) Operation(_ ctx, id uint64) (api.Operation, error) {
	return did[api.Operation](f, "Operation", id)
}

func (f *fake) Events(_ ctx, q api.EventQuery) ([]api.Event, error) {
	return did[[]api.Event](f, "Events", q.Policy, q.After, q.Limit, q.Until.Sub(q.Since), q.ByTime)
}

func (f *fake) Units(_ ctx, policy string) ([]api.HostUnits, error) {
	return did[[]api.HostUnits](f, "Units", policy)
}

func (f *fake) Volumes(_ ctx, policy string) ([]api.KeptData, error) {
	return did[[]api.KeptData](f, "Volumes", policy)
}

func (f *fake) RemoveVolume(_ ctx, node, source string) error {
	f.record("RemoveVolume", node, source)
	return nil
}

func (f *fake) JoinTokens(ctx) ([]api.JoinToken, error) { return did[[]api.JoinToken](f, "JoinTokens") }
func (f *fake) RemoveJoinToken(_ ctx, id string) error  { f.record("RemoveJoinToken", id); return nil }

func (f *fake) SetNode(_ ctx, name string, r api.NodeSettings) (api.Enrolment, error) {
	return did[api.Enrolment](f, "SetNode", name, r)
}

func (f *fake) CreateJoinToken(_ ctx, r api.JoinTokenRequest) (api.JoinToken, error) {
	return did[api.JoinToken](f, "CreateJoinToken", r)
}

func (f *fake) SetSecret(_ ctx, name string, value []byte) (api.Secret, error) {
	return did[api.Secret](f, "SetSecret", name, value)
}

func (f *fake) CreateAPIToken(_ ctx, r api.APITokenRequest) (api.APIToken, error) {
	return did[api.APIToken](f, "CreateAPIToken", r)
}

func (f *fake) RotateSigningKey(ctx) (api.KeyRotation, error) {
	return did[api.KeyRotation](f, "RotateSigningKey")
}

func (f *fake) PutRelease(_ context.Context, sha256 string, _ io.Reader) error {
	f.record("PutRelease", sha256)
	return nil
}

func (f *fake) upgrade(call ...any) (api.Upgrade, error) {
	f.record(call...)
	return api.Upgrade{}, nil
}

func (f *fake) StartUpgrade(_ context.Context, req api.UpgradeRequest) (api.Upgrade, error) {
	return f.upgrade("StartUpgrade", req)
}

func (f *fake) RollBackUpgrade(context.Context) (api.Upgrade, error) {
	return f.upgrade("RollBackUpgrade")
}
func (f *fake) CancelUpgrade(context.Context) (api.Upgrade, error) { return f.upgrade("CancelUpgrade") }
func (f *fake) Upgrade(context.Context) (api.Upgrade, error)       { return f.upgrade("Upgrade") }
