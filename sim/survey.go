package sim

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file is what the controller learns from the nodes about data.

func (c *controller) apply(policy api.Policy) (api.Outcome, error) {
	results, err := c.planner.Apply(c.clock(), []plan.Spec{{Policy: policy, Survey: c.survey(&policy)}}, false)
	if err != nil {
		return "", err
	}
	return results[0].Outcome, nil
}

// survey asks the hosts that are in reach what they have at a policy's places.
func (c *controller) survey(policy *api.Policy) plan.Survey {
	if c.layout.opening == noData {
		return plan.Survey{}
	}
	survey, sources := plan.Survey{Found: map[lease.NodeID]map[string]cluster.Finding{}}, c.planner.Sources(policy, nil)
	survey.Mirrors = map[lease.NodeID]cluster.MirrorFinding{}
	for _, h := range c.hosts {
		if !h.listens() || h.offline > 0 {
			continue
		}
		if policy.Volume.Mirrored() {
			survey.Mirrors[h.id] = cluster.MirrorFinding{Capacity: roomForMirror, Volume: h.disk.mirror.volume, Size: h.disk.mirror.size}
		}
		survey.Found[h.id] = map[string]cluster.Finding{}
		for _, place := range sources {
			has := h.disk.local[placeAt(place.Target)] != content{}
			survey.Found[h.id][place.Source] = cluster.Finding{Exists: has, HasData: has, Path: place.Source}
		}
	}
	return survey
}

// surveyStored gets round, sooner or later, to a policy from before an upgrade.
func (c *controller) surveyStored() {
	for _, spec := range c.planner.Unsurveyed() {
		if c.percent(10) {
			spec.Survey = c.survey(&spec.Policy)
			c.planner.Surveyed(c.clock(), spec)
		}
	}
}

// reportVolume adds the file system of a mount that has been seen to take a write.
func (p *placement) reportVolume(r *cluster.PlacementReport) {
	if m := p.volume.mount; m != nil && m.checked && r != nil && r.Copy != nil {
		r.Copy.Filesystem = m.cache.uuid
	}
}

// hasOnlyCopy reports whether some data is, or is about to be, on the host's own disk and nowhere else.
func (h *host) hasOnlyCopy() bool {
	p := h.world.policies[0]
	if h.world.layout.opening == noData {
		return false
	}
	return p.localHost() == h || p.kept[0].host == nil || p.signed.Data.Intake != nil || slices.Contains(p.signed.Data.Homes, h.id)
}

// localHost is the one whose own disk has acknowledged writes that no volume has taken over, or nil.
func (p *policy) localHost() *host {
	for _, kept := range p.kept {
		if kept.host != nil && kept.device == nil {
			return kept.host
		}
	}
	return nil
}
