package plan

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file works out, as a policy is applied, where its data will be. It
// refuses every change after which a copy could start without that data.

// Survey is what the candidates said of a policy's images and places.
type Survey struct {
	// ImageVolumes has the VOLUME paths of each image that has any.
	ImageVolumes map[string][]string
	// Found has, for each node that answered, what it has at each of [Planner.Sources].
	Found map[lease.NodeID]map[string]cluster.Finding
	// Running are the candidates that run some of the policy's units outside it. The first is the best to go on.
	Running []lease.NodeID
	// Mirrors has each node that answered, if the policy has a mirror.
	Mirrors map[lease.NodeID]cluster.MirrorFinding
}

func (v *Survey) anywhere(source string, match func(cluster.Finding) bool) bool {
	for _, found := range v.Found {
		if match(found[source]) {
			return true
		}
	}
	return false
}

func exists(f cluster.Finding) bool  { return f.Exists }
func hasData(f cluster.Finding) bool { return f.HasData }

// places leaves out the binds that lead to sockets and devices.
func (v *Survey) places(policy *api.Policy) []api.Place {
	return without(policy.Places(v.ImageVolumes), func(p api.Place) bool {
		if p.Kind != api.MountBind || !v.anywhere(p.Source, exists) {
			return p.LooksLikeASocket()
		}
		return !v.anywhere(p.Source, func(f cluster.Finding) bool { return f.Exists && !f.Special })
	})
}

// Sources lists the places that a survey for the policy must look at.
func (p *Planner) Sources(policy *api.Policy, imageVolumes map[string][]string) []api.Place {
	var all []api.Place
	add := func(places ...api.Place) {
		for _, place := range places {
			if place.Kind != api.PlaceDisk && !slices.ContainsFunc(all, func(old api.Place) bool { return old.Source == place.Source }) {
				all = append(all, place)
			}
		}
	}
	add(without(policy.Places(imageVolumes), func(place api.Place) bool { return place.Unmanaged })...)
	for _, m := range mountsOf(policy) {
		if m.Derived {
			add(api.Place{Kind: m.Kind, Source: m.Source}, api.Place{Kind: m.Kind, Source: api.OwnVolume(policy.Name, m.Name)})
		}
	}
	if pol := p.policies.get(policy.Name); pol != nil {
		add(without(pol.Manifest.Data.Places, func(place api.Place) bool { return place.Unmanaged && policy.Volume == nil })...)
	}
	return all
}

// placeData fills in the spec's Data, and says what will happen to the data.
// Earlier are the specs before it in the same apply.
func (p *Planner) placeData(spec *Spec, earlier []Spec, held *heldBack) (dataNotes, error) {
	mirror := p.newMirrorChange(spec)
	spec.Data = cluster.Data{}
	if err := mirror.chooseVolume(); err != nil {
		return dataNotes{}, err
	}
	c := p.newDataChange(spec)
	c.keepSources(earlier)
	places := spec.Policy.WithFolders(spec.Survey.places(&spec.Policy), c.before.Places)
	spec.Data = cluster.Data{Places: places, ImageVolumes: spec.Survey.ImageVolumes, Surveyed: true, Volumes: c.volumeNames(), Mirror: spec.Data.Mirror}
	spec.RunsOn, spec.Written = spec.Survey.Running, c.unitsHaveWritten()
	c.broughtIn = only(fillingsFor(&c.before, spec), hasSource)
	checkUnused := func() error { return held.note(c.checkUnused()) }
	for _, step := range []func() error{c.checkEntries, c.checkUnitsStay, c.checkUnitsAgree, c.pinLocalData, c.chooseSource, c.checkNewPlaces, c.checkLeftBehind, c.checkNotSuperseded, c.checkViews, checkUnused, c.chooseFoldersToMake, mirror.checkHosts} {
		if err := step(); err != nil {
			return dataNotes{}, err
		}
	}
	c.noteEmptyVolumes()
	return dataNotes{ofChange: with(mirror.notes, c.notes...), standing: c.standing}, nil
}

