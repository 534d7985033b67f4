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

	"github.com/incumbent-ha/incumbent/daemon/host/enroll"
	"github.com/incumbent-ha/incumbent/daemon/volume"
	"github.com/incumbent-ha/incumbent/daemon/volume/drbd"
	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/daemon/workload/census"
	"github.com/incumbent-ha/incumbent/daemon/workload/containers"
	"github.com/incumbent-ha/incumbent/daemon/workload/nothing"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lease"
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

// endCopies returns nil once no copy runs, no disk is mounted, no mirror is up and no placement is left.
func endCopies(cfg config.Config, stateDir string, paths gate.Paths) error {
	switch attended, err := deadline.Attended(paths.Shared()); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case attended:
		return errors.New("incumbentd is running: stop it first")
	}
	h, err := survey(cfg, stateDir, paths)
	// A host that has nothing needs neither BPF nor a runtime to show it.
	if len(h.policies) == 0 {
		return errors.Join(err, h.takeMirrorsDown(), unitsOf(paths).Keep(context.Background()), os.RemoveAll(workload.OutputDir(stateDir)))
	}
	_, stopErr := h.stopAll()
	if err := errors.Join(err, stopErr); err != nil {
		return err
	}
	// A host that was no standby has guards and no placement.
	return errors.Join(h.removeAll(), unitsOf(paths).Keep(context.Background()))
}

// Orphans stops the copies on a host that is in no cluster, and lists those that
// ran. It removes no container. After an error a copy may still run.
func Orphans(host enroll.Host, paths gate.Paths) ([]string, error) {
	cfg, _ := host.Config().Load() // A kill needs nothing of it.
	h, err := survey(cfg, host.StateDir, paths)
	ended, stopErr := h.stopAll()
	return ended, errors.Join(err, stopErr)
}

// leftovers is what a node has left on its host.
type leftovers struct {
	census  census.Census
	disks   *volume.Manager
	mirrors drbd.Dirs
	// policies has all that have anything here, and attached those that have a disk.
	policies, attached []string
}

func survey(cfg config.Config, stateDir string, paths gate.Paths) (leftovers, error) {
	h := leftovers{
		census:  census.Census{StateDir: stateDir, Paths: paths, Runtime: cfg.Runtime, Socket: cfg.Socket()},
		disks:   volume.New(volume.Options{Dir: volume.DirFor(paths.Run), Node: cfg.Name, GCE: cfg.GCE}),
		mirrors: mirrorDirs(stateDir, paths),
	}
	// A disk whose record cannot be read is listed, and unmounted all the same.
	h.attached, _ = h.disks.Recover()
	placed, err := h.census.Policies(nil)
	h.policies = slices.Compact(slices.Sorted(slices.Values(slices.Concat(placed, h.attached))))
	return h, err
}

// stopAll needs no fence, record or runtime. It lists the copies that it has ended.
func (h leftovers) stopAll() (ended []string, failed error) {
	done := h.failFrozenWrites()
	for _, policy := range h.policies {
		seen, lookErr := h.census.Look(policy, nil)
		if err := h.stop(policy); err != nil {
			failed = errors.Join(failed, fmt.Errorf("stop the copy of %s: %w", policy, err))
		} else if lookErr == nil && !seen.Empty() {
			ended = append(ended, policy)
		}
	}
	done()
	return ended, errors.Join(failed, h.takeMirrorsDown())
}

// stop ends a copy that has no deadline in good order. Any other has had no
// daemon to renew its lease, so its disk may be a successor's, and gets no more writes.
func (h leftovers) stop(policy string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if l, _ := h.census.Paths.Lease(policy); l.Deadline == lease.Forever {
		stopping, cancel := context.WithTimeout(ctx, stopTime)
		_ = h.census.Terminate(stopping, policy, nil) // End kills what is left.
		cancel()
	} else {
		h.disks.Discard(policy)
	}
	if err := h.census.End(ctx, policy, nil); err != nil || !slices.Contains(h.attached, policy) {
		return err
	}
	if err := h.disks.Unmount(policy); err != nil {
		return err
	}
	return h.disks.Detach(ctx, policy)
}

// removeAll takes away the containers and fences of copies that are gone.
func (h leftovers) removeAll() error {
	c := h.census
	fences, err := gate.Open(c.Paths)
	if err != nil {
		return err
	}
	defer fences.Close()
	o := workload.Options{StateDir: c.StateDir, RunDir: c.Paths.Run, Gate: fences}
	host, err := containers.Open(containers.Options{Options: o, Runtime: c.Runtime, Socket: c.Socket})
	if err != nil {
		return err
	}
	placements := workload.New(o, workload.Kinds{cluster.Containers: host, cluster.Units: unitsOf(c.Paths), cluster.Nothing: nothing.Kind{}})
	defer placements.Close()
	// What cannot be mended or taken up again says why when it is removed.
	for _, policy := range h.policies {
		_ = c.Mend(policy, nil)
	}
	_, _ = placements.Recover()
	var failed error
	for _, policy := range h.policies {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		err := placements.Seal(ctx, policy)
		if err == nil {
			err = placements.Remove(ctx, policy)
		}
		cancel()
		if err != nil {
			failed = errors.Join(failed, fmt.Errorf("remove the placement of %s: %w", policy, err))
		}
	}
	return errors.Join(failed, os.RemoveAll(workload.OutputDir(c.StateDir)))
}
