package update

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/internal/release"
)

const daemonUnit = release.Daemon + ".service"

var (
	startLine  = regexp.MustCompile(`(?m)^ExecStart=(/[\w/.-]*)/` + release.Daemon + `\s*$`)
	reloadLine = regexp.MustCompile(`(?m)^ExecReload=`)
)

// OfferReload makes `systemctl reload` work under a unit that has no command for it, since
// an upgrade replaces no unit. It does nothing unless systemd has started this process.
func OfferReload(ctx context.Context, log *slog.Logger) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return
	}
	if err := systemd.offerReload(ctx); err != nil && ctx.Err() == nil {
		log.Warn("`systemctl reload` may not work on this host; use `incumbent reload`", "error", err)
	}
}

// offerReload keeps its drop-in on tmpfs, so that none is left a boot after a rollback or an uninstall.
// Its name sorts first, so a user's own drop-in has the last word.
func (m serviceManager) offerReload(ctx context.Context) error {
	at := slices.IndexFunc(m.unitDirs, func(dir string) bool { return exists(filepath.Join(dir, daemonUnit)) })
	if !exists(m.booted) || at < 0 {
		return nil
	}
	unit, err := os.ReadFile(filepath.Join(m.unitDirs[at], daemonUnit))
	if err != nil {
		return err
	}
	var wanted []byte
	if start := startLine.FindSubmatch(unit); start != nil && !reloadLine.Match(unit) {
		wanted = fmt.Appendf(nil, "# Written by incumbentd.\n[Service]\nExecReload=\nExecReload=%s/%s reload\n", start[1], release.Command)
	}
	path := filepath.Join(m.booted, daemonUnit+".d", "00-reload.conf")
	switch have, _ := os.ReadFile(path); { // One that is missing reads as none.
	case bytes.Equal(have, wanted):
		return nil
	case wanted == nil:
		err = os.Remove(path)
	default:
		if err = os.MkdirAll(filepath.Dir(path), 0o755); err == nil {
			err = durable.WriteFile(path, wanted, 0o644)
		}
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, systemctlTimeout)
	defer cancel()
	if out, err := exec.CommandContext(ctx, m.systemctl, "daemon-reload").CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl daemon-reload: %w: %s", err, bytes.TrimSpace(out))
	}
	return nil
}
