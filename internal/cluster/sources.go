package cluster

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
)

// Source is a volume or a host's path that a policy names on its nodes' own disks.
type Source struct {
	api.Place
	External bool
	// Original is true once the data is on the policy's volume, so that no copy needs the source.
	Original bool
}

// Sources lists every volume that the policy mounts, read-only ones too, and its writable binds.
func (m *Manifest) Sources() []Source {
	places := slices.Concat(m.Data.Places, m.Policy.Places(m.Data.ImageVolumes))
	external := map[string]bool{}
	project, _ := m.Policy.Containers() // An adoption has no containers until it is applied.
	for _, s := range project.Services {
		for _, mount := range s.Mounts {
			if mount.Kind == api.MountVolume {
				places = append(places, m.Policy.PlaceOf(s.Name, mount))
				external[mount.Source] = external[mount.Source] || mount.External
			}
		}
	}
	if m.Data.Intake != nil {
		for _, filling := range m.Data.Intake.Fillings {
			if filling.Source != nil {
				places = append(places, *filling.Source)
			}
		}
	}
	var sources []Source
	for _, place := range places {
		_, carried := api.FolderOf(m.Data.Places, place)
		original := carried &&
			m.Data.Surveyed && // or the manifest does not say where its data is
			m.Data.Intake == nil // or the source may have the only copy
		i := slices.IndexFunc(sources, func(s Source) bool { return s.Kind == place.Kind && s.Source == place.Source })
		switch {
		case i >= 0:
			sources[i].Original = sources[i].Original && original
		case place.Kind != api.PlaceDisk:
			sources = append(sources, Source{Place: place, External: external[place.Source], Original: original})
		}
	}
	return sources
}

// Judge gives kept data its state, by the manifests that are in force or may come to be.
func Judge(k api.KeptData, manifests []*Manifest) api.KeptData {
	k.State, k.UsedBy = api.KeptUnused, nil
	for _, m := range manifests {
		if m.Deleted {
			continue
		}
		// Until a survey, any volume with the policy's name may be an image's VOLUME.
		needed := !m.Data.Surveyed && k.Kind == api.MountVolume && api.PolicyOfVolume(k.Source) == m.Policy.Name
		// Even a node that is no longer a candidate may have the last good replica.
		needed = needed || (k.Kind == api.KeptMirror && k.Policy == m.Policy.Name && m.Policy.Volume.Mirrored())
		for _, s := range m.Sources() {
			same := s.Kind == k.Kind && s.Source == k.Source
			_, inside := api.Beneath(k.Path, s.Source)
			bound := s.Kind == api.MountBind && k.Kind == api.MountVolume && k.Path != "" && inside
			needed = needed || ((same || bound) && !s.Original)
			k.External = k.External || (same && s.External)
			if same && s.Original {
				k.State = api.KeptOriginal
			}
		}
		if needed {
			k.UsedBy = append(k.UsedBy, m.Policy.Name)
		}
	}
	slices.Sort(k.UsedBy)
	if k.UsedBy = slices.Compact(k.UsedBy); len(k.UsedBy)+len(k.Containers) > 0 {
		k.State = api.KeptInUse
	}
	return k
}
