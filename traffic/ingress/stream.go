package ingress

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/traffic/link"
)

const (
	// quietFor is how long a connection that cannot be moved must rest, with
	// the copy having spoken last, before a handoff closes it.
	quietFor = time.Second
	// parkFor is how long a moved HTTP connection may wait for its next request.
	// Until then it has no copy whose own timeout could close it.
	parkFor = time.Minute
)

// serve carries a client's connection to a copy, and on to the next copy each
// time that a handoff finds it between two HTTP requests.
func (in *Ingress) serve(ctx context.Context, client link.Socket, r *Route, party link.Party) {
	var first *link.Buffer
	for {
		stream, err := in.dialer.Dial(ctx, r.target(), party)
		if err == nil {
			err = start(stream, client, r)
		}
		if err != nil {
			in.refusals.note(r, err)
			first.Free()
			link.Reset(client)
			return
		}
		p := &pump{client: client, stream: stream}
		if !p.run(first) {
			return
		}
		in.moved.Add(1)
		// A client that has said nothing yet may be waiting to be greeted.
		if first = p.unsent; first == nil && p.talk.begun() {
			_ = client.SetReadDeadline(time.Now().Add(parkFor))
			if first, err = link.Read(client); err != nil {
				_ = client.Close()
				return
			}
			_ = client.SetReadDeadline(time.Time{})
		}
	}
}

func start(stream *link.Stream, client link.Socket, r *Route) error {
	err := stream.Attach(client)
	if err == nil && r.ProxyProtocol {
		err = stream.Send(link.BufferOf(proxyHeader(client.RemoteAddr(), client.LocalAddr())))
	}
	if err != nil {
		stream.Reset()
	}
	return err
}

// pump carries one client's bytes over one stream. It alone reads the client,
// so it can choose a moment to move with no request half sent.
type pump struct {
	client link.Socket
	stream *link.Stream

	mu   sync.Mutex
	talk conversation
	// leaving is set once the copy has said that it will stop, and moving once
	// no more of the client's bytes may go to it.
	leaving, moving bool
	unsent          *link.Buffer // read from the client as the move began
	// clientEnded and copyEnded are the two half-closes.
	clientEnded, copyEnded bool
	awaiting               bool // the client spoke last
	writing                bool // to the client
	last                   time.Time
}

// run reports whether the client is to be moved. Otherwise it has been closed.
func (p *pump) run(first *link.Buffer) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		p.up(first)
	}()
	if !p.down(done) {
		p.stream.Reset()
		<-done
		p.unsent.Free()
		return false
	}
	_ = p.client.SetReadDeadline(time.Unix(1, 0)) // wakes up
	<-done
	_ = p.client.SetReadDeadline(time.Time{})
	p.stream.Detach()
	go p.stream.Finish()
	return true
}

// up carries the client's bytes, starting with b if there is one.
func (p *pump) up(b *link.Buffer) {
	for ; ; b = nil {
		var err error
		if b == nil {
			b, err = link.Read(p.client)
		}
		p.mu.Lock()
		if p.moving {
			p.unsent = b
			p.mu.Unlock()
			return
		}
		if err != nil {
			p.talk.stop()
		} else {
			p.talk.request(b.Bytes())
			p.awaiting, p.last = true, time.Now()
		}
		p.mu.Unlock()
		switch {
		case errors.Is(err, io.EOF):
			p.stream.End()
			p.halfClose(&p.clientEnded)
			return
		case err != nil:
			p.stream.Abort()
			return
		case p.stream.Send(b) != nil:
			p.stream.Reset()
			return
		}
	}
}

// down carries the copy's bytes, and reports whether it stopped to move.
func (p *pump) down(upDone <-chan struct{}) bool {
	over := make(chan struct{})
	defer close(over)
	for {
		kind, b, err := p.stream.Receive()
		if err != nil {
			return false
		}
		move := p.note(kind, b.Bytes())
		switch kind {
		case link.Data:
			p.deliver(b, upDone)
		case link.End:
			link.CloseWrite(p.client)
			p.halfClose(&p.copyEnded)
		default:
			go p.closeWhenQuiet(over)
		}
		if move {
			return true
		}
	}
}

// note decides on a move before the last of a reply is written, since the next
// request may follow it at once.
func (p *pump) note(kind link.Kind, data []byte) (move bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch kind {
	case link.Data:
		p.talk.response(data)
		p.awaiting, p.writing = false, true
	case link.End:
		p.talk.stop()
	default:
		p.leaving = true
	}
	p.moving = p.leaving && p.talk.atRest()
	return p.moving
}

func (p *pump) deliver(b *link.Buffer, upDone <-chan struct{}) {
	_, err := p.client.Write(b.Bytes())
	b.Free()
	p.mu.Lock()
	p.writing, p.last = false, time.Now()
	p.mu.Unlock()
	if err != nil {
		select {
		case <-upDone:
			p.stream.Abort()
		default: // up passes on what the client sent before it went.
		}
	}
}

func (p *pump) halfClose(side *bool) {
	p.mu.Lock()
	*side = true
	both := p.clientEnded && p.copyEnded
	p.mu.Unlock()
	if both {
		p.close()
	}
}

// close ends the connection in good order. down returns when the holder has heard.
func (p *pump) close() {
	p.stream.Detach()
	p.stream.Bye()
	_ = p.client.Close()
}

// closeWhenQuiet keeps an idle connection that cannot be moved from using up
// the whole wait of a handoff.
func (p *pump) closeWhenQuiet(over <-chan struct{}) {
	tick := time.NewTicker(quietFor / 10)
	defer tick.Stop()
	for !p.quiet() {
		select {
		case <-over:
			return
		case <-tick.C:
		}
	}
	p.close()
}

func (p *pump) quiet() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	owed := !p.copyEnded && (p.awaiting || p.talk.midExchange())
	return !p.moving && !p.writing && !owed && time.Since(p.last) >= quietFor
}
