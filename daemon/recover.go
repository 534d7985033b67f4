package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/daemon/workload/census"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

// openRunner finds what the last daemon left, whatever the node's roles are now.
// A host that cannot run copies says why, takes no slot, and still votes.
func (n *node) openRunner() []agent.Found {
	r := &runner{node: n, preparing: map[string]task{}, watching: map[string]task{}, checking: map[string]hostCheck{}, census: census.Census{
		Self: n.self, StateDir: n.daemon.StateDir, Paths: n.daemon.Paths, Runtime: n.config.Runtime, Socket: n.config.Socket(),
	}}
	n.commands, r.prepares = r, loops.NewTurns(runtime.NumCPU(), prepareTurn)
	r.openDisks()
	r.openUnits()
	manifests := n.docs.Snapshot().Manifests
	policies, err := r.census.Policies(manifests)
	if err != nil {
		policies = slices.AppendSeq(policies, maps.Keys(manifests))
	}
	found, faults, unfit := map[string]agent.Found{}, map[string]error{}, errors.New("the node is not a runner")
	if n.config.Has(api.RoleRunner) || len(policies) > 0 {
		if unfit = n.daemon.openHost(r); unfit != nil { // The host is opened only at the daemon's start.
			n.problems.set(api.CodeHostUnfit, fmt.Errorf("%w; then run `systemctl restart incumbentd`", unfit))
		}
	}
	if unfit == nil {
		n.runner = r
		found, faults = r.recoverPlacements(policies, manifests)
		// The first report must have this, or a restart would make the node a candidate for a moment.
		for kind := range cluster.Prerequisites {
			r.abilities.Store(kind, r.abilityFor(kind, false))
		}
	}
	r.recoverDisks(found)
	policies = slices.AppendSeq(policies, maps.Keys(found))
	r.findStrays(found, slices.Compact(slices.Sorted(slices.Values(policies))), manifests, faults, unfit)
	return slices.SortedFunc(maps.Values(found), func(a, b agent.Found) int { return cmp.Compare(a.Policy, b.Policy) })
}

// recoverPlacements also returns, by policy, what keeps a copy from being taken up.
func (r *runner) recoverPlacements(policies []string, manifests map[string]*cluster.Manifest) (map[string]agent.Found, map[string]error) {
	n, found, faults := r.node, map[string]agent.Found{}, map[string]error{}
	for _, policy := range policies {
		faults[policy] = r.census.Mend(policy, manifests[policy])
	}
	left, err := r.placements.Recover()
	if err != nil { // Placements are read only at the daemon's start.
		n.problems.set(api.CodeFenceFailed, fmt.Errorf("some placements cannot be taken up again: %w; "+
			"once that is mended, or their policies have been stopped, run `systemctl restart incumbentd`", err))
	}
	for _, f := range left {
		found[f.Policy] = f.Found
		faults[f.Policy] = cmp.Or(faults[f.Policy], f.Fault)
		r.place(f.Policy, true)
		if f.Running && f.Lease.Deadline != 0 {
			began := time.Now().Add(f.Lease.Began.Sub(readClocks().Boot))
			n.history.Recall(cluster.Change{Slot: lease.Slot{Policy: f.Policy, Index: f.Lease.Slot}, Token: f.Lease.Token, At: began})
		}
	}
	return found, faults
}

// findStrays completes what the records gave by what the cgroups show: a policy
// is left with no copy only if they were seen empty. Faults has, by policy, what
// kept a placement from being taken up, and unfit is why none can be.
func (r *runner) findStrays(found map[string]agent.Found, policies []string, manifests map[string]*cluster.Manifest, faults map[string]error, unfit error) {
	for _, policy := range policies {
		f := found[policy]
		seen, err := r.census.Look(policy, manifests[policy])
		runs, cause := err != nil || !seen.Empty(), cmp.Or(err, unfit, faults[policy])
		switch {
		case unfit != nil && f.Disk: // Even this must not reach the placements.
		case !runs:
			continue
		case cause != nil:
		case f.Running, r.census.WillAdopt(seen, manifests[policy]):
			continue
		case f.Workload != "" && seen.Adopted == "" && seen.Unfenced == "" && !seen.Floating:
			continue // It is a prestart, which waits in the closed cgroup.
		default:
			cause = errors.New("it has no fence")
		}
		l, _ := r.census.Paths.Lease(policy) // One that cannot be read counts as no lease.
		f.Policy, f.Running, f.Stray, f.Lease = policy, runs, cause.Error(), l
		r.node.log.Warn("a copy cannot be taken up again", "policy", policy, "error", cause)
		found[policy] = f
	}
}
