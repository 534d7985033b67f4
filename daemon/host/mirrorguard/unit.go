package mirrorguard

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/hook"
)

// Unit is the guard's. It is transient: only a host with a mirror has it, and it is
// always of the daemon's release, though `incumbent upgrade` replaces no unit file.
const Unit = "incumbent-mirrors.service"

// systemdTimeout has room for a reload on a slow host.
const systemdTimeout = time.Minute

// Units stop in the reverse order. So the guard outlasts all that may wait for a frozen
// write, and has the network and the disks while it takes the mirrors down.
var properties = []string{
	"Before=incumbentd.service containerd.service docker.service",
	"After=network.target remote-fs-pre.target iscsi.service",
	"Restart=always", "RestartSec=1s", "StartLimitIntervalSec=0",
	"OOMScoreAdjust=-1000", "NoNewPrivileges=yes",
	// The guard runs systemctl as it stops, which must not get the signal too.
	"KillMode=mixed",
	// The daemon's unit has its own limit, and each copy may take 30 s to stop.
	"TimeoutStopSec=90s",
}

// Start sees that this release's guard runs, as this program with the arguments. A host with no systemd gets none.
func Start(ctx context.Context, dataDir string, args ...string) error {
	if !hasSystemd() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	description := "Incumbent " + api.Version + ", guard of frozen mirrors"
	if ask(ctx, "show", "--value", "--property=Description", Unit) == description {
		return nil
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	if err := Stop(ctx); err != nil {
		return err
	}
	argv := []string{"systemd-run", "--quiet", "--collect", "--no-block", "--unit", Unit, "--description", description}
	for _, property := range append(slices.Clone(properties), "RequiresMountsFor="+dataDir) {
		argv = append(argv, "--property", property)
	}
	_, err = hook.Run(ctx, slices.Concat(argv, []string{"--", program}, args))
	return err
}

// Stop ends the guard, if it runs. Unless the host is shutting down, that leaves the mirrors as they are.
func Stop(ctx context.Context) error {
	if !hasSystemd() || ask(ctx, "show", "--value", "--property=LoadState", Unit) != "loaded" {
		return nil
	}
	_, err := hook.Run(ctx, []string{"systemctl", "stop", Unit})
	return err
}

// HostStopping reports whether the host is shutting down.
func HostStopping(ctx context.Context) bool { return ask(ctx, "is-system-running") == "stopping" }

func daemonStopping(ctx context.Context) bool {
	return ask(ctx, "is-active", "incumbentd.service") == "deactivating"
}

func hasSystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// ask ignores the exit status, with which systemctl only repeats its answer.
func ask(ctx context.Context, args ...string) string {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "systemctl", args...).Output()
	return strings.TrimSpace(string(out))
}
