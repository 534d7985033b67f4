// Package ports keeps a copy's clients from other programs on the host's
// network, and says in advance whether a copy would find its ports free. A socket
// is the copy's if it was made in the copy's cgroup. Any other is a stranger's.
//
// It stops nothing, and never binds a port to try it.
package ports

import (
	"net/netip"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload/sockets"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// This file has the decisions, and does no I/O.

// listener is a socket, or a port that a running copy publishes: containerd's have no socket.
type listener struct {
	sockets.Socket
	// publisher is the policy, if the port is Published.
	publisher string
	// elsewhere is true for one that was seen on another host, at an address of that host's own.
	elsewhere bool
}

// mayMeet reports whether a copy that is known to listen so may want a stranger's address.
func (l listener) mayMeet(stranger listener) bool {
	return l.Overlaps(stranger.HostPort) ||
		(l.elsewhere && !stranger.Address.IsLoopback()) // It would bind some address of this host instead.
}

// door is an address by which clients come to a copy on the host's network.
type door struct {
	address netip.Addr
	// device is the interface that has the address, or 0.
	device int
}

var loopback = door{netip.AddrFrom4([4]byte{127, 0, 0, 1}), 1}

// rank is how strongly the kernel prefers a listener for a door's clients, or 0 if it gets none.
func (d door) rank(l listener) int {
	rank := 1
	switch {
	case !l.Overlaps(api.HostPort{Protocol: l.Protocol, Port: l.Port, Address: d.address}):
		return 0
	case l.Device != 0 && l.Device != d.device:
		return 0
	case l.Published:
		return 5 // Its packets are diverted before any socket is looked for.
	case l.Address == d.address:
		rank = 3
	}
	if l.Device != 0 {
		rank++
	}
	return rank
}

func (d door) bestRank(all []listener) (best int) {
	for _, l := range all {
		best = max(best, d.rank(l))
	}
	return best
}

// scene is all that listens on one port that a copy needs.
type scene struct {
	need api.HostPort
	// device is the interface that has the floating address, or 0.
	device         int
	own, strangers []listener
	// usual is where this version of the copy was last seen to listen. It is nil if that is unknown.
	usual []listener
	// diverts is [Host.Diverts].
	diverts bool
}

// doors are those that no stranger may have. A copy with a floating address may leave 127.0.0.1 to others.
func (s scene) doors() []door {
	if s.need.Address == loopback.address {
		return []door{loopback}
	}
	doors := []door{{s.need.Address, s.device}}
	if loopback.bestRank(s.usual) > 0 {
		doors = append(doors, loopback)
	}
	return doors
}

// intruder returns a stranger that gets clients who are meant for the copy.
func (s scene) intruder() (listener, bool) {
	for _, d := range s.doors() {
		// Sockets of equal rank share the clients, by SO_REUSEPORT.
		least := max(1, d.bestRank(s.own))
		if i := slices.IndexFunc(s.strangers, func(l listener) bool { return d.rank(l) >= least }); i >= 0 {
			return s.strangers[i], true
		}
	}
	return listener{}, false
}

// barsPublishing is false for a program such as sshd, which listens on every
// address, where the copy has that port only at an address of its own.
func (s scene) barsPublishing(l listener) bool {
	beside := s.diverts && // Docker would bind the port, and fail.
		s.need.Address.IsGlobalUnicast() && // At any other, the stranger would lose its clients.
		l.Address != s.need.Address && // So would one that binds this very address.
		!l.Published // Of two rules for one packet, either may come first.
	return l.Overlaps(s.need) && !beside
}

// obstacle returns a stranger that is in the way of a copy's start, and how surely. The severity is 0 if there is none.
func (s scene) obstacle() (listener, cluster.Severity) {
	if s.need.Published {
		if i := slices.IndexFunc(s.strangers, s.barsPublishing); i >= 0 {
			return s.strangers[i], cluster.Blocking
		}
		return listener{}, 0
	}
	if l, found := s.intruder(); found {
		return l, cluster.Blocking
	}
	for _, l := range s.strangers {
		mayClash := s.usual == nil || // The copy may bind every address.
			slices.ContainsFunc(s.usual, func(own listener) bool { return own.mayMeet(l) }) // It does, but both may allow sharing.
		if mayClash && len(s.own) == 0 { // A copy that listens beside the stranger has shown that it can.
			return l, cluster.Doubtful
		}
	}
	return listener{}, 0
}
