package e2e

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/gate"
)

// wrkLoad is one kind of load from wrk.
type wrkLoad struct {
	name, path string
	flags      []string
	// bulk counts megabytes a second, and not requests.
	bulk bool
}

func (l wrkLoad) unit() string {
	if l.bulk {
		return "MB/s"
	}
	return "req/s"
}

var (
	keepAliveLoad     = wrkLoad{name: "keep-alive", path: "/", flags: []string{"-c", "32"}}
	newConnectionLoad = wrkLoad{name: "new-connection", path: "/", flags: []string{"-c", "32", "-H", "Connection: close"}}
	bulkLoad          = wrkLoad{name: "bulk", path: "/bulk/16777216", flags: []string{"-c", "4"}, bulk: true}
)

// BenchmarkIngress compares the ingress with HAProxy in front of one copy. HAProxy
// takes TCP on edge, and TLS 1.3 from there to a second HAProxy on the holder. Its
// handshakes are the lighter: it resumes sessions, and the client shows no key.
func BenchmarkIngress(b *testing.B) {
	c := start(b)
	holder := c.serve("routes: [{listen: 80, port: 8080}]")
	c.writeCertificate("haproxy.pem")
	const tls = "ssl ssl-min-ver TLSv1.3 ciphersuites TLS_AES_128_GCM_SHA256"
	c.haproxy(holder.Node, ":8443 "+tls+" crt /lab/haproxy.pem curves X25519", "127.0.0.1:8080")
	c.haproxy("edge", ":81", fmt.Sprintf("%s:8443 %s ca-file /lab/haproxy.pem verify required", c.host(holder.Node).Addr(), tls))
	for _, load := range []wrkLoad{keepAliveLoad, bulkLoad, newConnectionLoad} {
		b.Run(load.name, func(b *testing.B) { c.compare(b, load, 5, side{"ingress", "edge:80"}, side{"haproxy", "edge:81"}) })
	}
	c.Keeps(holder, 0)
}

// BenchmarkGateThroughput compares two processes of the workload on one host. They
// differ only in that one is in the gated cgroup of a policy that the host holds.
func BenchmarkGateThroughput(b *testing.B) {
	c := start(b)
	holder := c.serve()
	gated := "/sys/fs/cgroup" + gate.Parent("web") + "/bench"
	c.background(holder.Node, "sh", "-ec", `mkdir "$0"; echo 0 >"$0/cgroup.procs"; exec workload --dir /none --tick 1s --port 9000`, gated)
	c.background(holder.Node, "workload", "--dir", "/none", "--tick", "1s", "--port", "9002")
	for _, load := range []wrkLoad{keepAliveLoad, bulkLoad} {
		b.Run(load.name, func(b *testing.B) {
			c.comparePairs(b, load, side{"gated", holder.Node + ":9000"}, side{"ungated", holder.Node + ":9002"})
		})
	}
	c.Keeps(holder, 0)
}

// side is one of two ways to the workload.
type side struct{ name, address string }

// compare loads two sides by turns, for a second each. It reports each one's median,
// its noise as half of its range, and the ratio of the medians.
func (c *cluster) compare(b *testing.B, load wrkLoad, turns int, sides ...side) {
	var rates [2][]float64
	for _, s := range sides {
		c.who("http://" + s.address + "/")
	}
	for turn := range 2 * turns {
		i := (turn + 1) / 2 % 2 // A B B A, so that drift favours neither.
		rates[i] = append(rates[i], c.wrk(b, load, sides[i].address))
	}
	for i, r := range rates {
		b.ReportMetric(median(r), sides[i].name+"-"+load.unit())
		b.ReportMetric(50*(slices.Max(r)-slices.Min(r))/median(r), sides[i].name+"-noise-%")
	}
	b.ReportMetric(median(rates[0])/median(rates[1]), "ratio")
	b.ReportMetric(0, "ns/op")
}

