package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	runtimeInterval = 2 * time.Second
	// runtimeRetry finds a runtime that starts just after the daemon.
	runtimeRetry = 200 * time.Millisecond
	// runtimeTimeout is long enough that a busy host is not taken for a hung runtime.
	runtimeTimeout = 5 * time.Second
	runtimeDoubt   = 1500 * time.Millisecond
)

// hostState reads the watchdog's heartbeat from tmpfs.
func (n *node) hostState() agent.Host {
	r := n.runner
	if r == nil {
		return agent.Host{}
	}
	var state agent.Host
	for kind := range kindCodes {
		if able, _ := r.able.Load(kind); able == true {
			state.Runs = true
		} else {
			state.CannotRun = append(state.CannotRun, kind)
		}
	}
	slices.Sort(state.CannotRun)
	if w := r.gate.Watchdog(); w.Healthy {
		state.Beat = w.At
	}
	return state
}

// watchHost keeps the agent told of the watchdog and of what can run. systemd's own
// watchdog is fed from the loop on the way, so a stuck loop gets a restart.
func (n *node) watchHost(ctx context.Context) {
	if n.runner != nil {
		for kind := range kindCodes {
			go n.watchKind(ctx, kind)
		}
	}
	every(ctx, agent.HostInterval, n.tellHost)
}

func (n *node) tellHost() {
	state, l := n.hostState(), n.loop
	l.ask(func(now lease.Now) {
		able := l.agent.Able()
		l.agent.SetHost(now, state)
		l.news = l.news || able != l.agent.Able()
		n.daemon.supervisor.beat(fmt.Sprintf("node %s, copies running: %d", n.config.Name, l.agent.Copies()))
	})
}

// watchKind has a goroutine for each kind, so that a hung runtime holds up no other.
func (n *node) watchKind(ctx context.Context, kind cluster.WorkloadKind) {
	for ctx.Err() == nil {
		check, cancel := context.WithTimeout(ctx, runtimeTimeout)
		err := n.checkKind(check, kind)
		cancel()
		if errors.Is(ctx.Err(), context.Canceled) {
			return
		}
		n.problems.set(kindCodes[kind], err)
		if was, _ := n.runner.able.Swap(kind, err == nil); was != (err == nil) {
			n.tellHost()
		}
		if err == nil {
			<-loops.Next(runtimeInterval)
		} else {
			time.Sleep(runtimeRetry)
		}
	}
}

// checkKind has nobody count on the node while the answer is slow to come.
func (n *node) checkKind(ctx context.Context, kind cluster.WorkloadKind) error {
	answer := make(chan error, 1)
	go func() { answer <- n.runner.placements.Check(ctx, kind) }()
	select {
	case err := <-answer:
		n.setLack("", kindCodes[kind], 0, nil)
		return err
	case <-time.After(runtimeDoubt):
		n.setLack("", kindCodes[kind], cluster.Doubtful, errors.New("its container runtime is slow to answer"))
		return <-answer
	}
}
