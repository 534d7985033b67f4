package link

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// Every connection to the link port opens with magic, a version and a purpose.
// A listener that lacks the version answers with magic and its own, and closes.
const (
	magic   = "INCL"
	version = 1

	purposeDirect  = 1 // then TLS with the runner
	purposeSession = 2 // then TLS with the relay
	purposeLeg     = 3 // then a ticket, and another pair's TLS
)

// ticket admits one leg to a relay, once. Only members are given any.
type ticket [16]byte

func preamble(purpose byte, rest ...byte) []byte {
	return append(append([]byte(magic), version, purpose), rest...)
}

// versionError is a peer that speaks another version.
type versionError byte

func (e versionError) Error() string {
	return fmt.Sprintf("the peer speaks link version %d and this node speaks %d: upgrade the older of the two", byte(e), version)
}

func readPreamble(r io.Reader) (purpose byte, t ticket, err error) {
	var head [len(magic) + 2]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, t, err
	}
	if string(head[:len(magic)]) != magic {
		return 0, t, errors.New("not a link connection")
	}
	if head[len(magic)] != version {
		return 0, t, versionError(head[len(magic)])
	}
	if purpose = head[len(magic)+1]; purpose == purposeLeg {
		_, err = io.ReadFull(r, t[:])
	}
	return purpose, t, err
}

// Kind is the type of a frame. A frame is a kind, a 24-bit length and a payload.
type Kind byte

// The frames of a stream that its user sees.
const (
	// Data is bytes, or one datagram.
	Data Kind = 1
	// End is a half-close.
	End Kind = 2
	// Leave tells the ingress that the copy is about to stop.
	Leave Kind = 3
)

// The other frames. Whoever reads a last frame (decline, busy, bye, abort) resets
// the connection: nothing is then in flight, and no port waits in TIME_WAIT.
const (
	kindBye   Kind = 4 // the ingress has delivered all that it will
	kindAbort Kind = 5 // the client or the copy reset its connection

	// On a spare. A stream may carry a ping too, which only TCP acknowledges.
	kindPing    Kind = 6
	kindPong    Kind = 7  // the sender's abilities, a letter each
	kindOpen    Kind = 8  // a Target
	kindAccept  Kind = 9  // the copy has accepted
	kindDecline Kind = 10 // why not; nothing has reached the copy
	kindBusy    Kind = 11

	// On a session, besides ping and pong.
	kindRegister   Kind = 12 // a policy that has a placement on the sender
	kindUnregister Kind = 13
	kindCall       Kind = 14 // the caller's ticket and a node
	kindRinging    Kind = 15 // the caller's ticket, now valid
	kindNoAnswer   Kind = 16 // the caller's ticket, refused
	kindRing       Kind = 17 // the callee's ticket

	// From the ingress to the relay on a leg, outside TLS. After kindBind the
	// leg is behind a link filter and has no more framing.
	kindPass Kind = 18 // bytes for the other leg
	kindBind Kind = 19 // a policy

	// Before kindOpen or kindBind, to a node whose pong has takesParty.
	kindParty Kind = 20 // a Party

	// On a spare from one runner to another. fetch.go has their order.
	kindFetch Kind = 21 // a request for the Source
	kindTaken Kind = 22

	// On a spare from a controller to a runner. exec.go has what follows.
	kindExec Kind = 23 // a request for the Executor
)

// takesParty is the ability to read kindParty.
const takesParty = "p"

// relayFull is a relay's answer to a kindBind for which it has no room. The relay
// cannot speak inside the TLS, so this is the header of no valid record.
const relayFull = "FULL!"

const headerSize = 4

var errFrame = errors.New("the peer sent a frame that does not belong here")

func appendFrame(to []byte, kind Kind, payload []byte) []byte {
	return append(binary.BigEndian.AppendUint32(to, header(kind, len(payload))), payload...)
}

func header(kind Kind, size int) uint32 {
	return uint32(kind)<<24 | uint32(size)
}

// readFrame returns a nil buffer for an empty payload.
func readFrame(r io.Reader) (Kind, *Buffer, error) {
	var head [headerSize]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, nil, err
	}
	kind, size := Kind(head[0]), int(binary.BigEndian.Uint32(head[:])&(1<<24-1))
	if size == 0 {
		return kind, nil, nil
	}
	if size > maxDatagram {
		return 0, nil, errFrame
	}
	b := newBuffer(size)
	if _, err := io.ReadFull(r, b.Bytes()); err != nil {
		b.Free()
		return 0, nil, err
	}
	return kind, b, nil
}

// readMessage reads a frame that is not on the path of data.
func readMessage(r io.Reader) (Kind, string, error) {
	kind, b, err := readFrame(r)
	defer b.Free()
	return kind, string(b.Bytes()), err
}

