package server

import (
	"context"
	"net/http"
	"strconv"

	"github.com/incumbent-ha/incumbent/api"
)

// A handler returns what is sent as JSON, or an http.Handler that sends something else.
type handler func(*http.Request) (any, error)

type route struct {
	pattern string
	needs   access
	handle  handler
}

func (s *Server) routes() []route {
	return []route{
		{"GET /v1/version", anyToken, s.info},
		{"GET /v1/policies", anyToken, s.viewing(policies)},
		{"GET /v1/policies/{name}", anyToken, s.viewing(policy)},
		{"GET /v1/nodes", anyToken, s.viewing(nodes)},
		{"GET /v1/nodes/{name}/drain", anyToken, s.viewing(drainEffects)},
		{"GET /v1/controllers", anyToken, s.viewing(controllers)},
		{"GET /v1/host-checks", anyToken, s.hostChecks},
		{"GET /v1/mirror-checks", anyToken, s.mirrorChecks},
		{"GET /v1/overview", anyToken, s.overview},
		{"GET /v1/openapi.json", anyToken, description},
		{"GET /metrics", anyToken, s.metrics},
		// A workload's output may hold its secrets.
		{"GET /v1/policies/{name}/logs", adminToken, s.logs},
		{"GET /v1/policies/{name}/logs/follow", adminToken, s.followLogs},

		{"GET /v1/host", socketOnly, s.host},
		{"POST /v1/init", socketOnly, withBody(maxBody, s.backend.Init)},
		{"POST /v1/join", socketOnly, withBody(maxBody, s.backend.Join)},
		{"POST /v1/restore", socketOnly, withBody(maxRestoreBody, s.backend.Restore)},
		{"POST /v1/reload", socketOnly, func(r *http.Request) (any, error) { return s.backend.Reload(r.Context()) }},
		{"POST /v1/rebuild", socketOnly, withBody(maxBody, s.rebuild)},

		{"POST /v1/policies", adminToken, s.admin(posting(api.Admin.Apply))},
		{"PATCH /v1/policies/{name}", adminToken, s.admin(patching(api.Admin.Amend))},
		{"DELETE /v1/policies/{name}", adminToken, s.admin(onName(api.Admin.Delete))},
		{"GET /v1/policies/{name}/file", anyToken, s.admin(plain(policyFile))},
		{"GET /v1/policies/{name}/history", anyToken, s.admin(plain(history))},
		{"POST /v1/policies/{name}/rollback", adminToken, s.admin(patching(api.Admin.RollBack))},
		{"GET /v1/policies/{name}/units", adminToken, s.admin(plain(units))},
		{"POST /v1/policies/{name}/move", adminToken, s.admin(bodied(move))},
		{"POST /v1/policies/{name}/force", adminToken, s.admin(bodied(forceVolume))},
		{"POST /v1/policies/{name}/stop", adminToken, s.admin(onName(api.Admin.Stop))},
		{"POST /v1/policies/{name}/start", adminToken, s.admin(onName(api.Admin.Start))},
		{"POST /v1/policies/{name}/restart", adminToken, s.admin(onName(api.Admin.Restart))},
		{"POST /v1/policies/{name}/disable", adminToken, s.admin(onName(api.Admin.Disable))},
		{"POST /v1/policies/{name}/exec", adminToken, s.exec},
		{"POST /v1/policies/{name}/exec-event", adminToken, s.admin(patching(api.Admin.RecordExec))},
		{"POST /v1/nodes/{name}/drain", adminToken, s.admin(onName(api.Admin.Drain))},
		{"POST /v1/nodes/{name}/undrain", adminToken, s.admin(onName(api.Admin.Undrain))},
		{"POST /v1/nodes/{name}/confirm-down", adminToken, s.admin(onName(api.Admin.ConfirmDown))},
		{"PATCH /v1/nodes/{name}", adminToken, s.admin(patching(api.Admin.SetNode))},
		{"DELETE /v1/nodes/{name}", adminToken, s.admin(onName(api.Admin.RemoveNode))},

		{"GET /v1/operations", anyMember, s.record(plain(operations))},
		{"GET /v1/operations/{id}", anyMember, s.record(plain(operation))},
		{"GET /v1/events", anyMember, s.record(plain(events))},

		{"GET /v1/volumes", anyMember, s.record(plain(volumes))},
		{"DELETE /v1/volumes/{node}/{source}", adminToken, s.admin(plain(removeVolume))},
		{"GET /v1/secrets", anyToken, s.admin(listing(api.Admin.Secrets))},
		{"PUT /v1/secrets/{name}", adminDirect, s.admin(bodied(setSecret))},
		{"DELETE /v1/secrets/{name}", adminToken, s.admin(removing(api.Admin.RemoveSecret))},
		{"POST /v1/join-tokens", adminDirect, s.admin(posting(api.Admin.CreateJoinToken))},
		{"GET /v1/join-tokens", adminToken, s.admin(listing(api.Admin.JoinTokens))},
		{"DELETE /v1/join-tokens/{name}", adminToken, s.admin(removing(api.Admin.RemoveJoinToken))},
		{"GET /v1/api-tokens", adminToken, s.admin(listing(api.Admin.APITokens))},
		{"POST /v1/api-tokens", adminDirect, s.admin(posting(api.Admin.CreateAPIToken))},
		{"DELETE /v1/api-tokens/{name}", adminToken, s.admin(removing(api.Admin.RemoveAPIToken))},
		{"POST /v1/backup", adminDirect, s.backup},
		{"POST /v1/signing-key/rotate", adminToken, s.admin(calling(api.Admin.RotateSigningKey))},

		{"GET /v1/webhook", anyToken, s.admin(calling(api.Admin.Webhook))},
		{"PUT /v1/webhook", adminDirect, s.admin(posting(api.Admin.SetWebhook))},
		{"DELETE /v1/webhook", adminToken, s.admin(calling(api.Admin.RemoveWebhook))},
		{"POST /v1/webhook/test", adminToken, s.admin(calling(api.Admin.TestWebhook))},
		{"POST /v1/webhook/secret", adminDirect, s.admin(calling(api.Admin.WebhookSecret))},

		{"PUT /v1/releases/{sha256}", adminToken, s.putRelease},
		{"GET /v1/upgrade", anyToken, s.admin(calling(api.Admin.Upgrade))},
		{"POST /v1/upgrade", adminToken, s.admin(posting(api.Admin.StartUpgrade))},
		{"POST /v1/upgrade/rollback", adminToken, s.admin(calling(api.Admin.RollBackUpgrade))},
		{"POST /v1/upgrade/cancel", adminToken, s.admin(calling(api.Admin.CancelUpgrade))},
	}
}

