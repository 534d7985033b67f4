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
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// firstContact bounds how long init and join wait for the node's first report to arrive.
const firstContact = 5 * time.Second

// control is a node's side of the control plane, and its seat among the controllers
// if it has one. Failover needs none of it, so none of it can stop the node.
type control struct {
	uplink *uplink.Uplink
	stop   context.CancelFunc
	tasks  sync.WaitGroup
	// seatID is the one that the roster gave the node at the start.
	seatID cluster.SeatID
	// opened is closed once seat and port have their final values. Port is nil if it could not be served.
	opened chan struct{}
	seat   Seat
	port   *movable
}

// startControl starts the control plane, or starts it afresh for another seat.
func (n *node) startControl(enrolled *enroll.Node) {
	if old := n.control.Load(); old != nil {
		old.stop()
		old.tasks.Wait()
	}
	n.enrolled.Store(enrolled)
	ctx, stop := context.WithCancel(n.daemon.life)
	c := &control{seatID: n.seatID(), stop: stop, opened: make(chan struct{})}
	c.uplink = uplink.New(uplink.Options{Identity: enrolled.Identity, Docs: n.docs, Self: &enrolled.Self, Config: new(enrolled.Config.Shared()), Report: n.report, Update: n.updates.Order, Removed: n.standDown, Log: n.log})
	n.control.Store(c)
	c.tasks.Go(func() {
		n.problems.set(api.CodeControllerUnreachable, nil)
		err := n.serveControl(ctx, c, enrolled)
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

func (n *node) serveControl(ctx context.Context, c *control, enrolled *enroll.Node) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf(":%d", enrolled.Config.Ports.Controller))
	if err == nil && c.seatID != 0 {
		s := n.daemon.server
		if c.seat, err = n.daemon.Controllers.Open(enrolled, n.Calls, Handlers{s.Passed(), s.Vouched(), c.uplink.Rescue()}); err != nil {
			c.seat = nil
			_ = listener.Close() // Nobody has used it.
		}
	}
	if err == nil {
		c.port = &movable{current: listener}
	}
	close(c.opened)
	switch {
	case err != nil:
		return err
	case c.seat != nil:
		return c.seat.Run(ctx, c.port)
	}
	return c.uplink.ServeRescue(ctx, c.port)
}

// followSeat opens the seat that a roster gives the node, or closes and erases the one that it takes away.
// The caller holds the daemon's enrolling.
func (n *node) followSeat() {
	c, seat := n.control.Load(), n.seatID()
	// After a crash in a restore, the open seat is the records' and ahead of the roster.
	if <-c.opened; seat != c.seatID && (c.seat == nil || c.seat.ID() != seat) {
		n.startControl(n.enrolled.Load().Again())
	}
	if discard := n.daemon.Controllers.Discard; seat == 0 && discard != nil {
		if err := discard(n.daemon.StateDir, n.docs.Snapshot().Chain); err != nil {
			n.log.Error("cannot erase the records that this node had as a controller; delete them", "error", err)
		}
	}
}

// Controller implements [server.Node].
func (n *node) Controller() server.Controller {
	c := n.control.Load()
	if <-c.opened; c.seat == nil || !n.has(api.RoleController) {
		return nil
	}
	return c.seat
}

// seatReport does not wait for the records to be opened.
func (n *node) seatReport() *cluster.SeatReport {
	c := n.control.Load()
	select {
	case <-c.opened:
		if c.seat != nil {
			return c.seat.Report()
		}
	default:
	}
	if c.seatID == 0 {
		return nil
	}
	return &cluster.SeatReport{}
}

// Leader implements [server.Node].
func (n *node) Leader() lease.NodeID { return n.control.Load().uplink.Leader() }

// AwaitLeader implements [server.Node].
func (n *node) AwaitLeader(ctx context.Context) error { return n.control.Load().uplink.Await(ctx) }

// Uplink implements [server.Node].
func (n *node) Uplink() (http.RoundTripper, error) {
	link := n.control.Load().uplink
	return link, link.Err()
}

// awaitController lets a policy that is applied right after a join count on the node,
// and a host that is switched off right after it be done without.
func (n *node) awaitController(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	every(ctx, 5*time.Millisecond, func() {
		seat, seats := n.seatReport(), len(n.docs.Roster().Seated())
		settled := seat == nil || (seat.Applied > 0 && len(seat.Outgoing) == 0 && len(seat.Voters) >= seats-1+seats%2)
		if n.control.Load().uplink.Err() == nil && settled {
			cancel()
		}
	})
}
