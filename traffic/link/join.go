package link

import (
	"errors"
	"io"
	"sync/atomic"
	"syscall"
)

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
		b, err := read(local, MaxDatagram)
		if errors.Is(err, syscall.ECONNREFUSED) {
			continue // The copy was not listening for one datagram.
		}
		if err != nil || s.Send(b) != nil {
			s.Abort()
			return
		}
	}
}
