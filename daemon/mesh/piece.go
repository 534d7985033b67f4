package mesh

import "github.com/incumbent-ha/incumbent/lease"

// step is a piece's part in a call. The caller drives: it repeats its request
// until it is acknowledged, then asks for the answer a burst at a time. The
// server never repeats anything unasked.
type step uint8

const (
	// stepRequest carries a chunk of the request.
	stepRequest step = 1
	// stepFetch asks for the chunks of the answer in wanted, counted from index.
	stepFetch step = 2
	// stepDone says that the caller has the answer or has given up.
	stepDone step = 3
	// stepWorking says that the request has arrived and has no answer yet.
	stepWorking step = 4
	// stepAnswer carries a chunk of the answer, or of an error's text.
	stepAnswer step = 5
	// stepUnknown says that the server has no such call any more.
	stepUnknown step = 6
)

func (s step) fromServer() bool { return s >= stepWorking }

// piece is one datagram of a call.
type piece struct {
	from *member
	call uint64
	step step
	// size is that of the whole request or answer, and index the chunk's number.
	size, index int
	wanted      uint64
	// via is the relay that this piece takes, or its receiver if it takes none.
	// heardVia returns that of a piece that came the other way. Zero is no news,
	// and asks for every path.
	via, heardVia lease.NodeID
	failed        bool
	data          []byte
}

// sendPiece sends by one path, or by all if via is zero. Calls find their own
// paths, since they also reach members that get no heartbeats.
func (m *Mesh) sendPiece(to *member, via lease.NodeID, p piece) {
	dir := m.directory.Load()
	if dir.members[to.id] != to {
		return
	}
	body := make([]byte, 0, maxBody)
	if via == 0 || via == to.id {
		p.via = to.id
		m.sendDirect(to, m.encrypt(make([]byte, 0, MaxDatagram), to, kindCall, false, appendPiece(body, &p)))
	}
	for _, relay := range dir.relays {
		if relay != to && (via == 0 || via == relay.id) {
			p.via = relay.id
			m.sendRelayed(relay, to, kindCall, appendPiece(body, &p))
		}
	}
}

// chunks is the number of pieces for size bytes. Nothing at all takes one too.
func chunks(size int) int { return max(1, (size+chunkSize-1)/chunkSize) }

func chunk(data []byte, index int) []byte {
	return data[index*chunkSize : min(len(data), (index+1)*chunkSize)]
}

// assembly gathers the chunks of a request or an answer.
type assembly struct {
	data    []byte
	have    []bool
	missing int
}

func newAssembly(size int) *assembly {
	return &assembly{data: make([]byte, size), have: make([]bool, chunks(size)), missing: chunks(size)}
}

// add reports whether the piece fits and is new.
func (a *assembly) add(p piece) bool {
	if p.size != len(a.data) || p.index >= len(a.have) || a.have[p.index] || len(p.data) != len(chunk(a.data, p.index)) {
		return false
	}
	copy(chunk(a.data, p.index), p.data)
	a.have[p.index] = true
	a.missing--
	return true
}
