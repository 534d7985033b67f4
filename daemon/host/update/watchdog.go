package update

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/internal/release"
)

const (
	watchdogEvery = 10 * time.Second
	// beatLimit is how long a watchdog has for its first heartbeat.
	beatLimit = 45 * time.Second
	// beatPoll sees nearly every heartbeat of two watchdogs, which share a file.
	beatPoll     = 25 * time.Millisecond
	replaceRetry = 10 * time.Minute
)

// Watchdog is the host's watchdog, as the daemon looks after it.
type Watchdog struct {
	Paths deadline.Paths
	// Beat reads the last heartbeat.
	Beat func() deadline.Watchdog
	// Outdated is told why the watchdog is not this release's, or nil.
	Outdated func(error)
	// Missing is told why a missing watchdog could not be installed, or nil.
	Missing func(error)

	// wanted is the version of this release's watchdog.
	wanted  string
	retryAt time.Time
}

// keepWatchdog installs a watchdog that is missing, and replaces one of another version.
func (u *Updater) keepWatchdog(ctx context.Context) {
	w := u.opts.Watchdog
	if w == nil {
		return
	}
	state, beat := u.state(), w.Beat()
	if beat.At == 0 || beat.Age >= deadline.Silence {
		if state.Watchdog != "" && state.Watchdog != u.running {
			// It may be the watchdog of a release that was rolled back.
			state.Watchdog = u.running
			u.save(state)
		}
		w.Missing(systemd.install(ctx, state.BinDir, u.opts.Log))
		return
	}
	w.Missing(nil)
	if time.Now().Before(w.retryAt) {
		return
	}
	err := u.updateWatchdog(ctx, state)
	if err != nil {
		w.retryAt = time.Now().Add(replaceRetry)
		err = fmt.Errorf("watchdog %s stays in service: %w", beat.Version, err)
	}
	if ctx.Err() == nil {
		w.Outdated(err)
	}
}

func (u *Updater) updateWatchdog(ctx context.Context, state release.State) (err error) {
	w, program := u.opts.Watchdog, filepath.Join(u.dir, release.Watchdog)
	if w.wanted == "" {
		if w.wanted, err = release.VersionOf(ctx, program); errors.Is(err, os.ErrNotExist) && u.running == "" {
			return nil // Whoever installed the watchdog elsewhere looks after it.
		} else if err != nil {
			return err
		}
	}
	choose := func(version string) error {
		if state.Watchdog == version {
			return nil
		}
		state.Watchdog = version
		return u.opts.Store.Write(state)
	}
	if w.Beat().Version == w.wanted {
		return choose(u.running)
	}
	before := state.Watchdog
	err = w.replace(ctx, program, func() error { return choose(u.running) }, func() error { return choose(before) })
	if err == nil {
		u.opts.Log.Info("the watchdog is up to date", "version", w.wanted)
	}
	return err
}

// replace has the new program enforce deadlines, as a child of the daemon, from
// before the service's process is ended until its successor is at work.
func (w *Watchdog) replace(ctx context.Context, program string, choose, undo func() error) error {
	// The stand-in ends with the thread that started it, so it cannot outlive the daemon.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	standIn := exec.Command(program, "-run-dir", w.Paths.Run, "-pin-dir", w.Paths.Pins)
	standIn.Env, standIn.Stderr = []string{release.PackagedVariable + "=1"}, os.Stderr
	standIn.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if err := standIn.Start(); err != nil {
		return err
	}
	ctx, died := context.WithCancelCause(ctx)
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		died(fmt.Errorf("watchdog %s has exited: %v", w.wanted, standIn.Wait()))
	}()
	defer func() {
		defer time.AfterFunc(beatLimit, func() { _ = standIn.Process.Kill() }).Stop()
		_ = standIn.Process.Signal(syscall.SIGTERM) // It fails only if the process has gone.
		<-gone
	}()

	pid := standIn.Process.Pid
	if _, err := w.await(ctx, func(b deadline.Watchdog) bool { return b.PID == pid && b.Healthy }); err != nil {
		return err
	}
	old, err := w.await(ctx, func(b deadline.Watchdog) bool { return b.PID != pid && b.PID > 1 })
	if err != nil {
		return err
	}
	if err := choose(); err != nil {
		return err
	}
	if err = syscall.Kill(old.PID, syscall.SIGTERM); err == nil {
		_, err = w.await(ctx, func(b deadline.Watchdog) bool { return b.PID != pid && b.Version == w.wanted })
	}
	if err != nil {
		err = errors.Join(err, undo())
		// The stand-in stays for as long as the old service may need to come back.
		_, _ = w.await(ctx, func(b deadline.Watchdog) bool { return b.PID != pid })
	}
	return err
}

// await returns the first heartbeat from now on that matches.
func (w *Watchdog) await(ctx context.Context, match func(deadline.Watchdog) bool) (deadline.Watchdog, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, beatLimit, fmt.Errorf("watchdog %s was not at work after %v", w.wanted, beatLimit))
	defer cancel()
	for since := deadline.Now(); loops.Sleep(ctx, beatPoll); {
		if beat := w.Beat(); beat.At > since && match(beat) {
			return beat, nil
		}
	}
	return deadline.Watchdog{}, context.Cause(ctx)
}
