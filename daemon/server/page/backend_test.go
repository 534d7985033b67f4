package page_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/server"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	n1 lease.NodeID = iota + 1
	n2
	n3
	ctl
)

// script is a cluster as its controller's daemon knows it. The real server and view make the page's answers from it.
type script struct {
	mu sync.Mutex
	facts
	certificate *tls.Certificate
}

// facts are what a test bends.
type facts struct {
	roster    cluster.Roster
	manifests []*cluster.Manifest
	reports   map[lease.NodeID]*cluster.Report
	tokens    map[string]api.Scope
	// leaderless has the controller out of reach. Refusal is its answer to every change, which first waits for gate.
	leaderless bool
	refusal    error
	gate       chan struct{}
	// changes are those that it was asked for. Operation is that of each.
	changes   []string
	operation api.Operation
	output    string
}

var names = []string{
	"api", "auth", "backup", "billing", "cache", "chat", "cron", "db", "dns", "docs", "files", "git", "grafana",
	"ldap", "mail", "metrics", "proxy", "queue", "registry", "reports", "search", "shop", "vpn", "web", "wiki",
}

// healthy has 25 policies, which n1, n2 and n3 hold in turn.
func healthy() facts {
	runners := []lease.NodeID{n1, n2, n3}
	f := facts{
		reports: map[lease.NodeID]*cluster.Report{}, tokens: map[string]api.Scope{"root": api.ScopeAdmin, "reader": api.ScopeReadOnly},
		operation: api.Operation{ID: 1, State: api.OperationDone},
	}
	for i, name := range []string{"n1", "n2", "n3", "ctl"} {
		id, roles := lease.NodeID(i+1), []api.Role{api.RoleRunner}
		if id == ctl {
			roles = []api.Role{api.RoleController, api.RoleRelay}
		}
		f.roster.Members = append(f.roster.Members, cluster.Member{Name: name, ID: id, Roles: roles, MeshPort: 7440, Addresses: []string{fmt.Sprint("192.0.2.", id)}})
		r := &cluster.Report{Leases: true, Fences: api.Fences{Watchdog: true, Gate: true}, Policies: map[string]cluster.PolicyReport{}}
		for peer := n1; peer <= ctl; peer++ {
			if peer != id {
				r.Peers = append(r.Peers, cluster.PeerReport{Node: peer, Heard: true, HearsUs: true, DirectIn: true, DirectOut: true})
			}
		}
		f.reports[id] = r
	}
	for i, name := range names {
		f.manifests = append(f.manifests, &cluster.Manifest{
			Revision: 7, Workload: "v1", Standbys: runners, Policy: api.Policy{Name: name, Image: name + ":1"}.WithDefaults(),
			Lease: lease.Config{
				Policy: name, Mode: lease.ModeLease, Slots: 1, Candidates: runners, Voters: runners,
				Timing: lease.Timing{Renew: 200 * time.Millisecond, Term: 2500 * time.Millisecond, Margin: 200 * time.Millisecond},
			},
		})
		for _, id := range runners {
			f.reports[id].Policies[name] = cluster.PolicyReport{Revision: 7, Placement: &cluster.PlacementReport{State: api.PlacementStandby, Workload: "v1"}}
		}
		f.start(name, runners[i%3], 100, time.Hour)
	}
	return f
}

func (f *facts) manifest(policy string) *cluster.Manifest {
	return f.manifests[slices.Index(names, policy)]
}

func (f *facts) on(id lease.NodeID, policy string) *cluster.PlacementReport {
	return f.reports[id].Policies[policy].Placement
}

func (f *facts) start(policy string, id lease.NodeID, token lease.Ballot, ago time.Duration) {
	p := f.on(id, policy)
	p.State, p.Copy = api.PlacementRunning, &cluster.CopyReport{Token: token, Armed: true, Headroom: 2400 * time.Millisecond, Ready: true, Age: ago}
	f.reports[id].History = append(f.reports[id].History, cluster.Change{Slot: lease.Slot{Policy: policy}, Token: token, At: time.Now().Add(-ago)})
}

func (f *facts) end(policy string, id lease.NodeID, why api.Code) {
	if p := f.on(id, policy); p.Copy != nil {
		f.reports[id].History = append(f.reports[id].History, cluster.Change{Slot: lease.Slot{Policy: policy}, Token: p.Copy.Token, At: time.Now().Add(time.Duration(id) * time.Millisecond), Ended: why})
		p.State, p.Copy = api.PlacementStandby, nil
	}
}

