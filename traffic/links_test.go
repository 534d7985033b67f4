package traffic_test

import (
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestConnectionsEndWithTheirWindow(t *testing.T) {
	for name, on := range map[string]string{"on the ingress": "edge", "on the relay alone": "hub"} {
		for how, left := range map[string]time.Duration{"closed": 0, "run out": 20 * time.Millisecond} {
			t.Run(how+" "+name, func(t *testing.T) {
				w := newWorld(t, api.Route{}, relayed)
				w.hold("n1", 1, echo(t, "n1"))
				c, _ := w.greeted()
				served := w.nodes["n1"].Counters()["holder_served"]
				w.window("n1", 1, left, true, on)
				c.isReset(t)

				// The old copy still answers, but nothing leads to it.
				next := w.dial()
				w.awaitCount("edge", "held", 1)
				w.hold("n2", 2, echo(t, "n2"))
				equal(t, next.line(t), "n2")
				equal(t, w.nodes["n1"].Counters()["holder_served"], served)
			})
		}
	}
}

func TestWhatLeavesConnectionsAlone(t *testing.T) {
	w := newWorld(t, api.Route{}, relayed)
	w.hold("n1", 1, echo(t, "n1"))
	c, _ := w.greeted()

	w.window("n1", 1, time.Hour, false)
	held := w.dial()
	w.awaitCount("edge", "held", 1)
	c.echoes(t, "unready")

	w.window("n1", 2, time.Hour, true)
	equal(t, held.line(t), "n1")
	w.window("n1", 1, 0, false)
	c.echoes(t, "a new token, and a late close of the old")

	w.nodes["n1"].Withdraw(policy)
	c.isReset(t)
}

func TestATakeoverDialsNothing(t *testing.T) {
	t.Parallel()
	for name, members := range map[string][]spec{"direct": direct, "relayed": relayed} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, api.Route{}, members)
			w.awaitCount("edge", "spares", 4)
			if name == "relayed" {
				w.awaitCount("hub", "links_registered", 2)
				equal(t, w.nodes["hub"].Counters()["links_open"], 0)
			}
			for _, n := range w.nodes {
				n.tap.full.Store(true)
			}
			w.hold("n1", 1, echo(t, "n1"))
			w.greeted()
			w.window("n1", 1, 0, false)
			w.hold("n2", 2, echo(t, "n2"))
			_, got := w.greeted()
			equal(t, got, "n2")
		})
	}
}

func TestManyPoliciesShareOnePool(t *testing.T) {
	const policies = 500
	w := newWorld(t, api.Route{}, relayed)
	dir, address := t.TempDir(), echo(t, "n1")
	socket := func(i int) string { return fmt.Sprint(dir, "/", i) }
	for i := range policies {
		m := *w.manifest
		m.Policy.Name = fmt.Sprint("p", i)
		m.Policy.Routes = []api.Route{{Listen: api.Listen("unix:" + socket(i)), Port: 8080, Protocol: api.ProtocolTCP}}
		w.nodes["n1"].Serve(m.Policy.Name, func(string, int) ([]string, error) { return []string{address}, nil })
		for name, n := range w.nodes {
			n.SetManifest(&m)
			n.SetPlacement(m.Policy.Name, name == "n1" || name == "n2")
			n.SetWindow(lease.Window{Slot: lease.Slot{Policy: m.Policy.Name}, Node: w.nodes["n1"].id, Token: 1, Ready: true, Until: deadline.Now().Add(time.Hour)})
		}
	}
	w.awaitCount("hub", "links_registered", 2*(policies+1))
	w.awaitCount("hub", "links_open", policies)
	w.awaitCount("edge", "spares", 4)
	for i := range policies {
		w.front = socket(i)
		c, _ := w.greeted()
		must(t, c.Close())
	}
	// The relay's own count would include any attempt that the ingress gave up as too slow.
	equal(t, w.nodes["edge"].Counters()["connections_relayed"], policies)
}

// A stalled machine does this to any test. So the counters of a relay and a
// holder, and a copy's accepts, count attempts; only the ingress counts clients.
func TestAnOpenThatIsAnsweredLateIsMadeAgain(t *testing.T) {
	w := newWorld(t, api.Route{}, relayed)
	address, late := echo(t, "n1"), make(chan struct{})
	var opens atomic.Int32
	w.nodes["n1"].Serve(policy, func(string, int) ([]string, error) {
		if opens.Add(1) == 1 {
			<-late
		}
		return []string{address}, nil
	})
	w.window("n1", 1, time.Hour, true)
	c := w.dial()
	fmt.Fprintln(c, "sent early")
	equal(t, c.line(t), "n1")
	close(late)
	equal(t, c.line(t), "sent early")
	w.awaitCount("n1", "connections", 1)
	equal(t, w.nodes["hub"].Counters()["relay_carried"] >= 2, true)
	equal(t, w.nodes["edge"].Counters()["connections_relayed"], 1)
}

func TestARelayCannotReadWhatItCarries(t *testing.T) {
	w := newWorld(t, api.Route{}, relayed)
	w.hold("n1", 1, echo(t, "n1"))
	c, _ := w.greeted()
	c.echoes(t, "a secret of the client")
	equal(t, w.nodes["hub"].Counters()["relay_carried"] > 0, true)
	equal(t, w.nodes["hub"].tap.saw("INCL"), true)
	equal(t, w.nodes["hub"].tap.saw("a secret"), false)
}

