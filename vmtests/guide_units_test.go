//go:build vm

package vmtests

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/vmtests/guide"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

// patiently gives a page's policy a term that suits emulated hosts.
var patiently = []string{"candidates:", patientTiming + "\ncandidates:"}

// inbox keeps what is posted to the client, by path.
type inbox struct {
	mu    sync.Mutex
	posts map[string][]string
}

func (i *inbox) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // A post that is cut short matches nothing.
	i.mu.Lock()
	defer i.mu.Unlock()
	i.posts[r.URL.Path] = append(i.posts[r.URL.Path], string(body))
}

func (i *inbox) at(path string) []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.posts[path])
}

// hostGuides follows the guides that need systemd and no container.
type hostGuides struct {
	reader
	m     *mirrorLab
	inbox *inbox
}

func TestGuidesToAnAddressAJobAndAlerts(t *testing.T) {
	m, r := startThreeMachines(t, ledgerSetup(t), "")
	m.findJournals()
	h := hostGuides{r, m, &inbox{posts: map[string][]string{}}}
	m.must(m.host("client").Serve(t.Context(), 80, h.inbox))
	m.step("an address", h.address)
	m.step("a scheduled job", h.job)
	m.step("alerts", h.alerts)
	m.step("the job has outlived its host", func() { h.jobRanOn("n1", "n2", "n1") })
}

func (h hostGuides) address() {
	h.m.each(three[:2], func(node string) {
		h.m.run(node, "echo "+node+" >/var/www/html/index.html; systemctl start nginx")
	})
	answers := func(node string) {
		h.m.awaitText("http://10.77.0.210/", node)
		h.m.awaitText("http://[fd77::210]/", node)
	}
	g := h.open("address.md", patiently...)
	g.Follow("Apply")
	answers("n1")
	g.Next("Rehearse")
	answers("n2")
	g.Next("Rehearse")
	g.Next("Rehearse")
	h.waitsFor("n1 to pass its check", "n3", "front", couldFailOver)
	g.Follow("Rehearse")
	answers("n1")
}

func (h hostGuides) job() {
	g := h.open("scheduled-job.md", append(patiently,
		"minutely", "*:*:0/10",
		"echo report made on %H", "echo report made on %H; curl -fsS -d %H http://client/job")...)
	g.Follow("Install the job")
	g.Next("Apply")
	h.jobRanOn("n1")
	g.Follow("Apply")
	g.Next("Move it")
	h.jobRanOn("n1", "n2")
	g.Follow("Move it")
}

// jobRanOn waits for two runs on the last of the nodes. If two hosts had the timer at once, their runs would alternate.
func (h hostGuides) jobRanOn(nodes ...string) {
	h.t.Helper()
	last := nodes[len(nodes)-1]
	h.await("two runs on "+last, func() error {
		runs := h.inbox.at("/job")
		if len(runs) < 2 || !slices.Equal(runs[len(runs)-2:], []string{last, last}) {
			return fmt.Errorf("the job has run on %v", runs)
		}
		return nil
	})
	if runs := h.inbox.at("/job"); !slices.Equal(slices.Compact(slices.Clone(runs)), nodes) {
		h.t.Fatalf("the job has run on %v, want %v in turn", runs, nodes)
	}
}

func (h hostGuides) alerts() {
	monitor := h.host("client")
	h.places["monitor"] = []guide.Shell{h.labShell("client")}
	g := h.open("alerts.md", "https://chat.example.com", "http://client", "15s", "5s")
	g.Follow("The webhook")
	h.awaitPost("webhook_test", "Incumbent")

	g.Next("Prometheus")
	g.Next("Prometheus")
	rules, err := os.ReadFile("../docs/alerts.yaml")
	h.must(err)
	h.must(os.WriteFile(monitor.Path("/srv/alerts.yaml"), rules, 0o644))
	h.must(os.WriteFile(monitor.Path("/srv/credentials.json"), []byte(h.run("n1", "cat credentials.json")), 0o600))
	g.Follow("Prometheus")
	prometheus := monitor.Command(h.t.Context(), "prometheus", "--config.file=/srv/prometheus.yml", "--storage.tsdb.path=/srv/metrics")
	h.must(prometheus.Start())
	h.t.Cleanup(func() { _ = prometheus.Wait() }) // The end of the test's context kills it.
	h.awaitSeries("count(incumbent_node_info) == 3")

	g.Next("Rehearse")
	h.m.cut("n2")
	h.awaitPost("lease_failover", "Incumbent: report: n1 took over from n2")
	h.awaitPost("node_offline", "n2")
	h.awaitSeries(`ALERTS{alertname="IncumbentNodeDown", instance="n2:7443"}`)
	g.Follow("Rehearse")
}

func (h hostGuides) awaitPost(kind, words string) {
	h.t.Helper()
	h.await("a post of "+kind, func() error {
		posts := h.inbox.at("/hooks/ops")
		for _, body := range posts {
			var post struct{ Type, Text string }
			if json.Unmarshal([]byte(body), &post) == nil && post.Type == kind && strings.Contains(post.Text, words) {
				return nil
			}
		}
		return fmt.Errorf("the posts are %v", posts)
	})
}

func (h hostGuides) awaitSeries(query string) {
	h.t.Helper()
	h.await("Prometheus to have "+query, func() error {
		time.Sleep(time.Second) // Each question takes a processor from the guests.
		out, err := h.labShell("client")("promtool query instant http://localhost:9090 " + vm.Quote(query))
		if err != nil || !strings.Contains(out, "=>") {
			return fmt.Errorf("%v: it has %q", err, out)
		}
		return nil
	})
}

func couldFailOver(s api.PolicyStatus) bool {
	return s.Failover.State == api.FailoverReady && s.Settled
}
