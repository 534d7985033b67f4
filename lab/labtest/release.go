package labtest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/release"
)

// NextRelease writes a release into the folder of its version's name in dir. It
// needs no build: its programs are those under test, with the last letter of
// their versions changed.
func NextRelease(t testing.TB, dir, version, watchdogVersion string) (next, nextWatchdog string) {
	t.Helper()
	next, nextWatchdog = version[:len(version)-1]+"X", watchdogVersion[:len(watchdogVersion)-1]+"X"
	respell := func(name, from, to string) []byte {
		program, err := os.ReadFile(Program(t, name))
		Must(t, err)
		return bytes.ReplaceAll(program, []byte(from), []byte(to))
	}
	publish(t, dir, next, map[string][]byte{
		release.Command:  respell(release.Command, version, next),
		release.Daemon:   respell(release.Daemon, version, next),
		release.Watchdog: respell(release.Watchdog, watchdogVersion, nextWatchdog),
	})
	return next, nextWatchdog
}

// BrokenRelease is NextRelease for programs that know their version and features, and else die at once.
func BrokenRelease(t testing.TB, dir string) (version string) {
	t.Helper()
	version = "9.0.0-broken"
	script := fmt.Appendf(nil, "#!/bin/sh\n[ \"$1\" = --version ] && exec echo %s\n[ \"$1\" = --features ] && exec echo %s\nkill -KILL $$\n",
		version, strings.Join(cluster.Features, " "))
	publish(t, dir, version, map[string][]byte{release.Command: script, release.Daemon: script, release.Watchdog: script})
	return version
}

func publish(t testing.TB, dir, version string, programs map[string][]byte) {
	t.Helper()
	var archive bytes.Buffer
	zipped, err := gzip.NewWriterLevel(&archive, gzip.NoCompression)
	Must(t, err)
	files := tar.NewWriter(zipped)
	for name, program := range programs {
		Must(t, files.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(program))}))
		_, err := files.Write(program)
		Must(t, err)
	}
	Must(t, files.Close())
	Must(t, zipped.Close())
	dir, name := filepath.Join(dir, version), release.ArchiveName(version, runtime.GOARCH)
	Must(t, os.MkdirAll(dir, 0o755))
	Must(t, os.WriteFile(filepath.Join(dir, name), archive.Bytes(), 0o644))
	Must(t, os.WriteFile(filepath.Join(dir, release.SumsFile), fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(archive.Bytes()), name), 0o644))
}

// ThisRelease writes the programs under test as a release, into the folder of their version's name in dir.
func ThisRelease(t testing.TB, dir, version string) {
	t.Helper()
	ReleaseOf(t, filepath.Dir(Program(t, release.Daemon)), dir, version)
}

// ReleaseOf is ThisRelease for the programs in a folder.
func ReleaseOf(t testing.TB, from, dir, version string) {
	t.Helper()
	programs := map[string][]byte{}
	for _, name := range []string{release.Command, release.Daemon, release.Watchdog} {
		program, err := os.ReadFile(filepath.Join(from, name))
		Must(t, err)
		programs[name] = program
	}
	publish(t, dir, version, programs)
}
