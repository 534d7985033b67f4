package paths_test

import (
	"net/netip"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	a, b lease.NodeID = 1, 2
	pace              = 200 * time.Millisecond
	ms                = time.Millisecond
	// start is every clock's first reading.
	start = lease.Time(time.Hour)
)

func address(host byte) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, host}), 7440)
}

// host is one boot of a node.
type host struct {
	*paths.Table
	lease.Holder
	address netip.AddrPort
	now     lease.Time
	// sent has its frames, and copies counts their datagrams by destination.
	sent   []paths.Header
	copies map[lease.NodeID]int
	got    []paths.Arrival
}

// network delivers at once. Nodes a and b share a policy; any others are relays.
type network struct {
	members []paths.Member
	hosts   []*host
	cut     map[[2]lease.NodeID]bool
	boots   lease.BootID
}

func newNetwork(relays int) *network {
	n := &network{cut: map[[2]lease.NodeID]bool{}}
	for id := range lease.NodeID(2 + relays) {
		n.members = append(n.members, paths.Member{ID: id + 1, Relay: id >= 2, Addresses: []netip.AddrPort{address(byte(id + 1))}})
	}
	for _, m := range n.members {
		n.boot(m.ID, m.Addresses[0])
	}
	return n
}

func (n *network) boot(id lease.NodeID, at netip.AddrPort) *host {
	n.boots++
	h := &host{Holder: lease.Holder{Node: id, Boot: n.boots}, address: at, now: start}
	n.restart(h)
	n.hosts = append(n.hosts, h)
	return h
}

func (n *network) restart(h *host) {
	h.Table, h.copies = paths.New(h.Holder), map[lease.NodeID]int{}
	h.SetMembers(n.members)
	h.SetIntervals(func(id lease.NodeID) time.Duration {
		if id+h.Node == a+b {
			return pace
		}
		return 0
	})
}

func (n *network) powerOff(h *host) {
	n.hosts = slices.DeleteFunc(n.hosts, func(other *host) bool { return other == h })
}

func (n *network) run(d time.Duration) {
	for range d / ms {
		for _, h := range n.hosts {
			h.now = h.now.Add(ms)
		}
		for _, h := range n.hosts {
			for _, to := range h.Due(h.now, nil) {
				n.send(h, to)
			}
		}
	}
}

// send reports whether the frame counted at its destination.
func (n *network) send(from *host, to lease.NodeID) (counted bool) {
	var h paths.Header
	for set := from.Send(from.now, to, &h); set != 0; set = set.Rest() {
		h.Path = set.First()
		from.copies[to]++
		last := from
		relay, target := from.Route(to, h.Path)
		targets := []netip.AddrPort{target}
		if h.Path.Relayed() {
			if last = n.reach(from, from.Direct(from.now, relay, nil)); last == nil {
				continue
			}
			targets = last.Direct(last.now, to, nil)
		}
		if dest := n.reach(last, targets); dest != nil {
			got := dest.Receive(dest.now, &h, last.address)
			dest.got = append(dest.got, got)
			counted = counted || got.Verdict == paths.Counted
		}
	}
	from.sent = append(from.sent, h)
	return counted
}

func (n *network) reach(from *host, targets []netip.AddrPort) *host {
	for _, h := range n.hosts {
		if slices.Contains(targets, h.address) && !n.cut[[2]lease.NodeID{from.Node, h.Node}] {
			return h
		}
	}
	return nil
}

func (n *network) sever(x, y lease.NodeID) {
	n.cut[[2]lease.NodeID{x, y}], n.cut[[2]lease.NodeID{y, x}] = true, true
}

func (h *host) report(on lease.NodeID) cluster.PeerReport {
	for _, r := range h.Reports(h.now) {
		if r.Node == on {
			return r
		}
	}
	return cluster.PeerReport{}
}

func (h *host) worstFreeze() (worst paths.Freeze) {
	for _, got := range h.got {
		if got.Freeze.Lost > worst.Lost {
			worst = got.Freeze
		}
	}
	return worst
}
