package mesh

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/nacl/box"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/kernel"
	"github.com/incumbent-ha/incumbent/lease"
)

// Options are what a mesh needs to start.
type Options struct {
	Self lease.Holder
	// PrivateKey is the counterpart of the roster's BoxKey.
	PrivateKey [32]byte
	// Address is the host:port to listen on. With no host it is all of IPv4 and IPv6.
	Address string
	// Handler answers other members' calls.
	Handler Handler
}

// Mesh is one node's end of the mesh. Call, Dropped, Address, OnFrames, MoveTo and Close
// are safe in any goroutine. All other methods belong to one loop, and never block.
// The loop's times must be from CLOCK_BOOTTIME.
type Mesh struct {
	self       lease.NodeID
	privateKey [32]byte
	process    uint64
	socket     atomic.Pointer[socket]
	directory  atomic.Pointer[directory]
	frames     chan Frame
	announce   atomic.Pointer[func(spare bool)]
	dropped    [causes]atomic.Uint64
	calls      calls
	server     server

	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	// The rest belongs to the loop.
	table          *paths.Table
	intervals      map[lease.NodeID]time.Duration
	waiting        []*member
	due            []lease.NodeID
	addresses      []netip.AddrPort
	body, datagram []byte
}

// Listen opens the socket. Nobody is heard until SetRoster is called.
func Listen(o Options) (*Mesh, error) {
	s, err := listen(o.Address)
	if err != nil {
		return nil, err
	}
	m := &Mesh{
		self: o.Self.Node, privateKey: o.PrivateKey, process: randomID(),
		frames: make(chan Frame, frameQueue), table: paths.New(o.Self),
	}
	m.socket.Store(s)
	m.life, m.end = context.WithCancel(context.Background())
	m.directory.Store(&directory{})
	m.calls.turns, m.calls.inboxes = make(chan struct{}, maxCalling), map[callID]chan piece{}
	m.server = server{
		mesh: m, handler: o.Handler, inbox: make(chan piece, pieceQueue), results: make(chan *served, maxServing),
		open: map[callID]*served{}, finished: map[callID]bool{},
	}
	m.running.Go(m.read)
	m.running.Go(m.server.run)
	return m, nil
}

// Close closes the socket and ends all calls. It does not wait for handlers.
func (m *Mesh) Close() error {
	m.end()
	err := m.socket.Load().conn.Close()
	m.running.Wait()
	return err
}

// Port is an open socket that a mesh can move to.
type Port struct{ socket *socket }

// OpenPort takes an address as [Options] has one.
func OpenPort(address string) (Port, error) {
	s, err := listen(address)
	return Port{s}, err
}

// Close is for a port that no mesh has moved to.
func (p Port) Close() error { return p.socket.conn.Close() }

// MoveTo closes the mesh's socket, and goes on with the port's. A peer answers to
// where it last heard the node, so it follows before the roster says so.
func (m *Mesh) MoveTo(p Port) {
	_ = m.socket.Swap(p.socket).conn.Close()
	if m.life.Err() != nil {
		_ = p.Close() // Close may have seen only the old one.
	}
}

// Address is where the mesh listens.
func (m *Mesh) Address() netip.AddrPort { return m.socket.Load().address() }

// Dropped counts what was refused or lost here, by cause.
func (m *Mesh) Dropped() map[string]uint64 {
	counts := map[string]uint64{}
	for c, name := range causeNames {
		if n := m.dropped[c].Load(); n > 0 {
			counts[name] = n
		}
	}
	return counts
}

func (m *Mesh) drop(c cause) { m.dropped[c].Add(1) }

// SetRoster replaces the members. One that is left out gets nothing from now on.
func (m *Mesh) SetRoster(roster *cluster.Roster) {
	old, dir := m.directory.Load(), &directory{members: map[lease.NodeID]*member{}}
	members := make([]paths.Member, len(roster.Members))
	for i, listed := range roster.Members {
		relay := listed.Has(api.RoleRelay)
		members[i] = paths.Member{ID: listed.ID, Relay: relay, Addresses: meshAddresses(listed)}
		if listed.ID == m.self {
			dir.forwards = relay
			continue
		}
		peer := old.members[listed.ID]
		if peer == nil || peer.public != listed.BoxKey {
			peer = &member{id: listed.ID, public: listed.BoxKey}
			box.Precompute(&peer.key, &peer.public, &m.privateKey)
		}
		dir.members[listed.ID] = peer
		if relay && len(dir.relays) < paths.MaxRelays {
			dir.relays = append(dir.relays, peer)
		}
	}
	m.table.SetMembers(members)
	m.SetIntervals(m.intervals)
	now := kernel.Boot()
	for _, peer := range dir.members {
		m.publish(now, peer)
	}
	m.directory.Store(dir)
}

// meshAddresses skips what is no IP address. The controller signs no such entry.
func meshAddresses(listed cluster.Member) []netip.AddrPort {
	var addresses []netip.AddrPort
	for _, text := range listed.Addresses {
		if ip, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, netip.AddrPortFrom(ip.Unmap(), uint16(listed.MeshPort)))
		}
	}
	return addresses
}

// SetIntervals sets the heartbeat with each node that shares a policy with
// this one. The mesh keeps the map. Relays need no entry.
func (m *Mesh) SetIntervals(intervals map[lease.NodeID]time.Duration) {
	m.intervals = intervals
	m.table.SetIntervals(func(id lease.NodeID) time.Duration { return intervals[id] })
}

// Advertise sets whether this node would take a slot, and the digest of its documents.
func (m *Mesh) Advertise(able bool, digest uint64) { m.table.Advertise(able, digest) }

// Peers describes the paths to each node that heartbeats go to or come from.
func (m *Mesh) Peers(now lease.Time) []cluster.PeerReport { return m.table.Reports(now) }

// Frames delivers what must be passed to Receive.
func (m *Mesh) Frames() <-chan Frame { return m.frames }

// Received is what one frame brought.
type Received struct {
	// Freeze, if its Lost is not zero, must be acted on before the messages.
	Freeze paths.Freeze
	// Counted is false for a frame that must be ignored apart from its Freeze.
	Counted  bool
	Peer     lease.Peer
	Digest   uint64
	Messages []lease.Message
}

// Receive takes in a frame.
func (m *Mesh) Receive(now lease.Time, f Frame) Received {
	now = max(now, f.arrived)
	a := m.table.Receive(now, &f.header, f.source)
	if peer := m.directory.Load().members[f.header.From.Node]; peer != nil {
		m.publish(now, peer)
	}
	switch a.Verdict {
	case paths.Counted:
		return Received{Freeze: a.Freeze, Counted: true, Peer: a.Peer, Digest: a.Digest, Messages: f.messages}
	case paths.Stranger:
		m.drop(dropStranger)
	case paths.OtherBoot:
		m.drop(dropOtherBoot)
	case paths.Cloned:
		m.drop(dropCloned)
	case paths.Copy:
	}
	return Received{Freeze: a.Freeze}
}

// publish tells the other goroutines where a member is best reached.
func (m *Mesh) publish(now lease.Time, peer *member) {
	m.addresses = m.table.Direct(now, peer.id, m.addresses[:0])
	peer.publish(m.addresses)
}
