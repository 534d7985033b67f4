package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// watch runs a plan for a minute of a fake clock, and returns what was reported and when.
func watch(t *testing.T, rule Rule, exec func(ctx context.Context, age time.Duration) (Verdict, error)) (reports []string) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		began := time.Now()
		target := Target{Exec: func(ctx context.Context, _ []string) (Verdict, error) { return exec(ctx, time.Since(began)) }}
		Run(ctx, Plan{Rule: rule, Service: "web", Exec: []string{"/ok"}}, target, Starting, func(state State, cause string) {
			name := map[State]string{Ready: "ready", Unhealthy: "unhealthy"}[state]
			reports = append(reports, strings.TrimSpace(fmt.Sprintln(time.Since(began), name, cause)))
		})
	})
	return reports
}

func hang(ctx context.Context) (Verdict, error) {
	<-ctx.Done()
	return Fail, errors.New("no answer")
}

func TestEachChangeIsReportedOnceWithItsCause(t *testing.T) {
	rule := Rule{Interval: time.Second, Eager: time.Second, Timeout: 2 * time.Second, StartTimeout: 10 * time.Second, Successes: 1, Failures: 3}
	failsFrom20To30 := func(ctx context.Context, age time.Duration) (Verdict, error) {
		if age >= 20*time.Second && age < 30*time.Second {
			return hang(ctx)
		}
		return Pass, nil
	}
	for name, c := range map[string]struct {
		rule Rule
		exec func(context.Context, time.Duration) (Verdict, error)
		want []string
	}{
		"fails and recovers": {rule, failsFrom20To30, []string{"0s ready", `28s unhealthy the check in web failed 3 times in a row: no answer`, "32s ready"}},
		"never starts": {
			rule, func(context.Context, time.Duration) (Verdict, error) { return Fail, errors.New("status 1") },
			[]string{`10s unhealthy the check in web did not pass within 10s: status 1`},
		},
		"slow now and then": {rule, func(ctx context.Context, age time.Duration) (Verdict, error) {
			if age%(10*time.Second) >= 5*time.Second {
				return hang(ctx)
			}
			return Pass, nil
		}, []string{"0s ready"}},
		// The second failure ends at 58 s. The third is the end of the watch, and not the copy's doing.
		"cut short": {rule, func(ctx context.Context, age time.Duration) (Verdict, error) {
			if age >= 53*time.Second {
				return hang(ctx)
			}
			return Pass, nil
		}, []string{"0s ready"}},
	} {
		if got := watch(t, c.rule, c.exec); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestARoutedPortIsConnectedToOnceAndThenOnlyLookedAt(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for name, c := range map[string]struct {
		open []bool
		want []Verdict
	}{
		"it closes":           {[]bool{true, true, false}, []Verdict{Pass, Pass, Fail}},
		"it is never in view": {[]bool{false, false}, []Verdict{Pass, Unknown}},
	} {
		var got []Verdict
		dials := 0
		w := portWatch{plan: Plan{Rule: Rule{Timeout: time.Minute}, Once: true}, target: Target{
			Addresses: func(int) ([]string, error) { dials++; return []string{listener.Addr().String()}, nil },
			Listens:   func(int) (bool, error) { return c.open[len(got)], nil },
		}}
		for i := range c.open {
			verdict, _ := w.check(t.Context(), i > 0)
			got = append(got, verdict)
		}
		if !slices.Equal(got, c.want) || dials != 1 {
			t.Errorf("%s: got %v after %d connections, want %v after one", name, got, dials, c.want)
		}
	}
}

func TestRequestsAndConnections(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/sick", http.StatusFound)
		case "/sick":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "/huge":
			w.Header().Set("Padding", strings.Repeat("x", 2*maxHeader))
		case "/hung":
			<-r.Context().Done()
		}
	}))
	defer server.Close()
	target := Target{Addresses: func(int) ([]string, error) { return []string{server.Listener.Addr().String()}, nil }}
	expect := func(path string, timeout time.Duration, want Verdict) {
		t.Helper()
		if got, err := check(t.Context(), Plan{Rule: Rule{Timeout: timeout}, Path: path}, target); got != want || (err == nil) != (want == Pass) {
			t.Errorf("%q: got %v, %v; want %v", path, got, err, want)
		}
	}
	for path, want := range map[string]Verdict{"": Pass, "/": Pass, "/moved": Pass, "/sick": Fail, "/huge": Fail} {
		expect(path, time.Minute, want)
	}
	expect("/hung", 10*time.Millisecond, Fail)

	// A connection from an earlier check would still be answered.
	if err := server.Listener.Close(); err != nil {
		t.Fatal(err)
	}
	expect("/", time.Minute, Fail)
	expect("", time.Minute, Fail)
}

// strictListener closes a connection that has no PROXY header, as nginx does.
type strictListener struct{ net.Listener }

func (l strictListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		header := make([]byte, 16)
		if _, err := io.ReadFull(conn, header); err == nil && fmt.Sprintf("%x", header) == "0d0a0d0a000d0a515549540a20000000" {
			return conn, nil
		}
		_ = conn.Close()
	}
}

func TestARequestHasAPROXYHeaderOnlyWhereARouteSendsOne(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Listener = strictListener{server.Listener}
	server.Start()
	defer server.Close()
	target := Target{Addresses: func(int) ([]string, error) { return []string{server.Listener.Addr().String()}, nil }}
	for _, c := range []struct {
		route api.Route
		want  Verdict
	}{
		{api.Route{Port: 80, ProxyProtocol: true}, Pass},
		{api.Route{Port: 80}, Fail},
		{api.Route{Port: 81, ProxyProtocol: true}, Fail},
		{api.Route{Port: 80, ProxyProtocol: true, Protocol: api.ProtocolUDP}, Fail},
		{api.Route{Port: 80, ProxyProtocol: true, Service: "db"}, Fail},
	} {
		policy := &api.Policy{Routes: []api.Route{c.route}, Ready: &api.Probe{HTTP: "/", Port: 80, Timeout: api.Duration(time.Minute)}}
		if got, err := check(t.Context(), Plans(policy, []Service{{Name: "web"}, {Name: "db"}})[0], target); got != c.want {
			t.Errorf("with the route %+v: got %v, %v; want %v", c.route, got, err, c.want)
		}
	}
}
