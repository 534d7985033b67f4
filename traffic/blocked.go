package traffic

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// blockedAfter is how long an ingress must have failed to reach a copy by
	// every path. It outlasts a dial, so one lost packet moves nothing.
	blockedAfter = 5 * time.Second
	askEvery     = time.Second
	reachVersion = 1
)

// reachRequest asks an ingress which runners it can reach.
type reachRequest struct {
	Version int    `json:"version"`
	Policy  string `json:"policy"`
}

// reach is the answer.
type reach struct {
	Version int `json:"version"`
	// Settled is false until the ingress has had time to try every path.
	Settled bool           `json:"settled"`
	Reached []lease.NodeID `json:"reached"`
	Holders []lease.NodeID `json:"holders"`
}

// Answer answers another node's Options.Call.
func (n *Node) Answer(request []byte) []byte {
	answer := reach{Version: reachVersion}
	var r reachRequest
	if cluster.Decode("a question about paths", request, reachVersion, &r) == nil {
		n.mu.Lock()
		answer.Settled = !n.routing.IsZero() && time.Since(n.routing) > blockedAfter
		n.mu.Unlock()
		answer.Reached, answer.Holders = n.dialer.Reached(), n.windows.Holders(r.Policy)
	}
	data, _ := json.Marshal(answer)
	return data
}

// watchPaths looks for copies here that heartbeats reach and clients do not.
// Ingresses ping all the time, so nothing is asked while all is well.
func (n *Node) watchPaths(ctx context.Context) {
	if n.options.Call == nil || n.options.Blocked == nil {
		return
	}
	var before map[string]bool
	for {
		select {
		case <-ctx.Done():
			return
		case <-loops.Next(askEvery):
		}
		now := map[string]bool{}
		for policy, better := range n.blocked(ctx) {
			// Twice in a row: a path that has just come back may reach others first.
			if now[policy] = true; before[policy] {
				n.options.Blocked(policy, better)
			}
		}
		before = now
	}
}

// blocked returns the policies that another candidate would serve better.
func (n *Node) blocked(ctx context.Context) map[string]lease.NodeID {
	var asking sync.WaitGroup
	var mu sync.Mutex
	found := map[string]lease.NodeID{}
	for policy, age := range n.holder.Serving() {
		n.mu.Lock()
		m := n.manifests[policy]
		n.mu.Unlock()
		if m == nil || age < blockedAfter {
			continue
		}
		var ingresses []lease.NodeID
		silent := false
		for _, member := range n.host.Roster().Members {
			if routesAt(member, m) {
				ingresses = append(ingresses, member.ID)
				silent = silent || n.holder.Silence(member.ID) > blockedAfter
			}
		}
		if !silent {
			continue
		}
		asking.Go(func() {
			if better, ok := betterPlaced(n.host.Self, &m.Lease, n.ask(ctx, policy, ingresses)); ok {
				mu.Lock()
				defer mu.Unlock()
				found[policy] = better
			}
		})
	}
	asking.Wait()
	return found
}

// ask returns the answers of the ingresses that are alive and have tried every path.
func (n *Node) ask(ctx context.Context, policy string, ingresses []lease.NodeID) []reach {
	ctx, cancel := context.WithTimeout(ctx, askEvery)
	defer cancel()
	request, _ := json.Marshal(reachRequest{Version: reachVersion, Policy: policy})
	answers := make([]reach, len(ingresses))
	var asking sync.WaitGroup
	for i, id := range ingresses {
		asking.Go(func() {
			data, err := n.options.Call(ctx, id, request)
			if err != nil || cluster.Decode("an answer about paths", data, reachVersion, &answers[i]) != nil {
				answers[i] = reach{}
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(answers, func(r reach) bool { return !r.Settled })
}

// betterPlaced returns the first free candidate that every ingress reaches, if
// some ingress does not reach self. An ingress that reaches nobody has a fault
// of its own, which no move would cure, and is left out.
func betterPlaced(self lease.NodeID, c *lease.Config, answers []reach) (lease.NodeID, bool) {
	answers = slices.DeleteFunc(slices.Clone(answers), func(r reach) bool { return len(r.Reached) == 0 })
	missedBy := func(node lease.NodeID) bool {
		return slices.ContainsFunc(answers, func(r reach) bool { return !slices.Contains(r.Reached, node) })
	}
	if !missedBy(self) {
		return 0, false
	}
	for _, node := range c.Candidates {
		holds := slices.ContainsFunc(answers, func(r reach) bool { return slices.Contains(r.Holders, node) })
		if !holds && !missedBy(node) && !slices.Contains(c.Barred, node) {
			return node, true
		}
	}
	return 0, false
}
