package roll

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// checkNeeds stops a roll that would give a policy to a release that misreads it.
func (r *Roll) checkNeeds(v View) *api.Error {
	for _, m := range slices.Concat(v.Manifests, v.Pending) {
		for _, s := range r.Steps {
			n, _ := v.node(s.Node)
			controller := n.Has(api.RoleController)
			if s.over() || len(s.Lacks) == 0 {
				continue
			}
			needs := m.Needs()
			if !controller && !n.MayRun(&m.Policy) {
				needs = slices.DeleteFunc(needs, func(need cluster.Need) bool { return !need.Voters || !takesPart(m, n.ID) })
			}
			left := slices.DeleteFunc(slices.Clone(cluster.Features), s.lacks)
			if need, unmet := cluster.Unmet(needs, left, controller); unmet {
				return api.Errorf(api.CodeConflict, "policy %s has %s, which %s would get wrong with %s", m.Policy.Name, need.What, n.Name, s.Version).
					WithRemedy("change or delete the policy first; `incumbent status %s` shows more", m.Policy.Name)
			}
		}
	}
	return nil
}

func (s Step) lacks(feature string) bool { return slices.Contains(s.Lacks, feature) }

// UndoesEncryption reports whether the roll takes some node back to a release
// that cannot read encrypted settings.
func (r *Roll) UndoesEncryption() bool {
	return slices.ContainsFunc(r.Steps, func(s Step) bool { return s.lacks(cluster.FeatureSettings) })
}

// canGoBack reports whether the earlier release would find the node's manifests whole.
func (r *Roll) canGoBack(n Node, v View) bool {
	return !r.UndoesEncryption() || !slices.ContainsFunc(v.Manifests, func(m *cluster.Manifest) bool {
		behind := takesPart(m, n.ID) && n.Report.Policies[m.Policy.Name].Revision < m.Revision
		return m.Settings != nil || behind
	})
}
