package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api/stream"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file lets one runner fetch something large from another, on a spare that never joins a link.
//
//	fetcher                source
//	kindFetch   ─────────▶
//	            ◀───────── Data, or an empty one each second while there is none
//	kindTaken   ─────────▶ for each Data
//	            ◀───────── End, or kindDecline

// Source writes what a request asks for, or says why the runner may not have it.
type Source func(ctx context.Context, to lease.NodeID, request []byte, w io.Writer) error

// Fetch writes what a runner's [Source] answers. It goes direct or, failing that, through a relay.
func (ss *Sessions) Fetch(ctx context.Context, from lease.NodeID, request []byte, to io.Writer) error {
	w, err := ss.reach(ctx, from)
	if err != nil {
		return err
	}
	defer w.reset()
	defer context.AfterFunc(ctx, w.reset)()
	defer ss.host.whileMember(from, w.reset)()
	for next, payload := kindFetch, request; ; next, payload = kindTaken, nil {
		w.within(fetchSilence)
		_ = w.send(next, payload) // The read fails too, unless the source has already said its last.
		kind, b, err := readFrame(w)
		switch {
		case err != nil:
			// A cut connection must not pass for the end of the content.
			err = fmt.Errorf("it stopped answering (%s)", plainly(err))
		case kind == End:
			return nil
		case kind == kindDecline:
			err = errors.New(string(b.Bytes()))
		case kind != Data:
			err = errFrame
		case b != nil:
			_, err = to.Write(b.Bytes())
		}
		if b.Free(); err != nil {
			return err
		}
	}
}

// plainly leaves out the ports, which differ with each try.
func plainly(err error) string {
	text := err.Error()
	return strings.TrimSpace(text[strings.LastIndex(text, ": ")+1:])
}

func (ss *Sessions) reach(ctx context.Context, node lease.NodeID) (*wire, error) {
	roster := ss.host.Roster()
	target, _ := roster.ByID(node)
	var ways []func(context.Context) (*wire, error)
	for range target.Addresses { // Each failure moves dial on to the next.
		ways = append(ways, func(ctx context.Context) (*wire, error) { return ss.host.dial(ctx, node, purposeDirect) })
	}
	for _, m := range roster.Members {
		if isRelay(m) && m.ID != node {
			ways = append(ways, func(ctx context.Context) (*wire, error) { return ss.call(ctx, m.ID, node) })
		}
	}
	for _, way := range ways {
		limited, cancel := context.WithTimeout(ctx, dialWithin)
		w, err := way(limited)
		if cancel(); err == nil {
			return w, nil
		}
	}
	return nil, fmt.Errorf("there is no path to it; let TCP port %d through to it or to a relay", target.LinkPort)
}

// give answers a kindFetch.
func (h *Holder) give(w *wire, peer lease.NodeID, request []byte) {
	ctx, cancel := context.WithCancel(h.life)
	defer cancel()
	chunks, ended, taken := make(chan *Buffer), make(chan error, 1), make(chan struct{}, stream.MaxFlying)
	go func() { ended <- h.source(ctx, peer, request, chunker{ctx, chunks}) }()
	go func() {
		defer cancel()
		for {
			if kind, _, err := readMessage(w); err != nil || kind != kindTaken {
				return
			}
			select {
			case taken <- struct{}{}:
			case <-ctx.Done():
			}
		}
	}()
	tick := time.NewTicker(pingEvery)
	defer tick.Stop()
	var p stream.Pace
	for w.within(spareSilence); ; {
		ready := chunks
		if !p.Open() {
			ready = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-taken:
			p.Taken(time.Now())
			w.within(spareSilence)
		case b := <-ready:
			p.Sent(time.Now())
			_ = w.send(Data, b.Bytes()) // The reader fails too.
			b.Free()
		case <-tick.C:
			if p.Idle() {
				p.Sent(time.Now())
				_ = w.send(Data, nil)
			}
		case err := <-ended:
			if err != nil {
				_ = w.send(kindDecline, []byte(err.Error()))
			} else {
				_ = w.send(End, nil)
			}
			ended, chunks = nil, nil // The fetcher resets the connection once it has read that.
		}
	}
}

// chunker hands what is written on in frames.
type chunker struct {
	ctx    context.Context
	chunks chan<- *Buffer
}

func (c chunker) Write(p []byte) (int, error) {
	for done := 0; done < len(p); {
		part := p[done:min(len(p), done+fetchChunk)]
		select {
		case c.chunks <- BufferOf(part):
			done += len(part)
		case <-c.ctx.Done():
			return done, context.Cause(c.ctx)
		}
	}
	return len(p), nil
}
