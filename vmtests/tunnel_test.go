//go:build vm

package vmtests

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/volume/tunnel"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lease"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

const (
	// tunnelRole is "guest" where the test runs in its guest, and a node's id in a process that is one end.
	tunnelRole = "INCUMBENT_TUNNEL_TEST"
	tunnelPort = 7445
	// beforeTimers is well short of the 15 s for which WireGuard keeps to a dead session.
	beforeTimers = 8 * time.Second
)

// Two network namespaces of one guest are the hosts. They have no IPv6, and an MTU of 1300.
const twoHosts = `modprobe wireguard
for n in 1 2; do ip netns add n$n; ip netns exec n$n sysctl -qw net.ipv6.conf.all.disable_ipv6=1 net.ipv6.conf.default.disable_ipv6=1; done
ip -n n1 link add eth0 mtu 1300 type veth peer eth0 netns n2 mtu 1300
for n in 1 2; do printf 'addr add 10.0.0.%s/24 dev eth0\nlink set eth0 up\nlink set lo up\n' $n | ip -n n$n -batch -; done`

func TestTheTunnel(t *testing.T) {
	switch role := os.Getenv(tunnelRole); role {
	case "":
		self, err := os.Executable()
		labtest.Must(t, err)
		g := vm.Alone(t, vm.Setup{})
		g.Copy("/root/test", self)
		if out, status := g.Try(tunnelRole + "=guest /root/test/* -test.v -test.run '^TestTheTunnel$'"); status != 0 || !strings.Contains(out, "--- PASS") {
			t.Fatal(out)
		}
	case "guest":
		tunnelInGuest(t)
	default:
		serveTunnelEnd(lease.NodeID(role[0] - '0'))
	}
}

func tunnelInGuest(t *testing.T) {
	shell(t, twoHosts)
	a, b := startEnd(t, 1), startEnd(t, 2)
	meet := func() {
		// The first address of each leads nowhere.
		one, two := a.reach(b, "10.0.0.99", "10.0.0.2"), b.reach(a, "fd00::1", "10.0.0.1")
		if one.Secret == "" || one.Secret != two.Secret || one.Remote != two.Local {
			t.Fatalf("the ends do not agree: %v and %v", one.Remote, two.Local)
		}
	}
	checkPort := func(want bool) {
		t.Helper()
		a.do(order{Do: "knock", Addresses: []string{"10.0.0.2"}})
		if heard := b.do(order{Do: "hear"}).OK; heard != want {
			t.Fatalf("the port is found open: %v", heard)
		}
	}

	t.Log("a closed port is found with the tunnel down and up, and named")
	checkPort(true)
	a.firewall("udp dport 7445 drop")
	b.firewall("udp dport 7445 drop")
	checkPort(false)
	meet()
	a.awaitProblem("UDP port 7445 at 10.0.0.99 or 10.0.0.2")
	checkPort(false)
	b.firewall("")
	checkPort(true)
	a.firewall("")
	a.awaitProblem("")
	a.awaitEcho()
	if route := shell(t, "ip -n n1 route show dev "+tunnel.Interface); !strings.Contains(route, "mtu 1220") {
		t.Errorf("the route is %s", route)
	}

	t.Log("nothing but a mirror's port is reached")
	for _, from := range []int{0, tunnel.FirstPort + 1} {
		if a.do(order{Do: "echo", Port: otherService, From: from}).OK {
			t.Errorf("another service of the peer answers port %d", from)
		}
	}

	t.Log("a firewall inside is told apart, and its remedy works")
	b.firewall("iifname " + tunnel.Interface + " drop")
	remedy := strings.Split(a.awaitProblem("firewall drops"), "`")
	shell(t, "ip netns exec n2 "+remedy[len(remedy)-2])
	a.awaitProblem("")
	b.firewall("")

	t.Log("a restarted daemon, and a second volume, keep the key and the session")
	const session = "ip netns exec n1 wg show " + tunnel.Interface + " dump | cut -f 1-5"
	before := shell(t, session)
	a.stop()
	a = startEnd(t, 1)
	meet()
	a.awaitEcho()
	if shell(t, session) != before {
		t.Error("the key or the session has changed")
	}

	t.Log("a rebooted peer is reached at once")
	b.stop()
	shell(t, "ip -n n2 link del "+tunnel.Interface)
	b = startEnd(t, 2)
	meet()
	a.awaitEcho()
	if peers := shell(t, "ip netns exec n1 wg show "+tunnel.Interface+" peers | wc -l"); peers != "1" {
		t.Errorf("there are %s peers", peers)
	}

	t.Log("a peer that is forgotten is shut out, and is reached at once when it is wanted again")
	b.do(order{Do: "forget"})
	if a.do(order{Do: "echo", Port: tunnel.FirstPort}).OK {
		t.Error("it still gets in")
	}
	b.reach(a)
	a.awaitEcho()

	a.do(order{Do: "down"})
	if left := shell(t, "ip -n n1 link; ip -n n1 route"); strings.Contains(left, tunnel.Interface) {
		t.Errorf("left behind: %s", left)
	}
}

