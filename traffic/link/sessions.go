package link

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"sync"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

// isRelay reports whether a member carries links. A controller has a local relay.
func isRelay(m cluster.Member) bool { return m.Has(api.RoleRelay) || m.Has(api.RoleController) }

// Sessions keeps a session with every relay. Over it a runner registers its
// placements and is rung, and an ingress calls runners.
type Sessions struct {
	host   *Host
	holder *Holder

	mu       sync.Mutex
	sessions map[lease.NodeID]*session
}

type session struct {
	stop    context.CancelFunc
	changed chan struct{} // the placements have

	// Guarded by Sessions.mu.
	wire  *wire // nil while down
	calls map[ticket]chan bool
}

// NewSessions returns sessions that register and serve the holder's placements.
func NewSessions(h *Host, holder *Holder) *Sessions {
	return &Sessions{host: h, holder: holder, sessions: map[lease.NodeID]*session{}}
}

// Sync keeps a session with every relay of the roster until ctx ends, or none
// if this node is neither runner nor ingress.
func (ss *Sessions) Sync(ctx context.Context, needed bool) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	roster := ss.host.Roster()
	for id, s := range ss.sessions {
		if m, _ := roster.ByID(id); !needed || !isRelay(m) {
			s.stop()
			delete(ss.sessions, id)
		}
	}
	for _, m := range roster.Members {
		if needed && isRelay(m) && ss.sessions[m.ID] == nil {
			ctx, stop := context.WithCancel(ctx)
			s := &session{stop: stop, changed: make(chan struct{}, 1), calls: map[ticket]chan bool{}}
			ss.sessions[m.ID] = s
			go ss.keep(ctx, m.ID, s)
		}
	}
}

// Register tells the relays of a change in the holder's placements.
func (ss *Sessions) Register() {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for _, s := range ss.sessions {
		loops.Poke(s.changed)
	}
}

func (ss *Sessions) keep(ctx context.Context, relay lease.NodeID, s *session) {
	for wait := redialMin; ; wait = min(2*wait, redialMax) {
		limited, cancel := context.WithTimeout(ctx, dialWithin)
		w, err := ss.host.dial(limited, relay, purposeSession)
		cancel()
		if err == nil {
			ss.run(ctx, s, w)
			wait = redialMin
		}
		if !loops.Sleep(ctx, wait) {
			return
		}
	}
}

func (ss *Sessions) setWire(s *session, w *wire) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s.wire = w
}

func (ss *Sessions) run(life context.Context, s *session, w *wire) {
	ctx, cancel := context.WithCancel(life)
	var speaking sync.WaitGroup
	defer speaking.Wait()
	defer cancel()
	context.AfterFunc(ctx, w.reset)
	ss.setWire(s, w)
	defer ss.setWire(s, nil)
	speaking.Go(func() { ss.speak(ctx, s, w) })
	for {
		w.within(sessionSilence)
		kind, payload, err := readMessage(w)
		if err != nil {
			return
		}
		var t ticket
		copy(t[:], payload)
		switch kind {
		case kindRing:
			ss.holder.callBack(w.tcp.RemoteAddr().String(), t)
		case kindRinging, kindNoAnswer:
			ss.mu.Lock()
			if answer := s.calls[t]; answer != nil {
				answer <- kind == kindRinging
				delete(s.calls, t)
			}
			ss.mu.Unlock()
		default:
		}
	}
}

// speak pings, and keeps the relay's list of placements equal to the holder's.
// A write that fails needs no answer: the reader fails too.
func (ss *Sessions) speak(ctx context.Context, s *session, w *wire) {
	tick := loops.Next(pingEvery)
	var told map[string]bool
	for loops.Poke(s.changed); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			tick = loops.Next(pingEvery)
			_ = w.send(kindPing, nil)
		case <-s.changed:
			now := ss.holder.placements()
			var out []byte
			for policy := range told {
				if !now[policy] {
					out = appendFrame(out, kindUnregister, []byte(policy))
				}
			}
			for policy := range now {
				if !told[policy] {
					out = appendFrame(out, kindRegister, []byte(policy))
				}
			}
			told = now
			_ = w.write(out)
		}
	}
}

// call makes a spare to a runner through a relay.
func (ss *Sessions) call(ctx context.Context, relay, node lease.NodeID) (*wire, error) {
	var t ticket
	_, _ = rand.Read(t[:])
	answer := make(chan bool, 1)
	ss.mu.Lock()
	s := ss.sessions[relay]
	if s == nil || s.wire == nil {
		ss.mu.Unlock()
		return nil, errors.New("the relay cannot be reached")
	}
	w := s.wire
	s.calls[t] = answer
	ss.mu.Unlock()
	defer func() {
		ss.mu.Lock()
		defer ss.mu.Unlock()
		delete(s.calls, t)
	}()

	if err := w.send(kindCall, binary.BigEndian.AppendUint64(t[:], uint64(node))); err != nil {
		return nil, err
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case ringing := <-answer:
		if !ringing {
			return nil, errors.New("the relay does not reach the node")
		}
	}
	tcp, err := connect(ctx, w.tcp.RemoteAddr().String(), preamble(purposeLeg, t[:]...))
	if err != nil {
		return nil, err
	}
	return ss.host.greet(ctx, node, tcp, &callerLeg{Conn: tcp, relay: relay, takesParty: w.takesParty})
}
