package update

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/internal/release"
)

func TestOnlyAMissingWatchdogIsInstalled(t *testing.T) {
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	read := func(name string) []byte {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		return text
	}
	m := serviceManager{booted: filepath.Join(dir, "absent"), unitDirs: []string{dir}, systemctl: filepath.Join(dir, "systemctl")}
	if err := durable.Copy(m.systemctl, strings.NewReader("#!/bin/sh\necho \"$@\" >>\"$0.calls\"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := m.install(t.Context(), dir, log); err != nil || read(release.Watchdog) != nil {
		t.Fatalf("with no systemd: %v", err)
	}

	m.booted = dir
	if err := m.install(t.Context(), filepath.Join(dir, "absent"), log); err == nil || read(watchdogUnit) != nil {
		t.Fatalf("with nowhere to put the program: %v", err)
	}
	for range 2 {
		if err := m.install(t.Context(), dir, log); err != nil {
			t.Fatal(err)
		}
	}
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil || !bytes.Equal(read(release.Watchdog), self) {
		t.Errorf("the program is not the daemon's own: %v", err)
	}
	if unit := string(read(watchdogUnit)); !strings.Contains(unit, "ExecStart="+dir+"/incumbent-watchdog\n") {
		t.Errorf("the unit is:\n%s", unit)
	}
	if calls := string(read("systemctl.calls")); calls != "enable --now incumbent-watchdog.service\n" {
		t.Errorf("systemctl was asked to %q", calls)
	}
}
