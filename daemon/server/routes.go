package server

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
)

// The bounds on a request's body. Bytes take a third more in base64.
const (
	maxBody        = 8 << 20
	maxRestoreBody = api.MaxBackupSize/3*4 + 1<<20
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
		{"GET /v1/policies", anyToken, s.policies},
		{"GET /v1/policies/{name}", anyToken, s.policy},
		{"GET /v1/nodes", anyToken, s.nodes},
		{"GET /v1/overview", anyToken, s.overview},
		{"GET /v1/openapi.json", anyToken, description},
		{"GET /metrics", anyToken, s.metrics},
		// A workload's output may hold its secrets.
		{"GET /v1/policies/{name}/logs", adminToken, s.logs},

		{"GET /v1/host", socketOnly, s.host},
		{"POST /v1/init", socketOnly, withBody(maxBody, s.backend.Init)},
		{"POST /v1/join", socketOnly, withBody(maxBody, s.backend.Join)},
		{"POST /v1/restore", socketOnly, withBody(maxRestoreBody, s.backend.Restore)},

		{"POST /v1/policies", adminToken, s.admin(apply)},
		{"PATCH /v1/policies/{name}", adminToken, s.admin(amend)},
		{"DELETE /v1/policies/{name}", adminToken, s.admin(onName(api.Admin.Delete))},
		{"POST /v1/policies/{name}/move", adminToken, s.admin(move)},
		{"POST /v1/policies/{name}/stop", adminToken, s.admin(onName(api.Admin.Stop))},
		{"POST /v1/policies/{name}/start", adminToken, s.admin(onName(api.Admin.Start))},
		{"POST /v1/policies/{name}/restart", adminToken, s.admin(onName(api.Admin.Restart))},
		{"POST /v1/policies/{name}/disable", adminToken, s.admin(onName(api.Admin.Disable))},
		{"POST /v1/nodes/{name}/drain", adminToken, s.admin(onName(api.Admin.Drain))},
		{"POST /v1/nodes/{name}/undrain", adminToken, s.admin(onName(api.Admin.Undrain))},
		{"POST /v1/nodes/{name}/confirm-down", adminToken, s.admin(onName(api.Admin.ConfirmDown))},
		{"PATCH /v1/nodes/{name}", adminToken, s.admin(setNode)},
		{"DELETE /v1/nodes/{name}", adminToken, s.admin(onName(api.Admin.RemoveNode))},

		{"GET /v1/operations", anyMember, s.record(operations)},
		{"GET /v1/operations/{id}", anyMember, s.record(operation)},
		{"GET /v1/events", anyMember, s.record(events)},

		{"GET /v1/volumes", anyMember, s.record(volumes)},
		{"DELETE /v1/volumes/{node}/{source}", adminToken, s.admin(removeVolume)},
		{"GET /v1/secrets", anyToken, s.admin(listing(api.Admin.Secrets))},
		{"PUT /v1/secrets/{name}", adminDirect, s.admin(setSecret)},
		{"DELETE /v1/secrets/{name}", adminToken, s.admin(removing(api.Admin.RemoveSecret))},
		{"POST /v1/join-tokens", adminDirect, s.admin(createJoinToken)},
		{"GET /v1/join-tokens", adminToken, s.admin(listing(api.Admin.JoinTokens))},
		{"DELETE /v1/join-tokens/{name}", adminToken, s.admin(removing(api.Admin.RemoveJoinToken))},
		{"GET /v1/api-tokens", adminToken, s.admin(listing(api.Admin.APITokens))},
		{"POST /v1/api-tokens", adminDirect, s.admin(createAPIToken)},
		{"DELETE /v1/api-tokens/{name}", adminToken, s.admin(removing(api.Admin.RemoveAPIToken))},
		{"POST /v1/backup", adminDirect, s.admin(listing(api.Admin.Backup))},
		{"POST /v1/signing-key/rotate", adminToken, s.admin(rotateSigningKey)},

		{"PUT /v1/releases/{sha256}", adminToken, s.upgrader(putRelease)},
		{"GET /v1/upgrade", anyToken, s.upgrader(onUpgrade(api.Upgrader.Upgrade))},
		{"POST /v1/upgrade", adminToken, s.upgrader(startUpgrade)},
		{"POST /v1/upgrade/rollback", adminToken, s.upgrader(onUpgrade(api.Upgrader.RollBackUpgrade))},
		{"POST /v1/upgrade/cancel", adminToken, s.upgrader(onUpgrade(api.Upgrader.CancelUpgrade))},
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
			"a secret, a new token or a backup passes through no other node")
}

type adminHandler func(api.Admin, *http.Request) (any, error)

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

