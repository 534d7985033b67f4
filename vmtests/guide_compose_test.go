//go:build vm

package vmtests

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/image"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

// stackSetup has Docker running, with the test workload and a stand-in for postgres:17 that is made of this machine's programs.
func stackSetup(t *testing.T, bin string) vm.Setup {
	spec, err := image.Installed(labtest.PostgresImage, bin+"/postgres", bin+"/psql", bin+"/pg_isready")
	labtest.Must(t, err)
	for _, path := range []string{"/usr/share/postgresql/" + filepath.Base(filepath.Dir(bin)) + "/timezonesets/Default", "/usr/share/zoneinfo/UTC"} {
		spec.Files[path] = path
	}
	spec.Dirs = append(spec.Dirs, filepath.Join(bin, "../lib")) // The server does not start without it.
	spec.Config.User, spec.Config.StopSignal, spec.Config.Env = "65534:65534", "SIGINT", []string{"PATH=" + bin, "PGHOST=127.0.0.1"}
	spec.Config.Cmd = []string{"-D", "/var/lib/postgresql/data", "-h", "*", "-k", "", "-c", "shared_buffers=8MB", "-c", "jit=off", "-c", "recovery_init_sync_method=syncfs"}
	archive := filepath.Join(t.TempDir(), "postgres.tar")
	labtest.Must(t, spec.Save(archive))

	setup := mirrorSetup(t, "stack", labtest.ImageArchive(t))
	setup.Files["/tmp/postgres.tar"] = archive
	setup.Script = vm.Docker(t).Script + "; docker load --input /tmp/postgres.tar; rm /tmp/postgres.tar" + setup.Script
	return setup
}

func TestGuideToAComposeStack(t *testing.T) {
	const address = "10.77.0.201"
	labtest.Require(t)
	// The reader's stack has run before, so n1 has a database in its folder.
	bin, srv := labtest.PostgresPrograms(t), t.TempDir()
	labtest.Must(t, os.Mkdir(srv+"/shop", 0o755))
	labtest.Must(t, exec.Command("cp", "--archive", labtest.PostgresData(t, bin)+"/pg", srv+"/shop/db").Run())
	m, r := startThreeMachines(t, stackSetup(t, bin), srv)
	g := r.open("compose.md",
		"postgres:17", labtest.PostgresImage,
		"adminer", labtest.Image+"\n    command: [/workload, --tick, 200ms]\n    volumes: [/lab:/lab]",
		"20GiB}", "96MiB}\nunmanagedData: [/lab]\n"+patientTiming)
	protectedOn := func(node string) func(api.PolicyStatus) bool {
		return func(s api.PolicyStatus) bool {
			return heldBy(node)(s) && couldFailOver(s) && s.Data.State == api.DataProtected
		}
	}

	m.step("the stack is applied", func() { g.Follow("Prepare the hosts", "Describe the stack", "Apply") })
	_, err := m.tableOn(address).(table).Exec("create table entries (id bigint primary key, body text unique)")
	m.must(err)
	writes := m.write([]string{address}, gentle, m.tableOn)
	writes.awaitWrites(address)

	m.step("the holder loses power", func() {
		g.Next("Cut the power")
		g.Next("Cut the power")
		m.cut("n1")
		r.waitsFor("a takeover", "n3", "shop", heldBy("n2"))
		g.Follow("Cut the power")
		writes.awaitWrites(address)
		t.Logf("all %d acknowledged rows are there", writes.findsAll(address))
		var note string
		if m.must(m.tableOn(address).(table).QueryRow("select body from notes").Scan(&note)); !strings.Contains(note, "before the cut") {
			t.Fatalf("the page's row is %q", note)
		}
		m.ranOn("n1", "n2")
		m.awaitAnswer("http://"+address+":8000/", m.Trace()[1])
	})
	m.step("it comes back", func() {
		writes.stop()
		m.powerOn("n1")
		r.waitsFor("a second copy of the data", "n3", "shop", protectedOn("n2"))
		g.Follow("Turn it on again")
	})
}
