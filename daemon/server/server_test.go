package server

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newServer(f *fake) *Server { return New(f, slog.New(slog.DiscardHandler)) }

func run(t *testing.T, serve func(context.Context) error) {
	done := make(chan error)
	go func() { done <- serve(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

// socketPath is short, since a test's own folder can be too long for a socket.
func socketPath(t *testing.T) string {
	dir := must(os.MkdirTemp("", "api"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "api.sock")
}

func overSocket(t *testing.T, f *fake) *api.Client {
	path := socketPath(t)
	l := must(ListenSocket(path))
	run(t, func(ctx context.Context) error { return newServer(f).ServeSocket(ctx, l) })
	return api.NewClient(path)
}

func ask(h http.Handler, pattern, token, body string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(strings.NewReplacer("GET /v1/nodes/{name}", "GET /v1/nodes/n2", "{name}", "web", "{id}", "1").Replace(pattern), " ")
	r, w := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	r.Host = "localhost"
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	h.ServeHTTP(w, r)
	return w
}

func TestACallThatTheDaemonsEndCutsShortGetsNoAnswer(t *testing.T) {
	s := newServer(newFake(1))
	for _, err := range []error{context.Canceled, api.Errorf(api.CodeInternal, "it is closing")} {
		daemon := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, end := context.WithCancel(r.Context())
			defer end()
			if api.CodeOf(err) != "" {
				end()
			}
			s.reply(w, r.WithContext(ctx), nil, err)
		}))
		if answer, broken := daemon.Client().Get(daemon.URL); broken == nil {
			t.Errorf("%v was answered with %s", err, answer.Status)
			_ = answer.Body.Close()
		}
		daemon.Close()
	}
}

func TestEachCallOfTheClientReachesTheController(t *testing.T) {
	f, ctx := newFake(1), t.Context()
	c := overSocket(t, f)
	must(c.Init(ctx, api.InitRequest{NodeOptions: api.NodeOptions{Name: "a"}}))
	must(c.Join(ctx, api.JoinRequest{Token: "t"}))
	must(c.Restore(ctx, api.RestoreRequest{Backup: must(c.Backup(ctx))}))
	must(c.Apply(ctx, api.ApplyRequest{Policies: []api.Policy{api.Policy{Name: "web"}.WithDefaults()}, DryRun: true}))
	must(c.Amend(ctx, "web", api.Amendment{Witness: "w"}))
	must(c.Move(ctx, api.MoveRequest{Policy: "web", To: "b", From: "a"}))
	must(c.ForceVolume(ctx, api.ForceRequest{Policy: "web", On: "b", AcceptDataLoss: true}))
	for _, call := range []func(context.Context, string) ([]api.Operation, error){
		c.Delete, c.Stop, c.Start, c.Restart, c.Disable, c.Drain, c.Undrain, c.ConfirmDown, c.RemoveNode,
	} {
		if must(call(ctx, "a/b?")) == nil {
			t.Error("no operations came as null")
		}
	}
	must(c.Operations(ctx, api.OperationQuery{Policy: "web", Active: true}))
	must(c.Operation(ctx, 7))
	must(c.Events(ctx, api.EventQuery{Policy: "web", After: 3, Limit: 4, Since: time.Unix(5, 0), Until: time.Unix(7, 5e8), ByTime: true}))
	must(c.CreateJoinToken(ctx, api.JoinTokenRequest{TTL: api.Duration(time.Hour)}))
	must(c.JoinTokens(ctx))
	must(0, c.RemoveJoinToken(ctx, "ab"))
	must(c.SetNode(ctx, "n2", api.NodeSettings{Roles: []api.Role{api.RoleRelay}}))
	must(c.SetSecret(ctx, "s", []byte{1}))
	must(c.Secrets(ctx))
	must(0, c.RemoveSecret(ctx, "s"))
	must(c.CreateAPIToken(ctx, api.APITokenRequest{Name: "ci", Scope: api.ScopeAdmin}))
	must(c.APITokens(ctx))
	must(0, c.RemoveAPIToken(ctx, "ci"))
	must(c.RotateSigningKey(ctx))
	must(c.Volumes(ctx, "a&b"))
	must(0, c.RemoveVolume(ctx, "n2", "a/b?"))
	const want = "Init a; Join t; Backup; Restore [0 255]; Apply 1 true; Amend web {w   }; " +
		"Move {web b a}; ForceVolume {web b true}; Delete a/b?; Stop a/b?; Start a/b?; " +
		"Restart a/b?; Disable a/b?; Drain a/b?; Undrain a/b?; ConfirmDown a/b?; RemoveNode a/b?; Operations {web true}; " +
		"Operation 7; Events web 3 4 2.5s true; CreateJoinToken {1h []}; JoinTokens; RemoveJoinToken ab; SetNode n2 {[relay] []}; " +
		"SetSecret s [1]; Secrets; RemoveSecret s; " +
		"CreateAPIToken {ci admin}; APITokens; RemoveAPIToken ci; RotateSigningKey; Volumes a&b; RemoveVolume n2 a/b?"
	if got := f.take(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// The manual's table is the expectation, so a route cannot be added, or opened to more callers, unsaid.
func TestEveryRouteWithEveryToken(t *testing.T) {
	needs, f := manualRows(), busyFake()
	s := newServer(f)
	if len(needs) != len(s.routes()) {
		t.Errorf("docs/reference/api.md has %d routes, and the server %d", len(needs), len(s.routes()))
	}
	for _, rt := range s.routes() {
		statuses, listed := map[string][4]int{
			"member":    {401, 401, 200, 200},
			"read-only": {401, 401, 200, 200},
			"admin":     {401, 401, 403, 200},
			"direct":    {401, 401, 403, 200},
			"socket":    {401, 401, 403, 403},
		}[needs[rt.pattern].access]
		if !listed || (statuses[2] == http.StatusOK && !strings.HasPrefix(rt.pattern, "GET ")) {
			t.Errorf("docs/reference/api.md gives %s the access %q", rt.pattern, needs[rt.pattern].access)
		}
		if strings.HasSuffix(rt.pattern, "/exec") {
			statuses[3] = http.StatusBadRequest // It is let in, and does not ask for the upgrade.
		}
		for i, token := range []string{"", "wrong", "reader", "root"} {
			s := newServer(f) // with its tokens' rates unspent
			w := ask(s.handler(s.authorize), rt.pattern, token, "{}")
			if calls := f.take(); w.Code != statuses[i] || (w.Code != http.StatusOK && calls != "") {
				t.Errorf("%s with token %q: %d %s after calls %q, want %d", rt.pattern, token, w.Code, w.Body, calls, statuses[i])
			}
		}
		// Another member knows the tokens from the roster, and a host that has not joined knows none.
		member, stranger := newServer(newFake(2)), newServer(newFake(0))
		for i, token := range []string{"", "wrong", "reader"} {
			got := ask(member.handler(member.authorize), rt.pattern, token, "{}").Code
			if refused := got == 401 || got == 403; refused != (statuses[i] != 200) || refused && got != statuses[i] {
				t.Errorf("%s on a member with token %q: %d, want %d", rt.pattern, token, got, statuses[i])
			}
			if w := ask(stranger.handler(stranger.authorize), rt.pattern, token, "{}"); w.Code != http.StatusUnauthorized {
				t.Errorf("%s on a host that has not joined: %d", rt.pattern, w.Code)
			}
		}
	}
}

func TestOverTCPTheClientTrustsOnlyItsCluster(t *testing.T) {
	f, ca := newFake(1), newAuthority()
	f.certificate = ca.sign(controllerTemplate(time.Now()))
	root, l := ca.pem(), must(net.Listen("tcp", "127.0.0.1:0"))
	run(t, func(ctx context.Context) error { return newServer(f).ServeTCP(ctx, l, true) })
	credentials := api.Credentials{Server: "https://" + l.Addr().String(), Token: "root", Certificate: root}
	if info := must(must(api.NewRemoteClient(credentials)).Info(t.Context())); info.URL != credentials.Server || info.Node != "ctl" {
		t.Errorf("got %+v", info)
	}

	credentials.Certificate = newAuthority().pem()
	if _, err := must(api.NewRemoteClient(credentials)).Stop(t.Context(), "web"); api.CodeOf(err) != api.CodeWrongCluster {
		t.Errorf("another cluster's credentials: %v", err)
	}
	credentials.Server = "http://" + l.Addr().String()
	if _, err := must(api.NewRemoteClient(credentials)).Stop(t.Context(), "web"); err == nil || f.take() != "" {
		t.Errorf("a call without TLS: %v", err)
	}
}

// exposed is a loopback listener that says it is on every address.
type exposed struct{ net.Listener }

func (exposed) Addr() net.Addr { return &net.TCPAddr{Port: 7443} }

func TestOnlyLoopbackMaySkipTLS(t *testing.T) {
	ended, end := context.WithCancel(t.Context())
	end()
	if err := newServer(newFake(1)).ServeTCP(ended, exposed{must(net.Listen("tcp", "127.0.0.1:0"))}, false); err == nil {
		t.Error("the server offered to take tokens in the clear")
	}
	if _, err := api.NewRemoteClient(api.Credentials{Server: "http://192.0.2.1:7443", Token: "root"}); err == nil {
		t.Error("the client offered to send its token in the clear")
	}
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	f, ca := newFake(1), newAuthority()
	f.certificate = ca.sign(controllerTemplate(time.Now()))
	run(t, func(ctx context.Context) error { return newServer(f).ServeTCP(ctx, l, false) })
	for token, want := range map[string]api.Code{"reader": "", "wrong": api.CodeUnauthorized} {
		c := must(api.NewRemoteClient(api.Credentials{Server: "http://" + l.Addr().String(), Token: token, Certificate: ca.pem()}))
		if _, err := c.Nodes(t.Context()); api.CodeOf(err) != want {
			t.Errorf("token %s: %v", token, err)
		}
	}
}

func TestTheSocketIsPrivateAndHasOneDaemon(t *testing.T) {
	path := socketPath(t)
	first := must(ListenSocket(path))
	if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o600 {
		t.Errorf("mode %v", mode)
	}
	if _, err := ListenSocket(path); api.CodeOf(err) != api.CodeConflict {
		t.Errorf("a second daemon: %v", err)
	}
	must(0, first.Close())
	if _, err := api.NewClient(path).Info(t.Context()); api.CodeOf(err) != api.CodeDaemonUnreachable {
		t.Errorf("a dead daemon's socket: %v", err)
	}
	must(0, must(ListenSocket(path)).Close())
}

func TestRefusalsNameTheRemedy(t *testing.T) {
	for _, c := range []struct {
		self             lease.NodeID
		call, body, says string
		status           int
	}{
		{0, "GET /v1/policies", "", "incumbent init", 503},
		{0, "POST /v1/policies", "", "incumbent join", 503},
		{2, "POST /v1/policies", "", "needs a controller: ctl (192.0.2.1)", 421},
		{1, "GET /v1/policies/wbe", "", `did you mean \"web\"`, 404},
		{1, "GET /v2/policies", "", "has no route", 404},
		{1, "POST /v1/policies", `{"policies": [{"colour": {}}]}`, `unknown field \"colour\"`, 400},
		{1, "POST /v1/policies", `{"policies": [`, "cannot read the request", 400},
		{1, "POST /v1/policies", `{} {"dryRun": true}`, "after top-level value", 400},
		{1, "POST /v1/policies", strings.Repeat(" ", maxBody+1), "larger than 8 MiB", 400},
		{1, "GET /v1/events?limit=-1", "", "whole number", 400},
		{1, "GET /v1/policies/web/logs?lines=10001", "", "at most 10000", 400},
		{1, "GET /v1/policies/web/logs?node=n9", "", "incumbent nodes", 404},
		{1, "GET /v1/policies/web/logs", "", "has run web yet", 404},
	} {
		f := newFake(c.self)
		w := ask(newServer(f).handler(trust), c.call, "", c.body)
		if w.Code != c.status || !strings.Contains(w.Body.String(), c.says) || f.take() != "" {
			t.Errorf("%s: %d %s, want %d saying %s", c.call, w.Code, w.Body, c.status, c.says)
		}
	}
}

func TestStatusGoesOnWithoutASilentNode(t *testing.T) {
	for heard, wait := range map[bool]time.Duration{true: reportTimeout, false: unheardTimeout} {
		synctest.Test(t, func(t *testing.T) {
			f, began := newFake(2), time.Now()
			delete(f.reports, 1)
			f.reports[2].Peers = []cluster.PeerReport{{Node: 1, Heard: heard}}
			snap, _, err := newServer(f).snapshot(t.Context())
			if err != nil || len(snap.Reports) != 2 || time.Since(began) != wait {
				t.Errorf("heard=%v: %v, %v after %v", heard, snap, err, time.Since(began))
			}
		})
	}
}

func TestLogsComeFromTheHolderElseTheLast(t *testing.T) {
	f := newFake(2)
	c := overSocket(t, f)
	expect := func(q api.LogQuery, want string) {
		t.Helper()
		q.Policy = "web"
		if got := fmt.Sprint(must(c.Logs(t.Context(), q))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	f.reports[3].History = []cluster.Change{{Slot: lease.Slot{Policy: "web"}, Ended: api.CodeCrashed}}
	expect(api.LogQuery{}, "[{n3 100 lines of web on 3 <nil> [] [] <nil>}]")
	f.reports[1].Policies = map[string]cluster.PolicyReport{"web": {Placement: &cluster.PlacementReport{Copy: &cluster.CopyReport{Token: 1}}}}
	expect(api.LogQuery{Lines: 5}, "[{ctl 5 lines of web on 1 <nil> [] [] <nil>}]")
	expect(api.LogQuery{Node: "n2"}, "[{n2 100 lines of web on 2 <nil> [] [] <nil>}]")
}
