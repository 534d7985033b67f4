package mesh

import (
	"crypto/rand"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/nacl/box"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/kernel"
	"github.com/incumbent-ha/incumbent/lease"
)

// patience only ends a test that would otherwise hang.
const patience = time.Minute

// node is a mesh with a loop like the daemon's.
type node struct {
	*Mesh
	member  cluster.Member
	private [32]byte
	orders  chan func()
	got     chan lease.Message
}

func newNode(t testing.TB, id lease.NodeID, ip string, handler Handler, roles ...api.Role) *node {
	t.Helper()
	public, private, err := box.GenerateKey(rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	if handler == nil {
		handler = echo
	}
	m, err := Listen(Options{Self: lease.Holder{Node: id, Boot: 7}, PrivateKey: *private, Address: net.JoinHostPort(ip, "0"), Handler: handler})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return &node{
		Mesh: m, private: *private, orders: make(chan func()), got: make(chan lease.Message, 10000),
		member: cluster.Member{ID: id, Roles: roles, BoxKey: *public, Addresses: []string{ip}, MeshPort: int(m.Address().Port())},
	}
}

func rosterOf(nodes ...*node) *cluster.Roster {
	r := &cluster.Roster{}
	for _, n := range nodes {
		r.Members = append(r.Members, n.member)
	}
	return r
}

// join gives the nodes their roster and starts their loops.
func join(nodes ...*node) {
	for _, n := range nodes {
		n.SetRoster(rosterOf(nodes...))
	}
	for _, n := range nodes {
		n.running.Go(n.loop)
	}
}

func (n *node) loop() {
	for {
		now := kernel.Boot()
		select {
		case <-n.life.Done():
			return
		case <-time.After(n.Flush(now).Sub(now)):
		case order := <-n.orders:
			order()
		case f := <-n.Frames():
			for _, m := range n.Receive(kernel.Boot(), f).Messages {
				n.got <- m
			}
		}
	}
}

func (n *node) do(order func()) {
	done := make(chan struct{})
	n.orders <- func() { order(); close(done) }
	<-done
}

func (n *node) send(to lease.NodeID, m lease.Message) {
	n.do(func() { n.Queue([]lease.Envelope{{To: to, Message: m}}) })
}

func (n *node) expect(t *testing.T, want lease.Message) {
	t.Helper()
	select {
	case got := <-n.got:
		if got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	case <-time.After(patience):
		t.Fatalf("%+v never came; dropped: %v", want, n.Dropped())
	}
}

func (n *node) hears(id lease.NodeID) (heard bool) {
	n.do(func() {
		for _, r := range n.Peers(kernel.Boot()) {
			heard = heard || r.Node == id && r.HearsUs
		}
	})
	return heard
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func probe(n int) lease.Message {
	return lease.Message{Kind: lease.KindProbe, Slot: lease.Slot{Policy: "web"}, Sent: lease.Time(n)}
}

// tap stands at a node's listed address. It records what is sent there and
// passes on what its filter lets through, in both directions.
type tap struct {
	conn *net.UDPConn

	mu   sync.Mutex
	seen [][]byte
}

func newTap(t *testing.T, n *node, pass func() bool) *tap {
	t.Helper()
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetReadBuffer(socketBuffer)
	n.member.MeshPort = conn.LocalAddr().(*net.UDPAddr).Port
	p := &tap{conn: conn}
	go func() {
		var other netip.AddrPort
		for {
			buffer := make([]byte, 2*MaxDatagram)
			size, from, err := conn.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			to := other
			if from != n.Address() {
				other, to = from, n.Address()
				p.mu.Lock()
				p.seen = append(p.seen, buffer[:size])
				p.mu.Unlock()
			}
			if pass() {
				_, _ = conn.WriteToUDPAddrPort(buffer[:size], to)
			}
		}
	}()
	return p
}

func (p *tap) datagrams() [][]byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.seen
}

func always() bool { return true }
