// Command incumbentd is the daemon that every node runs.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/daemon"
	"github.com/incumbent-ha/incumbent/daemon/host/enroll"
	"github.com/incumbent-ha/incumbent/daemon/host/retire"
	"github.com/incumbent-ha/incumbent/daemon/host/update"
	"github.com/incumbent-ha/incumbent/daemon/volume/aside"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/internal/hook"
	"github.com/incumbent-ha/incumbent/internal/kernel"
	"github.com/incumbent-ha/incumbent/internal/logs"
	"github.com/incumbent-ha/incumbent/internal/release"
	"github.com/incumbent-ha/incumbent/watchdog"
)

func main() {
	hook.Main()
	release.Guard()
	aside.Main()
	if filepath.Base(os.Args[0]) == release.Watchdog {
		watchdog.Main()
		return
	}
	o := daemon.Options{Paths: gate.Paths{Run: deadline.DefaultPaths.Run, Pins: deadline.DefaultPaths.Pins}}
	flag.StringVar(&o.ConfigPath, "config", config.DefaultPath, "the node's config `file`")
	flag.StringVar(&o.StateDir, "state-dir", release.DefaultStateDir, "`directory` for keys, votes and manifests")
	flag.StringVar(&o.Paths.Run, "run-dir", o.Paths.Run, "`directory` on tmpfs that is shared with the watchdog")
	flag.StringVar(&o.Paths.Pins, "pin-dir", o.Paths.Pins, "`directory` on bpffs that is shared with the watchdog")
	version := flag.Bool("version", false, "print the version and exit")
	features := flag.Bool("features", false, "print the features of this release and exit")
	probing := flag.Bool("probe", false, "name the kernel features that this host lacks, and exit: with 3 if it can run no copy")
	retiring := flag.Bool("retire", false, "remove this node's containers and fences, as an uninstall does, and exit")
	resetting := flag.Bool("reset", false, "do the work of \"incumbent reset\" with no question, print the result as JSON, and exit")
	guarding := flag.Bool("guard-mirrors", false, "be incumbent-mirrors.service, which the daemon starts")
	dryRun := flag.Bool("dry-run", false, "with -reset or -retire, change nothing")
	rollback := flag.Bool("rollback", false, "choose this host's release before the last upgrade, and exit")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		fmt.Fprintf(os.Stderr, "incumbentd: unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	case *dryRun && !*resetting && !*retiring:
		fmt.Fprintln(os.Stderr, "incumbentd: -dry-run needs -reset or -retire")
		os.Exit(2)
	case *version:
		fmt.Println(api.Version)
	case *features:
		fmt.Println(strings.Join(cluster.Features, " "))
	case *probing:
		probe(o.Paths)
	case *retiring && *dryRun:
		exitOn(warnOfUnits(o.Paths))
	case *retiring:
		exitOn(retire.Host(o.ConfigPath, o.StateDir, o.Paths))
	case *resetting:
		exitOn(reset(o, *dryRun))
	case *guarding:
		exitOn(guardMirrors(o))
	case *rollback:
		exitOn(rollBack(o.StateDir))
	default:
		exitOn(run(o))
	}
}

func exitOn(err error) {
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		err = fmt.Errorf("%w: run incumbentd as root", err)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "incumbentd:", err)
		os.Exit(1)
	}
}

// run runs the daemon of the host's current release, which may be this one.
func run(o daemon.Options) error {
	store := release.In(o.StateDir)
	if err := store.LaunchDaemon(release.StartLimit); err != nil {
		fmt.Fprintln(os.Stderr, "incumbentd: running the packaged release:", err)
	}
	// A log that has gone away must not end the process.
	signal.Ignore(syscall.SIGPIPE)
	ctx, leave := watchSignals()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	o.Leave, o.Hangups, o.Log = leave, hangups, logs.New()
	// Libraries that log must not wait for a stalled journal either.
	slog.SetDefault(o.Log)
	kernel.RankSession()
	if os.Getenv("GOGC") == "" {
		// The heap is small and grows slowly, so to collect it twice as often costs little.
		debug.SetGCPercent(50)
	}
	if err := kernel.LockUsed(); err != nil {
		o.Log.Warn("the program is not locked in memory, so a shortage of memory can delay renewals", "error", err)
	}
	o.Controllers = daemon.Controllers{
		Bootstrap: controller.Bootstrap,
		Revive:    controller.Restore,
		Rebuild:   controller.Rebuild,
		Recall:    controller.Recall,
		Discard:   controller.Discard,
		Open: func(node *enroll.Node, calls *daemon.Calls, h daemon.Handlers) (daemon.Seat, error) {
			return controller.Open(controller.Options{
				Dir: o.StateDir, Identity: node.Identity, Docs: node.Documents, Config: node.Config, Mesh: calls,
				API: h.Passed, Vouched: h.Vouched, Rescue: h.Rescue, Log: o.Log,
			})
		},
	}
	go update.OfferReload(ctx, o.Log)
	if err := daemon.Run(ctx, o); err != nil {
		return err
	}
	return store.Stopped()
}

// watchSignals takes SIGUSR1 and SIGTERM from one channel, since a host that
// shuts down sends both at once and the first must be seen first.
func watchSignals() (exit context.Context, leave <-chan struct{}) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGTERM, syscall.SIGINT)
	exit, stop := context.WithCancel(context.Background())
	leaving, begin := context.WithCancel(context.Background())
	go func() {
		defer begin()
		defer stop()
		for s := range signals {
			if s == syscall.SIGUSR1 {
				begin()
			} else {
				stop()
			}
		}
	}()
	return exit, leaving.Done()
}

func guardMirrors(o daemon.Options) error {
	// The journal may go before the guard does.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	return retire.Guard(ctx, o.ConfigPath, o.StateDir, o.Paths, logs.New())
}

func warnOfUnits(paths gate.Paths) error {
	names, err := retire.UnitsAtBoot(paths)
	if len(names) > 0 {
		fmt.Println("warning:", api.BootWarning("this host", names))
	}
	return err
}

func rollBack(stateDir string) error {
	version, err := release.In(stateDir).RollBack()
	if err == nil {
		fmt.Printf("The next start is that of %s: run `systemctl restart incumbentd`.\n", version)
	}
	return err
}

func reset(o daemon.Options, dryRun bool) error {
	host, err := enroll.LocalHost(o.StateDir, o.ConfigPath)
	if err != nil {
		return err
	}
	r := retire.Reset{Host: host, Paths: o.Paths, Records: records.FileName, Backup: controller.BackupOf}
	var result api.Reset
	if dryRun {
		result, err = r.Plan()
	} else {
		result, err = r.Run(context.Background())
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}
