package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

const storeVariable = "RELEASE_TEST_STORE"

// TestMain lets the test program play a packaged daemon, and its guard.
func TestMain(m *testing.M) {
	Guard()
	if store := os.Getenv(storeVariable); store != "" {
		limit, _ := time.ParseDuration(os.Args[1])
		_ = Store(store).LaunchDaemon(limit)
		fmt.Println("packaged")
		return
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// programs are scripts that know their version, and else do as told.
func programs(version, script string) map[string]string {
	text := fmt.Sprintf("#!/bin/sh\n[ \"$1\" = --version ] && exec echo %s\n%s\n", version, script)
	return map[string]string{Command: text, Daemon: text, Watchdog: text}
}

func pack(t *testing.T, files map[string]string) (archive []byte, sum string) {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	w := tar.NewWriter(zipped)
	for name, text := range files {
		must(t, w.WriteHeader(&tar.Header{Name: name, Size: int64(len(text))}))
		_, err := w.Write([]byte(text))
		must(t, err)
	}
	must(t, w.Close())
	must(t, zipped.Close())
	return out.Bytes(), fmt.Sprintf("%x", sha256.Sum256(out.Bytes()))
}

// onTrial returns a store that has just been changed to a release with the script as its daemon.
func onTrial(t *testing.T, script string) Store {
	s := In(t.TempDir())
	archive, sum := pack(t, programs("2", script))
	must(t, s.Stage(t.Context(), "2", sum, bytes.NewReader(archive)))
	must(t, s.Write(State{Packaged: api.Version, Current: "2", Trial: &Trial{Roll: 7}}))
	return s
}

// starts does as a supervisor does, and checks what each start prints.
func starts(t *testing.T, s Store, limit time.Duration, want ...string) State {
	t.Helper()
	for i := range want {
		cmd := exec.Command(os.Args[0], limit.String())
		cmd.Env = append(os.Environ(), storeVariable+"="+string(s))
		if out, _ := cmd.Output(); strings.TrimSpace(string(out)) != want[i] {
			t.Fatalf("start %d printed %q, want %q", i+1, out, want[i])
		}
	}
	state, _ := s.Read()
	return state
}

func TestReleaseThatDoesNotComeUpIsRolledBack(t *testing.T) {
	gone := onTrial(t, "")
	must(t, gone.Prune())
	for name, state := range map[string]State{
		"exits":   starts(t, onTrial(t, "echo new; exit 1"), time.Hour, "new", "packaged", "packaged"),
		"hangs":   starts(t, onTrial(t, "exec sleep 1000"), 100*time.Millisecond, "", "packaged"),
		"is gone": starts(t, gone, time.Hour, "packaged"),
	} {
		if state.Current != "" || state.Trial != nil || state.Failed != 7 || !strings.Contains(state.Why, "2 was rolled back") {
			t.Errorf("after a release that %s: %+v", name, state)
		}
	}
}

func TestGuardSparesAReleaseThatIsUp(t *testing.T) {
	s := onTrial(t, `cd "${0%/*}/.."; sed -i 's/"starts"/"up":true,&/' state.json
		until [ ! -e /proc/$INCUMBENT_GUARD/exe ]; do sleep 0.01; done; echo spared`)
	starts(t, s, time.Hour, "spared")
}

func TestOnlyCrashesCountAgainstAReleaseThatCameUp(t *testing.T) {
	s := onTrial(t, "echo new")
	must(t, s.Write(State{Packaged: api.Version, Current: "2", Trial: &Trial{Roll: 7, Up: true}}))
	for range crashLimit + 1 {
		starts(t, s, 0, "new")
		must(t, s.Stopped())
	}
	starts(t, s, 0, "new", "new", "new", "packaged")
}

func TestPackagedDaemonRunsAfterAnotherPackageDamageOrARollback(t *testing.T) {
	s := onTrial(t, "echo new")
	must(t, s.Write(State{Packaged: "another", Current: "2", Watchdog: "2"}))
	if state := starts(t, s, 0, "packaged"); state != (State{Version: 1, Packaged: api.Version}) {
		t.Errorf("the state is %+v", state)
	}
	must(t, os.WriteFile(s.stateFile(), []byte(`{"current":"2"`), 0o600))
	starts(t, s, 0, "packaged")

	must(t, s.Write(State{Packaged: api.Version, Current: "2"}))
	starts(t, s, 0, "new")
	_, err := s.RollBack()
	must(t, err)
	starts(t, s, 0, "packaged")
	if _, err := s.RollBack(); err == nil {
		t.Error("there was a release before the first")
	}
}

func TestBadArchivesLeaveNothing(t *testing.T) {
	good, goodSum := pack(t, programs("2", ""))
	stage := func(version string, archive []byte, sum, want string) {
		t.Helper()
		s := In(t.TempDir())
		err := s.Stage(t.Context(), version, sum, bytes.NewReader(archive))
		if left, _ := filepath.Glob(filepath.Join(string(s), "*")); api.CodeOf(err) == "" || !strings.Contains(err.Error(), want) || len(left) > 0 {
			t.Errorf("got %v and %v, want %q", err, left, want)
		}
	}
	stage("2", append(good, 0), goodSum, "SHA-256")
	stage("3", good, goodSum, `says that it is "2"`)
	stage("../2", good, goodSum, "not a version")
	stage("2", nil, fmt.Sprintf("%x", sha256.Sum256(nil)), "cannot unpack")
	files := programs("2", "")
	files[Watchdog] = "\x7fELF for another machine"
	archive, sum := pack(t, files)
	stage("2", archive, sum, "incumbent-watchdog 2 does not run here")
	files["../"+Watchdog] = files[Daemon]
	delete(files, Watchdog)
	archive, sum = pack(t, files)
	stage("2", archive, sum, "lacks incumbent-watchdog")
}

func TestSumsAsTheyAreReallySaved(t *testing.T) {
	a, b := strings.Repeat("a", 64), strings.Repeat("b", 64)
	text := "\ufeff" + strings.ToUpper(a) + " *incumbent_1.2.0-rc.1_linux_amd64.tar.gz\r\n\r\n" +
		b + "  incumbent_1.2.0-rc.1_amd64.deb\n" + b + "  ./incumbent_1.2.0-rc.1_linux_arm64.tar.gz"
	want := api.UpgradeRequest{Version: "1.2.0-rc.1", Archives: map[string]string{"amd64": a, "arm64": b}}
	if got, err := ParseSums(text); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, bad := range []string{"", "<html>", text + "\n" + a + "  incumbent_2_linux_amd64.tar.gz"} {
		if _, err := ParseSums(bad); api.CodeOf(err) != api.CodeInvalid {
			t.Errorf("%q gave %v", bad, err)
		}
	}
}

func FuzzSums(f *testing.F) {
	f.Add(strings.Repeat("a", 64) + "  incumbent_1_linux_amd64.tar.gz\n")
	f.Fuzz(func(t *testing.T, text string) {
		r, err := ParseSums(text)
		for arch, sum := range r.Archives {
			if name := ArchiveName(r.Version, arch); err == nil && (CheckSum(sum) != nil || CheckVersion(r.Version) != nil || filepath.Base(name) != name) {
				t.Fatalf("got %+v", r)
			}
		}
	})
}
