package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	askTimeout = 30 * time.Second
	// stragglerWait is how long a hung runtime delays an apply once another candidate has answered.
	stragglerWait = 3 * time.Second
	// recoveryWait is how long after a restore a command waits for a majority before it is refused.
	recoveryWait = 10 * time.Second
)

// answer is what one candidate said.
type answer[T any] struct {
	node  cluster.Member
	value T
	err   error
	// late is true if the candidate said nothing in time.
	late bool
}

// askAll asks the nodes at once, and returns their answers in their order.
func askAll[T any](ctx context.Context, nodes []cluster.Member, ask func(context.Context, lease.NodeID) (T, error)) []answer[T] {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	hurry := sync.OnceFunc(func() { time.AfterFunc(stragglerWait, cancel) })
	answers := make([]answer[T], len(nodes))
	var asking sync.WaitGroup
	for i, node := range nodes {
		asking.Go(func() {
			value, err := ask(ctx, node.ID)
			answers[i] = answer[T]{node: node, value: value, err: err, late: err != nil && ctx.Err() != nil}
			if err == nil {
				hurry()
			}
		})
	}
	asking.Wait()
	return answers
}

// causes says why the nodes failed, with each cause once.
func causes[T any](answers []answer[T]) string {
	var order []string
	nodes := map[string][]string{}
	for _, a := range answers {
		if a.err == nil {
			continue
		}
		cause := a.err.Error()
		if a.late {
			cause = "no answer in time"
		}
		if !slices.Contains(order, cause) {
			order = append(order, cause)
		}
		nodes[cause] = append(nodes[cause], a.node.Name)
	}
	for i, cause := range order {
		order[i] = fmt.Sprintf("%s: %s", strings.Join(nodes[cause], ", "), cause)
	}
	return strings.Join(order, "; ")
}

// awaitReports gives a node that has just joined, or all nodes after a start,
// a moment to report. A command given sooner would take them for offline.
func (c *Controller) awaitReports(ctx context.Context) {
	for c.expectsReport() && loops.Sleep(ctx, 10*time.Millisecond) {
	}
}

func (c *Controller) expectsReport() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.planner != nil && c.planner.Recovering() && time.Since(c.started) < recoveryWait {
		return true
	}
	return time.Since(c.lastJoin) < chaseTimeout &&
		slices.ContainsFunc(c.saved.roster.Members, func(m cluster.Member) bool { return c.nodes[m.ID] == nil })
}
