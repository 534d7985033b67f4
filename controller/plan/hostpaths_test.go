package plan_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func binds(all ...api.Mount) option {
	return func(p *api.Policy) {
		project("shop", "")(p)
		p.Project.Services[0].Mounts = slices.Clone(all)
	}
}

func bind(source, name string) api.Mount {
	return api.Mount{Kind: api.MountBind, Source: source, Name: name, Target: source}
}

func TestAFolderIsMadeOnlyWhereNoDataIsExpected(t *testing.T) {
	w := usual(t)
	strict, present := bind("/shop/strict", "./strict"), bind("/shop/conf", "./conf")
	strict.MustExist, present.Present = true, true
	all := []api.Mount{strict, present, bind("/shop/new", "./new"), bind("/shop/old", "./old"), bind("/shop/tmp", "./tmp"), bind("/nfs", "")}
	options := []option{on("n1"), unmanaged("./tmp", "/nfs")}
	makes := func(want ...string) {
		t.Helper()
		if got := slices.Sorted(maps.Keys(w.signed[len(w.signed)-1].Data.Make)); !slices.Equal(got, want) {
			t.Fatalf("it makes %q, want %q", got, want)
		}
	}
	w.deploySpec(w.surveyed(spec(append(options, binds(all...))...), "n1:/shop/old"))
	makes("/shop/new", "/shop/tmp")

	// The disk that has ./old is not mounted now.
	w.deploySpec(w.surveyed(spec(append(options, binds(append(all, bind("/srv/more", ""))...))...)))
	makes("/shop/new", "/shop/tmp", "/srv/more")
}

func TestNoFolderIsMadeInThePlaceOfData(t *testing.T) {
	db, here := bind("/srv/db", ""), bind("/srv/db", "")
	here.Present = true
	instead := api.Mount{Kind: api.MountBind, Source: "/shop/db", Name: "./db", Target: db.Target}
	for name, c := range map[string]struct {
		before, after []option
		has           string
		makes         int
	}{
		"it has content where the file is read": {after: []option{binds(here), on("n1")}},
		"it has moved to shared storage":        {before: []option{binds(db), on("n1")}, after: []option{binds(db), unmanaged("/srv/db")}},
		"shared storage gives way to a folder":  {before: []option{binds(db), on("n1"), unmanaged("/srv/db")}, after: []option{binds(instead), on("n1"), unmanaged("/srv/db")}},
		"data gives way to an unmanaged folder": {before: []option{binds(db), on("n1")}, has: "n1:/srv/db", after: []option{binds(instead), on("n1"), unmanaged("./db")}},
		"the user gives the data up":            {before: []option{binds(db), on("n1")}, has: "n1:/srv/db", after: []option{binds(instead), on("n1"), unmanaged("/srv/db")}, makes: 1},
	} {
		w := usual(t)
		if c.before != nil {
			w.deploySpec(w.surveyed(spec(c.before...), c.has))
		}
		w.deploySpec(w.surveyed(spec(c.after...), c.has))
		if got := w.signed[len(w.signed)-1].Data.Make; len(got) != c.makes {
			t.Errorf("%s: it makes %v", name, got)
		}
	}
}

func TestAPathThatMustExistDoesNotBeginEmptyOnAVolume(t *testing.T) {
	w := usual(t)
	strict := bind("/srv/db", "")
	strict.MustExist = true
	w.refusesApply(api.CodeDataLeftBehind, "create_host_path: false", w.surveyed(spec(binds(strict), onDisk)))
	here := bind("/srv/db", "")
	here.Present = true
	w.refusesApply(api.CodeDataLeftBehind, "has content here", w.surveyed(spec(binds(here), onDisk)))
	w.deploySpec(w.surveyed(spec(binds(strict), onDisk), "n1:/srv/db"))
}

func TestAllowingUnfencedContainersRestartsNone(t *testing.T) {
	if spec().Workload() != spec(func(p *api.Policy) { p.AllowUnfenced = true }).Workload() {
		t.Error("the workload's digest has changed")
	}
}

func TestSayingThatAPathMustExistRestartsNothing(t *testing.T) {
	w, folder := usual(t), bind("/srv/db", "")
	w.deploySpec(w.surveyed(spec(binds(folder), on("n1")), "n1:/srv/db"))
	folder.MustExist = true
	w.undisturbed(func() { w.deploySpec(w.surveyed(spec(binds(folder), on("n1")), "n1:/srv/db")) })
}
