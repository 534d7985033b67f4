package plan

import "github.com/incumbent-ha/incumbent/internal/cluster"

// Versions has each policy's manifest, and a bare one for each version that waits or could be rolled back to.
func (p *Planner) Versions() []*cluster.Manifest {
	var all []*cluster.Manifest
	for _, pol := range p.policies {
		all = append(all, new(pol.Manifest))
		for _, spec := range []*Spec{pol.Waiting, pol.Fallback} {
			if spec != nil {
				all = append(all, &cluster.Manifest{Policy: spec.Policy, Data: spec.Data})
			}
		}
	}
	return all
}
