// Package retire takes from a host what a node has left there: its copies and
// fences before an uninstall, and in a reset its keys too, which it sets aside. It
// deletes no key and no volume, and never works beside a daemon.
package retire

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/incumbent-ha/incumbent/daemon/config"
	"github.com/incumbent-ha/incumbent/daemon/disk"
	"github.com/incumbent-ha/incumbent/daemon/gce"
	"github.com/incumbent-ha/incumbent/daemon/placement"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/lease"
	"github.com/incumbent-ha/incumbent/watchdog/cgroup"
	"github.com/incumbent-ha/incumbent/watchdog/deadline"
)

const (
	// patience is for each placement, on a host whose runtime may be hung.
	patience = time.Minute
	// stopTime is how long a copy has to exit when it is asked to.
	stopTime = 30 * time.Second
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
	if err := endCopies(cfg, stateDir, paths); err != nil {
		return err
	}
	if cgroups, err := cgroup.Mount(); err == nil {
		if err := cgroups.Join(slice).Remove(); err != nil {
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

// endCopies returns nil once no copy runs, no disk is mounted and no placement is left.
func endCopies(cfg config.Config, stateDir string, paths gate.Paths) error {
	shared := deadline.Paths{Run: paths.Run, Pins: paths.Pins}
	switch attended, err := deadline.Attended(shared); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case attended:
		return errors.New("incumbentd is running: stop it first")
	}
	disks := disk.New(disk.Options{Dir: paths.Run + "-volumes", Node: cfg.Name, GCE: gce.Options(cfg.GCE)})
	// A disk whose record cannot be read is listed, and unmounted all the same.
	attached, _ := disks.Recover()
	fenced, fencedErr := shared.Policies()
	claimed, claimedErr := placement.Claimed(stateDir)
	if err := errors.Join(fencedErr, claimedErr); err != nil {
		return err
	}
	// A host that has nothing needs neither BPF nor a runtime to show it.
	policies := slices.Compact(slices.Sorted(slices.Values(slices.Concat(fenced, claimed, attached))))
	if len(policies) == 0 {
		return nil
	}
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
	// What cannot be taken up again can still be removed, or says then why not.
	found, _ := placements.Recover()
	var failed error
	for _, policy := range policies {
		unopposed := slices.ContainsFunc(found, func(f placement.Found) bool { return f.Policy == policy && f.Lease.Deadline == lease.Forever })
		if err := remove(placements, disks, policy, unopposed); err != nil {
			failed = errors.Join(failed, fmt.Errorf("remove the placement of %s: %w", policy, err))
		}
	}
	return failed
}

// remove stops a copy that has no deadline in good order. Any other has had no
// daemon to renew its lease, so its disk may be a successor's, and gets no more writes.
func remove(placements *placement.Manager, disks *disk.Manager, policy string, unopposed bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if unopposed {
		stopping, cancel := context.WithTimeout(ctx, stopTime)
		_ = placements.Terminate(stopping, policy) // Seal ends what is left.
		cancel()
	} else {
		disks.Discard(policy)
	}
	if err := placements.Seal(ctx, policy); err != nil {
		return err
	}
	if err := disks.Unmount(policy); err != nil {
		return err
	}
	return errors.Join(disks.Detach(ctx, policy), placements.Remove(ctx, policy))
}
