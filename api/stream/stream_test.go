package stream

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

// call runs both ends over a connection with no buffer, and waits for both.
func call(t *testing.T, between func(net.Conn) net.Conn, stdio Stdio, run func(context.Context, Stdio) []byte) ([]byte, error) {
	near, far := net.Pipe()
	if between != nil {
		near = between(near)
	}
	served := make(chan struct{})
	go func() {
		Serve(t.Context(), far, run)
		close(served)
	}()
	result, err := Call(t.Context(), near, stdio)
	<-served
	return result, err
}

func TestEveryByteArrivesInItsOwnStream(t *testing.T) {
	input := make([]byte, 3*MaxFlying*maxPayload+1)
	rand.Read(input)
	var stdout, stderr bytes.Buffer
	resized := make(chan Size, 1)
	resized <- Size{Rows: 300, Columns: 7}
	result, err := call(t, nil, Stdio{bytes.NewReader(input), &stdout, &stderr, resized}, func(_ context.Context, s Stdio) []byte {
		if _, err := io.Copy(s.Stdout, s.Stdin); err != nil {
			t.Error(err)
		}
		if size := <-s.Resized; size != (Size{300, 7}) {
			t.Errorf("the size is %v", size)
		}
		_, _ = io.WriteString(s.Stderr, "apart")
		return []byte("done")
	})
	if err != nil || string(result) != "done" || stderr.String() != "apart" || !bytes.Equal(stdout.Bytes(), input) {
		t.Errorf("%q, %v, %q, and %d of %d bytes", result, err, &stderr, stdout.Len(), len(input))
	}
}

// failing passes on so many bytes of what is written, and then closes or falls silent.
type failing struct {
	net.Conn
	left   int
	silent bool
}

func (f *failing) Write(p []byte) (int, error) {
	part := p[:min(len(p), f.left)]
	if f.left -= len(part); len(part) > 0 {
		_, _ = f.Conn.Write(part)
	}
	if len(part) < len(p) && !f.silent {
		_ = f.Close()
	}
	return len(p), nil
}

func TestACutPassesForNeitherEnd(t *testing.T) {
	const input = "DELETE FROM t WHERE id = 7"
	for _, silent := range []bool{false, true} {
		// The start, the input and the end of the input each have a header.
		for left := range 3*headerSize + len(input) {
			synctest.Test(t, func(t *testing.T) {
				between := func(c net.Conn) net.Conn { return &failing{c, left, silent} }
				_, err := call(t, between, Stdio{Stdin: strings.NewReader(input)}, func(ctx context.Context, s Stdio) []byte {
					if got, err := io.ReadAll(s.Stdin); err == nil || left < headerSize {
						t.Errorf("after %d bytes, the command ran and read %q, %v", left, got, err)
					}
					<-ctx.Done()
					return nil
				})
				if !errors.Is(err, ErrCut) {
					t.Errorf("after %d bytes, the caller got %v", left, err)
				}
			})
		}
	}
}

type stuck struct{ until <-chan time.Time }

func (s stuck) Write([]byte) (int, error) {
	<-s.until
	return 0, errors.New("no space left")
}

func TestACallerThatDoesNotReadHoldsTheCommandAndStaysConnected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var written atomic.Int64
		stdio := Stdio{Stdin: strings.NewReader(""), Stdout: stuck{time.After(time.Hour)}}
		began := time.Now()
		_, err := call(t, nil, stdio, func(_ context.Context, s Stdio) []byte {
			for {
				if _, err := s.Stdout.Write(make([]byte, maxPayload)); err != nil {
					return nil
				}
				written.Add(1)
			}
		})
		if err == nil || !strings.Contains(err.Error(), "no space left") || time.Since(began) != time.Hour || written.Load() > MaxFlying+1 {
			t.Errorf("%v after %v and %d frames", err, time.Since(began), written.Load())
		}
	})
}

func TestACommandThatDoesNotReadIsToldThatItsCallerHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		go func() { _, _ = Call(ctx, near, Stdio{Stdin: rand.Reader}) }()
		began := time.Now()
		Serve(t.Context(), far, func(ctx context.Context, _ Stdio) []byte {
			<-ctx.Done()
			return nil
		})
		if time.Since(began) != time.Hour {
			t.Errorf("it was told after %v", time.Since(began))
		}
	})
}

func TestInputThatFailsHasNoEnd(t *testing.T) {
	broken := errors.New("bad sector")
	_, err := call(t, nil, Stdio{Stdin: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken))}, func(_ context.Context, s Stdio) []byte {
		if _, err := io.ReadAll(s.Stdin); err == nil {
			t.Error("the command saw the end of its input")
		}
		return nil
	})
	if !errors.Is(err, broken) {
		t.Errorf("the caller got %v", err)
	}
}

func TestPaceKeepsASlowNetworksQueueShort(t *testing.T) {
	const perFrame, roundTrip = 5 * time.Millisecond, 40 * time.Millisecond
	var p Pace
	var arrivals []time.Time
	var now, free time.Time
	var longest time.Duration
	const frames = 2000
	for range frames {
		for p.Open() {
			if free.Before(now) {
				free = now
			}
			longest, free = max(longest, free.Sub(now)), free.Add(perFrame)
			p.Sent(now)
			arrivals = append(arrivals, free.Add(roundTrip))
		}
		now, arrivals = arrivals[0], arrivals[1:]
		p.Taken(now)
	}
	if took := now.Sub(time.Time{}); longest > 5*maxQueue || took > 2*frames*perFrame {
		t.Errorf("a packet waited up to %v, and all took %v", longest, took)
	}
}

type replay struct {
	io.Reader
	io.Writer
}

func (replay) Close() error { return nil }

func FuzzEitherEndSurvivesAnyBytes(f *testing.F) {
	var all []byte
	for _, k := range []kind{kindStart, kindTaken, kindStdin, kindResize, kindStdinEnd, kindStdout, kindResult} {
		all = append(all, frame{k, []byte("four")}.encode()...)
		f.Add(all)
		f.Add(frame{kind: k}.encode())
	}
	f.Fuzz(func(t *testing.T, peer []byte) {
		_, err := Call(t.Context(), replay{bytes.NewReader(peer), io.Discard}, Stdio{strings.NewReader("in"), io.Discard, io.Discard, nil})
		if err == nil && !bytes.Contains(peer, []byte{byte(kindResult)}) {
			t.Error("the caller has a result that was not sent")
		}
		Serve(t.Context(), replay{bytes.NewReader(peer), io.Discard}, func(_ context.Context, s Stdio) []byte {
			if _, err := io.ReadAll(s.Stdin); err == nil && !bytes.Contains(peer, []byte{byte(kindStdinEnd)}) {
				t.Error("the input has an end that was not sent")
			}
			return nil
		})
	})
}
