package server

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/stream"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/view"
	"github.com/incumbent-ha/incumbent/lease"
)

func holding(node lease.NodeID, slot int, features ...string) *cluster.Report {
	placement := &cluster.PlacementReport{State: api.PlacementRunning, Copy: &cluster.CopyReport{Slot: slot, Token: 1, Armed: true, Ready: true}}
	return &cluster.Report{Holder: lease.Holder{Node: node}, Features: features, Policies: map[string]cluster.PolicyReport{"web": {Placement: placement}}}
}

func heldOnN2() *fake {
	f := newFake(1)
	f.reports[2] = holding(2, 0, cluster.FeatureExec)
	return f
}

func TestACommandRunsOnceAndOnlyAfterItsEvent(t *testing.T) {
	f := heldOnN2()
	c := overSocket(t, f)
	for program, want := range map[string]struct {
		calls  string
		status int
		code   api.Code
	}{
		"psql":    {"RecordExec web {n2  psql} root on ctl; Ran 2 web [psql hunter2]", 3, ""},
		"cut":     {"RecordExec web {n2  cut} root on ctl; Ran 2 web [cut hunter2]", 0, api.CodeOutcomeUnknown},
		"unsaved": {"", 0, api.CodeStateDiskFull},
	} {
		var status int
		exec, err := c.OpenExec(t.Context(), "web", api.ExecRequest{Command: []string{program, "hunter2"}})
		if err == nil {
			status, err = exec.Run(t.Context(), stream.Stdio{})
		}
		if calls := f.take(); !strings.HasSuffix(calls, want.calls) ||
			strings.Count(calls, "Ran") != strings.Count(want.calls, "Ran") || status != want.status || api.CodeOf(err) != want.code {
			t.Errorf("%s: %d, %v after %q", program, status, err, calls)
		}
	}
}

// keys is a leader that notes the key of each event.
type keys struct {
	*fake
	seen map[string]bool
}

func (k keys) Node() Node                     { return k }
func (k keys) Controller() Controller         { return k }
func (k keys) Leading(ctx) (api.Admin, error) { return k, nil }

func (k keys) RecordExec(c ctx, _ string, e api.ExecEvent) (api.ExecEvent, error) {
	k.seen[api.CallKeyOf(c)] = true
	return e, nil
}

func TestARepeatedKeyDoesNotSpareACommandItsEvent(t *testing.T) {
	leader := keys{heldOnN2(), map[string]bool{}}
	s := newServer(nil)
	s.backend = leader
	for range 2 {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "http://localhost/v1/policies/web/exec", strings.NewReader(`{"command": ["sh"]}`))
		r.Header = http.Header{"Upgrade": {api.ExecProtocol}, api.KeyHeader: {"the same"}}
		s.handler(trust).ServeHTTP(httptest.NewRecorder(), r)
	}
	if len(leader.seen) != 2 {
		t.Errorf("the leader was given the keys %v", leader.seen)
	}
}

func TestAControllerCarriesOnlySoManyCommands(t *testing.T) {
	c, req := overSocket(t, heldOnN2()), api.ExecRequest{Command: []string{"sh"}}
	var open []*api.Exec
	for range maxExecs {
		open = append(open, must(c.OpenExec(t.Context(), "web", req)))
	}
	if _, err := c.OpenExec(t.Context(), "web", req); api.CodeOf(err) != api.CodeRateLimited {
		t.Errorf("one more got %v", err)
	}
	for _, exec := range open {
		must(exec.Run(t.Context(), stream.Stdio{}))
	}
}

func TestWhereACommandRuns(t *testing.T) {
	project := func(names ...string) api.Policy {
		p := api.Policy{Compose: "compose.yaml", Project: &api.Project{}}
		for _, name := range names {
			p.Project.Services = append(p.Project.Services, api.Service{Name: name})
		}
		return p
	}
	type reports = map[lease.NodeID]*cluster.Report
	image, both := api.Policy{Image: "web"}, reports{2: holding(2, 1, cluster.Features...), 3: holding(3, 0, cluster.Features...)}
	for _, c := range []struct {
		policy        api.Policy
		reports       reports
		node, service string
		want          string
	}{
		{image, both, "", "", "on n3 in ."},
		{image, both, "n2", "", "on n2 in ."},
		{image, both, "ctl", "", "one of: n3, n2"},
		{image, both, "", "db", "leave out --service"},
		{image, reports{}, "", "", "no node in reach runs web"},
		{image, reports{2: holding(2, 0, cluster.FeatureData)}, "", "", "n2 holds web, and its release has no exec"},
		{project("db"), both, "", "", "on n3 in db."},
		{project("app", "db"), both, "", "db", "on n3 in db."},
		{project("app", "db"), both, "", "", "one of: app, db"},
		{project("app", "db"), both, "", "bd", "one of: app, db"},
		{api.Policy{Address: "192.0.2.9/24"}, both, "", "", "only an address"},
		{api.Policy{Unit: "nginx.service"}, both, "", "", "only in containers"},
	} {
		snap := &view.Snapshot{Self: 1, Reports: c.reports}
		snap.Roster, snap.Manifests = newFake(1).Documents()
		c.policy.Name = "web"
		snap.Manifests[0].Policy, snap.Manifests[0].Lease.Slots = c.policy, 2
		holder, service, err := execTarget(snap, "web", api.ExecRequest{Node: c.node, Service: c.service})
		got := "on " + holder.Name + " in " + service + "."
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
