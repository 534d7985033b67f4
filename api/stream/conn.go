package stream

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"time"
)

const (
	// A frame is a kind, a 24-bit length and a payload. The longest fills one TLS record.
	headerSize = 4
	maxPayload = 16<<10 - headerSize

	pingEvery = time.Second
	// silence ends a connection whose other end is dead, frozen or cut off.
	silence = 10 * time.Second
)

type kind byte

const (
	// These two are not paced, and are not answered.
	kindPing  kind = 1
	kindTaken kind = 2 // the receiver has taken one more frame from its queue

	// From the caller.
	kindStart    kind = 3
	kindStdin    kind = 4
	kindStdinEnd kind = 5
	kindResize   kind = 6 // rows and columns, 16 bits each

	// To the caller.
	kindStdout kind = 7
	kindStderr kind = 8
	kindResult kind = 9
)

// ErrCut is in the error of a connection that ended before the command's result came.
var ErrCut = errors.New("the connection was cut")

var (
	errClosed = cut("by the other end, or on the way")
	errSilent = cut("after " + silence.String() + " of silence")
	errFrame  = cut("at a frame that does not belong in it")
)

type cut string

func (c cut) Error() string { return ErrCut.Error() + " " + string(c) }
func (cut) Unwrap() error   { return ErrCut }

type frame struct {
	kind    kind
	payload []byte
}

func readFrame(r io.Reader) (frame, error) {
	var head [headerSize]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return frame{}, errClosed
	}
	size := binary.BigEndian.Uint32(head[:]) & (1<<24 - 1)
	if size > maxPayload {
		return frame{}, errFrame
	}
	f := frame{kind(head[0]), make([]byte, size)}
	if _, err := io.ReadFull(r, f.payload); err != nil {
		return frame{}, errClosed
	}
	return f, nil
}

func (f frame) encode() []byte {
	head := binary.BigEndian.AppendUint32(make([]byte, 0, headerSize+len(f.payload)), uint32(f.kind)<<24|uint32(len(f.payload)))
	return append(head, f.payload...)
}

// conn carries frames in order, each way at its own pace. Its queue holds all that the other end may
// have in flight, so it never stops reading: it sees the other end go, however slowly frames are taken.
type conn struct {
	// life ends with the connection, and has the cause.
	life context.Context
	end  context.CancelCauseFunc
	// queue is closed after the last frame.
	queue chan frame

	writing sync.Mutex
	to      io.Writer

	mu   sync.Mutex
	pace Pace
	// paced is closed, and replaced, whenever a frame has been taken.
	paced chan struct{}
}

// open closes the carrier when the connection or ctx ends.
func open(ctx context.Context, carrier io.ReadWriteCloser) *conn {
	c := &conn{queue: make(chan frame, MaxFlying), to: carrier, paced: make(chan struct{})}
	c.life, c.end = context.WithCancelCause(ctx)
	context.AfterFunc(c.life, func() { _ = carrier.Close() })
	go func() {
		c.end(c.read(carrier))
		close(c.queue)
	}()
	go c.ping()
	return c
}

func (c *conn) read(from io.Reader) error {
	watch := time.AfterFunc(silence, func() { c.end(errSilent) })
	defer watch.Stop()
	for {
		f, err := readFrame(from)
		switch watch.Reset(silence); {
		case err != nil:
			return err
		case f.kind == kindPing:
		case f.kind == kindTaken:
			c.taken()
		case len(c.queue) == cap(c.queue):
			return errFrame
		default:
			c.queue <- f
		}
	}
}

func (c *conn) ping() {
	tick := time.NewTicker(pingEvery)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			c.write(frame{kind: kindPing})
		case <-c.life.Done():
			return
		}
	}
}

// write leaves a failure to the reader, which first takes in all that has arrived.
func (c *conn) write(f frame) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if _, err := c.to.Write(f.encode()); err != nil {
		c.to = io.Discard // Nothing may follow a gap.
	}
}

func (c *conn) taken() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pace.Taken(time.Now())
	close(c.paced)
	c.paced = make(chan struct{})
}

// send waits until the pace allows another frame.
func (c *conn) send(k kind, payload []byte) error {
	for c.life.Err() == nil {
		c.mu.Lock()
		allowed, paced := c.pace.Open(), c.paced
		if allowed {
			c.pace.Sent(time.Now())
		}
		c.mu.Unlock()
		if allowed {
			c.write(frame{k, payload})
			return nil
		}
		select {
		case <-paced:
		case <-c.life.Done():
		}
	}
	return context.Cause(c.life)
}

// receive gives every frame that has arrived before it says why no more will.
func (c *conn) receive() (frame, error) {
	f, ok := <-c.queue
	if !ok {
		return f, context.Cause(c.life)
	}
	c.write(frame{kind: kindTaken})
	return f, nil
}

// writer sends what is written in frames of one kind.
type writer struct {
	*conn
	kind kind
}

func (w writer) Write(p []byte) (done int, err error) {
	for done < len(p) {
		part := p[done:min(len(p), done+maxPayload)]
		if err := w.send(w.kind, part); err != nil {
			return done, err
		}
		done += len(part)
	}
	return done, nil
}
