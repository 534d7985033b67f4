package daemon

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/host/enroll"
	"github.com/incumbent-ha/incumbent/daemon/server"
	"github.com/incumbent-ha/incumbent/daemon/uplink"
)

// firstContact bounds how long init and join wait for the node's first report to arrive.
const firstContact = 5 * time.Second

// control is a node's side of the control plane, and the controller itself if
// it has that role. Failover needs none of it, so none of it can stop the node.
type control struct {
	enrolled *enroll.Node
	uplink   *uplink.Uplink
	stop     context.CancelFunc
	tasks    sync.WaitGroup
	// opened is closed once controller has its final value.
	opened     chan struct{}
	controller Controller
}

// startControl starts the control plane, or starts it afresh after a restore.
func (n *node) startControl(enrolled *enroll.Node) {
	if old := n.control.Load(); old != nil {
		old.stop()
		old.tasks.Wait()
	}
	ctx, stop := context.WithCancel(n.daemon.life)
	c := &control{enrolled: enrolled, stop: stop, opened: make(chan struct{})}
	c.uplink = uplink.New(uplink.Options{Identity: enrolled.Identity, Docs: n.docs, Self: &enrolled.Self, Report: n.report, Update: n.updates.Order, Log: n.log})
	n.control.Store(c)
	c.tasks.Go(func() {
		n.problems.set(api.CodeControllerUnreachable, nil)
		err := n.serveControl(ctx, c)
		if ctx.Err() == nil {
			n.problems.set(api.CodeControllerUnreachable, wrap("the node's control port is out of service", err))
		}
	})
	c.tasks.Go(func() {
		<-c.opened
		c.uplink.Run(ctx)
	})
	n.daemon.tasks.Go(c.tasks.Wait)
}

func (n *node) serveControl(ctx context.Context, c *control) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf(":%d", c.enrolled.Config.Ports.Controller))
	if err == nil && c.enrolled.Config.Has(api.RoleController) {
		if c.controller, err = n.daemon.Controllers.Open(c.enrolled, n.Calls, n.daemon.server.Passed()); err != nil {
			c.controller = nil
			_ = listener.Close() // Nobody has used it.
		}
	}
	close(c.opened)
	switch {
	case err != nil:
		return err
	case c.controller != nil:
		return c.controller.Run(ctx, listener)
	}
	return c.uplink.ServeRescue(ctx, listener)
}

// Controller implements [server.Node].
func (n *node) Controller() server.Controller {
	c := n.control.Load()
	<-c.opened
	return c.controller
}

// Uplink implements [server.Node].
func (n *node) Uplink() (http.RoundTripper, error) {
	link := n.control.Load().uplink
	return link, link.Err()
}

// awaitController lets a policy that is applied right after a join count on the node.
func (n *node) awaitController(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	every(ctx, 5*time.Millisecond, func() {
		if n.control.Load().uplink.Err() == nil {
			cancel()
		}
	})
}
