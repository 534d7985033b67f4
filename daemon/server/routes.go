package server

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"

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
		{"GET /v1/mirror-checks", anyToken, s.mirrorChecks},
		{"GET /v1/overview", anyToken, s.overview},
		{"GET /v1/openapi.json", anyToken, description},
		{"GET /metrics", anyToken, s.metrics},
		// A workload's output may hold its secrets.
		{"GET /v1/policies/{name}/logs", adminToken, s.logs},

		{"GET /v1/host", socketOnly, s.host},
		{"POST /v1/init", socketOnly, withBody(maxBody, s.backend.Init)},
		{"POST /v1/join", socketOnly, withBody(maxBody, s.backend.Join)},
		{"POST /v1/restore", socketOnly, withBody(maxRestoreBody, s.backend.Restore)},

		{"POST /v1/policies", adminToken, s.admin(posting(Controller.Apply))},
		{"PATCH /v1/policies/{name}", adminToken, s.admin(patching(Controller.Amend))},
		{"DELETE /v1/policies/{name}", adminToken, s.admin(onName(Controller.Delete))},
		{"POST /v1/policies/{name}/move", adminToken, s.admin(move)},
		{"POST /v1/policies/{name}/force", adminToken, s.admin(forceVolume)},
		{"POST /v1/policies/{name}/stop", adminToken, s.admin(onName(Controller.Stop))},
		{"POST /v1/policies/{name}/start", adminToken, s.admin(onName(Controller.Start))},
		{"POST /v1/policies/{name}/restart", adminToken, s.admin(onName(Controller.Restart))},
		{"POST /v1/policies/{name}/disable", adminToken, s.admin(onName(Controller.Disable))},
		{"POST /v1/nodes/{name}/drain", adminToken, s.admin(onName(Controller.Drain))},
		{"POST /v1/nodes/{name}/undrain", adminToken, s.admin(onName(Controller.Undrain))},
		{"POST /v1/nodes/{name}/confirm-down", adminToken, s.admin(onName(Controller.ConfirmDown))},
		{"PATCH /v1/nodes/{name}", adminToken, s.admin(patching(Controller.SetNode))},
		{"DELETE /v1/nodes/{name}", adminToken, s.admin(onName(Controller.RemoveNode))},

		{"GET /v1/operations", anyMember, s.record(operations)},
		{"GET /v1/operations/{id}", anyMember, s.record(operation)},
		{"GET /v1/events", anyMember, s.record(events)},

		{"GET /v1/volumes", anyMember, s.record(volumes)},
		{"DELETE /v1/volumes/{node}/{source}", adminToken, s.admin(removeVolume)},
		{"GET /v1/secrets", anyToken, s.admin(listing(Controller.Secrets))},
		{"PUT /v1/secrets/{name}", adminDirect, s.admin(setSecret)},
		{"DELETE /v1/secrets/{name}", adminToken, s.admin(removing(Controller.RemoveSecret))},
		{"POST /v1/join-tokens", adminDirect, s.admin(posting(Controller.CreateJoinToken))},
		{"GET /v1/join-tokens", adminToken, s.admin(listing(Controller.JoinTokens))},
		{"DELETE /v1/join-tokens/{name}", adminToken, s.admin(removing(Controller.RemoveJoinToken))},
		{"GET /v1/api-tokens", adminToken, s.admin(listing(Controller.APITokens))},
		{"POST /v1/api-tokens", adminDirect, s.admin(posting(Controller.CreateAPIToken))},
		{"DELETE /v1/api-tokens/{name}", adminToken, s.admin(removing(Controller.RemoveAPIToken))},
		{"POST /v1/backup", adminDirect, s.admin(listing(Controller.Backup))},
		{"POST /v1/signing-key/rotate", adminToken, s.admin(calling(Controller.RotateSigningKey))},

		{"PUT /v1/releases/{sha256}", adminToken, s.admin(putRelease)},
		{"GET /v1/upgrade", anyToken, s.admin(calling(Controller.Upgrade))},
		{"POST /v1/upgrade", adminToken, s.admin(posting(Controller.StartUpgrade))},
		{"POST /v1/upgrade/rollback", adminToken, s.admin(calling(Controller.RollBackUpgrade))},
		{"POST /v1/upgrade/cancel", adminToken, s.admin(calling(Controller.CancelUpgrade))},
	}
}

func (s *Server) node() (Node, error) {
	if n := s.backend.Node(); n != nil {
		return n, nil
	}
	return nil, api.Errorf(api.CodeNotJoined, "this host is not in a cluster").
		WithRemedy("run `incumbent init` to start one, or `incumbent join TOKEN` to join one")
}

func (s *Server) controller() (Controller, error) {
	n, err := s.node()
	if err != nil {
		return nil, err
	}
	if c := n.Controller(); c != nil {
		return c, nil
	}
	roster, _ := n.Documents()
	c := controllerOf(roster)
	if c.ID == n.ID() {
		return nil, api.Errorf(api.CodeControllerUnreachable, "the controller is not running on this host").
			WithRemedy("see `journalctl -u incumbentd`")
	}
	where := c.Name
	if len(c.Addresses) > 0 {
		where += " (" + strings.Join(c.Addresses, ", ") + ")"
	}
	return nil, api.Errorf(api.CodeNotController, "this needs the controller, which is on %s", where).
		WithRemedy("run the command there, or give --credentials from `incumbent api-token create`; " +
			"a secret, a new join or API token or a backup passes through no other node")
}