// comparePairs shows a difference that is smaller than the machine's drift. It loads two
// sides in pairs of short runs, and reports the median of the pairs' ratios with its 95%
// confidence interval.
func (c *cluster) comparePairs(b *testing.B, load wrkLoad, sides ...side) {
	// By the binomial distribution, the interval leaves out 10 of 32 at each end.
	const pairs, outside = 32, 10
	for _, s := range sides {
		c.who("http://" + s.address + "/")
	}
	var rates [2][]float64
	var ratios []float64
	for pair := range pairs {
		for _, i := range []int{pair % 2, 1 - pair%2} {
			// wrk takes no duration under a second, and looks for an interrupt every 0.1 s.
			rates[i] = append(rates[i], c.wrk(b, load, sides[i].address, "timeout", "--preserve-status", "--signal=INT", "0.18"))
		}
		ratios = append(ratios, rates[0][pair]/rates[1][pair])
	}
	for i, r := range rates {
		b.ReportMetric(median(r), sides[i].name+"-"+load.unit())
	}
	slices.Sort(ratios)
	b.ReportMetric(median(ratios), "ratio")
	b.ReportMetric(ratios[outside], "ratio-low")
	b.ReportMetric(ratios[pairs-1-outside], "ratio-high")
	b.ReportMetric(0, "ns/op")
}

// wrkSummary makes wrk print its totals unrounded.
const wrkSummary = `done = function(s)
  local e = s.errors
  print(string.format("totals %d %d %d %d", s.duration, s.requests, s.bytes, e.connect + e.read + e.write + e.status + e.timeout))
end`

// wrk returns the rate of one run from the client host, in which nothing may fail.
func (c *cluster) wrk(b *testing.B, load wrkLoad, address string, wrapper ...string) float64 {
	c.must(os.WriteFile(filepath.Join(c.Dir(), "summary.lua"), []byte(wrkSummary), 0o644))
	argv := slices.Concat(wrapper, []string{"wrk", "-t", "1", "-d", "1s", "-s", "/lab/summary.lua"}, load.flags, []string{"http://" + address + load.path})
	out, err := c.host("client").Run(b.Context(), argv...)
	var microseconds, requests, bytes, failures float64
	if _, totals, _ := strings.Cut(out, "totals "); err == nil {
		_, err = fmt.Sscan(totals, &microseconds, &requests, &bytes, &failures)
	}
	if err != nil || failures > 0 || requests == 0 {
		b.Fatalf("wrk: %v\n%s", err, out)
	}
	if load.bulk {
		return bytes / microseconds
	}
	return 1e6 * requests / microseconds
}

// haproxy starts a TCP proxy with the daemon's priority, and a thread for each core as by default.
func (c *cluster) haproxy(host, bind, server string) {
	config := fmt.Sprintf(`global
  maxconn 4096
listen proxy
  mode tcp
  timeout connect 5s
  timeout client 1m
  timeout server 1m
  bind %s
  server next %s
`, bind, server)
	c.must(os.WriteFile(filepath.Join(c.Dir(), host+".haproxy"), []byte(config), 0o644))
	c.run(host, "haproxy", "-c", "-f", "/lab/"+host+".haproxy")
	c.background(host, "nice", "-n", "-10", "haproxy", "-db", "-f", "/lab/"+host+".haproxy")
}

// background runs a command on a host until the test ends.
func (c *cluster) background(host string, argv ...string) {
	ctx, stop := context.WithCancel(c.t.Context())
	cmd := c.host(host).Command(ctx, argv...)
	cmd.Stderr = os.Stderr
	c.t.Cleanup(func() {
		stop()
		_ = cmd.Wait() // It was killed.
	})
	c.must(cmd.Start())
}

// writeCertificate puts a self-signed certificate and its key in the lab's folder.
func (c *cluster) writeCertificate(name string) {
	public, private, err := ed25519.GenerateKey(nil)
	c.must(err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "lab"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	c.must(err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	c.must(err)
	text := slices.Concat(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	c.must(os.WriteFile(filepath.Join(c.Dir(), name), text, 0o600))
}
