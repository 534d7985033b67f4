package cluster

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// Blind reports whether the node may run a copy of the policy and not say so. A
// release without [FeatureCensus] looks only if it is a runner that can read all its fences.
func (r *Report) Blind(policy string) bool {
	if r == nil || slices.Contains(r.Features, FeatureCensus) {
		return false
	}
	if p := r.Policies[policy].Placement; p != nil && p.Copy != nil {
		return false
	}
	return r.Runtime == "" || slices.ContainsFunc(r.Problems, func(p api.Reason) bool {
		return p.Code == api.CodeHostUnfit || p.Code == api.CodeFenceFailed
	})
}

// AdoptsOn reports whether a live policy began with a container that ran on the node.
func (m *Manifest) AdoptsOn(node lease.NodeID) bool {
	return !m.Deleted && m.Adopted != nil && m.Adopted.Node == node
}
