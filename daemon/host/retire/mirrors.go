package retire

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/host/mirrorguard"
	"github.com/incumbent-ha/incumbent/daemon/volume/drbd"
	"github.com/incumbent-ha/incumbent/daemon/volume/tunnel"
	"github.com/incumbent-ha/incumbent/daemon/workload/census"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

// frozenPoll is how soon a mirror that freezes during a stop has its writes failed.
const frozenPoll = 250 * time.Millisecond

// Guard runs the [mirrorguard] until ctx ends. If the host is then shutting down, the daemon has
// gone, and Guard stops the copies that it has left on mirrors and takes the mirrors down.
func Guard(ctx context.Context, configPath, stateDir string, paths gate.Paths, log *slog.Logger) error {
	cfg, _ := config.File{Path: configPath, StateDir: stateDir}.Load() // A kill needs nothing of it.
	mirrorguard.Guard{
		Dirs: mirrorDirs(stateDir, paths), Log: log,
		Census: census.Census{StateDir: stateDir, Paths: paths, Runtime: cfg.Runtime, Socket: cfg.Socket()},
	}.Run(ctx)
	if !mirrorguard.HostStopping(context.WithoutCancel(ctx)) {
		return nil
	}
	h, err := survey(cfg, stateDir, paths)
	defer h.failFrozenWrites()()
	failures := make([]error, len(h.attached))
	var stopping sync.WaitGroup
	for i, policy := range h.attached {
		if up, _ := drbd.IsUp(policy); up {
			stopping.Go(func() { failures[i] = h.stop(policy) })
		}
	}
	stopping.Wait()
	err = errors.Join(err, errors.Join(failures...))
	if downErr := drbd.TakeDown(h.mirrors); downErr != nil {
		// One that is still mounted would freeze when the network goes, with nobody left to fail its writes.
		return errors.Join(err, downErr, drbd.Abandon(h.mirrors))
	}
	return err
}

// hadMirrors keeps a node with folders of its own off the mirrors of the host's real node.
func (h leftovers) hadMirrors() bool {
	_, err := os.Stat(h.mirrors.Run)
	return err == nil
}

// failFrozenWrites does so until done is called. No daemon will resume them, and a stop would wait for them for ever.
func (h leftovers) failFrozenWrites() (done func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var failing sync.WaitGroup
	failing.Go(func() {
		for h.hadMirrors() && loops.Sleep(ctx, frozenPoll) {
			// After a failure here, the stop that waits says that it has not ended.
			frozen, _ := drbd.Frozen()
			for _, policy := range frozen {
				_ = mirrorguard.Guard{Dirs: h.mirrors, Census: h.census}.FailWrites(policy)
			}
		}
	})
	return func() {
		cancel()
		failing.Wait()
	}
}

// takeMirrorsDown keeps their data. The tunnel and the guard stay for as long as a mirror does.
func (h leftovers) takeMirrorsDown() error {
	if !h.hadMirrors() {
		return nil
	}
	if err := drbd.TakeDown(h.mirrors); err != nil {
		return fmt.Errorf("take the mirrors down: %w", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return errors.Join(tunnel.Remove(), mirrorguard.Stop(ctx))
}

func mirrorDirs(stateDir string, paths gate.Paths) drbd.Dirs {
	return drbd.DirsOf(runtimes.DataDir(stateDir), paths.Run)
}
