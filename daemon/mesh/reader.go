package mesh

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/internal/kernel"
	"github.com/incumbent-ha/incumbent/lease"
)

// Frame is an opened datagram on its way to [Mesh.Receive].
type Frame struct {
	header   paths.Header
	messages []lease.Message
	source   netip.AddrPort
	arrived  lease.Time
}

// burst is how many datagrams may be opened while a frame waits unannounced.
const burst = 8

// OnFrames has announce called, on the goroutine that reads the socket, after
// frames were put in [Mesh.Frames]. If spare is true that goroutine has nothing
// else to do, and announce may use it for work that does not block. A relay's
// is never spare, so a stalled loop cannot hold up forwarding.
func (m *Mesh) OnFrames(announce func(spare bool)) { m.announce.Store(&announce) }

// read opens datagrams until the mesh is closed. It waits for nothing else.
func (m *Mesh) read() {
	// One byte more than the limit tells a datagram that is too long.
	buffer, scratch := make([]byte, MaxDatagram+1), make([]byte, MaxDatagram)
	opened := 0
	announce := func(spare bool) {
		opened = 0
		if f := m.announce.Load(); f != nil && len(m.frames) > 0 {
			(*f)(spare)
		}
	}
	for m.life.Err() == nil {
		m.socket.Load().receive(buffer, func(datagram []byte, source netip.AddrPort) {
			m.open(datagram, source, scratch)
			if opened++; opened == burst {
				announce(false)
			}
		}, func() { announce(!m.directory.Load().forwards) })
	}
}

// open allocates nothing until a datagram has proved to be a member's and new.
func (m *Mesh) open(datagram []byte, source netip.AddrPort, scratch []byte) {
	switch {
	case len(datagram) > MaxDatagram:
		m.drop(dropOversized)
		return
	case len(datagram) < boxOverhead:
		m.drop(dropTruncated)
		return
	case datagram[0] != version:
		m.drop(dropVersion)
		return
	}
	dir := m.directory.Load()
	from := dir.members[statedSender(datagram)]
	if from == nil {
		m.drop(dropStranger)
		return
	}
	l, body, ok := decrypt(scratch, &from.key, datagram)
	if !ok || l.from != from.id || l.to != m.self {
		m.drop(dropForged)
		return
	}
	novelty := from.admit(l)
	if novelty == paths.Seen || novelty == paths.Forgotten {
		m.drop(dropReplayed)
		return
	}
	if novelty == paths.Newest && !l.relayed {
		from.heardFrom(source)
	}
	switch l.kind {
	case kindFrame:
		m.openFrame(from, source, body)
	case kindCall:
		m.openPiece(from, body)
	case kindForward:
		m.forward(dir, from, body)
	default:
		m.drop(dropMalformed)
	}
}

func (m *Mesh) openFrame(from *member, source netip.AddrPort, body []byte) {
	f := Frame{source: source, arrived: kernel.Boot()}
	f.header.From.Node = from.id
	var ok bool
	if f.messages, ok = decodeFrame(body, &f.header); !ok {
		m.drop(dropMalformed)
		return
	}
	// After a stall it is the newest frames that matter, so the oldest make room.
	for {
		select {
		case m.frames <- f:
			return
		default:
		}
		select {
		case <-m.frames:
			m.drop(dropOverflow)
		default:
		}
	}
}

func (m *Mesh) openPiece(from *member, body []byte) {
	p, ok := decodePiece(body)
	if !ok {
		m.drop(dropMalformed)
		return
	}
	p.from, p.data = from, bytes.Clone(p.data)
	inbox := m.server.inbox
	if p.step.fromServer() {
		if inbox = m.calls.inbox(from.id, p.call); inbox == nil {
			return
		}
	}
	select {
	case inbox <- p:
	default:
		m.drop(dropOverflow)
	}
}

// forward passes on a datagram that one member encrypted for another.
func (m *Mesh) forward(dir *directory, from *member, body []byte) {
	if !dir.forwards {
		m.drop(dropNotRelay)
		return
	}
	if len(body) < 8+boxOverhead || statedSender(body[8:]) != from.id {
		m.drop(dropMalformed)
		return
	}
	to := dir.members[lease.NodeID(binary.BigEndian.Uint64(body))]
	if to == nil {
		m.drop(dropNoRoute)
		return
	}
	m.sendDirect(to, body[8:])
}
