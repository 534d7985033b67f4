package plan_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
)

const pgVolume = "/var/lib/postgresql/data"

func services(all ...api.Service) option {
	return func(p *api.Policy) {
		project := &api.Project{Services: slices.Clone(all)}
		for i := range all {
			project.Services[i].Image, project.Services[i].Network = p.Image, api.NetworkHost
		}
		p.Project, p.Image, p.Compose = project, "", "compose.yaml"
	}
}

func service(name string, m ...api.Mount) api.Service { return api.Service{Name: name, Mounts: m} }

func inFolder(dir, name, target string) api.Mount {
	return api.Mount{Kind: api.MountBind, Source: dir + name[1:], Name: name, Target: target}
}

func composeVolume(dir, key, target string) api.Mount {
	return api.Mount{Kind: api.MountVolume, Source: dir + "_" + key, Name: key, Derived: true, Target: target}
}

func TestNoServiceLosesItsDataUnasked(t *testing.T) {
	shared, pg := service("a", composeVolume("d", "data", "/x")), service("db", inFolder("/a", "./data/pg", "/pg"))
	two := services(service("db", api.Mount{Kind: api.MountBind, Source: "/data/pg", Target: pgVolume}), service("redis", api.Mount{Kind: api.MountVolume, Target: "/data"}))
	edited := inFolder("/a", "./app.yml", "/etc/app.yml")
	edited.Present = true
	const without = "would start without it"
	for name, c := range map[string]struct {
		before, after plan.Spec
		// want is in the refusal, or is empty.
		want string
	}{
		"a VOLUME moves, on the volume": {withVolumes(spec(onDisk), pgVolume), withVolumes(spec(onDisk, image("v2")), "/var/lib/postgresql"), without},
		"a VOLUME moves, on a host":     {withVolumes(spec(on("n1")), pgVolume), withVolumes(spec(on("n1"), image("v2")), "/var/lib/postgresql"), without},
		"the path is left out":          {withVolumes(spec(onDisk, at("/data"), unmanaged(pgVolume)), pgVolume), withVolumes(spec(onDisk), pgVolume), without},
		"the volume is left out":        {spec(onDisk, at("/data")), spec(), without},
		"the path is narrowed":          {withVolumes(spec(onDisk, at("/data")), "/data/db"), withVolumes(spec(onDisk, at("/data/db")), "/data/db"), without},
		"it is made read-only":          {spec(onDisk, mounts("/srv/db:/data", "/b:/b")), spec(onDisk, mounts("/srv/db:/data:ro", "/b:/b")), without},
		"it is made unmanaged":          {spec(onDisk, mounts("/srv/db:/data", "/b:/b")), spec(onDisk, mounts("/srv/db:/data", "/b:/b"), unmanaged("/srv")), "stop the policy"},
		"an entry means two places":     {spec(two, onDisk), spec(two, onDisk, unmanaged("/data")), "names both"},
		"one of two gets another": {
			spec(services(shared, service("db", composeVolume("d", "data", "/data"))), onDisk), spec(services(shared, service("db", composeVolume("d", "pg", "/data"))), onDisk), without,
		},
		"a bind encloses it":     {spec(services(pg), onDisk), spec(services(pg, service("backup", inFolder("/a", "./data", "/all"))), onDisk), "host's old copy"},
		"no host has a file":     {spec(services(pg), onDisk), spec(services(pg, service("app", edited)), onDisk), "`:ro`"},
		"no host has a volume":   {spec(services(pg), onDisk), spec(services(pg, service("app", api.Mount{Kind: api.MountVolume, Source: "x", External: true, Target: "/x"})), onDisk), "external"},
		"nothing is carried":     {spec(), spec(onDisk), "no writable place"},
		"its target changes":     {spec(onDisk, db), spec(onDisk, mounts("/srv/db:/elsewhere")), ""},
		"a mount is removed":     {spec(on("n1"), mounts("/srv/db:/data", "/b:/b")), spec(on("n1"), db), ""},
		"a service is removed":   {spec(services(shared, pg), onDisk), spec(services(pg), onDisk), ""},
		"the user gives it up":   {spec(onDisk, at("/data")), spec(unmanaged("/data")), ""},
		"the path itself varies": {spec(onDisk, at("/data")), spec(onDisk, at("/srv")), ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := usual(t)
			w.deploySpec(w.surveyed(c.before))
			_, err := w.p.Apply(w.now(), []plan.Spec{w.surveyed(c.after)}, false)
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Fatalf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestAnotherUUIDIsNoFirstUse(t *testing.T) {
	const copied = "1b5d6a0e-52c1-4a5e-9d55-1f0c8a2b7e11"
	w := usual(t)
	w.deploySpec(w.surveyed(spec(db, onDisk, from("n1")), "n1:/srv/db"))
	signed := len(w.signed)
	w.applySpec(w.surveyed(spec(db, onDisk, from("n1"), func(p *api.Policy) { p.Volume.Format, p.Volume.UUID = true, copied }), "n1:/srv/db"))
	equal(t, "intake, and the file system", w.intake(signed)+" "+w.web().Data.Filesystem, "none "+copied)
}

func TestAProjectsMountsLeadToItsDataFromAnyFolder(t *testing.T) {
	w := usual(t)
	source := func(service, mount int) string { return w.web().Policy.Project.Services[service].Mounts[mount].Source }
	apply := func(dir string, more ...api.Service) {
		view := inFolder(dir, "./pg/wal", "/wal")
		view.ReadOnly = true
		first := service("db", inFolder(dir, "./pg", "/pg"), view)
		w.deploySpec(w.surveyed(spec(services(append([]api.Service{first}, more...)...), on("n1")), "n1:/a/pg", "n1:a_data", "n1:/a/conf"))
	}
	conf := inFolder("/a", "./conf", "/conf")
	apply("/a", service("app", composeVolume("a", "data", "/data")), service("web", conf))
	conf.ReadOnly, conf.Source = true, api.CarriedSource("0")
	apply("/b", service("web", conf))
	equal(t, "a file that is now carried", source(1, 0), conf.Source)
	apply("/b", service("app", composeVolume("b", "data", "/data")))
	equal(t, "sources", source(0, 0)+" "+source(0, 1)+" "+source(1, 0), "/a/pg /a/pg/wal a_data")
}

func TestADiskOutlivesItsPolicy(t *testing.T) {
	w := usual(t)
	w.deploySpec(withVolumes(w.surveyed(spec(db, onDisk), "n1:/srv/db"), pgVolume))
	folder := w.web().Data.Places[1].Folder
	w.do(w.p.Delete(w.now(), "web"))
	w.refusesApply(api.CodeDataLeftBehind, "on its volume", w.surveyed(spec(db, on("n1")), "n1:/srv/db"))
	w.applySpec(withVolumes(w.surveyed(spec(onDisk, named("shop"))), pgVolume))
	equal(t, "the folder under another name", w.manifests["shop"].Data.Places[0].Folder, folder)
}

func TestAFailedIntakeIsRolledBackWithACandidateAway(t *testing.T) {
	w := usual(t)
	w.deploySpec(w.surveyed(spec(db, on("n1")), "n1:/srv/db"))
	w.kill("n3")
	w.run(10 * time.Second)
	op := w.ends(w.applySpec(w.surveyed(spec(db, onDisk, image("too-large")), "n1:/srv/db")).Operation)
	equal(t, "code, and where it runs", string(op.Error.Code)+" "+w.running(), "rolled_back n1")
}

func TestTheNodeWithTheOnlyDataIsNotRemoved(t *testing.T) {
	w := usual(t)
	w.deploySpec(w.surveyed(spec(db, on("n1")), "n1:/srv/db"))
	w.do(w.p.Stop(w.now(), "web"))
	r := w.applySpec(w.surveyed(spec(db, onDisk), "n1:/srv/db"))
	equal(t, "notes", r.Notes, []string{"/srv/db is copied onto the volume, where any older copy is moved aside, at the next start; the original stays on n1, in /srv/db"})
	w.refuses(api.CodeLocalData, "only copy", func() ([]api.Operation, error) { return w.p.RemoveNode(w.now(), "n1") })
}

func TestAStoredPolicyStaysUntilItIsSurveyed(t *testing.T) {
	w := usual(t)
	s := spec()
	s.SecretVersions = map[string]uint64{"db": 1}
	w.deploySpec(s)
	w.undisturbed(func() {
		w.asReleased()
		w.run(time.Minute)
		w.refuses(api.CodeDaemonOutdated, "where web keeps data", func() ([]api.Operation, error) { return w.move("n2") })
		w.p.SecretChanged(w.now(), "db", 2)
		w.run(time.Minute)
	})
	starts := len(w.starts)
	w.p.Surveyed(w.now(), withVolumes(w.p.Unsurveyed()[0], "/data"))
	w.run(time.Minute)
	equal(t, "starts", w.startedOn(starts), "v1@n1")
	equal(t, "candidates", w.names(w.web().Lease.Candidates), "n1")
}

func TestAnApplyThatWaitedIsDroppedOnceTheDataHasMoved(t *testing.T) {
	w := usual(t)
	w.deploySpec(w.surveyed(spec(db, on("n1")), "n1:/srv/db"))
	w.do(w.p.Stop(w.now(), "web"))
	w.deploySpec(w.surveyed(spec(on("n1"), onDisk, at("/data")), "n1:/srv/db"))
	// The node fills the volume, and the controller has yet to hear of it.
	w.started(w.p.Start(w.now(), "web"))
	w.step()
	w.host("n1").unseen = true
	w.run(5 * time.Second)
	w.host("n1").unseen = false
	w.p.Observe(w.now(), w.report(w.host("n1")))
	w.fails(w.applySpec(w.surveyed(spec(db, on("n1"), onDisk), "n1:/srv/db")).Operation, api.CodeCancelled)
	equal(t, "path", w.web().Policy.Volume.Path, "/data")
}

func TestANewPlaceWaitsForTheSilentNodeThatFromNames(t *testing.T) {
	w := usual(t)
	w.deploySpec(w.surveyed(spec(db, onDisk)))
	w.do(w.p.Stop(w.now(), "web"))
	w.host("n3").isolated = true
	w.refusesApply(api.CodeDataAmbiguous, "names n3, which does not answer", w.surveyed(spec(mounts("/srv/db:/data", "/srv/more:/more"), onDisk, from("n3"))))
}