func (s *Server) node() (Node, error) {
	if n := s.backend.Node(); n != nil {
		return n, nil
	}
	return nil, api.Errorf(api.CodeNotJoined, "this host is not in a cluster").
		WithRemedy("run `incumbent init` to start one, or `incumbent join TOKEN` to join one")
}

// controllerNode refuses on a node that does not have the controller's role.
func (s *Server) controllerNode() (Node, error) {
	n, err := s.node()
	if err != nil || !isMember(n) {
		return n, err
	}
	return nil, notController(n)
}

var errNotOpen = api.Errorf(api.CodeControllerUnreachable, "the controller is not running on this host").WithRemedy("see `journalctl -u incumbentd`")

// An adminHandler reads a request, and then has its call made by lead.
type adminHandler func(r *http.Request, lead func(adminCall) (any, error)) (any, error)

func (s *Server) admin(h adminHandler) handler {
	return func(r *http.Request) (any, error) {
		n, err := s.controllerNode()
		if passes(r, err) {
			return s.passOn(r.Context())
		} else if err != nil {
			return nil, s.explainAbsence(r.Context(), err)
		}
		if _, proved := keyOf(r); proved {
			// The leader could neither check the key against a revocation, nor name its token.
			return nil, api.Errorf(api.CodeNotController, "this call needs the API token itself").WithRemedy("use %s", api.TunnelToController)
		}
		return h(r, func(call adminCall) (any, error) { return s.lead(r, n, call) })
	}
}

// record reads the controller's record of what has happened, as every member may.
func (s *Server) record(h adminHandler) handler {
	return func(r *http.Request) (any, error) {
		_, err := s.controllerNode()
		// A caller that shows a key asks the controller itself, and need not take this node's word.
		if _, proved := keyOf(r); !proved && api.CodeOf(err) == api.CodeNotController {
			return s.passOn(r.Context())
		}
		return s.admin(h)(r)
	}
}

// listed keeps an empty list from being null in JSON.
func listed[T any](items []T, err error) (any, error) { return append([]T{}, items...), err }

// plain is the handler of a call with no body.
func plain(call func(context.Context, api.Admin, *http.Request) (any, error)) adminHandler {
	return func(r *http.Request, lead func(adminCall) (any, error)) (any, error) {
		return lead(func(ctx context.Context, c api.Admin) (any, error) { return call(ctx, c, r) })
	}
}

