package update

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/internal/release"
	"github.com/incumbent-ha/incumbent/units"
)

const (
	watchdogUnit = release.Watchdog + ".service"
	// systemctlTimeout has room for a reload on a slow host.
	systemctlTimeout = 2 * time.Minute
)

// serviceManager is where systemd keeps things, and how it is called.
type serviceManager struct {
	// booted exists on a host that runs systemd.
	booted string
	// unitDirs are searched for a unit. A new one goes in the first.
	unitDirs  []string
	systemctl string
}

var systemd = serviceManager{
	booted:    "/run/systemd/system",
	unitDirs:  []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"},
	systemctl: "systemctl",
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// install puts back the watchdog's program and unit, and starts it. A watchdog
// that has both was stopped or masked by somebody, and is left alone.
func (m serviceManager) install(ctx context.Context, binDir string, log *slog.Logger) error {
	program := filepath.Join(binDir, release.Watchdog)
	hasUnit := slices.ContainsFunc(m.unitDirs, func(dir string) bool { return exists(filepath.Join(dir, watchdogUnit)) })
	if !exists(m.booted) || (hasUnit && exists(program)) {
		return nil
	}
	if !exists(program) {
		if err := copySelf(program); err != nil {
			return err
		}
	}
	if !hasUnit {
		unit, err := units.Files.ReadFile(watchdogUnit)
		if err != nil {
			return err
		}
		unit = bytes.ReplaceAll(unit, []byte(units.BinDir), []byte(binDir))
		if err := durable.WriteFile(filepath.Join(m.unitDirs[0], watchdogUnit), unit, 0o644); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, systemctlTimeout)
	defer cancel()
	// Enabling reloads systemd's units.
	if out, err := exec.CommandContext(ctx, m.systemctl, "enable", "--now", watchdogUnit).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl enable: %w: %s", err, bytes.TrimSpace(out))
	}
	log.Info("installed the missing watchdog", "program", program)
	return nil
}

// copySelf needs no download: under the watchdog's name, the daemon's program is the watchdog.
func copySelf(path string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	return durable.Copy(path, self, 0o755)
}
