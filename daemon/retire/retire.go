// Package retire takes from a host what a node has left in its kernel and its
// container runtime, before an uninstall. It touches no key, config or volume,
// and refuses to work beside a daemon.
package retire

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/config"
	"github.com/incumbent-ha/incumbent/daemon/placement"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/watchdog/cgroup"
	"github.com/incumbent-ha/incumbent/watchdog/deadline"
)

const (
	// patience is for each placement, on a host whose runtime may be hung.
	patience = time.Minute
	// bridge is the one that containerd's copies share.
	bridge = "incumbent0"
	slice  = "incumbent.slice"
)

// Host kills the copies that still run, and removes every placement. A copy
// that cannot be killed keeps its gate.
func Host(configPath, stateDir string, paths gate.Paths) error {
	cfg, err := config.File{Path: configPath, StateDir: stateDir}.Load()
	if err != nil {
		return err
	}
	switch attended, err := deadline.Attended(deadline.Paths{Run: paths.Run, Pins: paths.Pins}); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case attended:
		return errors.New("incumbentd is running: stop it first")
	}
	if cfg.Has(api.RoleRunner) {
		if err := removePlacements(cfg, stateDir, paths); err != nil {
			return err
		}
	}
	if link, err := netlink.LinkByName(bridge); err == nil {
		if err := netlink.LinkDel(link); err != nil {
			return fmt.Errorf("remove the bridge %s: %w", bridge, err)
		}
	}
	return os.RemoveAll(paths.Pins)
}

func removePlacements(cfg config.Config, stateDir string, paths gate.Paths) error {
	fences, err := gate.Open(paths)
	if err != nil {
		return err
	}
	defer fences.Close()
	placements, err := placement.New(placement.Options{
		Node: cfg.Name, Runtime: cfg.Runtime, Socket: cfg.Socket(), StateDir: stateDir, RunDir: paths.Run, Gate: fences,
	})
	if err != nil {
		return err
	}
	defer placements.Close()
	found, failed := placements.Recover()
	for _, f := range found {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		err := placements.Seal(ctx, f.Policy)
		if err == nil {
			err = placements.Remove(ctx, f.Policy)
		}
		cancel()
		if err != nil {
			failed = errors.Join(failed, fmt.Errorf("remove the placement of %s: %w", f.Policy, err))
		}
	}
	if failed != nil {
		return failed
	}
	cgroups, err := cgroup.Mount()
	if err != nil {
		return err
	}
	return cgroups.Join(slice).Remove()
}