// dataNotes are for the user. The standing ones are also for an apply that changes nothing.
type dataNotes struct{ ofChange, standing []string }

// dataChange is one apply, as it bears on one policy's data.
type dataChange struct {
	fleet    *fleet
	policies policyList
	spec     *Spec
	// old is the manifest in force, which may be a tombstone, and before is the data that it leaves.
	old    *cluster.Manifest
	before cluster.Data
	// candidates are the spec's. serving is the node that runs a copy now, or nil.
	candidates []*node
	serving    *node
	// broughtIn are the spec's fillings that have a source.
	broughtIn []cluster.Filling
	// present has the binds that have something in them where the policy is applied.
	present []string
	// mustExist has the sources of the binds that may not be made empty.
	mustExist       []string
	notes, standing []string
}

func (p *Planner) newDataChange(spec *Spec) *dataChange {
	c := &dataChange{fleet: p.fleet, policies: p.policies, spec: spec, old: &cluster.Manifest{}, candidates: p.fleet.wantedBy(&spec.Policy)}
	if pol := p.policies.get(spec.Policy.Name); pol != nil {
		c.old, c.before = &pol.Manifest, dataLeftBy(&pol.Manifest, spec)
		if h, held := p.begin(pol).worstHolder(); held && !c.old.Deleted && !c.old.Stopped {
			// After a rollback from a volume, the slot can be on a node that lacks the data and starts nothing.
			if homes := homesOf(&c.before); len(homes) == 0 || slices.Contains(homes, h.Node) {
				c.serving = p.fleet.node(h.Node)
			}
		}
	}
	if spec.Adopted != nil && c.serving == nil {
		c.serving = p.fleet.node(spec.Adopted.Node)
	}
	c.serving = cmp.Or(c.serving, c.unitWriter())
	return c
}

// dataLeftBy is what a policy's next version finds. After a delete the user may
// have removed any of it. So only the same disk is taken to be as it was left, and
// the former home's own folders once they have been chosen to be brought in.
func dataLeftBy(m *cluster.Manifest, next *Spec) cluster.Data {
	if !m.Deleted {
		return m.Data
	}
	old, now := m.Policy.Volume, next.Policy.Volume
	sameDisk := old != nil && now != nil && old.Device == now.Device &&
		(now.UUID == "" || now.UUID == m.Data.Filesystem) // another UUID is the user's word that the disk is another
	if m.Mirrored() || now.Mirrored() {
		sameDisk = m.Mirrored() && next.Data.Mirror != nil && next.Data.Mirror.ID == m.Data.Mirror.ID && now.Mirrored()
	}
	left := cluster.Data{Mirror: m.Data.Mirror}
	if sameDisk {
		left.Places = only(m.Data.Places, func(p api.Place) bool { return onVolume(&m.Data, p) })
		left.Filesystem = m.Data.Filesystem
	}
	if slices.Contains(homesOf(&m.Data), next.From) {
		left.Places = with(left.Places, onHomes(&m.Data)...)
	}
	return left
}

func (c *dataChange) notef(format string, args ...any) {
	c.notes = append(c.notes, fmt.Sprintf(format, args...))
}

func (c *dataChange) found(n *node, source string) cluster.Finding {
	return c.spec.Survey.Found[n.ID][source]
}

