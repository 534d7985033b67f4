package labtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/incumbent-ha/incumbent/lab/image"
)

// PostgresImage serves the database in /data/pg to anyone, as the user postgres.
const PostgresImage = "lab.invalid/postgres:1"

const nobody = 65534

// PostgresPrograms is the folder of the Debian package's programs.
func PostgresPrograms(t testing.TB) string {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pg_amcheck")
	if len(found) == 0 {
		t.Fatal("PostgreSQL is not installed: run `make setup`")
	}
	return filepath.Dir(found[len(found)-1])
}

// PostgresArchive makes an image of the server and all that it loads. With a
// folder from PostgresData, the image has a new database for a volume to begin with.
func PostgresArchive(t testing.TB, bin, data string) string {
	server, share := filepath.Join(bin, "postgres"), "/usr/share/postgresql/"+filepath.Base(filepath.Dir(bin))
	linked, err := exec.Command("ldd", server).Output()
	Must(t, err)
	files := map[string]string{}
	for _, pattern := range append(regexp.MustCompile(`/\S+`).FindAllString(string(linked), -1),
		server, filepath.Join(bin, "../lib/amcheck.so"), share+"/extension/amcheck*", share+"/timezonesets/Default", "/usr/share/zoneinfo/UTC") {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			files[path] = path
		}
	}
	archive := filepath.Join(t.TempDir(), "postgres.tar")
	trees := map[string]string{}
	if data != "" {
		trees["/data"] = data
	}
	Must(t, image.Spec{Tag: PostgresImage, Files: files, Trees: trees, Config: v1.Config{
		User: fmt.Sprint(nobody, ":", nobody), StopSignal: "SIGINT",
		Cmd: []string{server, "-D", "/data/pg", "-h", "*", "-k", "", "-c", "shared_buffers=8MB", "-c", "jit=off", "-c", "recovery_init_sync_method=syncfs"},
	}}.Save(archive))
	return archive
}

// PostgresData returns a folder with a new database cluster in pg.
func PostgresData(t testing.TB, bin string) string {
	dir, err := os.MkdirTemp("", "incumbent-postgres") // The server's user could not reach the test's own.
	Must(t, err)
	t.Cleanup(func() { Must(t, os.RemoveAll(dir)) })
	Must(t, os.Chown(dir, nobody, nobody))
	cmd := exec.Command(filepath.Join(bin, "initdb"), "--username", "postgres", "--no-locale", "--no-sync", "--data-checksums", "--wal-segsize", "1", "pg")
	cmd.Dir, cmd.Env = dir, []string{"TZ=UTC"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v: %s", err, out)
	}
	Must(t, os.WriteFile(filepath.Join(dir, "pg/pg_hba.conf"), []byte("host all all all trust\n"), 0))
	return dir
}
