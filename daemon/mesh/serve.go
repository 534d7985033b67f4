package mesh

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

// Handler answers a call, in a goroutine of its own. Its context ends when the
// caller gives up. It runs once for each call, but a daemon that has restarted
// may be sent a call again that it had already answered.
type Handler func(ctx context.Context, from lease.NodeID, request []byte) ([]byte, error)

var errBusy = errors.New("the node is busy with other calls; try again")

// server is the called side. All its state belongs to the goroutine in run.
type server struct {
	mesh    *Mesh
	handler Handler
	inbox   chan piece
	results chan *served

	open map[callID]*served
	// working counts running handlers, stored the bytes of the open calls' answers.
	working, stored int
	// finished has the latest closed calls; order is a ring of the same.
	finished map[callID]bool
	order    []callID
	oldest   int
}

// served is the server's side of one call.
type served struct {
	id      callID
	caller  *member
	request *assembly
	cancel  context.CancelFunc
	heard   time.Time
	// in and out are the paths that are known to work in each direction.
	in, out lease.NodeID
	// answer and err belong to the handler's goroutine until answered is set.
	answered bool
	answer   []byte
	err      error
}

func (s *server) run() {
	sweep := time.NewTicker(callSilence / 2)
	defer sweep.Stop()
	for {
		select {
		case <-s.mesh.life.Done():
			return
		case p := <-s.inbox:
			s.receive(p)
		case c := <-s.results:
			s.finish(c)
		case <-sweep.C:
			for _, c := range s.open {
				if time.Since(c.heard) > callSilence {
					s.close(c.id)
				}
			}
		}
	}
}

func (s *server) receive(p piece) {
	id := callID{p.from.id, p.call}
	c := s.open[id]
	switch {
	case p.step == stepDone:
		s.close(id)
		return
	case c != nil:
	case p.step != stepRequest || s.finished[id]:
		s.mesh.sendPiece(p.from, p.heardVia, piece{call: p.call, step: stepUnknown})
		return
	case p.size > MaxRequest:
		s.mesh.drop(dropOversized)
		return
	case len(s.open) >= maxServing:
		// The caller repeats its request, and may find room then.
		s.mesh.drop(dropOverflow)
		return
	default:
		c = &served{id: id, caller: p.from, request: newAssembly(p.size), cancel: func() {}}
		s.open[id] = c
	}
	c.heard, c.in, c.out = time.Now(), p.via, p.heardVia
	switch {
	case p.step == stepFetch:
		s.reply(c, p.index, p.wanted)
	case c.request.missing == 0:
		if p.index == 0 {
			s.reply(c, 0, 1)
		}
	case c.request.add(p) && c.request.missing == 0:
		s.start(c)
	}
}

func (s *server) start(c *served) {
	// A handler can outlast its call, so open calls do not bound them.
	if s.working >= maxServing {
		c.err = errBusy
		s.store(c)
		return
	}
	ctx, cancel := context.WithCancel(s.mesh.life)
	c.cancel = cancel
	s.working++
	go func() {
		c.answer, c.err = s.handler(ctx, c.id.node, c.request.data)
		s.results <- c
	}()
}

func (s *server) finish(c *served) {
	s.working--
	if s.open[c.id] == c {
		s.store(c)
	}
}

func (s *server) store(c *served) {
	switch {
	case c.err != nil:
	case len(c.answer) > MaxAnswer:
		c.err = fmt.Errorf("an answer of %d bytes is over the mesh's limit of %d", len(c.answer), MaxAnswer)
	case len(c.answer) > chunkSize && s.stored+len(c.answer) > maxStored:
		c.err = errBusy
	}
	if c.err != nil {
		c.answer = chunk([]byte(c.err.Error()), 0)
	}
	c.answered = true
	s.stored += len(c.answer)
	s.reply(c, 0, 1)
}

func (s *server) reply(c *served, first int, wanted uint64) {
	p := piece{call: c.id.call, step: stepWorking, heardVia: c.in}
	if !c.answered {
		s.mesh.sendPiece(c.caller, c.out, p)
		return
	}
	p.step, p.size, p.failed = stepAnswer, len(c.answer), c.err != nil
	for p.index = first; wanted != 0 && p.index < chunks(p.size); p.index, wanted = p.index+1, wanted>>1 {
		if wanted&1 != 0 {
			p.data = chunk(c.answer, p.index)
			s.mesh.sendPiece(c.caller, c.out, p)
		}
	}
}

func (s *server) close(id callID) {
	if c := s.open[id]; c != nil {
		c.cancel()
		if c.answered {
			s.stored -= len(c.answer)
		}
		delete(s.open, id)
	}
	if s.finished[id] {
		return
	}
	s.finished[id] = true
	if len(s.order) < maxRemembered {
		s.order = append(s.order, id)
		return
	}
	delete(s.finished, s.order[s.oldest])
	s.order[s.oldest], s.oldest = id, (s.oldest+1)%maxRemembered
}
