package link

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/incumbent-ha/incumbent/gate/linkfilter"
)

// ErrClosed ends a stream whose window is over.
var ErrClosed = errors.New("the link's window has ended")

// Stream is one proxied connection or UDP flow on a link. One goroutine
// receives; any may call the rest. Its owner ends it with Reset.
type Stream struct {
	wire *wire
	// span and filter are nil at the holder's end, which has the copy's gate.
	span   *span
	filter *linkfilter.Filter

	mu       sync.Mutex
	over     bool
	local    net.Conn
	unfilter func()
	cleanup  []func()
}

// Send sends a buffer and frees it.
func (s *Stream) Send(b *Buffer) error {
	defer b.Free()
	if s.span != nil && !s.span.live() {
		return ErrClosed
	}
	binary.BigEndian.PutUint32(b.frame, header(Data, len(b.Bytes())))
	return s.wire.write(b.frame)
}

// Receive returns the next Data, End or Leave. The caller frees the buffer.
func (s *Stream) Receive() (Kind, *Buffer, error) {
	kind, b, err := readFrame(s.wire)
	for err == nil && kind == kindPing {
		b.Free()
		kind, b, err = readFrame(s.wire)
	}
	switch {
	case err != nil:
	case s.span != nil && !s.span.live():
		err = ErrClosed
	case kind == Data || kind == End || kind == Leave:
		return kind, b, nil
	case kind == kindBye:
		err = errBye
	case kind == kindAbort:
		err = errAborted
	default:
		err = errFrame
	}
	b.Free()
	return 0, nil, err
}

var (
	errBye     = errors.New("the ingress has finished")
	errAborted = errors.New("the other end was reset")
)

// End says that no more data will be sent.
func (s *Stream) End() { _ = s.wire.send(End, nil) }

// Bye tells the holder that the connection is complete. Receive fails once it
// has heard. Only then does the holder count the connection as drained, so a
// handoff never cuts a reply that is still on its way to a client.
func (s *Stream) Bye() { _ = s.wire.send(kindBye, nil) }

// Finish is Bye and Reset, for a stream on which nobody is receiving.
func (s *Stream) Finish() {
	s.wire.within(answerWithin)
	s.Bye()
	s.wire.await()
	s.Reset()
}

// Abort passes on a reset, behind the data that came before it. Receive fails
// soon after.
func (s *Stream) Abort() {
	s.wire.within(answerWithin)
	_ = s.wire.send(kindAbort, nil)
}

// challenge ends the stream soon unless its peer can still hear it. Keepalive
// would not do: on a path that is blocked one way, it takes each of the peer's
// retransmissions for a sign of life.
func (s *Stream) challenge() {
	failFast(s.wire.tcp)
	_ = s.wire.send(kindPing, nil)
}

// Attach ties the client's or the copy's socket to the stream: it is reset with
// it, and on an ingress it goes behind the same filter.
func (s *Stream) Attach(local Socket) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over {
		return ErrClosed
	}
	if _, tcp := local.(*net.TCPConn); tcp && s.span != nil {
		unfilter, err := s.filter.Attach(local, s.span.link)
		if err != nil {
			return err
		}
		s.unfilter = unfilter
	}
	s.local = local
	return nil
}

// Detach undoes Attach, so that the socket outlives the stream.
func (s *Stream) Detach() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.detach()
}

func (s *Stream) detach() {
	if s.unfilter != nil {
		s.unfilter()
	}
	s.local, s.unfilter = nil, nil
}

// Reset ends the stream at once, with the socket that is attached.
func (s *Stream) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over {
		return
	}
	s.over = true
	if s.local != nil {
		Reset(s.local)
	}
	s.wire.reset()
	s.detach()
	for _, f := range s.cleanup {
		f()
	}
}

// atEnd calls f when the stream is reset, or now if it has been.
func (s *Stream) atEnd(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over {
		f()
		return
	}
	s.cleanup = append(s.cleanup, f)
}

// when calls f if ctx ends before the stream does.
func (s *Stream) when(ctx context.Context, f func()) {
	stop := context.AfterFunc(ctx, f)
	s.atEnd(func() { stop() })
}

// join carries a stream to the copy's socket and back, until the ingress ends it.
func join(s *Stream, local Socket, udp bool) {
	var ended atomic.Bool
	go func() {
		if udp {
			sendDatagrams(s, local)
		} else {
			sendBytes(s, local)
			ended.Store(true)
		}
	}()
	for {
		kind, b, err := s.Receive()
		switch {
		case errors.Is(err, errBye):
			s.Detach()
			_ = local.Close()
			return
		case err != nil:
			return
		case kind == End:
			CloseWrite(local)
		case kind == Data:
			// A copy may answer and close without reading all. Its answer goes first.
			if _, err := local.Write(b.Bytes()); err != nil && ended.Load() {
				s.Abort()
			}
		}
		b.Free()
	}
}

func sendBytes(s *Stream, local Socket) {
	for {
		b, err := Read(local)
		switch {
		case errors.Is(err, io.EOF):
			s.End()
			return
		case err != nil:
			s.Abort()
			return
		case s.Send(b) != nil:
			return
		}
	}
}

func sendDatagrams(s *Stream, local Socket) {
	for {
		b, err := read(local, maxDatagram)
		if errors.Is(err, syscall.ECONNREFUSED) {
			continue // The copy was not listening for one datagram.
		}
		if err != nil || s.Send(b) != nil {
			s.Abort()
			return
		}
	}
}
