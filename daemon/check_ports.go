package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/daemon/workload/ports"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const portsInterval = time.Second

// checkPorts keeps looking for other programs on the ports that the node's copies need, or would.
func (n *node) checkPorts(ctx context.Context) {
	snapshot := n.docs.Snapshot()
	needs := n.neededPorts(snapshot)
	var asking sync.Mutex
	for {
		findings := n.runner.placements.CheckPorts(needs)
		failed := map[string]finding{}
		for policy, f := range findings {
			failed[policy] = finding{f.Severity, f.Err}
		}
		n.setLacks(api.CodePortTaken, failed)
		if unsure := needingHabits(needs, findings); len(unsure) > 0 && asking.TryLock() {
			go func() {
				defer asking.Unlock()
				n.learnHabits(ctx, unsure)
			}()
		}
		select {
		case <-ctx.Done():
			return
		case <-loops.Next(portsInterval):
		case <-snapshot.Replaced():
			snapshot = n.docs.Snapshot()
			needs = n.neededPorts(snapshot)
		}
	}
}

func (n *node) neededPorts(snapshot *state.Snapshot) map[*cluster.Manifest][]api.HostPort {
	needs := map[*cluster.Manifest][]api.HostPort{}
	for _, m := range snapshot.Manifests {
		if !n.isCandidate(m) {
			continue
		}
		if all := m.Policy.HostPorts(); len(all) > 0 {
			needs[m] = all
		}
	}
	return needs
}

func needingHabits(needs map[*cluster.Manifest][]api.HostPort, findings map[string]ports.Finding) (all []*cluster.Manifest) {
	for m := range needs {
		if findings[m.Policy.Name].NeedsHabit && !m.Stopped {
			all = append(all, m)
		}
	}
	return all
}

// learnHabits asks the other candidates which addresses their copies bind. Until one answers, the doubt stays.
func (n *node) learnHabits(ctx context.Context, manifests []*cluster.Manifest) {
	ctx, cancel := context.WithTimeout(ctx, 2*portsInterval)
	defer cancel()
	var all sync.WaitGroup
	for _, m := range manifests {
		for _, peer := range m.Lease.Candidates {
			if peer == n.self.Node {
				continue
			}
			all.Go(func() {
				if habit, err := ask[ports.Habit](ctx, n.Calls, peer, callHabit, question{Name: m.Policy.Name}); err == nil {
					n.runner.placements.Learn(m, habit)
				}
			})
		}
	}
	all.Wait()
}