// withBody refuses unknown fields, so that a newer client's setting is never dropped in silence.
func withBody[In, Out any](limit int64, call func(context.Context, In) (Out, error)) handler {
	return func(r *http.Request) (any, error) {
		var in In
		decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, limit))
		decoder.DisallowUnknownFields()
		err := decoder.Decode(&in)
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			return nil, api.Errorf(api.CodeInvalid, "the request is larger than %d MiB", limit>>20).WithRemedy("send less at once")
		}
		if err == nil && decoder.More() {
			err = errors.New("more follows the first value")
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, api.Errorf(api.CodeInvalid, "Incumbent %s cannot read the request: %v", api.Version, err).
				WithRemedy("check it, and compare releases with `incumbent version`")
		}
		return call(r.Context(), in)
	}
}

// listed keeps an empty list from being null in JSON.
func listed[T any](items []T, err error) (any, error) { return append([]T{}, items...), err }

func onName(call func(api.Admin, context.Context, string) ([]api.Operation, error)) adminHandler {
	return func(a api.Admin, r *http.Request) (any, error) {
		return listed(call(a, r.Context(), r.PathValue("name")))
	}
}

func listing[T any](call func(api.Admin, context.Context) ([]T, error)) adminHandler {
	return func(a api.Admin, r *http.Request) (any, error) { return listed(call(a, r.Context())) }
}

func removing(call func(api.Admin, context.Context, string) error) adminHandler {
	return func(a api.Admin, r *http.Request) (any, error) {
		return struct{}{}, call(a, r.Context(), r.PathValue("name"))
	}
}

func apply(a api.Admin, r *http.Request) (any, error) { return withBody(maxBody, a.Apply)(r) }

func createJoinToken(a api.Admin, r *http.Request) (any, error) {
	return withBody(maxBody, a.CreateJoinToken)(r)
}

func setNode(a api.Admin, r *http.Request) (any, error) {
	return withBody(maxBody, func(ctx context.Context, req api.NodeSettings) (api.Enrolment, error) {
		return a.SetNode(ctx, r.PathValue("name"), req)
	})(r)
}

func createAPIToken(a api.Admin, r *http.Request) (any, error) {
	return withBody(maxBody, a.CreateAPIToken)(r)
}

func rotateSigningKey(a api.Admin, r *http.Request) (any, error) {
	return a.RotateSigningKey(r.Context())
}

func move(a api.Admin, r *http.Request) (any, error) {
	return withBody(maxBody, func(ctx context.Context, req api.MoveRequest) (any, error) {
		req.Policy = r.PathValue("name")
		return listed(a.Move(ctx, req))
	})(r)
}

func amend(a api.Admin, r *http.Request) (any, error) {
	return withBody(maxBody, func(ctx context.Context, req api.Amendment) (api.ApplyResult, error) {
		return a.Amend(ctx, r.PathValue("name"), req)
	})(r)
}

func setSecret(a api.Admin, r *http.Request) (any, error) {
	return withBody(maxBody, func(ctx context.Context, req api.SecretValue) (api.Secret, error) {
		return a.SetSecret(ctx, r.PathValue("name"), req.Value)
	})(r)
}

func volumes(a api.Admin, r *http.Request) (any, error) {
	return listed(a.Volumes(r.Context(), r.URL.Query().Get("policy")))
}

func removeVolume(a api.Admin, r *http.Request) (any, error) {
	return struct{}{}, a.RemoveVolume(r.Context(), r.PathValue("node"), r.PathValue("source"))
}

func operations(a api.Admin, r *http.Request) (any, error) {
	q := r.URL.Query()
	return listed(a.Operations(r.Context(), api.OperationQuery{Policy: q.Get("policy"), Active: q.Get("active") == "true"}))
}

func operation(a api.Admin, r *http.Request) (any, error) {
	id, err := number("id", r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return a.Operation(r.Context(), uint64(id))
}

func events(a api.Admin, r *http.Request) (any, error) {
	q := r.URL.Query()
	after, afterErr := number("after", q.Get("after"))
	limit, limitErr := number("limit", q.Get("limit"))
	if err := errors.Join(afterErr, limitErr); err != nil {
		return nil, err
	}
	return listed(a.Events(r.Context(), api.EventQuery{Policy: q.Get("policy"), After: uint64(after), Limit: limit}))
}

// number reads a parameter, which is 0 if it is left out.
func number(name, text string) (int, error) {
	n, err := strconv.Atoi(text)
	if text != "" && (err != nil || n < 0) {
		return 0, api.Errorf(api.CodeInvalid, "%s is %q", name, text).WithRemedy("give a whole number, 0 or more")
	}
	return n, nil
}
