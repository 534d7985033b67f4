package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/client"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

const (
	// Port 80 leads to the workload's pages, and port 7 to its echo.
	trafficRoutes = "routes: [{listen: 80, port: 8080}, {listen: 7, port: 8081}, {listen: 7, port: 8081, protocol: udp}]"
	edgeURL       = "http://edge/"
)

// echoConn is an open connection through an ingress to a copy's echo.
type echoConn struct {
	net.Conn
	t testing.TB
}

func (c *cluster) openEcho() echoConn {
	c.t.Helper()
	return c.openEchoAt("edge")
}

func (c *cluster) openEchoAt(ingress string) echoConn {
	c.t.Helper()
	conn, err := c.host("client").Dial(c.ctx(), "tcp", ingress+":7")
	c.must(err)
	c.t.Cleanup(func() { _ = conn.Close() })
	e := echoConn{conn, c.t}
	e.works()
	return e
}

func echoOnce(conn net.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(labtest.Patience))
	if _, err := conn.Write([]byte("x")); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, 1))
	return err
}

func (e echoConn) works() {
	e.t.Helper()
	labtest.Must(e.t, echoOnce(e.Conn))
}

// awaitReset returns the moment at which a connection was reset.
func awaitReset(t testing.TB, conn net.Conn) time.Time {
	t.Helper()
	_ = conn.SetDeadline(time.Now().Add(labtest.Patience))
	if n, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("read %d bytes and %v; want a reset", n, err)
	}
	return time.Now()
}

func (c *cluster) awaitCounter(node, counter string, wanted func(uint64) bool) {
	c.t.Helper()
	c.awaitNode(node, node, "its counter "+counter, func(n api.NodeStatus) bool { return n.Online && wanted(n.Traffic[counter]) })
}

// withSecondIngress is the standard hosts and edge2, which has the given config.
func withSecondIngress(config string) []lab.HostSpec {
	return append(standard(), lab.HostSpec{Name: "edge2", Roles: []string{"ingress"}, Config: config})
}

func TestClientsAndNginxAcrossMovesAndAPowerCut(t *testing.T) {
	c := start(t, withSecondIngress("")...)
	run := c.serve(strings.TrimSuffix(trafficRoutes, "]") + `, {listen: "unix:/run/web/http.sock", port: 8080}]`)
	for _, relay := range []string{"ctl", "edge"} {
		c.awaitCounter(relay, "links_registered", func(n uint64) bool { return n == 3 })
		c.awaitCounter(relay, "links_open", func(n uint64) bool { return n == 1 })
	}
	c.startNginx()
	flows := c.openFlows()
	// The slow requests keep some in flight on both ingresses at every moment.
	urls := []string{edgeURL, "http://edge:81/slow/200ms", "http://edge:82/"}
	var loads []*client.Load
	for _, url := range urls {
		loads = append(loads, c.load(url))
	}
	awaitAll := func() {
		t.Helper()
		c.awaitDatagrams(flows, run.Node)
		for _, load := range loads {
			c.awaitAnswers(load, run.Node)
		}
	}
	awaitAll()

	stopAsking := c.keepAsking()
	for range 2 {
		c.incumbent("move", "web", "--to", c.runners(run.Node)[0])
		run = c.AwaitTakeover(run)
		awaitAll()
	}
	stopAsking()
	for i, load := range loads {
		t.Logf("moves, %s: %v", urls[i], load.Results())
		c.must(load.Results().Check())
	}

	c.awaitSettled("web")
	c.stopService("ctl", lab.ServiceDaemon)
	open, began := c.openEcho(), time.Now()
	c.must(c.host(run.Node).Kill())
	dead := time.Now()
	t.Logf("an open connection was reset after %v", awaitReset(t, open).Sub(began))
	run = c.AwaitTakeover(run)
	awaitAll()
	for i, load := range loads {
		results := load.Stop()
		t.Logf("power cut, %s: %v", urls[i], results)
		c.must(results.Since(dead).Check())
	}
}

// The first upstream is port 80 of both ingresses, and the third is the socket.
const nginxConfig = `daemon off;
pid /run/nginx.pid;
error_log stderr crit;
events { worker_connections 4096; }
http {
	access_log off;
	client_body_temp_path /run/nginx; proxy_temp_path /run/nginx; fastcgi_temp_path /run/nginx;
	uwsgi_temp_path /run/nginx; scgi_temp_path /run/nginx;
	%s
	server { listen 81; location / { proxy_pass http://web; } }
	server { listen 82; location / { proxy_pass http://web_3; } }
}
`