func TestAStrangerGetsNothing(t *testing.T) {
	w := newWorld(t, api.Route{}, specs("edge ingress", "n1 runner relay"))
	w.hold("n1", 1, echo(t, "n1"))
	w.greeted()
	before := w.nodes["n1"].Counters()["handshakes_failed"]
	stranger := cluster.NewIdentity()
	config := cluster.KeyTLS(stranger.TLSPrivate, func(ed25519.PublicKey) error { return nil })
	for _, try := range []struct {
		hello, answer string
		tls           bool
	}{
		{hello: "GET / HTTP/1.1\r\n\r\n"},
		{hello: "INCL\x01\x01", tls: true},
		{hello: "INCL\x01\x02", tls: true},
		{hello: "INCL\x01\x03" + "0123456789abcdef"},
		{hello: "INCL\x01\x09"},
		{hello: "INCL\x02\x01", answer: "INCL\x01\x00"},
	} {
		conn, err := net.Dial("tcp", w.nodes["n1"].options.Listen)
		must(t, err)
		must(t, conn.SetDeadline(time.Now().Add(labtest.Patience)))
		fmt.Fprint(conn, try.hello)
		if try.tls {
			conn = tls.Client(conn, config)
			fmt.Fprint(conn, "\x06\x00\x00\x00") // a ping
		}
		got, err := io.ReadAll(conn)
		if string(got) != try.answer || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%q got %q, %v", try.hello, got, err)
		}
		_ = conn.Close()
	}
	// TLS tells a stranger before the count is made. A member's handshake that ran out of time counts too.
	labtest.Await(t, "six failed handshakes", func() error {
		if n := w.nodes["n1"].Counters()["handshakes_failed"] - before; n < 6 {
			return fmt.Errorf("there are %d", n)
		}
		return nil
	})
}

func TestOneStrangerCannotTakeEveryHandshake(t *testing.T) {
	w := newWorld(t, api.Route{}, []spec{{words: "edge ingress"}, {"n1 runner", config.Limits{Handshakes: 40}}})
	w.awaitCount("edge", "spares", 2)
	from := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 9)}}
	// A handshake that runs out of time makes room, so the refusals have no exact number.
	for w.nodes["n1"].Counters()["handshakes_refused"] < 16 {
		if conn, err := from.Dial("tcp", w.nodes["n1"].options.Listen); err == nil {
			defer conn.Close()
		} else if !errors.Is(err, syscall.ECONNRESET) {
			t.Fatal(err)
		}
	}
	if n := w.nodes["n1"].Counters()["handshakes"]; n >= 40 {
		t.Fatalf("one address has all %d handshakes", n)
	}
	w.hold("n1", 1, echo(t, "n1"))
	for range 5 {
		w.greeted()
	}
}

func TestARemovedNodeIsCutOff(t *testing.T) {
	t.Parallel()
	for _, knows := range []string{"edge", "hub"} {
		t.Run(knows, func(t *testing.T) {
			w := newWorld(t, api.Route{}, relayed)
			w.hold("n1", 1, echo(t, "n1"))
			c, _ := w.greeted()
			without := slices.DeleteFunc(slices.Clone(w.roster.Members), func(m cluster.Member) bool { return m.Name == "n1" })
			w.nodes[knows].SetRoster(&cluster.Roster{Members: without})
			c.isReset(t)
			w.awaitCount("edge", "paths_working", 1)
		})
	}
}

func TestLinksReturnAfterARestart(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"edge", "hub", "n1"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, api.Route{}, relayed)
			address := echo(t, "n1")
			w.hold("n1", 1, address)
			w.greeted()
			w.restart(name)
			w.hold("n1", 1, address)
			w.greeted()
			w.awaitCount("hub", "links_registered", 2)
			w.nodes["n2"].SetPlacement(policy, false)
			w.awaitCount("hub", "links_registered", 1)
		})
	}
}

func TestABlockedPathGivesWayToARelay(t *testing.T) {
	w := newWorld(t, api.Route{}, specs("edge ingress", "hub relay", "n1 runner"))
	w.awaitCount("edge", "paths_working", 2)
	w.hold("n1", 1, echo(t, "n1"))
	w.greeted()
	equal(t, w.nodes["edge"].Counters()["connections_relayed"], 0)
	w.nodes["n1"].tap.dark.Store(true)
	w.greeted()
	equal(t, w.nodes["edge"].Counters()["connections_relayed"], 1)
}

func TestAHolderWithNoPathIsToldOfABetterNode(t *testing.T) {
	w := newWorld(t, api.Route{}, specs("edge ingress", "n1 runner", "n2 runner nat", "n3 runner"))
	w.hold("n1", 1, echo(t, "n1"))
	w.greeted()
	w.nodes["n1"].tap.dark.Store(true)
	w.awaitProblem("edge", api.CodeUnreachable, "n1")
	select {
	case got := <-w.blocked:
		equal(t, got, "n1 to n3")
	case <-time.After(labtest.Patience):
		t.Fatal("the holder was never told")
	}
}
