package link

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file gives a controller a connection to a runner, for a command, on a spare that never joins a link.
//
//	controller             runner
//	kindExec    ─────────▶
//	            ◀───────── kindAccept or kindDecline
//	            ◀────────▶ bytes, with no framing of the link's

// Executor runs the command that a controller asks for, and returns when it is done with the connection.
type Executor func(ctx context.Context, request []byte, conn net.Conn)

// Exec connects to a runner's [Executor]. Every runner keeps a session with every controller, so
// the controller's own relay reaches one that takes no connections. The other paths are a fetch's.
func (r *Relay) Exec(ctx context.Context, ss *Sessions, node lease.NodeID, request []byte) (net.Conn, error) {
	w, err := r.summon(ctx, node)
	if err != nil {
		if w, err = ss.reach(ctx, node); err != nil {
			return nil, err
		}
	}
	switch kind, why, err := w.ask(appendFrame(nil, kindExec, request)); {
	case err != nil:
		w.reset()
		return nil, errors.New("it stopped answering (" + plainly(err) + ")")
	case kind != kindAccept:
		w.reset()
		return nil, errors.New(why)
	}
	return &bare{w, r.host.whileMember(node, w.reset)}, nil
}

// summon rings a node that has a session here, and makes a spare of the leg that it dials.
func (r *Relay) summon(ctx context.Context, node lease.NodeID) (*wire, error) {
	var t ticket
	_, _ = rand.Read(t[:])
	leg := make(chan *net.TCPConn, 1)
	r.mu.Lock()
	g := r.guests[node]
	if g == nil {
		r.mu.Unlock()
		return nil, errors.New("the node has no session here")
	}
	r.tickets[t] = leg
	r.mu.Unlock()
	_ = g.wire.send(kindRing, t[:]) // Then no leg comes.
	tcp := r.await(t, leg, time.Now().Add(dialWithin))
	if tcp == nil {
		return nil, errors.New("the node did not call back")
	}
	ctx, cancel := context.WithTimeout(ctx, dialWithin)
	defer cancel()
	return r.host.greet(ctx, node, tcp, tcp)
}

// execute answers a kindExec. Only a controller checks for an admin and records the event, so no other member may ask.
func (h *Holder) execute(w *wire, peer lease.NodeID, request []byte) {
	if m, _ := h.host.Roster().ByID(peer); !m.Has(api.RoleController) {
		h.refuse(w, kindDecline, errors.New("a command is taken only from a controller"))
		return
	}
	if w.send(kindAccept, nil) == nil {
		w.within(0)
		h.executor(h.life, request, &bare{wire: w})
	}
}

// bare is a wire that no longer has frames. Closing it never waits for the peer.
type bare struct {
	*wire
	forget func() bool
}

func (b *bare) Close() error {
	if b.forget != nil {
		b.forget()
	}
	b.reset()
	return nil
}