// startNginx runs nginx on edge with the block that the command line prints.
func (c *cluster) startNginx() {
	c.t.Helper()
	config := fmt.Sprintf(nginxConfig, c.run("edge", "incumbent", "nginx", "web"))
	c.must(os.WriteFile(c.Dir()+"/nginx.conf", []byte(config), 0o644))
	nginx := c.host("edge").Command(c.t.Context(), "nginx", "-e", "stderr", "-c", "/lab/nginx.conf")
	nginx.Stderr = c.t.Output()
	c.must(nginx.Start())
	c.t.Cleanup(func() { _ = nginx.Wait() })
}

// openFlows opens a UDP flow to edge over each of IPv4 and IPv6.
func (c *cluster) openFlows() (flows []net.Conn) {
	c.t.Helper()
	// A reply must come from the address that was asked, not the host's first.
	c.run("edge", "ip", "address", "add", "10.77.0.222/24", "dev", lab.Interface)
	for _, address := range []string{"10.77.0.222:7", "[" + c.host("edge").IPv6().String() + "]:7"} {
		flow, err := c.host("client").Dial(c.ctx(), "udp", address)
		c.must(err)
		c.t.Cleanup(func() { _ = flow.Close() })
		flows = append(flows, flow)
	}
	return flows
}

func (c *cluster) awaitDatagrams(flows []net.Conn, node string) {
	c.t.Helper()
	for _, flow := range flows {
		labtest.Await(c.t, "a datagram from "+node, func() error {
			_ = flow.SetDeadline(time.Now().Add(time.Second))
			fmt.Fprint(flow, testapp.WhoAmI)
			var who testapp.Identity
			if err := json.NewDecoder(flow).Decode(&who); err != nil || who.Node != node {
				return fmt.Errorf("%q answered: %w", who.Node, err)
			}
			return nil
		})
	}
}

// keepAsking sends one request after another on a single connection, as a
// client that retries nothing, until stop is called.
func (c *cluster) keepAsking() (stop func()) {
	c.t.Helper()
	kept, err := c.host("client").Dial(c.ctx(), "tcp", "edge:80")
	c.must(err)
	var asking sync.WaitGroup
	var done atomic.Bool
	asking.Go(func() {
		defer kept.Close()
		for in := bufio.NewReader(kept); !done.Load(); {
			_ = kept.SetDeadline(time.Now().Add(labtest.Patience))
			fmt.Fprint(kept, "GET /slow/5ms HTTP/1.1\r\nHost: web\r\n\r\n")
			response, err := http.ReadResponse(in, nil)
			if err == nil {
				_, err = io.Copy(io.Discard, response.Body)
				_ = response.Body.Close()
			}
			if err != nil {
				c.t.Errorf("the kept connection: %v", err)
				return
			}
		}
	})
	stop = func() { done.Store(true); asking.Wait() }
	c.t.Cleanup(stop)
	return stop
}

// At patient timing the silent replica runs on for 20 s. Its traffic must not wait for that.
func TestSilentReplicaIsCutAndTheOthersServe(t *testing.T) {
	for _, timing := range []string{"default", "patient"} {
		t.Run(timing, func(t *testing.T) {
			c := start(t)
			silent := c.serve(trafficRoutes, "mode: replicated", "replicas: 3", "timing: "+timing)
			load := c.load(edgeURL)
			for _, node := range c.runners() {
				c.awaitAnswers(load, node)
			}
			// One on each, or least connections alone would keep requests from the silent replica.
			inFlight := c.slowRequestTo(silent.Node)
			for _, node := range c.runners(silent.Node) {
				c.slowRequestTo(node)
			}

			began := time.Now()
			c.must(c.host(silent.Node).Isolate())
			dark := time.Now()
			cut := awaitReset(t, inFlight)
			if timing == "patient" {
				c.Keeps(silent, 0)
			}
			for _, node := range c.runners(silent.Node) {
				c.awaitAnswers(load, node)
			}
			results := load.Stop().Since(dark)
			c.must(results.Check())
			if late := results.From(silent.Node); len(late) > 0 {
				t.Errorf("the silent replica answered: %v", late)
			}
			t.Logf("reset after %v; slowest request %v; %v", cut.Sub(began), results.Slowest(), results)
		})
	}
}

