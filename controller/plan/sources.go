package plan

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file keeps a Compose project's data in one place, wherever its file is
// applied from. Compose itself names volumes, and finds ./data, by that folder.

func mountsOf(policy *api.Policy) []api.Mount {
	var all []api.Mount
	if policy.Project != nil {
		for _, s := range policy.Project.Services {
			all = append(all, s.Mounts...)
		}
	}
	return all
}

// editMounts changes a copy of the policy's project.
func editMounts(policy *api.Policy, edit func(*api.Mount)) {
	if policy.Project == nil {
		return
	}
	project := *policy.Project
	project.Services = slices.Clone(project.Services)
	for i := range project.Services {
		mounts := slices.Clone(project.Services[i].Mounts)
		for j := range mounts {
			edit(&mounts[j])
		}
		project.Services[i].Mounts = mounts
	}
	policy.Project = &project
}

// keepSources settles what each of the project's own volumes and folders leads to.
func (c *dataChange) keepSources(earlier []Spec) {
	chosen := map[string]string{}
	editMounts(&c.spec.Policy, func(m *api.Mount) {
		if m.Present {
			c.present, m.Present = append(c.present, cmp.Or(m.Name, path.Clean(m.Source))), false
		}
		_, carried := m.Carried()
		switch {
		case chosen[m.Source] != "":
		case m.Derived:
			chosen[m.Source] = c.volumeName(*m, earlier)
			c.notePassedOver(*m, chosen[m.Source], earlier)
		case m.Kind == api.MountBind && m.Name != "" && !carried:
			chosen[m.Source] = c.projectFolder(*m)
		}
		m.Source = cmp.Or(chosen[m.Source], m.Source)
		if m.MustExist {
			// It stays in the policy, or a printed file or an earlier version would make the folder empty.
			c.mustExist = append(c.mustExist, path.Clean(m.Source))
		}
	})
}

// volumeName is the name that the volume has had in this policy. For a new one it
// is Compose's, if `docker compose` has left one that is no other policy's.
func (c *dataChange) volumeName(m api.Mount, earlier []Spec) string {
	own, survey := api.OwnVolume(c.spec.Policy.Name, m.Name), &c.spec.Survey
	if name, ok := c.formerName(m); ok && (!c.old.Deleted || name == own || survey.anywhere(name, exists)) {
		return name
	}
	if survey.anywhere(own, exists) || !survey.anywhere(m.Source, exists) {
		return own
	}
	if owner := c.ownerOf(m.Source, earlier); owner != "" {
		c.notef("the volume %s is policy %s's, so %s gets a new one, %s", m.Source, owner, m.Name, own)
		return own
	}
	c.notef("%s is the existing volume %s", m.Name, m.Source)
	return m.Source
}

// notePassedOver tells of a volume that Compose would use, where the policy keeps another.
func (c *dataChange) notePassedOver(m api.Mount, chosen string, earlier []Spec) {
	if chosen != m.Source && c.spec.Survey.anywhere(m.Source, hasData) && c.ownerOf(m.Source, earlier) == "" {
		c.standing = append(c.standing, fmt.Sprintf(
			"%s stays the volume that it was, without the data of Compose's volume %s; to use that, mount it under a new key with `name: %[2]s`", m.Name, m.Source))
	}
}

// noteEmptyVolumes is for a project that Compose may have run, with data that nothing ties to its file.
func (c *dataChange) noteEmptyVolumes() {
	if c.spec.Policy.Compose == "" || len(c.before.Places) > 0 {
		return
	}
	var names []string
	for _, place := range c.spec.Data.Places {
		if place.Kind == api.MountVolume && !place.Unmanaged && !c.spec.Survey.anywhere(place.Source, exists) {
			names = append(names, place.Name)
		}
	}
	if len(names) > 0 {
		c.notef("no candidate has a volume for %s; what Compose has kept under another project's name, or in an anonymous volume, is not brought in",
			strings.Join(names, ", "))
	}
}

// volumeNames adds the spec's volumes to those that the policy has had.
func (c *dataChange) volumeNames() map[string]string {
	names := map[string]string{}
	maps.Copy(names, c.old.Data.Volumes)
	for _, m := range mountsOf(&c.spec.Policy) {
		if m.Kind == api.MountVolume && m.Name != "" {
			names[m.Name] = m.Source
		}
	}
	if len(names) == 0 {
		return nil
	}
	return names
}

func (c *dataChange) formerName(m api.Mount) (string, bool) {
	if name, ok := c.old.Data.Volumes[m.Name]; ok {
		return name, true
	}
	// A manifest of format 1 has no keys.
	old := only(mountsOf(&c.old.Policy), func(was api.Mount) bool { return was.Kind == api.MountVolume && was.Name == "" })
	was, found := find(old, func(was api.Mount) bool { return was.Source == m.Source })
	if !found {
		was, found = find(old, func(was api.Mount) bool { return was.Target == m.Target && strings.HasSuffix(was.Source, "_"+m.Name) })
	}
	return was.Source, found
}

// ownerOf names another policy that has, or had when it was deleted, the volume on one of the candidates.
func (c *dataChange) ownerOf(volume string, earlier []Spec) string {
	others := slices.Clone(earlier)
	for _, pol := range c.policies {
		others = append(append(others, pol.inForce()), pol.specs()...)
	}
	for _, other := range others {
		has := slices.ContainsFunc(mountsOf(&other.Policy), func(m api.Mount) bool { return m.Source == volume }) ||
			slices.Contains(slices.Collect(maps.Values(other.Data.Volumes)), volume)
		meet := slices.ContainsFunc(c.fleet.candidatesOf(&other.Policy, &other.Data), func(n *node) bool { return c.found(n, volume).Exists })
		if has && meet && other.Policy.Name != c.spec.Policy.Name {
			return other.Policy.Name
		}
	}
	return ""
}

// projectFolder is where a bind such as ./data has its data, for as long as that is there.
func (c *dataChange) projectFolder(m api.Mount) string {
	now := c.spec.Policy.PlaceOf("", m)
	for _, was := range c.before.Places {
		rest, within := api.Beneath(path.Join("/", was.Name), path.Join("/", m.Name))
		source := path.Join(was.Source, rest)
		if was.Kind != api.MountBind || path.IsAbs(was.Name) || !within || source == m.Source || c.spec.Policy.Unmanaged(now) {
			continue
		}
		if onVolume(&c.before, was) {
			return source
		}
		if c.spec.Survey.anywhere(was.Source, hasData) {
			c.notef("%s stays %s, where its data is", m.Name, source)
			return source
		}
	}
	return m.Source
}

// volumeConflict refuses two policies that would write to one volume of one host.
func volumeConflict(one, other *Spec) error {
	if !slices.ContainsFunc(one.Data.Homes, func(id lease.NodeID) bool { return slices.Contains(other.Data.Homes, id) }) {
		return nil
	}
	for _, mine := range one.Data.Local() {
		if mine.Kind == api.MountVolume && slices.ContainsFunc(other.Data.Local(), func(p api.Place) bool { return p.Source == mine.Source }) {
			return api.Errorf(api.CodeConflict, "policy %s cannot have the volume %s: policy %s does", one.Policy.Name, mine.Source, other.Policy.Name).
				WithRemedy("give it another `name` in the Compose file or, if they are meant to share it, add\n  %s", one.Policy.UnmanagedLine(mine))
		}
	}
	return nil
}
