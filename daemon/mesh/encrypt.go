package mesh

import (
	"crypto/rand"
	"encoding/binary"

	"golang.org/x/crypto/nacl/box"

	"github.com/incumbent-ha/incumbent/lease"
)

// label is the encrypted start of every datagram. Both directions share one key,
// so it is the label that keeps a datagram from being reflected to its sender.
type label struct {
	from, to        lease.NodeID
	process, number uint64
	kind            kind
	relayed         bool
}

// encrypt appends a datagram to out.
func encrypt(out []byte, key *[32]byte, l label, body []byte) []byte {
	var nonce [24]byte
	_, _ = rand.Read(nonce[:]) // never fails
	plain := make([]byte, 0, MaxDatagram)
	for _, v := range [...]uint64{uint64(l.from), uint64(l.to), l.process, l.number} {
		plain = binary.BigEndian.AppendUint64(plain, v)
	}
	plain = append(plain, byte(l.kind), 0)
	if l.relayed {
		plain[labelSize-1] = 1
	}
	out = binary.BigEndian.AppendUint64(append(out, version), uint64(l.from))
	return box.SealAfterPrecomputation(append(out, nonce[:]...), append(plain, body...), &nonce, key)
}

// statedSender reads the unauthenticated name that picks the key. The datagram
// must be at least boxOverhead long.
func statedSender(datagram []byte) lease.NodeID {
	return lease.NodeID(binary.BigEndian.Uint64(datagram[1:]))
}

// decrypt reads a datagram of at least boxOverhead bytes into scratch.
func decrypt(scratch []byte, key *[32]byte, datagram []byte) (l label, body []byte, ok bool) {
	nonce := (*[24]byte)(datagram[clearSize-24 : clearSize])
	plain, ok := box.OpenAfterPrecomputation(scratch[:0], datagram[clearSize:], nonce, key)
	if !ok {
		return label{}, nil, false
	}
	return label{
		from:    lease.NodeID(binary.BigEndian.Uint64(plain)),
		to:      lease.NodeID(binary.BigEndian.Uint64(plain[8:])),
		process: binary.BigEndian.Uint64(plain[16:]),
		number:  binary.BigEndian.Uint64(plain[24:]),
		kind:    kind(plain[32]),
		relayed: plain[33] != 0,
	}, plain[labelSize:], true
}

func randomID() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return binary.BigEndian.Uint64(b[:])
}

func (m *Mesh) encrypt(out []byte, to *member, k kind, relayed bool, body []byte) []byte {
	l := label{from: m.self, to: to.id, process: m.process, number: to.numbers[k].Add(1), kind: k, relayed: relayed}
	return encrypt(out, &to.key, l, body)
}