// Target is a port of a policy's copy.
type Target struct {
	Policy  string
	Service string
	Port    int
	UDP     bool
}

// TargetOf is where a route leads.
func TargetOf(policy string, r api.Route) Target {
	return Target{Policy: policy, Service: r.Service, Port: r.Port, UDP: r.Protocol == api.ProtocolUDP}
}

func (t Target) encode() []byte {
	b := binary.BigEndian.AppendUint16([]byte{0}, uint16(t.Port))
	if t.UDP {
		b[0] = 1
	}
	return append(b, t.Policy+"/"+t.Service...)
}

func parseTarget(s string) (Target, error) {
	if len(s) < 3 || s[0] > 1 {
		return Target{}, errFrame
	}
	policy, service, ok := strings.Cut(s[3:], "/")
	if !ok {
		return Target{}, errFrame
	}
	return Target{Policy: policy, Service: service, Port: int(s[1])<<8 | int(s[2]), UDP: s[0] == 1}, nil
}

// wire is a TLS connection between two members that carries frames. Any
// goroutine may send; one at a time receives.
type wire struct {
	*tls.Conn
	under *gatherer
	tcp   *net.TCPConn
	leg   *callerLeg // nil unless this is an ingress's end, through a relay
	// takesParty is what the peer's last pong said.
	takesParty bool
	// sending keeps a frame's records together.
	sending sync.Mutex
}

func (w *wire) write(frame []byte) error {
	w.sending.Lock()
	defer w.sending.Unlock()
	if len(frame) <= recordSize {
		_, err := w.Write(frame)
		return err
	}
	w.under.hold()
	_, err := w.Write(frame)
	return errors.Join(err, w.under.flush())
}

func (w *wire) send(kind Kind, payload []byte) error {
	return w.write(appendFrame(nil, kind, payload))
}

// ask sends frames and waits for the answer.
func (w *wire) ask(frames []byte) (Kind, string, error) {
	w.within(answerWithin)
	defer w.within(0)
	if err := w.write(frames); err != nil {
		return 0, "", err
	}
	return readMessage(w)
}

// within bounds all reads and writes from now on. Zero lifts the bound.
func (w *wire) within(d time.Duration) {
	var deadline time.Time
	if d > 0 {
		deadline = time.Now().Add(d)
	}
	_ = w.tcp.SetDeadline(deadline)
}

func (w *wire) reset() { Reset(w.tcp) }

// await reads on until the peer has seen our last frame and reset the connection.
func (w *wire) await() {
	w.within(answerWithin)
	_, _ = io.Copy(io.Discard, w)
}

// callerLeg frames what an ingress writes to a relay, until it names a link.
type callerLeg struct {
	net.Conn
	relay      lease.NodeID
	takesParty bool   // the relay does
	binding    []byte // set just before the write that binds
	bound      bool
}

// request is the frames that ask for a connection on behalf of a party.
func request(party Party, takesParty bool, kind Kind, payload []byte) (frames []byte) {
	if takesParty {
		frames = appendFrame(nil, kindParty, party.encode())
	}
	return appendFrame(frames, kind, payload)
}

func (l *callerLeg) Write(p []byte) (int, error) {
	if l.bound {
		return l.Conn.Write(p)
	}
	var out []byte
	if l.binding == nil {
		out = appendFrame(nil, kindPass, p)
	} else {
		out, l.bound = append(l.binding, p...), true
	}
	if _, err := l.Conn.Write(out); err != nil {
		return 0, err
	}
	return len(p), nil
}

// recordSize is the most that TLS puts in one record.
const recordSize = 16 << 10

// gatherer lies under TLS, which writes each record by itself, and sends a long
// frame's records in one write. The kernel's work is by the packet, not the byte.
type gatherer struct {
	net.Conn
	// mu is needed because a TLS read may write too.
	mu   sync.Mutex
	held *[]byte
	// broken is a failed flush, which may have sent part of a record.
	broken error
}

var gathered = sync.Pool{New: func() any { return new([]byte) }}

func (g *gatherer) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.broken != nil {
		return 0, g.broken
	}
	if g.held == nil {
		return g.Conn.Write(p)
	}
	*g.held = append(*g.held, p...)
	return len(p), nil
}

// hold keeps what is written until flush.
func (g *gatherer) hold() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held = gathered.Get().(*[]byte)
}

func (g *gatherer) flush() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.broken == nil {
		_, g.broken = g.Conn.Write(*g.held)
	}
	*g.held = (*g.held)[:0]
	gathered.Put(g.held)
	g.held = nil
	return g.broken
}
