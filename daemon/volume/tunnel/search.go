package tunnel

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// answerWithin covers a handshake and a round trip, on any link that is fit for a mirror.
	answerWithin = time.Second
	// searchesToTell keeps quiet about a peer that has only yet to let this host in.
	searchesToTell = 2
)

// A peer is what this daemon has found of another host. The tunnel's lock guards it.
type peer struct {
	node   lease.NodeID
	at     Endpoint
	places []netip.AddrPort

	searching bool
	searched  time.Time
	found     finding
	// times is how many searches in a row have had this finding.
	times int
}

type finding uint8

const (
	// answers: TCP gets through.
	answers finding = iota
	// silent: no handshake.
	silent
	// filtered: WireGuard gets through, and TCP inside it does not.
	filtered
)

func (p *peer) problem() string {
	switch {
	case p.found == answers || p.times < searchesToTell:
		return ""
	case p.found == filtered:
		return "the tunnel to the peer is up, but the peer's firewall drops what arrives through it; on the peer, run " + openInside()
	case len(p.places) == 0:
		return "the peer has no address, and has not reached this host's mirror port; open that UDP port here, or give the peer an address"
	}
	var hosts []string
	for _, place := range p.places {
		hosts = append(hosts, place.Addr().String())
	}
	return fmt.Sprintf("the peer does not answer on UDP port %d at %s; open that port between the two hosts",
		p.at.Port, strings.Join(hosts, " or "))
}

// openInside has the line that lets mirrors in, for each of the usual firewalls.
func openInside() string {
	return fmt.Sprintf("`ufw allow in on %[1]s to any port %[2]d:%[3]d proto tcp`, or "+
		"`firewall-cmd --permanent --zone=trusted --add-interface=%[1]s && firewall-cmd --reload`, or "+
		"`nft insert rule inet filter input iifname %[1]s tcp dport %[2]d-%[3]d accept`", Interface, FirstPort, probePort)
}

// search starts one, unless one is under way or has just ended. The caller has the lock.
func (t *Tunnel) search(p *peer) {
	if p.searching || time.Since(p.searched) < answerWithin/2 {
		return
	}
	p.searching = true
	go func() {
		found := t.find(p)
		t.mu.Lock()
		defer t.mu.Unlock()
		if found != p.found || time.Since(p.searched) > time.Minute {
			p.times = 0
		}
		p.searching, p.searched, p.found = false, time.Now(), found
		p.times++
	}()
}

// find tries the session that there is, and then a new one at each of the peer's addresses.
// The kernel alone would keep to one address, and to a dead session for 15 s.
func (t *Tunnel) find(p *peer) finding {
	for i := 0; ; i++ {
		before := t.received(p)
		// A session that has worked gets a second knock, in which time any mirror that uses it is heard.
		if t.knock(p) || (i == 0 && before > 0 && t.knock(p)) {
			return answers
		}
		if t.received(p) > before {
			// The session works, and another mirror may be using it. It may also have only just begun.
			return t.judgeSession(p)
		}
		if i == len(p.places) || !t.restart(p, p.places[i], before) {
			return silent
		}
	}
}

func (t *Tunnel) judgeSession(p *peer) finding {
	if t.knock(p) {
		return answers
	}
	return filtered
}

// received counts the bytes that the kernel has had from the peer, handshakes among them.
func (t *Tunnel) received(p *peer) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.inKernel(p); known != nil {
		return known.received
	}
	return 0
}

// restart drops the peer's session, unless something has come of it since it had received so much.
// It reports whether the search can go on.
func (t *Tunnel) restart(p *peer, place netip.AddrPort, received uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	d, known := t.inKernel(p)
	if known == nil {
		return false
	}
	return known.received > received || d.replacePeer(AddressOf(p.node), p.at.Key, place) == nil
}

// inKernel finds no peer that has been forgotten or replaced since the search began.
func (t *Tunnel) inKernel(p *peer) (*device, *devicePeer) {
	d, err := readDevice()
	if err != nil || t.peers[p.node] != p {
		return nil, nil
	}
	return d, d.peerAt(AddressOf(p.node))
}

// knock reports whether TCP inside the tunnel gets an answer. It stays off the mirrors' ports, where DRBD would take it for its peer.
func (t *Tunnel) knock(p *peer) bool {
	began, local, remote := time.Now(), AddressOf(t.self), AddressOf(p.node)
	dialer := net.Dialer{Timeout: answerWithin, LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(local, 0)), Control: bindToInterface}
	conn, err := dialer.Dial("tcp4", netip.AddrPortFrom(remote, probePort).String())
	if err == nil {
		_ = conn.Close()
		return true
	}
	if errors.Is(err, unix.ECONNREFUSED) {
		return true
	}
	// A knock that fails at once must still leave a handshake its time.
	time.Sleep(answerWithin - time.Since(began))
	return false
}
