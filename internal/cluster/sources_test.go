package cluster_test

import (
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func TestWhichKeptDataIsNeeded(t *testing.T) {
	db := api.Mount{Kind: api.MountVolume, Name: "db", Source: "shop_db", Target: "/data"}
	mounting := func(name string, mount api.Mount) *cluster.Manifest {
		m := &cluster.Manifest{Policy: api.Policy{Name: name, Project: &api.Project{Services: []api.Service{{Name: "db", Mounts: []api.Mount{mount}}}}}}
		m.Data = cluster.Data{Surveyed: true, Places: m.Policy.Places(nil)}
		return m
	}
	carried := func(edit func(*cluster.Manifest)) *cluster.Manifest {
		m := mounting("shop", db)
		m.Data.Places[0].Folder = m.Data.Places[0].Key
		edit(m)
		return m
	}
	asIs, readOnly := func(*cluster.Manifest) {}, db
	readOnly.ReadOnly = true
	ofImage := api.UnnamedVolume("shop", "db", "/var/db")
	type manifests = []*cluster.Manifest
	for name, c := range map[string]struct {
		source    string
		manifests manifests
		want      api.KeptState
	}{
		"a local place":               {"shop_db", manifests{mounting("shop", db)}, api.KeptInUse},
		"brought onto the volume":     {"shop_db", manifests{carried(asIs)}, api.KeptOriginal},
		"not surveyed":                {"shop_db", manifests{carried(func(m *cluster.Manifest) { m.Data.Surveyed = false })}, api.KeptInUse},
		"being brought in":            {"shop_db", manifests{carried(func(m *cluster.Manifest) { m.Data.Intake = &cluster.Intake{} })}, api.KeptInUse},
		"read by another policy":      {"shop_db", manifests{carried(asIs), mounting("backup", readOnly)}, api.KeptInUse},
		"needed by a waiting version": {"shop_db", manifests{carried(asIs), {Policy: mounting("shop", db).Policy}}, api.KeptInUse},
		"bound by its path":           {"shop_db", manifests{mounting("other", api.Mount{Kind: api.MountBind, Source: "/v/data/x", Target: "/x"})}, api.KeptInUse},
		"of a deleted policy":         {"shop_db", manifests{{Policy: mounting("shop", db).Policy, Deleted: true}}, api.KeptUnused},
		"an image's, before a survey": {ofImage, manifests{{Policy: api.Policy{Name: "shop"}}}, api.KeptInUse},
		"an image's that it has shed": {ofImage, manifests{mounting("shop", db)}, api.KeptUnused},
		"an intake's source, renamed": {"was", manifests{carried(func(m *cluster.Manifest) {
			source := m.Data.Places[0]
			source.Source = "was"
			m.Data.Intake = &cluster.Intake{Fillings: []cluster.Filling{{Source: &source}}}
		})}, api.KeptInUse},
	} {
		k := cluster.Judge(api.KeptData{Kind: api.MountVolume, Source: c.source, Path: "/v/data"}, c.manifests)
		if k.State != c.want || (k.CheckRemovable() != nil) != (c.want == api.KeptInUse) {
			t.Errorf("%s: %+v (%v), want %s", name, k, k.CheckRemovable(), c.want)
		}
	}
}