// crash has a policy fail on every candidate, and last on n3.
func (f *facts) crash(policy string) {
	for id := n1; id <= n3; id++ {
		f.end(policy, id, api.CodeCrashed)
	}
	for id := n1; id <= n3; id++ {
		f.start(policy, id, 100+lease.Ballot(id), 0)
		f.end(policy, id, api.CodeCrashed)
		p := f.on(id, policy)
		p.Failures, p.BackOff, p.Exit = 4, 34*time.Second+time.Duration(id)*time.Second, &api.Exit{Service: policy, Status: 3}
		p.Fault = &api.Reason{Code: api.CodeCrashed, Message: "exit status 3"}
	}
}

func (s *script) edit(change func(*facts)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.facts)
}

// read returns a deep copy, since the server keeps what it is given.
func read[T any](s *script, get func() T) (copied T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	text, err := json.Marshal(get())
	if err := errors.Join(err, json.Unmarshal(text, &copied)); err != nil {
		panic(err)
	}
	return copied
}

// Each of the server's interfaces is nil but for what the page calls.
type (
	backend struct {
		server.Backend
		*script
	}
	daemon struct {
		server.Node
		*script
	}
	controller struct {
		server.Controller
		*script
	}
	admin struct {
		api.Admin
		*script
	}
)

func (b backend) Node() server.Node                        { return daemon{script: b.script} }
func (daemon) ID() lease.NodeID                            { return ctl }
func (daemon) Leader() lease.NodeID                        { return ctl }
func (d daemon) Controller() server.Controller             { return controller{script: d.script} }
func (d daemon) APICertificate() (*tls.Certificate, error) { return d.certificate, nil }

func (d daemon) Documents() (*cluster.Roster, []*cluster.Manifest) {
	return read(d.script, func() *cluster.Roster { return &d.roster }), read(d.script, func() []*cluster.Manifest { return d.manifests })
}

func (d daemon) Report(_ context.Context, from lease.NodeID) (*cluster.Report, error) {
	if r := read(d.script, func() *cluster.Report { return d.reports[from] }); r != nil {
		r.Wall = time.Now()
		return r, nil
	}
	return nil, errors.New("no answer")
}

func (d daemon) Uplink() (http.RoundTripper, error) {
	if read(d.script, func() bool { return d.leaderless }) {
		return nil, errors.New("no leader")
	}
	return nil, nil
}

// Output has only that of a copy that failed.
func (d daemon) Output(_ context.Context, _ lease.NodeID, _ string, q output.Query) (output.Page, error) {
	if !q.Previous {
		return output.Page{}, nil
	}
	return output.Page{Failure: &api.Failure{}, Lines: []output.Line{{Text: []byte(read(d.script, func() string { return d.output }))}}}, nil
}

func (c controller) Leading(context.Context) (api.Admin, error) { return admin{script: c.script}, nil }

func (c controller) Authenticate(token string) (api.Scope, error) {
	if scope := read(c.script, func() api.Scope { return c.tokens[token] }); scope != "" {
		return scope, nil
	}
	return "", errors.New("no such token")
}

func (admin) Operations(context.Context, api.OperationQuery) ([]api.Operation, error) {
	return nil, nil
}

func (a admin) Operation(context.Context, uint64) (api.Operation, error) {
	return read(a.script, func() api.Operation { return a.operation }), nil
}

// change records a call, and begins its operation.
func (a admin) change(ctx context.Context, call string, request any) (_ []api.Operation, refusal error) {
	var gate chan struct{}
	text, _ := json.Marshal(request)
	a.edit(func(f *facts) { f.changes, gate, refusal = append(f.changes, call+" "+string(text)), f.gate, f.refusal })
	if gate != nil {
		select {
		case <-gate:
		case <-ctx.Done():
		}
	}
	return []api.Operation{{ID: 1}}, refusal
}

func (a admin) Move(ctx context.Context, r api.MoveRequest) ([]api.Operation, error) {
	return a.change(ctx, "move", r)
}

func (a admin) Drain(ctx context.Context, node string) ([]api.Operation, error) {
	return a.change(ctx, "drain", node)
}

func (a admin) Amend(ctx context.Context, policy string, r api.Amendment) (api.ApplyResult, error) {
	_, err := a.change(ctx, "amend "+policy, r)
	return api.ApplyResult{Operation: 1, Revision: 8}, err
}
