package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// unmetBy is a need that the node's release is known not to meet.
func (n *node) unmetBy(needs []cluster.Need) (cluster.Need, bool) {
	need, unmet := cluster.Unmet(needs, n.Features, false)
	return need, unmet && n.Reported
}

// canRead reports whether the node's release would run the manifest as it is meant.
func (s *pass) canRead(n *node) bool {
	if slices.Equal(n.Features, cluster.Features) {
		return true // This is asked of every candidate in every pass.
	}
	_, unmet := n.unmetBy(s.m.Needs())
	return !unmet
}

// checkFeatures refuses a policy that one of its participants would misread.
func (p *Planner) checkFeatures(spec Spec) error {
	s := p.trial(spec)
	var ofVoters []cluster.Need
	if spec.Data.Kept() {
		// An earlier candidate deletes unnamed volumes and mounts any disk, and an
		// earlier voter lets a node with an older manifest win.
		ofVoters = []cluster.Need{{Feature: cluster.FeatureData, What: "data that must be kept"}}
	}
	participants := slices.Clone(s.wanted)
	if !s.alone() {
		participants = append(participants, s.wantedVoters().witnesses...)
	}
	for _, n := range participants {
		needs := ofVoters
		if slices.Contains(s.wanted, n) {
			needs = with(s.m.Needs(), ofVoters...)
		}
		if need, unmet := n.unmetBy(needs); unmet {
			return api.Errorf(api.CodeDaemonOutdated, "policy %s has %s, which the release on %s would get wrong", spec.Policy.Name, need.What, n.Name).
				WithRemedy("run `incumbent upgrade` first, or give %s no part in the policy", n.Name)
		}
	}
	return nil
}
