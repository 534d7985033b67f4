package drbd

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/daemon/volume/tunnel"
	"github.com/incumbent-ha/incumbent/lease"
)

// Tunnel is [tunnel.Tunnel].
type Tunnel interface {
	Up() (tunnel.Endpoint, error)
	Reach(node lease.NodeID, at tunnel.Endpoint, addresses []string) (tunnel.Path, error)
	Problem(node lease.NodeID) string
	Forget(node lease.NodeID) error
	Down() error
}

// address is the content of a [mirror.Address].
type address struct {
	Tunnel tunnel.Endpoint
	// Port is DRBD's, inside the tunnel.
	Port uint16
}

func (a address) encode() (b mirror.Address) {
	_, _ = binary.Encode(b[:], binary.BigEndian, a) // It fits.
	return b
}

func decodeAddress(b mirror.Address) (a address) {
	_, _ = binary.Decode(b[:], binary.BigEndian, &a)
	return a
}

// secretFor lets two ends meet only for one session of one volume. DRBD takes up to 63 characters.
func secretFor(path tunnel.Path, volume, session uint64) string {
	mac := hmac.New(sha256.New, []byte(path.Secret))
	mac.Write(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, volume), session))
	return hex.EncodeToString(mac.Sum(nil)[:24])
}

// links shares the tunnel between a host's replicas.
type links struct {
	Tunnel
	// mu is held from letting a peer in until DRBD has its address, so that it is not shut out meanwhile.
	mu sync.Mutex
	// ports has the port of each replica that uses the tunnel.
	ports map[string]uint16
}

// join returns a replica's address. It keeps the port that the replica has, also in the kernel from an earlier daemon.
func (l *links) join(k *kernel, policy string, s status) (address, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	endpoint, err := l.Up()
	if err != nil {
		return address{}, err
	}
	if s.local.IsValid() {
		l.ports[policy] = s.local.Port()
	}
	if l.ports[policy] == 0 {
		port, err := l.freePort(k)
		if err != nil {
			return address{}, err
		}
		l.ports[policy] = port
	}
	return address{endpoint, l.ports[policy]}, nil
}

func (l *links) freePort(k *kernel) (uint16, error) {
	all, err := k.all()
	if err != nil {
		return 0, err
	}
	taken := map[uint16]bool{}
	for _, s := range all {
		taken[s.local.Port()] = true
	}
	for _, port := range l.ports {
		taken[port] = true
	}
	for port := uint16(tunnel.FirstPort); port <= tunnel.LastPort; port++ {
		if !taken[port] && canBind(port) {
			return port, nil
		}
	}
	return 0, errors.New("this host has no port left for another mirror")
}

func canBind(port uint16) bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) == nil && unix.Bind(fd, &unix.SockaddrInet4{Port: int(port)}) == nil
}

// connect leaves a StandAlone device Connecting.
func (l *links) connect(k *kernel, s status, cmd mirror.Command, addresses []string, t tuning) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	peer, port := decodeAddress(cmd.Address), l.ports[cmd.Policy]
	if peer.Port == 0 || port == 0 {
		return errors.New("one of the two nodes has no tunnel")
	}
	path, err := l.Reach(cmd.Peer, peer.Tunnel, addresses)
	if err != nil {
		return err
	}
	// No link may come up unless its loss freezes writes.
	disk := t.rates()
	disk[diskFencing] = uint32(freezeOnLoss)
	if err := k.do(admDiskOptions, s.minor, group(groupDisk, disk)); err != nil {
		return err
	}
	net := t.fields()
	net[netProtocol], net[netDiscard] = uint32(protocolC), cmd.Discard
	net[netAlgorithm], net[netSecret] = "sha256", secretFor(path, cmd.Volume, cmd.Session)
	net[netConnectEvery], net[netSocketCheck], net[netBuffers] = t.pingEvery+1, uint32(2), uint32(8000)
	return k.do(admConnect, noMinor, group(groupContext, fields{
		contextResource: s.resource,
		contextLocal:    sockaddr(netip.AddrPortFrom(path.Local, port)),
		contextRemote:   sockaddr(netip.AddrPortFrom(path.Remote, peer.Port)),
	}), group(groupNet, net))
}

// forget shuts a former peer out, unless another replica has it.
func (l *links) forget(k *kernel, peer lease.NodeID) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	all, err := k.all()
	if err != nil || peer == 0 || slices.ContainsFunc(all, func(s status) bool { return s.remote.Addr() == tunnel.AddressOf(peer) }) {
		return err
	}
	return l.Forget(peer)
}

// leave takes the tunnel down after the host's last replica.
func (l *links) leave(k *kernel, policy string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.ports, policy)
	all, err := k.all()
	if err != nil || len(l.ports) > 0 || slices.ContainsFunc(all, func(s status) bool { return s.policy() != "" }) {
		return err
	}
	return l.Down()
}
