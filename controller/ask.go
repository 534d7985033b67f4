package controller

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	askTimeout = 30 * time.Second
	// stragglerWait is how long a hung runtime delays an apply once another candidate has answered.
	stragglerWait = 3 * time.Second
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

// sourceAddress is the near end of a connection in a network error. It makes one cause read differently on each node.
var sourceAddress = regexp.MustCompile(` \S+:\d+->`)

// causes says why the nodes failed, with each cause once.
func causes[T any](answers []answer[T]) string {
	var order []string
	nodes := map[string][]string{}
	for _, a := range answers {
		if a.err == nil {
			continue
		}
		cause := sourceAddress.ReplaceAllString(a.err.Error(), " ")
		if a.late {
			cause = "no answer in time"
		}
		if !slices.Contains(order, cause) {
			order = append(order, cause)
		}
		nodes[cause] = append(nodes[cause], a.node.Name)
	}
	for i, cause := range order {
		order[i] = fmt.Sprintf("%s: %s", strings.Join(slices.Sorted(slices.Values(nodes[cause])), ", "), cause)
	}
	return strings.Join(order, "; ")
}

// callMember makes one call on a member's control port, at the first of its addresses that answers.
func callMember(ctx context.Context, own ed25519.PrivateKey, m cluster.Member, path string, request, answer any) error {
	caller := cluster.NewCallerOf(own, m)
	defer caller.Close()
	err := errors.New("it has no address")
	for _, address := range m.ControlAddresses() {
		if err = caller.Call(ctx, address, path, request, answer); err == nil || api.CodeOf(err) != "" {
			break
		}
	}
	return err
}
