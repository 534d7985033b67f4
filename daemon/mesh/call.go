package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

// The ways in which a call fails, besides its context's.
var (
	ErrNotMember   = errors.New("the node is not a member")
	ErrUnreachable = errors.New("the node does not answer, directly or through any relay")
	ErrForgotten   = errors.New("the node restarted or gave up during the call")
)

// RemoteError is the text of an error from the other node's handler.
type RemoteError string

func (e RemoteError) Error() string { return string(e) }

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = time.Second
	// queueBudget is how long a burst may queue in the network before the next
	// is made smaller. Heartbeats wait in the same queues.
	queueBudget = 10 * time.Millisecond
)

// calls routes pieces to the goroutines that are in Call.
type calls struct {
	turns chan struct{}

	mu      sync.Mutex
	inboxes map[callID]chan piece
}

type callID struct {
	node lease.NodeID
	call uint64
}

func (c *calls) inbox(node lease.NodeID, call uint64) chan piece {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.inboxes[callID{node, call}]
}

func (c *calls) register(id callID, inbox chan piece) (unregister func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inboxes[id] = inbox
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.inboxes, id)
	}
}

// Call runs the handler of any member, this node included, and returns its
// answer. It waits for as long as the handler works, and gives up on a node
// that is silent for ten seconds.
func (m *Mesh) Call(ctx context.Context, node lease.NodeID, request []byte) ([]byte, error) {
	if len(request) > MaxRequest {
		return nil, fmt.Errorf("a request of %d bytes is over the mesh's limit of %d", len(request), MaxRequest)
	}
	if node == m.self {
		return m.server.handler(ctx, node, request)
	}
	to := m.directory.Load().members[node]
	if to == nil {
		return nil, ErrNotMember
	}
	select {
	case m.calls.turns <- struct{}{}:
		defer func() { <-m.calls.turns }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c := &call{mesh: m, to: to, id: randomID(), request: request, burst: 4, retry: firstRetry}
	inbox := make(chan piece, 2*maxBurst)
	defer m.calls.register(callID{node, c.id}, inbox)()
	defer m.sendPiece(to, 0, piece{call: c.id, step: stepDone})
	return c.run(ctx, inbox)
}

// call is the caller's side of one call.
type call struct {
	mesh    *Mesh
	to      *member
	id      uint64
	request []byte
	// out and in are the paths that are known to work in each direction.
	out, in      lease.NodeID
	acknowledged bool
	answer       *assembly
	// first is the lowest missing chunk. Of the burst that was asked for at
	// asked, those in pending are still to come.
	first, burst int
	pending      uint64
	asked        time.Time
	// fastest is the shortest wait for a chunk so far.
	fastest, retry time.Duration
}

func (c *call) run(ctx context.Context, inbox <-chan piece) ([]byte, error) {
	c.ask()
	timer, heard := time.NewTimer(c.retry), time.Now()
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-c.mesh.life.Done():
			return nil, net.ErrClosed
		case <-timer.C:
			if time.Since(heard) > callSilence {
				return nil, ErrUnreachable
			}
			if heard.Before(c.asked) {
				c.out, c.in, c.retry = 0, 0, min(2*c.retry, lastRetry)
			}
			c.burst = max(1, c.burst/2)
			c.ask()
			timer.Reset(c.retry)
		case p := <-inbox:
			if p.step == stepUnknown {
				return nil, ErrForgotten
			}
			heard, c.acknowledged = time.Now(), true
			if c.in == 0 {
				c.out, c.in = p.heardVia, p.via
			}
			switch {
			case p.step != stepAnswer || !c.take(p):
			case c.answer.missing > 0:
				timer.Reset(c.retry)
			case p.failed:
				return nil, RemoteError(c.answer.data)
			default:
				return c.answer.data, nil
			}
		}
	}
}

// take stores a chunk, and asks for more once a burst is complete.
func (c *call) take(p piece) bool {
	opening := c.answer == nil
	if opening {
		c.answer = newAssembly(p.size)
	}
	if !c.answer.add(p) {
		return false
	}
	waited := time.Since(c.asked)
	if !opening && (c.fastest == 0 || waited < c.fastest) {
		c.fastest = waited
	}
	if p.index >= c.first {
		c.pending &^= 1 << (p.index - c.first)
	}
	if c.pending != 0 || c.answer.missing == 0 {
		return true
	}
	if !opening {
		c.retry = min(2*waited+2*queueBudget, lastRetry)
		if waited < c.fastest+queueBudget {
			c.burst = min(2*c.burst, maxBurst)
		} else {
			c.burst = max(1, c.burst/2)
		}
	}
	c.ask()
	return true
}

// ask sends whatever moves the call on.
func (c *call) ask() {
	c.asked = time.Now()
	p := piece{call: c.id, heardVia: c.in}
	if !c.acknowledged {
		p.step, p.size = stepRequest, len(c.request)
		for p.index = range chunks(p.size) {
			p.data = chunk(c.request, p.index)
			c.mesh.sendPiece(c.to, c.out, p)
		}
		return
	}
	c.pending = 1
	if a := c.answer; a != nil {
		for a.have[c.first] {
			c.first++
		}
		for i, n := 1, 1; i < maxBurst && n < c.burst && c.first+i < len(a.have); i++ {
			if !a.have[c.first+i] {
				c.pending |= 1 << i
				n++
			}
		}
	}
	p.step, p.index, p.wanted = stepFetch, c.first, c.pending
	c.mesh.sendPiece(c.to, c.out, p)
}
