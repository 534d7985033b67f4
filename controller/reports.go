package controller

import (
	"context"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// uplinkSilence is how long an uplink may be quiet before the node is asked
	// over the mesh. A node reports each second.
	uplinkSilence = 1500 * time.Millisecond
	chaseEvery    = 500 * time.Millisecond
	chaseTimeout  = 2 * time.Second
	// recently is how long a node counts as answering after its last report.
	recently = 3 * time.Second
)

// contact is the last that was heard from a node.
type contact struct {
	report *cluster.Report
	heard  time.Time
	// uplink is when a report last came that way.
	uplink time.Time
}

func (c *Controller) observeUplink(ctx context.Context, report *cluster.Report) error {
	return c.withPlanner(func(p *plan.Planner) error {
		// A node that gave up on this call may have sent a later report since.
		if err := ctx.Err(); err != nil {
			return err
		}
		c.observe(p, report).uplink = time.Now()
		return nil
	})
}

func (c *Controller) observe(p *plan.Planner, report *cluster.Report) *contact {
	node := c.nodes[report.Holder.Node]
	if node == nil {
		node = &contact{}
		c.nodes[report.Holder.Node] = node
	}
	node.report, node.heard = report, time.Now()
	p.Observe(c.now(), report)
	loops.Poke(c.stepNow)
	return node
}

func (c *Controller) answering(id lease.NodeID) bool {
	return c.nodes[id] != nil && time.Since(c.nodes[id].heard) < recently
}

func (c *Controller) holders(policy string) []lease.NodeID {
	var holders []lease.NodeID
	for id, node := range c.nodes {
		if placement := node.report.Policies[policy].Placement; placement != nil && placement.Copy != nil && c.answering(id) {
			holders = append(holders, id)
		}
	}
	return holders
}

// chaseLoop asks for the reports that do not come by themselves: at a start,
// before nodes have dialled again, and from nodes that reach only their peers.
func (c *Controller) chaseLoop(ctx context.Context) {
	var chases sync.WaitGroup
	defer chases.Wait()
	var busy sync.Map
	for {
		for _, m := range c.silent() {
			if _, chasing := busy.LoadOrStore(m.ID, true); !chasing {
				chases.Go(func() {
					defer busy.Delete(m.ID)
					c.chase(ctx, m)
				})
			}
		}
		if !loops.Sleep(ctx, chaseEvery) {
			return
		}
	}
}

func (c *Controller) silent() []cluster.Member {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.superseded() != nil {
		return nil
	}
	for id := range c.nodes {
		if _, member := c.saved.roster.ByID(id); !member {
			delete(c.nodes, id)
		}
	}
	var silent []cluster.Member
	for _, m := range c.saved.roster.Members {
		if node := c.nodes[m.ID]; node == nil || time.Since(node.uplink) > uplinkSilence {
			silent = append(silent, m)
		}
	}
	return silent
}

func (c *Controller) chase(ctx context.Context, m cluster.Member) {
	if c.mayNotKnowUs(m.ID) {
		p := c.current()
		// The report below shows whether it worked, and the next chase tries again.
		_, _ = rescue(ctx, p.signer, m, p.firstDocuments())
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, chaseTimeout)
	defer cancel()
	report, err := c.opts.Mesh.Report(ctx, m.ID)
	// The step loop logs why there is no planner.
	_ = c.withPlanner(func(p *plan.Planner) error {
		switch node := c.nodes[m.ID]; {
		case node != nil && node.uplink.After(began):
		case err == nil && report.Holder.Node == m.ID:
			c.observe(p, report)
		case node != nil && !c.answering(m.ID):
			p.Disconnected(c.now(), m.ID)
		}
		return nil
	})
}

// mayNotKnowUs is true of a node that a restored controller has not heard from.
func (c *Controller) mayNotKnowUs(id lease.NodeID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	restored := false
	err := c.db.View(func(tx *records.Tx) error {
		tx.Get(tableMeta, keyRestored, &restored)
		return nil
	})
	return err == nil && restored && c.nodes[id] == nil && id != c.opts.Identity.ID()
}