func shell(t *testing.T, script string) string {
	t.Helper()
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// An order is one call to an end of the tunnel, and an outcome its answer.
type (
	order struct {
		Do         string
		At         tunnel.Endpoint
		Addresses  []string
		Port, From int
	}
	outcome struct {
		tunnel.Endpoint
		tunnel.Path
		OK           bool
		Problem, Err string
	}
)

// tunnelEnd is a process that stands for a host's daemon.
type tunnelEnd struct {
	t        *testing.T
	host     string
	orders   io.Writer
	outcomes *json.Decoder
	stop     func()
}

func startEnd(t *testing.T, node int) *tunnelEnd {
	e := &tunnelEnd{t: t, host: fmt.Sprint("n", node)}
	cmd := exec.CommandContext(t.Context(), "ip", "netns", "exec", e.host, os.Args[0], "-test.run", "^TestTheTunnel$")
	cmd.Env, cmd.Stderr = append(os.Environ(), fmt.Sprint(tunnelRole, "=", node)), os.Stderr
	in, err := cmd.StdinPipe()
	labtest.Must(t, err)
	out, err := cmd.StdoutPipe()
	labtest.Must(t, err)
	labtest.Must(t, cmd.Start())
	e.orders, e.outcomes, e.stop = in, json.NewDecoder(out), func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	return e
}

func (e *tunnelEnd) do(o order) (got outcome) {
	e.t.Helper()
	labtest.Must(e.t, json.NewEncoder(e.orders).Encode(o))
	labtest.Must(e.t, e.outcomes.Decode(&got))
	if got.Err != "" {
		e.t.Fatalf("%s: %s: %s", e.host, o.Do, got.Err)
	}
	return got
}

func (e *tunnelEnd) reach(peer *tunnelEnd, addresses ...string) tunnel.Path {
	return e.do(order{Do: "reach", At: peer.do(order{Do: "up"}).Endpoint, Addresses: addresses}).Path
}

func (e *tunnelEnd) firewall(rule string) {
	shell(e.t, "ip netns exec "+e.host+" nft 'flush ruleset; table inet filter { chain input { type filter hook input priority 0; "+rule+"\n}; }'")
}

func (e *tunnelEnd) awaitProblem(want string) (problem string) {
	e.t.Helper()
	labtest.AwaitFor(e.t, 30*time.Second, "the problem to be "+want, func() error {
		if problem = e.do(order{Do: "problem"}).Problem; !strings.Contains(problem, want) || (want == "") != (problem == "") {
			return fmt.Errorf("it is %q", problem)
		}
		return nil
	})
	return problem
}

// awaitEcho waits as a mirror does, asking what the problem is.
func (e *tunnelEnd) awaitEcho() {
	e.t.Helper()
	began := time.Now()
	labtest.AwaitFor(e.t, beforeTimers, "an echo through the tunnel", func() error {
		if problem := e.do(order{Do: "problem"}).Problem; !e.do(order{Do: "echo", Port: tunnel.FirstPort}).OK {
			return fmt.Errorf("none; the problem is %q", problem)
		}
		return nil
	})
	e.t.Logf("an echo after %v", time.Since(began))
}

const otherService = 22

func serveTunnelEnd(self lease.NodeID) {
	const nonce = 0x1122334455667788
	end, peer := tunnel.New(self, tunnelPort), 3-self
	go serveEcho(tunnel.FirstPort)
	go serveEcho(otherService)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var o order
		var got outcome
		err := json.Unmarshal(lines.Bytes(), &o)
		switch o.Do {
		case "up":
			if err = tunnel.CheckPort(tunnelPort); err == nil {
				got.Endpoint, err = end.Up()
			}
		case "reach":
			got.Path, err = end.Reach(peer, o.At, o.Addresses)
		case "problem":
			got.Problem = end.Problem(peer)
		case "forget":
			err = end.Forget(peer)
		case "down":
			err = end.Down()
		case "knock":
			go func() { _ = tunnel.Knock(context.Background(), o.Addresses, tunnelPort, nonce) }()
		case "hear":
			got.OK, err = tunnel.Hear(tunnelPort, nonce)
		case "echo":
			got.OK = echoes(peer, o.Port, o.From)
		}
		if err != nil {
			got.Err = err.Error()
		}
		_ = json.NewEncoder(os.Stdout).Encode(got)
	}
}

func serveEcho(port int) {
	listener, err := net.Listen("tcp4", fmt.Sprint(":", port))
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go func() { _, _ = io.Copy(conn, conn) }()
		}
	}
	panic(err)
}

// echoes sends enough for many full packets.
func echoes(peer lease.NodeID, port, from int) bool {
	dialer := net.Dialer{Timeout: 500 * time.Millisecond, LocalAddr: &net.TCPAddr{Port: from}}
	conn, err := dialer.Dial("tcp4", fmt.Sprint(tunnel.AddressOf(peer), ":", port))
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	data := make([]byte, 32<<10)
	if _, err = conn.Write(data); err == nil {
		_, err = io.ReadFull(conn, data)
	}
	return err == nil
}
