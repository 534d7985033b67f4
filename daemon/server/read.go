package server

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/server/metrics"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/view"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	reportTimeout = 2 * time.Second
	// unheardTimeout is for a peer whose frames are not arriving. Status is
	// wanted most when a host is dead, and should not wait long for it.
	unheardTimeout = 200 * time.Millisecond
	logsTimeout    = 15 * time.Second
	defaultLines   = 100
)

// snapshot asks every member for its report at once, and goes on without those that do not answer.
func (s *Server) snapshot(ctx context.Context) (*view.Snapshot, Node, error) {
	n, err := s.node()
	if err != nil {
		return nil, nil, err
	}
	own, err := fetchReport(ctx, n, n.ID(), reportTimeout)
	if err != nil {
		return nil, nil, api.Errorf(api.CodeInternal, "this daemon cannot report on itself: %v", err).
			WithRemedy("ask another node, and see `journalctl -u incumbentd` here")
	}
	snap := &view.Snapshot{Self: n.ID(), Now: time.Now(), Reports: map[lease.NodeID]*cluster.Report{n.ID(): own}}
	snap.Roster, snap.Manifests = n.Documents()
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, m := range snap.Roster.Members {
		if m.ID == n.ID() {
			continue
		}
		timeout := reportTimeout
		if slices.ContainsFunc(own.Peers, func(p cluster.PeerReport) bool { return p.Node == m.ID && !p.Heard }) {
			timeout = unheardTimeout
		}
		wg.Go(func() {
			if r, err := fetchReport(ctx, n, m.ID, timeout); err == nil {
				mu.Lock()
				defer mu.Unlock()
				snap.Reports[m.ID] = r
			}
		})
	}
	wg.Wait()
	return snap, n, nil
}

func fetchReport(ctx context.Context, n Node, from lease.NodeID, timeout time.Duration) (*cluster.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return n.Report(ctx, from)
}

// viewing answers from a fresh snapshot.
func (s *Server) viewing(answer func(*view.Snapshot, *http.Request) (any, error)) handler {
	return func(r *http.Request) (any, error) {
		snap, _, err := s.snapshot(r.Context())
		if err != nil {
			return nil, err
		}
		return answer(snap, r)
	}
}

func policies(snap *view.Snapshot, r *http.Request) (any, error) {
	all := snap.Policies()
	for i := range all {
		all[i] = asAsked(snap, r, all[i])
	}
	return all, nil
}

func policy(snap *view.Snapshot, r *http.Request) (any, error) {
	st, err := snap.Policy(r.PathValue("name"))
	if err != nil {
		return nil, err
	}
	return asAsked(snap, r, st), nil
}

func asAsked(snap *view.Snapshot, r *http.Request, st api.PolicyStatus) api.PolicyStatus {
	if r.URL.Query().Get("answers") == "true" {
		return snap.Answered(st)
	}
	return st
}

func nodes(snap *view.Snapshot, _ *http.Request) (any, error)       { return snap.Nodes(), nil }
func controllers(snap *view.Snapshot, _ *http.Request) (any, error) { return snap.Controllers(), nil }

func drainEffects(snap *view.Snapshot, r *http.Request) (any, error) {
	return snap.Drain(r.PathValue("name"))
}

func (s *Server) host(r *http.Request) (any, error) { return s.backend.Examine(r.Context()) }

func (s *Server) hostChecks(r *http.Request) (any, error) { return s.backend.CheckHosts(r.Context()) }

func (s *Server) mirrorChecks(r *http.Request) (any, error) {
	return s.backend.CheckMirrors(r.Context())
}

func (s *Server) info(*http.Request) (any, error) { return s.describe(), nil }

func (s *Server) describe() api.Info {
	info, n := api.Info{Version: api.Version}, s.backend.Node()
	if n == nil {
		return info
	}
	roster, _ := n.Documents()
	self, _ := roster.ByID(n.ID())
	info.Node, info.Controller = self.Name, controllerOf(roster, n.Leader())
	if tcp := s.tcp.Load(); tcp != nil {
		info.URL = map[bool]string{true: "https://", false: "http://"}[tcp.tls] + hostPort(self, api.Listen(tcp.address.String()))
	}
	for _, m := range roster.ControllerNodes() {
		// Only a loopback address may do without TLS.
		if addr, port := m.APIListen.AddrPort(); m.ID != self.ID && port != 0 && !addr.IsLoopback() {
			info.Servers = append(info.Servers, "https://"+hostPort(m, m.APIListen))
		}
	}
	return info
}

// hostPort is where others reach a member's listener.
func hostPort(m cluster.Member, listen api.Listen) string {
	addr, port := listen.AddrPort()
	host := addr.String()
	if !addr.IsValid() || addr.IsUnspecified() {
		host = cmp.Or(append(slices.Clone(m.Addresses), m.Name)...)
	}
	return net.JoinHostPort(host, strconv.Itoa(port))
}

// controllerOf names the leader or, while there is none, the first controller.
func controllerOf(roster *cluster.Roster, leader lease.NodeID) string {
	m, _ := roster.ByID(leader)
	return cmp.Or(append([]string{m.Name}, cluster.Names(roster.ControllerNodes())...)...)
}

// openAPI is made by a test from the routes, their types and docs/reference/api.md.
//
//go:generate go test -run TestOpenAPIIsCurrent -update
//go:embed openapi.json
var openAPI []byte

func description(*http.Request) (any, error) { return json.RawMessage(openAPI), nil }

func (s *Server) metrics(r *http.Request) (any, error) {
	n, err := s.node()
	if err != nil {
		return nil, err
	}
	sample := &metrics.Sample{Counts: n.Counts()}
	if sample.Report, err = fetchReport(r.Context(), n, n.ID(), reportTimeout); err != nil {
		return nil, err
	}
	sample.Roster, sample.Manifests = n.Documents()
	registry := prometheus.NewRegistry()
	registry.MustRegister(sample, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
		// A compressor would hold more memory than the answer is worth.
		DisableCompression: true,
	}), nil
}
