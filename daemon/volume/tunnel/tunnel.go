// Package tunnel owns the kernel's WireGuard interface that carries a host's mirrors.
// It knows nothing of DRBD or of leases, and never loads a module.
//
// All of its state is in the kernel, the private key too, so a restart of the daemon
// changes nothing. A boot makes a new key. The peer takes that for a new peer and shakes
// hands at once, where it would use a known key's dead session for 15 s.
package tunnel

import (
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/incumbent-ha/incumbent/lease"
)

// Interface is the name of the network interface.
const Interface = "incumbent-wg"

// The TCP ports that mirrors may listen on inside the tunnel. They are above those that Linux gives to clients.
const (
	FirstPort = 61000
	LastPort  = 61254
	// probePort has no listener, so the peer's kernel answers with a reset.
	probePort = LastPort + 1
)

// The first byte of an address inside the tunnel is insideNet, with any of the bits of insideMask.
const insideNet, insideMask = 240, 7

// Endpoint is what a peer must be told of a host's tunnel. None of it is secret.
type Endpoint struct {
	Key  [32]byte
	Port uint16
}

// Path is the way to one peer.
type Path struct {
	Local, Remote netip.Addr
	// Secret is 48 hexadecimal digits that only the two hosts know.
	Secret string
}

// Tunnel is a host's end. Its methods may be called at once, and none waits for the network.
type Tunnel struct {
	self lease.NodeID

	mu    sync.Mutex
	port  uint16
	peers map[lease.NodeID]*peer
}

// New touches nothing. The port is the UDP port to listen on.
func New(self lease.NodeID, port int) *Tunnel {
	return &Tunnel{self: self, port: uint16(port), peers: map[lease.NodeID]*peer{}}
}

// SetPort holds from the next Up or Reach. Peers are not told, so it is for a tunnel that no mirror uses.
func (t *Tunnel) SetPort(port int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.port = uint16(port)
}

// AddressOf is a node's address inside the tunnel. It is in 240.0.0.0/5, which is reserved,
// and only single addresses are routed. IPv6 would not do, since some hosts have it off.
func AddressOf(node lease.NodeID) netip.Addr {
	sum := sha256.Sum256(binary.BigEndian.AppendUint64(nil, uint64(node)))
	return netip.AddrFrom4([4]byte{insideNet | sum[0]&insideMask, sum[1], sum[2], sum[3]})
}

// Up makes the interface, or whatever part of it is missing, and changes nothing that is right.
func (t *Tunnel) Up() (Endpoint, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	d, err := ensureDevice(AddressOf(t.self), t.port)
	if err != nil {
		return Endpoint{}, err
	}
	return Endpoint{Key: d.public, Port: d.port}, nil
}

// Reach lets a peer in, and begins to look for it at its addresses in the roster.
// It does not disturb a peer that is in use.
func (t *Tunnel) Reach(node lease.NodeID, at Endpoint, addresses []string) (Path, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	path := Path{Local: AddressOf(t.self), Remote: AddressOf(node)}
	if t.addressTaken(node) {
		return Path{}, fmt.Errorf("two nodes have the address %s inside the tunnel; reset one and join it again", path.Remote)
	}
	d, err := ensureDevice(path.Local, t.port)
	if err != nil {
		return Path{}, err
	}
	if path.Secret, err = sharedSecret(d.private, at.Key); err != nil {
		return Path{}, err
	}
	places := placesOf(addresses, at.Port)
	known := d.peerAt(path.Remote)
	if known == nil || known.key != at.Key {
		if err := d.replacePeer(path.Remote, at.Key, first(places)); err != nil {
			return Path{}, err
		}
	}
	if err := d.route(path.Local, path.Remote, innerMTU(places)); err != nil {
		return Path{}, err
	}
	p := t.peers[node]
	if p == nil || p.at != at || !slices.Equal(p.places, places) {
		p = &peer{node: node, at: at, places: places}
		t.peers[node] = p
	}
	t.search(p)
	return path, nil
}

func (t *Tunnel) addressTaken(node lease.NodeID) bool {
	for other := range t.peers {
		if other != node && AddressOf(other) == AddressOf(node) {
			return true
		}
	}
	return AddressOf(t.self) == AddressOf(node)
}

// Problem says why a peer does not answer, with the remedy, or "" if none is known.
// It also goes on looking for the peer, so call it every second or so while a mirror waits for it.
func (t *Tunnel) Problem(node lease.NodeID) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.peers[node]
	if p == nil {
		return ""
	}
	t.search(p)
	return p.problem()
}

// Forget shuts a peer out. It is for a peer that no mirror of this host uses any more.
func (t *Tunnel) Forget(node lease.NodeID) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.peers, node)
	d, err := readDevice()
	if errors.Is(err, errNoDevice) {
		return nil
	} else if err != nil {
		return err
	}
	return d.removePeer(AddressOf(node))
}

// Down removes the interface, and with it the key and every peer. It is for a host that has no mirror left.
func (t *Tunnel) Down() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.peers)
	return Remove()
}

func sharedSecret(private, public [32]byte) (string, error) {
	own, err := ecdh.X25519().NewPrivateKey(private[:])
	if err != nil {
		return "", err
	}
	other, err := ecdh.X25519().NewPublicKey(public[:])
	if err != nil {
		return "", err
	}
	shared, err := own.ECDH(other)
	if err != nil {
		return "", fmt.Errorf("the peer's key for the tunnel is not valid: %w", err)
	}
	secret, err := hkdf.Key(sha256.New, shared, nil, "incumbent mirror secret", 24)
	return hex.EncodeToString(secret), err
}

// placesOf keeps the roster's order.
func placesOf(addresses []string, port uint16) (places []netip.AddrPort) {
	for _, text := range addresses {
		if addr, err := netip.ParseAddr(text); err == nil {
			places = append(places, netip.AddrPortFrom(addr.Unmap(), port))
		}
	}
	return places
}

// first is not valid for a peer with no address, which has to call this host.
func first(places []netip.AddrPort) netip.AddrPort {
	if len(places) == 0 {
		return netip.AddrPort{}
	}
	return places[0]
}
