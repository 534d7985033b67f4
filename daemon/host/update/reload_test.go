package update

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/units"
)

func TestOnlyAUnitWithNoReloadIsGivenOne(t *testing.T) {
	dir := t.TempDir()
	m := serviceManager{booted: dir, unitDirs: []string{filepath.Join(dir, "absent"), dir}, systemctl: filepath.Join(dir, "systemctl")}
	if err := durable.Copy(m.systemctl, strings.NewReader("#!/bin/sh\necho \"$@\" >>\"$0.calls\"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	current, err := units.Files.ReadFile(daemonUnit)
	if err != nil {
		t.Fatal(err)
	}
	older := []byte(strings.NewReplacer("ExecReload=", "#", units.BinDir, "/usr/bin").Replace(string(current)))
	for i, start := range []struct {
		unit    []byte
		offered bool
		reloads int
	}{{current, false, 0}, {older, true, 1}, {older, true, 1}, {current, false, 2}} {
		if err := os.WriteFile(filepath.Join(dir, daemonUnit), start.unit, 0o644); err != nil {
			t.Fatal(err)
		}
		if err := m.offerReload(t.Context()); err != nil {
			t.Fatal(err)
		}
		dropIn, _ := os.ReadFile(filepath.Join(dir, daemonUnit+".d", "00-reload.conf"))
		calls, _ := os.ReadFile(m.systemctl + ".calls")
		if bytes.Contains(dropIn, []byte("\nExecReload=/usr/bin/incumbent reload\n")) != start.offered || bytes.Count(calls, []byte("daemon-reload\n")) != start.reloads {
			t.Errorf("start %d: the drop-in is %q, and the calls %q", i, dropIn, calls)
		}
	}
}
