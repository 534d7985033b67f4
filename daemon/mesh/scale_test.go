package mesh

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// ring is a large cluster on a simulated clock and a perfect network: the real
// agent, path choice and packing of datagrams, with no encryption or socket. Runners
// share policies with their nearest neighbours, and two relays follow them.
type ring struct {
	now   lease.Now
	nodes []*ringNode
	// flying arrives at the next step.
	flying []ringFrame
}

type ringNode struct {
	agent *agent.Agent
	table *paths.Table
	// packer is only ever asked to queue messages.
	packer  Mesh
	members map[lease.NodeID]*member
	sent    int
}

type ringFrame struct {
	to     lease.NodeID
	header paths.Header
	body   []byte
}

const (
	ringRelays   = 2
	slotsPerNode = 25
	ringStep     = 5 * time.Millisecond
)

func ringAddress(id lease.NodeID) netip.AddrPort {
	return netip.AddrPortFrom(netip.IPv6Loopback(), uint16(id))
}

// newRing gives each node only the manifests that name it. The others cause no traffic.
func newRing(runners, peers int) *ring {
	r := &ring{now: lease.Now{Boot: lease.Time(time.Minute), Raw: lease.Time(time.Minute)}}
	roster, members := &cluster.Roster{}, []paths.Member{}
	for i := range runners + ringRelays {
		id, role := lease.NodeID(i+1), api.RoleRunner
		if i >= runners {
			role = api.RoleRelay
		}
		roster.Members = append(roster.Members, cluster.Member{ID: id, Roles: []api.Role{role}})
		members = append(members, paths.Member{ID: id, Relay: i >= runners, Addresses: []netip.AddrPort{ringAddress(id)}})
	}
	for _, m := range members {
		self := lease.Holder{Node: m.ID, Boot: 1}
		n := &ringNode{agent: agent.New(r.now, agent.Options{Self: self}), table: paths.New(self), members: map[lease.NodeID]*member{}}
		n.agent.SetRoster(roster)
		n.table.SetMembers(members)
		r.nodes = append(r.nodes, n)
	}
	timing := lease.Timing{Renew: 200 * time.Millisecond, Term: 2500 * time.Millisecond, Margin: 200 * time.Millisecond}
	for i := range runners * slotsPerNode {
		name, far := fmt.Sprintf("service-%04d", i), 2+i/runners%(peers/2-1)
		three := []lease.NodeID{members[i%runners].ID, members[(i+1)%runners].ID, members[(i+far)%runners].ID}
		m := &cluster.Manifest{Policy: api.Policy{Name: name}, Lease: lease.Config{
			Policy: name, Generation: 1, Since: 1, Mode: lease.ModeLease, Slots: 1, Candidates: three, Voters: three, Timing: timing,
		}}
		for _, id := range three {
			r.nodes[id-1].agent.Configure(r.now, m)
		}
	}
	for _, n := range r.nodes {
		intervals := n.agent.Peers()
		n.table.SetIntervals(func(id lease.NodeID) time.Duration { return intervals[id] })
	}
	return r
}

func (r *ring) run(d time.Duration) {
	for range d / ringStep {
		r.now = lease.Now{Boot: r.now.Boot.Add(ringStep), Raw: r.now.Raw.Add(ringStep)}
		arrived := r.flying
		r.flying = nil
		for _, f := range arrived {
			n := r.nodes[f.to-1]
			if a := n.table.Receive(r.now.Boot, &f.header, ringAddress(f.header.From.Node)); a.Verdict == paths.Counted {
				messages, _ := decodeFrame(f.body, &paths.Header{})
				n.agent.Receive(r.now, a.Peer, messages)
			}
		}
		for _, n := range r.nodes {
			r.turn(n)
		}
	}
}

// turn has a runtime and a disk that take no time.
func (r *ring) turn(n *ringNode) {
	a := n.agent
	a.SetHost(r.now, agent.Host{Beat: r.now.Boot, Runs: true})
	a.Tick(r.now)
	for i := 0; i < len(a.Saves); i++ {
		a.Saved(r.now, a.Saves[i].Slot, true)
	}
	for i := 0; i < len(a.Commands); i++ {
		if cmd := a.Commands[i]; cmd.Op == agent.OpPrepare || cmd.Op == agent.OpStart {
			a.Done(r.now, cmd, nil)
		}
	}
	n.table.Advertise(a.Able(), 0)
	for _, e := range a.Sends {
		if n.members[e.To] == nil {
			n.members[e.To] = &member{id: e.To}
		}
	}
	n.packer.directory.Store(&directory{members: n.members})
	n.packer.Queue(a.Sends)
	a.Reset()
	for _, to := range n.packer.waiting {
		for _, body := range to.queued {
			r.send(n, to.id, body)
		}
		to.queued = nil
	}
	n.packer.waiting = nil
	for _, id := range n.table.Due(r.now.Boot, nil) {
		r.send(n, id, nil)
	}
}

func (r *ring) send(n *ringNode, to lease.NodeID, body []byte) {
	f := ringFrame{to: to, body: body}
	for set := n.table.Send(r.now.Boot, to, &f.header); set != 0; set = set.Rest() {
		f.header.Path = set.First()
		r.flying = append(r.flying, f)
		n.sent++
		if relay, _ := n.table.Route(to, f.header.Path); relay != 0 {
			r.nodes[relay-1].sent++
		}
	}
}

// load returns the datagrams a second that the busiest runner and the busiest
// relay send, once every slot is held.
func load(t testing.TB, runners, peers int) (runner, relay float64) {
	const measured = 3 * time.Second
	r := newRing(runners, peers)
	r.run(measured)
	for _, n := range r.nodes {
		n.sent = 0
	}
	r.run(measured)
	copies := 0
	for i, n := range r.nodes {
		copies += n.agent.Copies()
		if rate := float64(n.sent) / measured.Seconds(); i < runners {
			runner = max(runner, rate)
		} else {
			relay = max(relay, rate)
		}
	}
	if copies != runners*slotsPerNode {
		t.Fatalf("%d of %d slots are served", copies, runners*slotsPerNode)
	}
	return runner, relay
}

func TestARunnersTrafficFollowsItsPeersAndNotTheClustersSize(t *testing.T) {
	small, _ := load(t, 20, 4)
	large, _ := load(t, 200, 4)
	wide, _ := load(t, 20, 12)
	if large > small*1.1 || wide <= small || wide > 3*small {
		t.Errorf("datagrams a second: %.0f among 20 nodes, %.0f among 200, %.0f with three times the peers", small, large, wide)
	}
}

func BenchmarkDatagramsPerNode(b *testing.B) {
	for _, size := range [][2]int{{20, 4}, {200, 4}, {200, 12}, {200, 48}} {
		b.Run(fmt.Sprintf("nodes=%d/slots=%d/peers=%d", size[0], size[0]*slotsPerNode, size[1]), func(b *testing.B) {
			var runner, relay float64
			for b.Loop() {
				runner, relay = load(b, size[0], size[1])
			}
			b.ReportMetric(runner, "runner-datagrams/s")
			b.ReportMetric(relay, "relay-datagrams/s")
		})
	}
}
