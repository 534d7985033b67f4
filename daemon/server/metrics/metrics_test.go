package metrics

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// scrape is of n1, which took web over from n2. n2 is silent, and n1 does not reach n3 directly.
// It is filling n3 with web's mirror.
func scrape(t *testing.T) string {
	t.Helper()
	var tally Tally
	web := lease.Slot{Policy: "web"}
	tally.Add(1, cluster.Change{Slot: web})
	tally.Add(1, cluster.Change{Slot: web, Ended: api.CodeHandoff})
	tally.Add(1, cluster.Change{Slot: web, Previous: lease.Holding{Holder: lease.Holder{Node: 2}}})
	tally.Add(1, cluster.Change{Slot: web, Planned: true}) // Its running copy gets a new token, which is no takeover.
	all, counts := []lease.NodeID{1, 2, 3}, tally.Counts()
	counts.GateDrops["web"] = Drops{Out: 7}
	unfit := api.Reason{Code: api.CodePortInUse}
	registry := prometheus.NewRegistry()
	registry.MustRegister(&Sample{
		Counts: counts,
		Roster: &cluster.Roster{Members: []cluster.Member{{ID: 1, Name: "n1", Roles: []api.Role{api.RoleController, api.RoleRunner}}, {ID: 2, Name: "n2"}, {ID: 3, Name: "n3"}}},
		Manifests: []*cluster.Manifest{{Policy: api.Policy{Name: "gone"}, Deleted: true}, {
			Policy: api.Policy{Name: "web", Routes: []api.Route{{Listen: "80", Protocol: "tcp"}}, Volume: &api.Volume{Driver: api.DriverMirror}}, Data: cluster.Data{Mirror: &cluster.Mirror{ID: 2}},
			Lease: lease.Config{
				Policy: "web", Mode: lease.ModeLease, Slots: 1, Candidates: all, Voters: all, Timing: lease.Timing{Term: 2500 * time.Millisecond},
			},
		}},
		Report: &cluster.Report{
			Holder: lease.Holder{Node: 1}, Leases: true, Lag: 3 * time.Millisecond, Problems: []api.Reason{unfit, unfit},
			Seat:    &cluster.SeatReport{Leads: true, Readable: true, Voters: all[:1]},
			Dropped: map[string]uint64{"stranger": 2}, Traffic: map[string]uint64{"gate_drops": 4, "flows": 1, "relay_carried": 9},
			Peers: []cluster.PeerReport{{Node: 2}, {Node: 3, Heard: true, HearsUs: true, DirectIn: true, RoundTrip: time.Millisecond}},
			Policies: map[string]cluster.PolicyReport{"web": {Placement: &cluster.PlacementReport{
				Copy: &cluster.CopyReport{Armed: true, Ready: true, Headroom: 2400 * time.Millisecond},
			}, Mirror: &cluster.MirrorReport{
				State: cluster.ReplicaUpToDate, Primary: true, Promotable: true, Problem: &api.Reason{Code: api.CodeMirrorUnfit},
				Peer: 3, Connected: true, PeerState: cluster.ReplicaInconsistent, Unsynced: 1, ToSync: 4,
			}}},
		},
	})
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(&text, family); err != nil {
			t.Fatal(err)
		}
	}
	return text.String()
}

func TestAScrapeHasTheNodesFigures(t *testing.T) {
	text := scrape(t)
	for _, line := range []string{
		`lease_headroom_seconds{policy="web"} 2.4`, `scheduling_lag_seconds 0.003`, `voter_margin{policy="web"} 0`,
		`peer_round_trip_seconds{peer="n3"} 0.001`, `peer_heard{peer="n2"} 0`, `peer_direct{direction="out",peer="n3"} 0`,
		`takeovers_total{kind="failover",policy="web"} 1`, `takeovers_total{kind="handoff",policy="web"} 0`,
		`stops_total{policy="web",reason="handoff"} 1`, `stops_total{policy="web",reason="lease_expired"} 0`,
		`gate_dropped_packets_total{direction="out",policy="web"} 7`, `link_gate_dropped_packets_total 4`, `problem{code="port_in_use"} 1`,
		`data_state{policy="web",state="syncing"} 1`, `data_state{policy="web",state="protected"} 0`,
		`data_in_sync{policy="web"} 1`, `data_sync_percent{policy="web"} 75`, `problem{code="mirror_unfit"} 1`,
		`controller_leader 1`, `controller_nodes 1`, `controller_spare 0`,
		`standby_ready{policy="web"} 0`, `policy_cold_standbys{policy="web"} 0`, `route_served{policy="web",route="80/tcp"} 0`,
	} {
		if !strings.Contains(text, "\nincumbent_"+line+"\n") {
			t.Errorf("there is no %s", line)
		}
	}
	if t.Failed() || strings.Contains(text, `"gone"`) {
		t.Fatalf("the scrape is:\n%s", text)
	}
}

func TestTheManualAndTheAlertsNameRealMetrics(t *testing.T) {
	names := func(text, pattern string) map[string]bool {
		found := map[string]bool{}
		for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found[m[1]] = true
		}
		return found
	}
	read := func(path string) map[string]bool {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return names(string(text), `\b(incumbent_\w+)`)
	}
	served, manual := names(scrape(t), `# TYPE (\w+)`), read("../../../docs/reference/metrics.md")
	for name := range served {
		if !manual[name] {
			t.Errorf("docs/reference/metrics.md lacks %s", name)
		}
	}
	for _, used := range []map[string]bool{manual, read("../../../docs/alerts.yaml")} {
		for name := range used {
			if !served[name] {
				t.Errorf("no node serves %s", name)
			}
		}
	}
}

func TestPromtoolAcceptsTheMetricsAndTheAlerts(t *testing.T) {
	for _, args := range []string{"check metrics", "check rules ../../../docs/alerts.yaml", "test rules testdata/alerts_test.yaml"} {
		cmd := exec.Command("promtool", strings.Fields(args)...)
		cmd.Stdin = strings.NewReader(scrape(t))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v (`make setup` installs it)\n%s", args, err, out)
		}
	}
}
