package mesh

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/lease"
)

// batchSize is the room for messages in one frame.
const batchSize = maxBody - maxHeader

// Queue keeps messages for the next Flush. The caller may reuse the slice.
func (m *Mesh) Queue(envelopes []lease.Envelope) {
	dir := m.directory.Load()
	for i := range envelopes {
		to := dir.members[envelopes[i].To]
		if to == nil {
			m.drop(dropNoRoute)
			continue
		}
		m.body = appendMessage(m.body[:0], &envelopes[i].Message)
		m.datagram = putBytes(m.datagram[:0], fieldMessages, m.body)
		m.batch(to, m.datagram)
	}
}

// batch adds an encoded message to the last frame for a member, or starts another.
func (m *Mesh) batch(to *member, message []byte) {
	n := len(to.queued)
	switch {
	case len(message) > batchSize:
		m.drop(dropOversized)
	case n > 0 && len(to.queued[n-1])+len(message) <= batchSize:
		to.queued[n-1] = append(to.queued[n-1], message...)
	case n >= maxQueued/batchSize:
		m.drop(dropOverflow)
	default:
		if n == 0 {
			m.waiting = append(m.waiting, to)
		}
		var spare []byte
		if n < cap(to.queued) {
			spare = to.queued[:n+1][n][:0]
		}
		to.queued = append(to.queued, append(spare, message...))
	}
}

// Flush sends the queued messages and the heartbeats that are due. It returns
// the time by which it must be called again, or lease.Forever. Receive and the
// setters can bring that time forward, so call it last before each wait.
func (m *Mesh) Flush(now lease.Time) (next lease.Time) {
	dir := m.directory.Load()
	for _, to := range m.waiting {
		for _, messages := range to.queued {
			m.sendFrame(now, dir, to, messages)
		}
		to.queued = to.queued[:0]
	}
	m.waiting = m.waiting[:0]
	m.due = m.table.Due(now, m.due[:0])
	for _, id := range m.due {
		m.sendFrame(now, dir, dir.members[id], nil)
	}
	return m.table.Next()
}

func (m *Mesh) sendFrame(now lease.Time, dir *directory, to *member, messages []byte) {
	var h paths.Header
	for set := m.table.Send(now, to.id, &h); set != 0; set = set.Rest() {
		h.Path = set.First()
		m.body = append(appendHeader(m.body[:0], &h), messages...)
		if relay, address := m.table.Route(to.id, h.Path); h.Path.Relayed() {
			m.sendRelayed(dir.members[relay], to, kindFrame, m.body)
		} else {
			m.datagram = m.encrypt(m.datagram[:0], to, kindFrame, false, m.body)
			m.sendTo(address, m.datagram)
		}
	}
	m.publish(now, to)
}

func (m *Mesh) sendTo(address netip.AddrPort, datagram []byte) {
	if !m.socket.Load().send(address, datagram) {
		m.drop(dropUnsent)
	}
}

// sendDirect sends a datagram to wherever a member is thought to be.
func (m *Mesh) sendDirect(to *member, datagram []byte) {
	addresses := *to.addresses.Load()
	for _, address := range addresses {
		m.sendTo(address, datagram)
	}
	if source := to.source.Load(); source != nil && !slices.Contains(addresses, *source) {
		m.sendTo(*source, datagram)
	}
}

func (m *Mesh) sendRelayed(relay, to *member, k kind, body []byte) {
	hop := binary.BigEndian.AppendUint64(make([]byte, 0, MaxDatagram), uint64(to.id))
	hop = m.encrypt(hop, to, k, true, body)
	m.sendDirect(relay, m.encrypt(make([]byte, 0, MaxDatagram), relay, kindForward, false, hop))
}