// pinLocalData gives local places their one candidate.
func (c *dataChange) pinLocalData() error {
	policy, local := &c.spec.Policy, c.spec.Data.Local()
	if len(local) == 0 {
		return nil
	}
	if err := checkNotLeavingVolume(&c.before, c.spec); err != nil {
		return err
	}
	// These are the nodes that have been writing to one of the local places.
	var homes []*node
	used := with(c.before.Places, onHomes(&c.before)...)
	if !c.before.Surveyed || slices.ContainsFunc(local, func(p api.Place) bool { return slices.ContainsFunc(used, p.Same) }) {
		for _, id := range homesOf(&c.before) {
			homes = append(homes, c.fleet.node(id))
		}
		if len(homes) == 0 && c.serving != nil {
			homes = []*node{c.serving}
		}
	}
	suggested := "NODE"
	if all := slices.Concat(homes, c.having(local), c.candidates); len(all) > 0 {
		suggested = all[0].Name
	}
	if count := max(len(c.candidates), len(policy.Candidates)); count != 1 || len(c.candidates) == 0 {
		return policy.Stranded(local, fmt.Sprintf("has %d candidates", count), suggested)
	}
	n := c.candidates[0]
	if len(homes) > 0 && !slices.Contains(homes, n) && !c.rejoined(n, homes[0], local) {
		if homes[0].Name == n.Name {
			return api.Errorf(api.CodeLocalData, "policy %s kept its data on a node named %s that has left, and the one that has the name now lacks it",
				policy.Name, n.Name).WithRemedy("copy the data there or, to start without it, run `incumbent delete %s` first", policy.Name)
		}
		return policy.Stranded(local, fmt.Sprintf("has its data on %s, not on %s", homes[0].Name, n.Name), suggested)
	}
	c.spec.Data.Homes = []lease.NodeID{n.ID}
	if was := c.old.Data.Homes; c.old.Deleted && len(was) > 0 && !slices.Contains(was, n.ID) {
		c.notef("the deleted policy of this name left its data on %s; this one has only what is on %s", c.fleet.list(was), n.Name)
	}
	return nil
}

// rejoined reports whether a node is a former home with a new key, as after
// `incumbent reset`, and so still has the data.
func (c *dataChange) rejoined(n, home *node, local []api.Place) bool {
	return !home.onRoster && home.Name == n.Name && slices.Contains(c.having(local), n)
}

// having lists the candidates that have data at any of the places.
func (c *dataChange) having(places []api.Place) []*node {
	return only(c.candidates, func(n *node) bool {
		return slices.ContainsFunc(places, func(p api.Place) bool { return c.found(n, p.Source).HasData })
	})
}

// checkEntries refuses an entry of unmanagedData that names an unnamed volume,
// and only by chance has another place beneath it on the host.
func (c *dataChange) checkEntries() error {
	policy, places := c.spec.Policy, c.spec.Data.Places
	for _, unnamed := range only(places, func(p api.Place) bool { return p.Unnamed && p.Unmanaged }) {
		policy.UnmanagedData = without(c.spec.Policy.UnmanagedData, func(entry string) bool { return path.Clean(entry) == unnamed.Target })
		for _, bind := range places {
			if bind.Kind == api.MountBind && bind.Unmanaged && bind.Source != unnamed.Target && !policy.Unmanaged(bind) {
				return api.Errorf(api.CodeInvalid, "policy %s: unmanagedData: %s names both %s and %s", policy.Name, unnamed.Target, unnamed, bind).
					WithRemedy("for the volume alone write %s, and for the host's path %s", unnamed.Source, bind.Source)
			}
		}
	}
	return nil
}

// checkUnused refuses a place that is new to the policy while another container has it.
func (c *dataChange) checkUnused() error {
	// The user of an adopted container's places is that container, until the policy is deleted.
	adopts := c.spec.Adopted != nil || (c.spec.Policy.Adopt != "" && c.old.Policy.Adopt != "" && !c.old.Deleted)
	for _, place := range c.spec.Data.Places {
		if place.Unmanaged || adopts || slices.ContainsFunc(c.before.Places, place.Same) {
			continue
		}
		for _, n := range c.candidates {
			if users := c.found(n, place.Source).UsedBy; len(users) > 0 {
				return api.Errorf(api.CodeConflict, "policy %s: %s is in use on %s by the container %s", c.spec.Policy.Name, place.Source, n.Name, users[0]).
					WithRemedy("stop that first, as with `docker compose down`; its data stays. If the two are meant to share it, name it in `unmanagedData`")
			}
		}
	}
	return nil
}
