package plan

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file keeps the manifest's Data, and with it the nodes that may run a copy.

// candidatesOf are the nodes that the policy names and that have its local data.
func (p *Planner) candidatesOf(policy *api.Policy, d *cluster.Data) []*node {
	return slices.DeleteFunc(p.wantedBy(policy), func(n *node) bool { return len(d.Homes) > 0 && !slices.Contains(d.Homes, n.ID) })
}

// alone reports whether the policy has one candidate, and so no use for a lease.
func (s *pass) alone() bool { return len(s.wanted) == 1 && s.cfg.Slots == 1 }

// canHaveData reports whether a copy on the node would get the policy's data.
func (s *pass) canHaveData(n *node) bool {
	if in := s.m.Data.Intake; in != nil && in.From != 0 && in.From != n.ID {
		return false
	}
	return s.canRead(n)
}

// setData puts a spec's places into the manifest.
func (s *pass) setData(spec *Spec, newWorkload bool) {
	before := s.m.Data
	d := cluster.Data{
		Places: spec.Data.Places, ImageVolumes: spec.Data.ImageVolumes, Surveyed: spec.Data.Surveyed, Homes: spec.Data.Homes, Volumes: spec.Data.Volumes,
		Filesystem: filesystemFor(&before, spec), Intake: s.intakeFor(spec, newWorkload), OnTrial: before.OnTrial,
	}
	if len(d.Homes) == 0 && (!d.Surveyed || len(d.Local()) > 0) {
		d.Homes = before.Homes
	}
	if newWorkload && (before.Kept() || d.Kept()) {
		d.OnTrial = true
		s.outdateManifests()
	}
	s.m.Data = d
}

// outdateManifests keeps a node that has missed this manifest from taking a slot.
// It would look for the data in its old place, or run an old program on it.
func (s *pass) outdateManifests() { s.cfg.ClaimsFrom = s.nextGeneration() }

// advanceData follows what the nodes report of the data.
func (s *pass) advanceData() {
	if s.m.Deleted {
		return
	}
	d := &s.m.Data
	if !d.Surveyed {
		d.Places = storedPlaces(&s.m.Policy, &Survey{})
	}
	if len(d.Homes) == 0 && len(s.wanted) > 0 && slices.ContainsFunc(d.Places, api.Place.Local) {
		d.Homes = s.lastHolders()
		s.outdateManifests()
		s.look()
	}
	s.recordVolume()
	d.OnTrial = d.OnTrial && !s.Proven
	d.Halted = d.Halted && s.Running.Failure != nil
}

// storedPlaces are those of a manifest of format 1, which has no Data. Its
// containers have nothing on the volume but the volume's own path.
func storedPlaces(policy *api.Policy, survey *Survey) []api.Place {
	places := survey.places(policy)
	for i := range places {
		if places[i].Kind == api.PlaceDisk {
			places[i].Folder = "."
		}
	}
	return places
}

// Unsurveyed lists the policies in force whose images and hosts' paths have not been looked at.
func (p *Planner) Unsurveyed() []Spec {
	var all []Spec
	for _, pol := range p.policies {
		if m := &pol.Manifest; !m.Deleted && !m.Data.Surveyed {
			all = append(all, pol.inForce())
		}
	}
	return all
}

// Surveyed completes the places of one of [Planner.Unsurveyed], which now has its Survey.
func (p *Planner) Surveyed(now Now, spec Spec) {
	p.now = now
	pol := p.policy(spec.Policy.Name)
	if pol == nil || pol.Manifest.Data.Surveyed || pol.inForce().Workload() != spec.Workload() || p.checkRecovered(pol) != nil {
		return
	}
	d := &pol.Manifest.Data
	d.Places, d.ImageVolumes, d.Surveyed = storedPlaces(&spec.Policy, &spec.Survey), spec.Survey.ImageVolumes, true
	if len(d.Local()) == 0 {
		d.Homes = nil
	}
	// A new secret may be waiting, for the same images.
	if next := pol.Waiting; next != nil && !next.Data.Surveyed && maps.Equal(next.Pins, spec.Pins) && reflect.DeepEqual(next.Policy, spec.Policy) {
		pol.Waiting = new(*next)
		pol.Waiting.Data = *d
	}
	p.reconcile(pol)
}

// checkSurveyed refuses to take a copy off a node that may have its only data.
func (s *pass) checkSurveyed() error {
	if s.m.Data.Surveyed {
		return nil
	}
	return api.Errorf(api.CodeDaemonOutdated, "it is not known yet where %s keeps data: no candidate of this release has read its images", s.name()).
		WithRemedy("upgrade one of its candidates first")
}

// lastHolders has, for each slot, the node that runs it or last did.
func (s *pass) lastHolders() []lease.NodeID {
	var homes []lease.NodeID
	for slot := range s.cfg.Slots {
		id := s.holdings[slot].Node
		if id == 0 {
			id = s.lastHolder(slot)
		}
		if id != 0 && !slices.Contains(homes, id) {
			homes = append(homes, id)
		}
	}
	if len(homes) == 0 {
		return idsOf(s.wanted[:min(len(s.wanted), s.cfg.Slots)], nil) // It has never run.
	}
	return homes
}

// lastHolder goes by the nodes' own histories and, for one that has not reported, by the votes.
func (s *pass) lastHolder(slot int) (id lease.NodeID) {
	var highest lease.Ballot
	offer := func(token lease.Ballot, holder lease.NodeID) {
		if token > highest {
			highest, id = token, holder
		}
	}
	for _, n := range s.p.members {
		if n.report == nil {
			continue
		}
		for _, change := range n.report.History {
			if change.Slot == (lease.Slot{Policy: s.name(), Index: slot}) {
				offer(change.Token, n.ID)
			}
		}
		for _, v := range n.part(s.name()).Votes {
			if holder := s.p.node(v.Holding.Node); v.Slot == slot && (holder.report == nil || v.Renewed) {
				offer(v.Holding.Token, holder.ID)
			}
		}
	}
	return id
}

// pinnedReason says why the policy runs on fewer nodes than its file allows, if it does.
func (s *pass) pinnedReason() *api.Reason {
	d, policy := &s.m.Data, &s.m.Policy
	if in := d.Intake; in != nil && slices.ContainsFunc(in.Fillings, func(f cluster.Filling) bool { return f.Source != nil }) {
		from := []lease.NodeID{in.From}
		return s.p.reason(api.CodeLocalData, from, nil, "its data is still only on %s. No copy starts until that node has brought it onto the volume", s.p.list(from))
	}
	if len(d.Homes) == 0 || len(s.wanted) > 0 && len(s.wanted) == len(s.p.wantedBy(policy)) {
		return nil
	}
	var names []string
	for _, place := range d.Local() {
		names = append(names, place.Name)
	}
	if len(s.wanted) == 0 {
		return s.p.reason(api.CodeLocalData, d.Homes, nil, "its data (%s) is only on %s, which is no longer a candidate. Join that host again under "+
			"its name and apply the policy or, to start without the data, delete the policy and apply it anew", strings.Join(names, ", "), s.p.list(d.Homes))
	}
	return s.p.reason(api.CodeLocalData, d.Homes, nil, "there is no failover: its data (%s) is only on %s, so it runs nowhere else. To change that, %s",
		strings.Join(names, ", "), s.p.list(d.Homes), policy.WaysOut(d.Local(), s.wanted[0].Name))
}
