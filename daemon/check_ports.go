package daemon

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/daemon/workload/ports"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const portsInterval = time.Second

// checkPorts keeps looking for other programs on the ports that the node's copies need, or would.
func (n *node) checkPorts(ctx context.Context) {
	snapshot := n.docs.Snapshot()
	needs := n.neededPorts(snapshot)
	mappedTwice := n.mappedTwice(needs)
	var asking sync.Mutex
	for {
		findings := n.runner.placements.CheckPorts(needs)
		failed := maps.Clone(mappedTwice)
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
			mappedTwice = n.mappedTwice(needs)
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

// mappedTwice finds the policies that publish the same port under containerd. No socket
// shows that, and even a standby's mapping can take the clients of the other's copy.
func (n *node) mappedTwice(needs map[*cluster.Manifest][]api.HostPort) map[string]finding {
	found := map[string]finding{}
	if n.config.Runtime != runtimes.Containerd {
		return found
	}
	for m, own := range needs {
		for other, theirs := range needs {
			for _, port := range own {
				if m != other && port.Published && slices.ContainsFunc(theirs, func(p api.HostPort) bool { return p.Published && p.Overlaps(port) }) {
					found[m.Policy.Name] = finding{cluster.Doubtful, fmt.Errorf(
						"policy %s publishes %s too, and only one of them gets its clients; give them other ports or candidates", other.Policy.Name, port)}
				}
			}
		}
	}
	return found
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
