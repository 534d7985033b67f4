package link

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
)

const (
	// chunkSize fills four TLS records, with the frame's header.
	chunkSize = 4*recordSize - headerSize
	// maxDatagram holds the largest UDP datagram behind a PROXY header.
	maxDatagram = 64<<10 + 64
)

// Buffer is pooled memory with room in front for a frame's header. A
// connection has one only while bytes are moving, so an idle one is cheap.
type Buffer struct {
	frame []byte
}

var buffers = sync.Pool{New: func() any { return &Buffer{frame: make([]byte, headerSize+maxDatagram)} }}

// newBuffer returns a buffer of size bytes, at most maxDatagram.
func newBuffer(size int) *Buffer {
	b := buffers.Get().(*Buffer)
	b.frame = b.frame[:headerSize+size]
	return b
}

// BufferOf returns a buffer with a copy of data.
func BufferOf(data []byte) *Buffer {
	b := newBuffer(len(data))
	copy(b.Bytes(), data)
	return b
}

// Bytes is the buffer's content. A nil buffer has none.
func (b *Buffer) Bytes() []byte {
	if b == nil {
		return nil
	}
	return b.frame[headerSize:]
}

// Free returns the buffer, which may be nil, to its pool.
func (b *Buffer) Free() {
	if b != nil {
		buffers.Put(b)
	}
}

// Socket is a TCP, Unix or connected UDP socket.
type Socket interface {
	net.Conn
	syscall.Conn
}

// Read waits for a socket to have bytes, and only then takes a buffer for them.
func Read(conn Socket) (*Buffer, error) {
	b, err := read(conn, chunkSize)
	if err == nil && len(b.Bytes()) == 0 {
		b.Free()
		return nil, io.EOF
	}
	return b, err
}

func read(conn Socket, size int) (*Buffer, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var b *Buffer
	var failed error
	err = raw.Read(func(fd uintptr) bool {
		next := newBuffer(size)
		var n int
		for failed = syscall.EINTR; errors.Is(failed, syscall.EINTR); {
			n, failed = syscall.Read(int(fd), next.Bytes())
		}
		if failed != nil {
			next.Free()
			return !errors.Is(failed, syscall.EAGAIN)
		}
		next.frame = next.frame[:headerSize+n]
		b = next
		return true
	})
	if err != nil {
		return nil, err
	}
	return b, failed
}

// Reset closes a socket so that its peer sees an error, not an end.
func Reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// CloseWrite tells a socket's peer that no more bytes will come.
func CloseWrite(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}
