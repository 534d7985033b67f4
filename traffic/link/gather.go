package link

import (
	"net"
	"sync"
)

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
