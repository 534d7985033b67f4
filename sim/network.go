package sim

import (
	"net/netip"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/lease"
)

// port is an address: a host's index, plus maxHosts for each time that its NAT
// has given it a new one.
type port uint16

const noPort port = 1<<16 - 1

var anyIP = netip.AddrFrom4([4]byte{192, 0, 2, 1})

func (p port) address() netip.AddrPort { return netip.AddrPortFrom(anyIP, uint16(p)) }

// frame is shared by the datagrams that carry it.
type frame struct {
	from     *host
	header   paths.Header
	messages []lease.Message
	users    int
}

type datagram struct {
	frame     *frame
	source    port
	to        uint8
	path      paths.Path
	duplicate bool
}

type network struct {
	// cut counts the faults that drop all from one host to another.
	cut [maxHosts][maxHosts]int8
	weather
	// intercept, if set, takes datagrams out of the network by returning true.
	intercept func(datagram) bool

	spare     []*frame
	addresses []netip.AddrPort
}

// weather is what happens to each hop, in percent.
type weather struct {
	loss, duplication, delay int
	// longest is the most that a delayed or duplicated datagram takes.
	longest time.Duration
}

func (n *network) newFrame() *frame {
	if len(n.spare) == 0 {
		return &frame{users: 1}
	}
	f := n.spare[len(n.spare)-1]
	n.spare, f.messages, f.users = n.spare[:len(n.spare)-1], f.messages[:0], 1
	return f
}

func (n *network) done(f *frame) {
	if f.users--; f.users == 0 {
		n.spare = append(n.spare, f)
	}
}

// send sends a frame by the paths that the real table chooses.
func (d *daemon) send(now lease.Time, to lease.NodeID, f *frame) {
	w := d.world
	w.stats[Frames]++
	f.from = d.host
	for set := d.table.Send(now, to, &f.header); set != 0; set = set.Rest() {
		g := datagram{frame: f, path: set.First()}
		relay, address := d.table.Route(to, g.path)
		if !g.path.Relayed() {
			w.launch(g, d.host, port(address.Port()), 0)
			continue
		}
		var first, second [4]port
		for _, at := range d.ports(now, relay, first[:0]) {
			// A relay decides at once what it would decide on arrival.
			via, delay := w.hop(d.host, at)
			if via == nil || !via.listens() {
				continue
			}
			via.daemon.sources[d.host.id] = d.host.port
			for _, at := range via.daemon.ports(via.now().Boot, to, second[:0]) {
				w.launch(g, via, at, delay)
			}
		}
	}
	w.network.done(f)
}

// ports appends where the mesh sends a datagram that can take no relay.
func (d *daemon) ports(now lease.Time, to lease.NodeID, ports []port) []port {
	n := &d.world.network
	n.addresses = d.table.Direct(now, to, n.addresses[:0])
	for _, address := range n.addresses {
		ports = append(ports, port(address.Port()))
	}
	if source := d.sources[to]; source != noPort && !slices.Contains(ports, source) {
		ports = append(ports, source)
	}
	return ports
}

// hop returns the host that a datagram reaches, if any, and how long it takes.
func (w *world) hop(from *host, at port) (*host, time.Duration) {
	n, to := &w.network, w.hosts[at%maxHosts]
	from.dialled |= 1 << to.index
	if n.cut[from.index][to.index] > 0 || to.daemon == nil || to.port != at ||
		(to.behindNAT && to.dialled&(1<<from.index) == 0) || w.percent(n.loss) {
		return nil, 0
	}
	if w.percent(n.delay) {
		return to, w.scale(w.layout.latency, n.longest)
	}
	return to, w.between(w.layout.latency/2, w.layout.latency)
}

func (w *world) launch(g datagram, from *host, at port, delay time.Duration) {
	n := &w.network
	to, latency := w.hop(from, at)
	if to == nil {
		return
	}
	g.source, g.to = from.port, uint8(to.index)
	g.frame.users++
	if n.intercept != nil && n.intercept(g) {
		return
	}
	w.queue.push(event{at: w.now + delay + latency, datagram: g})
	if w.percent(n.duplication) {
		g.frame.users++
		g.duplicate = true
		w.queue.push(event{at: w.now + delay + w.scale(w.layout.latency, n.longest), datagram: g})
	}
}

func (w *world) arrive(g datagram) {
	h := w.hosts[g.to]
	switch d := h.daemon; {
	case d == nil:
	case h.pause == awake:
		if !g.path.Relayed() && !g.duplicate {
			d.sources[g.frame.from.id] = g.source
		}
		d.receive(g)
	case len(d.backlog) < w.storm.backlog:
		d.backlog = append(d.backlog, g)
		return
	}
	w.network.done(g.frame)
}

// routes has bit 0 set if frames can go straight from one host to another, and
// a further bit for each relay that can carry them.
func (w *world) routes(from, to *host) (routes uint16) {
	if from == to || (!from.behindNAT && !to.behindNAT && w.linked(from, to)) || ((from.relay || to.relay) && w.linked(from, to)) {
		routes = 1
	}
	for _, via := range w.hosts {
		if via.relay && via != from && via != to && via.listens() && w.linked(from, via) && w.linked(via, to) {
			routes |= 2 << via.index
		}
	}
	return routes
}

// linked reports whether a hop works. A NAT lets in only answers.
func (w *world) linked(from, to *host) bool {
	cut := &w.network.cut
	return cut[from.index][to.index] == 0 && (!to.behindNAT || cut[to.index][from.index] == 0)
}
