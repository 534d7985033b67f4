package controller

import (
	"context"
	"slices"
	"sync"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// surveyMirror asks every runner what it could do for a draft's mirror, since one that
// is no longer a candidate may keep the data. It leaves out those that cannot say.
func (a *applier) surveyMirror(ctx context.Context, d *draft) error {
	if !d.Policy.Volume.Mirrored() {
		return nil
	}
	var runners, candidates []lease.NodeID
	err := a.store.withPlanner(func(*plan.Planner) error {
		for _, m := range a.store.current().roster.Members {
			node := a.store.contacts.nodes[m.ID]
			if !m.Has(api.RoleRunner) || !node.answering() || !slices.Contains(node.report.Features, cluster.FeatureMirror) {
				continue
			}
			if runners = append(runners, m.ID); m.MayRun(&d.Policy) {
				candidates = append(candidates, m.ID)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// Each is waited for in full, since one with a closed port is slower than the rest.
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	d.Survey.Mirrors = map[lease.NodeID]cluster.MirrorFinding{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, node := range runners {
		var peers []lease.NodeID
		if slices.Contains(candidates, node) {
			peers = candidates
		}
		asking.Go(func() {
			found, err := a.mesh.SurveyMirror(ctx, node, d.Policy.Name, *d.Policy.Volume, peers)
			if err != nil {
				a.store.log.Warn("a runner cannot say what it has for a mirror", "policy", d.Policy.Name, "node", node, "error", err)
				return
			}
			mu.Lock()
			defer mu.Unlock()
			d.Survey.Mirrors[node] = found
		})
	}
	asking.Wait()
	return nil
}
