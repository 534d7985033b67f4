package traffic

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/traffic/link"
)

// This file has what a node's config sets, and can change while traffic flows: the limits and the link port.

// MakeRoom must succeed before [Node.SetLimits]. It changes no limit.
func (n *Node) MakeRoom(limits config.Limits) error { return n.windows.MakeRoom(n.host, limits) }

// SetLimits ends no connection, even one that lower limits have no room for.
func (n *Node) SetLimits(limits config.Limits) {
	n.host.SetLimits(limits)
	n.dialer.FollowLimits()
	n.server.FollowLimits()
	n.ingress.FollowLimits()
}

// ListenOn makes a listener from [link.Listen] the link port. Connections that came through the old one stay.
func (n *Node) ListenOn(ctx context.Context, l net.Listener) {
	select {
	case n.moved <- l:
	case <-ctx.Done():
		_ = l.Close()
	}
}

func (n *Node) listen(ctx context.Context) {
	for l := n.firstListener(ctx); l != nil; {
		n.setDeaf(nil)
		serving, served := l, make(chan struct{})
		go func() {
			defer close(served)
			n.server.Serve(ctx, serving)
		}()
		select {
		case l = <-n.moved:
		case <-ctx.Done():
			l = nil
		}
		_ = serving.Close()
		<-served
	}
}

// firstListener keeps trying the link port, and is nil once ctx ends. A runner
// without the port is still reached through the relays.
func (n *Node) firstListener(ctx context.Context) net.Listener {
	for first := true; ; first = false {
		l, err := link.Listen(ctx, "tcp", n.options.Listen)
		if err == nil {
			return l
		}
		if first {
			n.setDeaf(fmt.Errorf("cannot listen for links: %w; free the port, or set ports.link in the config", err))
			n.host.Log.Error("cannot listen for links", "error", err)
		}
		select {
		case l := <-n.moved:
			return l
		case <-ctx.Done():
			return nil
		case <-time.After(upkeepEvery):
		}
	}
}

func (n *Node) setDeaf(why error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.deaf = nil; why != nil {
		n.deaf = new(n.reason(codeOf(why), why, time.Now()))
	}
}
