package link

import (
	"bytes"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// streamPair returns the two ends of a stream from a node to itself.
func streamPair(t *testing.T) (ingress, holder *Stream) {
	identity := cluster.NewIdentity()
	l, err := Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	h, err := NewHost(identity, l.Addr().String(), config.Default().Limits, slog.New(slog.DiscardHandler))
	must(t, err)
	h.SetRoster(&cluster.Roster{Members: []cluster.Member{identity.Member()}})
	dialled, err := connect(t.Context(), l.Addr().String(), nil)
	must(t, err)
	accepted, err := l.Accept()
	must(t, err)

	ingress, holder = &Stream{}, &Stream{}
	greeted := make(chan error, 1)
	go func() {
		var err error
		ingress.wire, err = h.greet(t.Context(), h.Self, dialled, dialled)
		greeted <- err
	}()
	holder.wire, _, err = h.admit(accepted.(*net.TCPConn))
	must(t, err)
	_, _, err = readMessage(holder.wire)
	must(t, errors.Join(err, holder.wire.send(kindPong, nil), <-greeted))
	if ingress.wire.takesParty {
		t.Fatal("an older release, whose pong is empty, would be sent a frame that it cannot read")
	}
	t.Cleanup(func() { ingress.Reset(); holder.Reset() })
	return ingress, holder
}

func passes(t *testing.T, from, to *Stream) {
	t.Helper()
	must(t, from.Send(BufferOf([]byte("x"))))
	if kind, b, err := to.Receive(); kind != Data || string(b.Bytes()) != "x" {
		t.Fatalf("received kind %d, %q, %v", kind, b.Bytes(), err)
	}
}

func TestFramesOfEverySizeArriveWholeAndInOrder(t *testing.T) {
	ingress, holder := streamPair(t)
	var frames [][]byte
	for _, size := range []int{1, recordSize - headerSize, recordSize - headerSize + 1, chunkSize, 2, maxDatagram} {
		frames = append(frames, bytes.Repeat([]byte(rand.Text()), size)[:size])
	}
	go func() {
		for _, frame := range frames {
			_ = holder.Send(BufferOf(frame)) // The receiver misses what is not sent.
		}
		holder.End()
	}()
	ingress.wire.within(10 * answerWithin)
	for _, frame := range frames {
		if _, b, err := ingress.Receive(); !bytes.Equal(b.Bytes(), frame) {
			t.Fatalf("a frame of %d bytes came as %d: %v", len(frame), len(b.Bytes()), err)
		}
	}
}

func TestNothingFollowsALongFrameThatFailed(t *testing.T) {
	ingress, _ := streamPair(t)
	must(t, ingress.wire.tcp.SetDeadline(time.Unix(1, 0)))
	long := ingress.Send(newBuffer(chunkSize))
	ingress.wire.within(0)
	if short := ingress.Send(newBuffer(1)); long == nil || short == nil {
		t.Fatalf("the long frame gave %v, and the next %v", long, short)
	}
}

func TestAChallengeIsNotSeenOnAStreamThatWorks(t *testing.T) {
	ingress, holder := streamPair(t)
	ingress.challenge()
	passes(t, ingress, holder)
	passes(t, holder, ingress)
}

func TestAChallengeEndsAStreamWhosePeerSpeaksButCannotHear(t *testing.T) {
	ingress, holder := streamPair(t)
	raw, err := holder.wire.tcp.SyscallConn()
	must(t, err)
	// The holder hears only bare acknowledgements. So it can speak for ever, where
	// one that hears nothing retransmits for as long as its back-off allows.
	const bareACK = 44
	deaf := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_LEN},
		{Code: unix.BPF_JMP | unix.BPF_JGT, K: bareACK, Jt: 1},
		{Code: unix.BPF_RET, K: bareACK},
		{Code: unix.BPF_RET},
	}
	must(t, raw.Control(func(fd uintptr) {
		err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(deaf)), Filter: &deaf[0]})
	}))
	if errors.Is(err, unix.EPERM) {
		t.Skip("this kernel lets only root filter a TCP socket")
	}
	must(t, err)
	go func() {
		for holder.Send(BufferOf([]byte("x"))) == nil {
			time.Sleep(answerWithin / 20)
		}
	}()

	ingress.challenge()
	ingress.wire.within(10 * answerWithin)
	for err == nil {
		_, _, err = ingress.Receive()
	}
	if !errors.Is(err, syscall.ETIMEDOUT) {
		t.Fatalf("the stream gave %v, and the kernel did not end it", err)
	}
}
