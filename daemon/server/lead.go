package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/internal/view"
)

// A controller's host answers every call, whoever leads. It passes the call to the
// leader, and to the next one if that is lost meanwhile. The call's key keeps it from being made twice.

const (
	// leadTries bounds the tries of one call, for controllers that keep losing the lead.
	leadTries = 60
	leadPause = 100 * time.Millisecond
)

// An adminCall is made on one leader after another, until one has answered.
type adminCall func(context.Context, api.Admin) (any, error)

type vouchedKey struct{}

func isVouched(r *http.Request) bool { return r.Context().Value(vouchedKey{}) != nil }

// Vouched answers the calls that another controller passes on. That has let the caller in, and has the
// keys to do anything, so only an API token is checked again: the leader is the first to know of a revocation.
// It must be served only to callers that have proved to be controllers.
func (s *Server) Vouched() http.Handler {
	h := s.handler(func(r *http.Request, needs access) (api.Scope, error) {
		if _, given := bearer(r); given || needs == socketOnly {
			return s.authorize(r, needs)
		}
		return api.ScopeAdmin, nil
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		allowTime(w)
		h.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), vouchedKey{}, true)))
	})
}

// lead has the leader answer a call that came to a controller's host.
func (s *Server) lead(r *http.Request, n Node, call adminCall) (any, error) {
	ctx, changes := r.Context(), r.Method != http.MethodGet
	passed := passing{header: http.Header{cluster.CallerHeader: {api.CallerOf(ctx)}}}
	if !onSocket(r) {
		passed.header["Authorization"] = r.Header["Authorization"]
	}
	if key := cmp.Or(r.Header.Get(api.KeyHeader), rand.Text()); changes {
		passed.header.Set(api.KeyHeader, key)
		// Every controller must come to the same, and one that is behind may not know a token's name.
		who := cmp.Or(passed.header.Get("Authorization"), api.CallerOf(ctx))
		ctx = api.WithCallKey(ctx, strings.Join([]string{who, r.Method, r.URL.Path, key}, "\n"))
	}
	unsure := false
	out, err := s.leadSomewhere(ctx, r, n, passed, call, &unsure)
	// The last leader may have refused the caller because the change was made, as when a token revokes itself.
	turnedAway := slices.Contains([]api.Code{api.CodeControllerUnreachable, api.CodeUnauthorized, api.CodeForbidden, api.CodeNotController, api.CodeRateLimited}, api.CodeOf(err))
	if unsure && changes && turnedAway {
		refusal := asRefusal(err)
		return nil, api.Errorf(api.CodeOutcomeUnknown, "the change may or may not have been made, and may yet take effect: %s", refusal.Message).WithRemedy("%s", refusal.Remedy)
	}
	return out, err
}

func onSocket(r *http.Request) bool {
	_, socket := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return socket
}

// leadSomewhere sets unsure if any leader may have acted on the call without answering it.
func (s *Server) leadSomewhere(ctx context.Context, r *http.Request, n Node, passed passing, call adminCall, unsure *bool) (any, error) {
	for range leadTries {
		out, err := leadHere(ctx, n, call)
		*unsure = *unsure || api.CodeOf(err) == api.CodeOutcomeUnknown
		if isVouched(r) || !needsNewLeader(err) {
			return out, err
		}
		if n.AwaitLeader(ctx) != nil {
			break
		}
		if n.Leader() != n.ID() {
			out, err = passed.make(ctx, n, call)
			if *unsure = *unsure || api.CodeOf(err) == api.CodeOutcomeUnknown; !needsNewLeader(err) {
				if c := n.Controller(); c != nil && r.Method != http.MethodGet {
					c.CatchUp(ctx) // The caller's next call here may need it, as with a new API token.
				}
				return out, err
			}
		}
		if !loops.Sleep(ctx, leadPause) {
			return nil, ctx.Err()
		}
	}
	return nil, s.noLeader(ctx, n)
}

func needsNewLeader(err error) bool {
	code := api.CodeOf(err)
	return code == api.CodeNoLeader || code == api.CodeOutcomeUnknown
}

var errLeadsElsewhere = api.Errorf(api.CodeNoLeader, "this controller does not lead")

func leadHere(ctx context.Context, n Node, call adminCall) (any, error) {
	c := n.Controller()
	if c == nil {
		return nil, errLeadsElsewhere
	}
	admin, err := c.Leading(ctx)
	if err != nil {
		return nil, err
	}
	return call(ctx, admin)
}

// passing carries one call to the leader.
type passing struct {
	header http.Header
	uplink http.RoundTripper
}

func (p passing) make(ctx context.Context, n Node, call adminCall) (out any, err error) {
	if p.uplink, err = n.Uplink(); err != nil {
		return nil, errLeadsElsewhere
	}
	var sent atomic.Bool
	out, err = call(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }}), api.NewClientOver(p))
	switch broken := api.CodeOf(err) == api.CodeDaemonUnreachable; {
	case broken && sent.Load():
		return nil, api.Errorf(api.CodeOutcomeUnknown, "the leader did not answer")
	case broken:
		return nil, errLeadsElsewhere
	}
	return out, err
}

func (p passing) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	maps.Copy(r.Header, p.header)
	return p.uplink.RoundTrip(r)
}

func (s *Server) noLeader(ctx context.Context, n Node) *api.Error {
	snap, _, err := s.snapshot(ctx)
	if err != nil {
		return asRefusal(err)
	}
	_, cause := n.Uplink()
	return whyNoLeader(snap, cause)
}

// whyNoLeader says what is down, and what to do about it. The cause is the uplink's.
func whyNoLeader(snap *view.Snapshot, cause error) *api.Error {
	if api.CodeOf(cause) == api.CodeNodeRemoved {
		return asRefusal(cause)
	}
	c := snap.Controllers()
	if c.Leader == "" || c.State == api.ControllersDown {
		return api.Errorf(api.CodeControllerUnreachable, "%s", c.Reason.Message).WithRemedy("%s", c.Remedy)
	}
	return api.Errorf(api.CodeControllerUnreachable, "the controller, %s, is up and does not answer this node: %v", c.Leader, cmp.Or(cause, error(errLeadsElsewhere))).
		WithRemedy("run the command on %s, and open its control port to this node; failover does not need it", c.Leader)
}

// rebuild is for a controller whose fellows are gone.
func (s *Server) rebuild(ctx context.Context, req api.RebuildRequest) (api.RestoreResponse, error) {
	n, err := s.controllerNode()
	if err != nil {
		return api.RestoreResponse{}, s.explainAbsence(ctx, err)
	}
	c := n.Controller()
	if c == nil {
		return api.RestoreResponse{}, errNotOpen
	}
	own, err := c.OwnBackup()
	if err != nil {
		return api.RestoreResponse{}, api.Errorf(api.CodeConflict, "%s", asRefusal(err).Message).WithRemedy("use another controller, or `incumbent restore` with a backup")
	}
	return s.backend.Rebuild(ctx, own, req)
}
