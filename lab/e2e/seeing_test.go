package e2e

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// reads runs a command through a pipe, and checks that it is plain text of 80 columns with the phrases in it.
func (c *cluster) reads(host, command string, status int, phrases ...string) {
	c.t.Helper()
	out, got := c.try(host, "", append([]string{"incumbent"}, strings.Fields(command)...)...)
	c.t.Logf("$ incumbent %s\n%s", command, out)
	for line := range strings.SplitSeq(out, "\n") {
		if utf8.RuneCountInString(line) > 80 || strings.Contains(line, "\x1b") {
			c.t.Errorf("%s printed %q", command, line)
		}
	}
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(out), " "), phrase) || got != status {
			c.t.Errorf("%s exited %d, want %d and %q", command, got, status, phrase)
		}
	}
}

// awaitScrape waits until a host's metrics, fetched as Prometheus would, have the status and match.
func (c *cluster) awaitScrape(host string, credentials api.Credentials, status int, patterns ...string) {
	c.t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(credentials.Certificate))
	scraper := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		DialContext: c.host("client").Dial, TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
	}}
	request, err := http.NewRequest(http.MethodGet, fmt.Sprintf("https://%s:7443/metrics", c.host(host).Addr()), nil)
	c.must(err)
	request.Header.Set("Authorization", "Bearer "+credentials.Token)
	labtest.Await(c.t, "the metrics of "+host, func() error {
		response, err := scraper.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		for _, pattern := range patterns {
			if response.StatusCode != status || !regexp.MustCompile(pattern).Match(text) {
				return fmt.Errorf("no %s in the answer %d: %s", pattern, response.StatusCode, text)
			}
		}
		return err
	})
}

// follow runs a command that does not end, and returns a function that waits for a line of its output.
func (c *cluster) follow(host string, argv ...string) func(pattern string) string {
	cmd := c.host(host).Command(c.ctx(), argv...)
	out, err := cmd.StdoutPipe()
	c.must(err)
	c.must(cmd.Start())
	c.t.Cleanup(func() { _, _ = cmd.Cancel(), cmd.Wait() })
	lines := bufio.NewScanner(out)
	return func(pattern string) string {
		c.t.Helper()
		for lines.Scan() {
			if regexp.MustCompile(pattern).MatchString(lines.Text()) {
				return lines.Text()
			}
		}
		c.t.Fatalf("%v never printed %s", argv, pattern)
		return ""
	}
}

func TestAnOperatorCanSeeATakeoverWithTheControllerDown(t *testing.T) {
	hosts := standard()
	for i := range hosts {
		hosts[i].Config = "api: {listen: 7443}\n"
	}
	c := start(t, hosts...)
	first := c.serve("candidates: [n1, n2, n3]", "routes: [{listen: 80, port: 8080}]")
	var kept, revoked api.Credentials
	c.must(json.Unmarshal([]byte(c.incumbent("api-token", "create", "kept")), &kept))
	c.must(json.Unmarshal([]byte(c.incumbent("api-token", "create", "revoked")), &revoked))
	c.awaitScrape("n1", kept, http.StatusOK, `lease_headroom_seconds{policy="web"} [12]\.`, `peer_round_trip_seconds{peer="n2"} \d`,
		`scheduling_lag_seconds \d`, `voter_margin{policy="web"} 1`, `gate_dropped_packets_total{direction="out",policy="web"} \d`)
	c.awaitScrape("n2", revoked, http.StatusOK, `copy_held{policy="web"} 0`)
	c.incumbent("api-token", "rm", "revoked")
	c.awaitScrape("n2", revoked, http.StatusUnauthorized, "valid token")
	c.reads("n3", "doctor", 0, "ok nodes answer", "ok watchdog", "ok network paths")
	c.reads("n3", "why web", 0, "n1 n2 takes over in 3s, from its standby", "edge the copy runs on, but a route has no other ingress")

	c.must(c.host("ctl").Kill())
	c.must(c.host("n2").RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGTERM))
	shown := c.follow("n3", "incumbent", "status", "--watch")
	shown(`^web +yes, on n1 +not if edge dies `)
	c.must(c.host("n1").Kill())
	c.AwaitTakeover(first)
	shown(`^web +yes, on n2 +not if edge, n2 or n3 dies `)
	c.awaitScrape("n2", kept, http.StatusOK, `takeovers_total{kind="failover",policy="web"} 1`, `voter_margin{policy="web"} 0`)
	c.reads("n3", "status", 0, "one more loss ends failover")
	c.reads("n3", "status web --wide", 0, "Excluded n1 (offline)")
	c.reads("n3", "nodes", 0, "ctl offline")
	c.reads("n3", "why web", 0, "n2 took slot 0 over from n1", "no renewal for 3s", "n3 the majority is lost")
	c.reads("n3", "doctor", 1, "FAIL nodes answer", "n1 does not answer n3", "UDP")

	address, token, _ := strings.Cut(c.follow("n3", "incumbent", "page")(`^http://127\.0\.0\.1:`), "#token=")
	if out := c.run("n3", "curl", "-sS", address, address+"v1/nodes"); !strings.Contains(out, "<title>Incumbent") || !strings.Contains(out, "unauthorized") {
		t.Errorf("without its API token, `incumbent page` gave %s", out)
	}
	if out := c.run("n3", "curl", "-sS", "-H", "Authorization: Bearer "+token, address+"v1/overview"); !strings.Contains(out, `"holderNodeId":"n2"`) {
		t.Errorf("with its API token, `incumbent page` gave %s", out)
	}
}