// slowRequestTo returns a connection on which a node's copy owes an answer.
func (c *cluster) slowRequestTo(node string) (conn net.Conn) {
	labtest.Await(c.t, "a connection to "+node, func() (err error) {
		conn, err = c.host("client").Dial(c.ctx(), "tcp", "edge:80")
		c.must(err)
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: web\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		c.must(err)
		defer response.Body.Close()
		var who testapp.Identity
		c.must(json.NewDecoder(response.Body).Decode(&who))
		if who.Node != node {
			return errors.Join(fmt.Errorf("it led to %s", who.Node), conn.Close())
		}
		return nil
	})
	c.t.Cleanup(func() { _ = conn.Close() })
	fmt.Fprint(conn, "GET /slow/10m HTTP/1.1\r\nHost: web\r\n\r\n")
	return conn
}

func TestReadinessHealthAndIngressLimits(t *testing.T) {
	c := start(t, withSecondIngress("limits: {connections: 3}")...)
	squatter, err := c.host("edge2").Listen(7)
	c.must(err)
	defer squatter.Close()
	c.order(testapp.Everywhere, testapp.Unhealthy)
	c.apply(policy("web", trafficRoutes, "ready: {http: /healthz, port: 8080, interval: 100ms, timeout: 300ms, failureThreshold: 10}"))
	run := c.awaitCopy("web", 0)
	c.holdsARequestUntilReady(run)
	c.namesThePortUntilItIsFree(squatter)
	c.refusesAFourthConnection("edge2")

	// A probe that is slow now and then costs no connection and no request.
	load, open := c.load(edgeURL), c.openEcho()
	for range 2 {
		c.order(run.Node, testapp.SlowHealth)
		c.Keeps(run, 500*time.Millisecond)
		c.withdraw(run.Node, testapp.SlowHealth)
		c.Keeps(run, 500*time.Millisecond)
	}
	open.works()
	c.must(load.Results().Check())

	// One that keeps failing hands the slot over.
	c.awaitSettled("web")
	c.stopService("ctl", lab.ServiceDaemon)
	c.order(run.Node, testapp.Unhealthy)
	next := c.AwaitTakeover(run)
	c.awaitAnswers(load, next.Node)
	c.awaitEnded(next.Node, run, api.CodeUnhealthy)
	t.Logf("across the handover: %v", load.Stop())
}

func (c *cluster) holdsARequestUntilReady(run trace.Run) {
	c.who("http://" + run.Node + ":8080/")
	c.awaitCounter("edge", "links_open", func(n uint64) bool { return n == 1 })
	c.awaitCounter("edge", "paths_working", func(n uint64) bool { return n > 0 })
	answered := make(chan error, 1)
	go func() {
		_, err := client.Who(c.host("client").HTTPClient(labtest.Patience), edgeURL)
		answered <- err
	}()
	c.awaitCounter("edge", "held", func(n uint64) bool { return n == 1 })
	c.Keeps(run, 500*time.Millisecond)
	if len(answered) > 0 {
		c.t.Fatalf("a request ended before the copy was ready: %v", <-answered)
	}
	c.withdraw(testapp.Everywhere, testapp.Unhealthy)
	c.must(<-answered)
}

func (c *cluster) namesThePortUntilItIsFree(squatter net.Listener) {
	inUse := func(s api.PolicyStatus) bool {
		return slices.ContainsFunc(s.Warnings, func(r api.Reason) bool {
			return r.Code == api.CodePortInUse && strings.Contains(r.Message, "web") && strings.Contains(r.Message, "port 7")
		})
	}
	c.awaitStatus("n1", "web", "the port in use", inUse)
	c.must(squatter.Close())
	c.awaitStatus("n1", "web", "the port to be taken", func(s api.PolicyStatus) bool { return !inUse(s) })
}

func (c *cluster) refusesAFourthConnection(ingress string) {
	url := "http://" + ingress + "/"
	open := []echoConn{c.openEchoAt(ingress), c.openEchoAt(ingress), c.openEchoAt(ingress)}
	// The client may learn of the reset as it connects, writes or reads.
	if _, err := client.Who(c.host("client").HTTPClient(labtest.Patience), url); err == nil || os.IsTimeout(err) {
		c.t.Errorf("past the limit: %v, want a refusal", err)
	}
	c.awaitCounter(ingress, "connections_refused", func(n uint64) bool { return n == 1 })
	open[0].works()
	c.must(open[0].Close())
	c.who(url)
	c.must(errors.Join(open[1].Close(), open[2].Close()))
}