// bodied is the handler of a call with a body, and with the name in its path if it has one.
func bodied[In any](call func(ctx context.Context, c api.Admin, name string, in In) (any, error)) adminHandler {
	return func(r *http.Request, lead func(adminCall) (any, error)) (any, error) {
		return withBody(maxBody, func(_ context.Context, in In) (any, error) {
			return lead(func(ctx context.Context, c api.Admin) (any, error) { return call(ctx, c, r.PathValue("name"), in) })
		})(r)
	}
}

func onName(call func(api.Admin, context.Context, string) ([]api.Operation, error)) adminHandler {
	return plain(func(ctx context.Context, c api.Admin, r *http.Request) (any, error) {
		return listed(call(c, ctx, r.PathValue("name")))
	})
}

func listing[T any](call func(api.Admin, context.Context) ([]T, error)) adminHandler {
	return plain(func(ctx context.Context, c api.Admin, _ *http.Request) (any, error) { return listed(call(c, ctx)) })
}

func removing(call func(api.Admin, context.Context, string) error) adminHandler {
	return plain(func(ctx context.Context, c api.Admin, r *http.Request) (any, error) {
		return struct{}{}, call(c, ctx, r.PathValue("name"))
	})
}

func calling[Out any](call func(api.Admin, context.Context) (Out, error)) adminHandler {
	return plain(func(ctx context.Context, c api.Admin, _ *http.Request) (any, error) { return call(c, ctx) })
}

func posting[In, Out any](call func(api.Admin, context.Context, In) (Out, error)) adminHandler {
	return bodied(func(ctx context.Context, c api.Admin, _ string, in In) (any, error) { return call(c, ctx, in) })
}

func patching[In, Out any](call func(api.Admin, context.Context, string, In) (Out, error)) adminHandler {
	return bodied(func(ctx context.Context, c api.Admin, name string, in In) (any, error) { return call(c, ctx, name, in) })
}

// backup falls back on this host's own records, since having no leader is the best reason for one.
func (s *Server) backup(r *http.Request) (any, error) {
	out, err := s.admin(listing(api.Admin.Backup))(r)
	n, _ := s.controllerNode()
	if n == nil || isVouched(r) || statuses[api.CodeOf(err)] != http.StatusServiceUnavailable {
		return out, err
	}
	roster, _ := n.Documents()
	c := n.Controller()
	mayBeRevoked := !onSocket(r) && len(roster.ControllerNodes()) > 1 // This host may be cut off from the news.
	if c == nil || mayBeRevoked {
		return out, err
	}
	s.log.Warn("a backup is taken with no leader, and the audit log cannot say so", "caller", api.CallerOf(r.Context()), "error", err)
	return c.OwnBackup()
}

func (s *Server) putRelease(r *http.Request) (any, error) {
	n, err := s.controllerNode()
	if err != nil {
		return nil, s.explainAbsence(r.Context(), err)
	}
	c := n.Controller()
	if c == nil {
		return nil, errNotOpen
	}
	return struct{}{}, c.PutRelease(r.Context(), r.PathValue("sha256"), r.Body)
}

func move(ctx context.Context, c api.Admin, name string, req api.MoveRequest) (any, error) {
	req.Policy = name
	return listed(c.Move(ctx, req))
}

func forceVolume(ctx context.Context, c api.Admin, name string, req api.ForceRequest) (any, error) {
	req.Policy = name
	return listed(c.ForceVolume(ctx, req))
}

func setSecret(ctx context.Context, c api.Admin, name string, req api.SecretValue) (any, error) {
	return c.SetSecret(ctx, name, req.Value)
}

func units(ctx context.Context, c api.Admin, r *http.Request) (any, error) {
	return listed(c.Units(ctx, r.PathValue("name")))
}

func volumes(ctx context.Context, c api.Admin, r *http.Request) (any, error) {
	return listed(c.Volumes(ctx, r.URL.Query().Get("policy")))
}

func removeVolume(ctx context.Context, c api.Admin, r *http.Request) (any, error) {
	return struct{}{}, c.RemoveVolume(ctx, r.PathValue("node"), r.PathValue("source"))
}

func operations(ctx context.Context, c api.Admin, r *http.Request) (any, error) {
	q := r.URL.Query()
	return listed(c.Operations(ctx, api.OperationQuery{Policy: q.Get("policy"), Active: q.Get("active") == "true"}))
}

func operation(ctx context.Context, c api.Admin, r *http.Request) (any, error) {
	id, err := number("id", r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return c.Operation(ctx, uint64(id))
}

// number reads a parameter, which is 0 if it is left out.
func number(name, text string) (int, error) {
	n, err := strconv.Atoi(text)
	if text != "" && (err != nil || n < 0) {
		return 0, api.Errorf(api.CodeInvalid, "%s is %q", name, text).WithRemedy("give a whole number, 0 or more")
	}
	return n, nil
}