type adminHandler func(Controller, *http.Request) (any, error)

func (s *Server) admin(h adminHandler) handler {
	return func(r *http.Request) (any, error) {
		c, err := s.controller()
		if passes(r, err) {
			return s.passOn(changesWait)
		} else if err != nil {
			return nil, err
		}
		return h(c, r)
	}
}

// record reads the controller's record of what has happened, as every member may.
func (s *Server) record(h adminHandler) handler {
	return func(r *http.Request) (any, error) {
		c, err := s.controller()
		// A caller that shows a key asks the controller itself, and need not take this node's word.
		if _, proved := keyOf(r); !proved && api.CodeOf(err) == api.CodeNotController {
			return s.passOn("only it has this record; `incumbent status` and `incumbent why POLICY` work without it")
		} else if err != nil {
			return nil, err
		}
		return h(c, r)
	}
}

// listed keeps an empty list from being null in JSON.
func listed[T any](items []T, err error) (any, error) { return append([]T{}, items...), err }

func onName(call func(Controller, context.Context, string) ([]api.Operation, error)) adminHandler {
	return func(c Controller, r *http.Request) (any, error) {
		return listed(call(c, r.Context(), r.PathValue("name")))
	}
}

func listing[T any](call func(Controller, context.Context) ([]T, error)) adminHandler {
	return func(c Controller, r *http.Request) (any, error) { return listed(call(c, r.Context())) }
}

func removing(call func(Controller, context.Context, string) error) adminHandler {
	return func(c Controller, r *http.Request) (any, error) {
		return struct{}{}, call(c, r.Context(), r.PathValue("name"))
	}
}

func calling[Out any](call func(Controller, context.Context) (Out, error)) adminHandler {
	return func(c Controller, r *http.Request) (any, error) { return call(c, r.Context()) }
}

func posting[In, Out any](call func(Controller, context.Context, In) (Out, error)) adminHandler {
	return func(c Controller, r *http.Request) (any, error) {
		return withBody(maxBody, func(ctx context.Context, in In) (Out, error) { return call(c, ctx, in) })(r)
	}
}

func patching[In, Out any](call func(Controller, context.Context, string, In) (Out, error)) adminHandler {
	return func(c Controller, r *http.Request) (any, error) {
		return withBody(maxBody, func(ctx context.Context, in In) (Out, error) { return call(c, ctx, r.PathValue("name"), in) })(r)
	}
}

func putRelease(c Controller, r *http.Request) (any, error) {
	return struct{}{}, c.PutRelease(r.Context(), r.PathValue("sha256"), r.Body)
}

func move(c Controller, r *http.Request) (any, error) {
	return withBody(maxBody, func(ctx context.Context, req api.MoveRequest) (any, error) {
		req.Policy = r.PathValue("name")
		return listed(c.Move(ctx, req))
	})(r)
}

func forceVolume(c Controller, r *http.Request) (any, error) {
	return withBody(maxBody, func(ctx context.Context, req api.ForceRequest) (any, error) {
		req.Policy = r.PathValue("name")
		return listed(c.ForceVolume(ctx, req))
	})(r)
}

func setSecret(c Controller, r *http.Request) (any, error) {
	return withBody(maxBody, func(ctx context.Context, req api.SecretValue) (api.Secret, error) {
		return c.SetSecret(ctx, r.PathValue("name"), req.Value)
	})(r)
}

func volumes(c Controller, r *http.Request) (any, error) {
	return listed(c.Volumes(r.Context(), r.URL.Query().Get("policy")))
}

func removeVolume(c Controller, r *http.Request) (any, error) {
	return struct{}{}, c.RemoveVolume(r.Context(), r.PathValue("node"), r.PathValue("source"))
}

func operations(c Controller, r *http.Request) (any, error) {
	q := r.URL.Query()
	return listed(c.Operations(r.Context(), api.OperationQuery{Policy: q.Get("policy"), Active: q.Get("active") == "true"}))
}

func operation(c Controller, r *http.Request) (any, error) {
	id, err := number("id", r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return c.Operation(r.Context(), uint64(id))
}

func events(c Controller, r *http.Request) (any, error) {
	q := r.URL.Query()
	after, afterErr := number("after", q.Get("after"))
	limit, limitErr := number("limit", q.Get("limit"))
	if err := errors.Join(afterErr, limitErr); err != nil {
		return nil, err
	}
	return listed(c.Events(r.Context(), api.EventQuery{Policy: q.Get("policy"), After: uint64(after), Limit: limit}))
}

// number reads a parameter, which is 0 if it is left out.
func number(name, text string) (int, error) {
	n, err := strconv.Atoi(text)
	if text != "" && (err != nil || n < 0) {
		return 0, api.Errorf(api.CodeInvalid, "%s is %q", name, text).WithRemedy("give a whole number, 0 or more")
	}
	return n, nil
}
