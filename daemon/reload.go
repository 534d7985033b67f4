package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/host/enroll"
	"github.com/incumbent-ha/incumbent/daemon/mesh"
	"github.com/incumbent-ha/incumbent/daemon/volume/tunnel"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/traffic/link"
)

// A reload puts all of a config in force, or none of it. So each part of the daemon first prepares,
// which is whatever can fail, and none commits until all have. The loop takes no part in either.

// change is what one part has prepared. Either function may be nil.
type change struct{ commit, undo func() }

// A step prepares one part for the next config. If it fails, it has left nothing to undo.
type step func(next config.Config) (change, error)

func allOrNothing(steps []step, next config.Config) error {
	var prepared []change
	for _, prepare := range steps {
		c, err := prepare(next)
		if err != nil {
			for _, c := range slices.Backward(prepared) {
				if c.undo != nil {
					c.undo()
				}
			}
			return err
		}
		prepared = append(prepared, c)
	}
	for _, c := range prepared {
		if c.commit != nil {
			c.commit()
		}
	}
	return nil
}

func (d *daemon) reloadOnHangups() {
	for {
		select {
		case <-d.life.Done():
			return
		case <-d.Hangups:
			_, _ = d.Reload(d.life) // It logs its result.
		}
	}
}

// Reload implements [server.Backend].
func (d *daemon) Reload(context.Context) (api.Reloaded, error) {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	changed, err := d.reload()
	d.supervisor.reloaded(err)
	if err != nil {
		d.Log.Error("the config was not reloaded, and the old one stays in force", "error", err)
		return api.Reloaded{}, api.Errorf(api.CodeInvalid, "%v", err).
			WithRemedy("the old config stays in force, all of it; mend %s and reload again", d.ConfigPath)
	}
	d.Log.Info("the config was reloaded", "changed", changed)
	return api.Reloaded{Changed: append([]string{}, changed...)}, nil
}

func (d *daemon) reload() (changed []string, err error) {
	// A file that is slow to read holds up only other reloads.
	next, err := d.host.Config().Reload()
	if errors.Is(err, config.ErrBlank) && d.node.Load() == nil {
		return nil, nil // A host needs no file until it joins.
	} else if err != nil {
		return nil, err
	}
	cutOff := false
	if n := d.node.Load(); n != nil && next.Ports != n.settings().Ports {
		cutOff = !n.reachesLeader()
	}
	d.enrolling.Lock()
	defer d.enrolling.Unlock()
	var steps []step
	for _, l := range d.listeners {
		steps = append(steps, l.prepare)
	}
	n := d.node.Load()
	if n == nil {
		// The other keys are read when the host joins.
		for _, l := range d.listeners {
			if l.wanted(next) != l.at {
				changed = append(changed, l.key)
			}
		}
		return changed, allOrNothing(steps, next)
	}
	running := n.running()
	running.cutOff = cutOff
	if err := errors.Join(running.obstacles(next).Err(), checkPaths(running.config, next).Err()); err != nil {
		return nil, err
	}
	return running.changedBy(next), allOrNothing(slices.Concat(
		[]step{n.prepareMesh, n.prepareLinks, n.prepareControl, n.prepareMirrors, n.prepareLimits},
		steps,
		// The watchdog acts on its order at once, so nothing after that may fail.
		[]step{n.prepareReset, n.prepareSettings},
	), next)
}

// reachesLeader waits out an election, or a controller's own change of port.
func (n *node) reachesLeader() (reaches bool) {
	ctx, cancel := context.WithTimeout(n.daemon.life, firstContact)
	defer cancel()
	every(ctx, 20*time.Millisecond, func() {
		if n.Leader() != 0 {
			reaches = true
			cancel()
		}
	})
	return reaches
}

// checkPaths keeps a typo from taking away a clock, a login or a reset that works.
func checkPaths(was, next config.Config) (bad api.Invalid) {
	check := func(key, old, path string, fits func(string) error, notPaths ...string) {
		if slices.Contains(append(notPaths, old, ""), path) {
			return
		}
		if err := fits(path); err != nil {
			bad.Add(key, "%v", err)
		}
	}
	isClock := func(dir string) error { return checkExists(filepath.Join(dir, "since_epoch")) }
	check("gce.credentials", was.GCE.Credentials, next.GCE.Credentials, checkExists, "metadata")
	check("freeze.rtc", was.Freeze.RTC, next.Freeze.RTC, isClock, config.DefaultRTC)
	check("reset.device", was.Reset.Device, next.Reset.Device, checkWatchdog)
	return bad
}

func checkExists(path string) error {
	_, err := os.Stat(path)
	return err
}

// checkWatchdog goes by the kernel's name for the device, since opening a watchdog arms it.
func checkWatchdog(path string) error {
	device, err := filepath.EvalSymlinks(path)
	if err == nil && !strings.HasPrefix(filepath.Base(device), "watchdog") {
		return fmt.Errorf("%s is not a watchdog; write it like /dev/watchdog0", path)
	}
	return err
}

func (n *node) prepareMesh(next config.Config) (change, error) {
	if next.Ports.Mesh == n.settings().Ports.Mesh {
		return change{}, nil
	}
	port, err := mesh.OpenPort(fmt.Sprintf(":%d", next.Ports.Mesh))
	if err != nil {
		return change{}, cannotListen("ports.mesh", err)
	}
	return change{commit: func() { n.mesh.MoveTo(port) }, undo: func() { _ = port.Close() }}, nil
}

func (n *node) prepareLinks(next config.Config) (change, error) {
	if next.Ports.Link == n.settings().Ports.Link || n.traffic == nil {
		return change{}, nil
	}
	l, err := link.Listen(n.daemon.life, "tcp", fmt.Sprintf(":%d", next.Ports.Link))
	if err != nil {
		return change{}, cannotListen("ports.link", err)
	}
	return change{commit: func() { n.traffic.ListenOn(n.daemon.life, l) }, undo: func() { _ = l.Close() }}, nil
}

// prepareControl keeps the port's connections, since the roster learns of the new port through them.
func (n *node) prepareControl(next config.Config) (change, error) {
	if next.Ports.Controller == n.settings().Ports.Controller {
		return change{}, nil
	}
	l, err := net.ListenTCP("tcp", &net.TCPAddr{Port: next.Ports.Controller})
	if err != nil {
		return change{}, cannotListen("ports.controller", err)
	}
	c, release := n.control.Load(), func() { _ = l.Close() }
	if <-c.opened; c.port == nil {
		return change{commit: release, undo: release}, nil // prepareSettings starts the control plane afresh.
	}
	return change{commit: func() { c.port.moveTo(l) }, undo: release}, nil
}

func (n *node) prepareMirrors(next config.Config) (change, error) {
	if next.Ports.Mirror == n.settings().Ports.Mirror {
		return change{}, nil
	}
	if err := tunnel.CheckPort(next.Ports.Mirror); err != nil {
		return change{}, api.Invalid{{Path: "ports.mirror", Message: err.Error()}}
	}
	return change{commit: func() { n.commands.tunnel.SetPort(next.Ports.Mirror) }}, nil
}

func (n *node) prepareLimits(next config.Config) (change, error) {
	if next.Limits == n.settings().Limits || n.traffic == nil {
		return change{}, nil
	}
	if err := n.traffic.MakeRoom(next.Limits); err != nil {
		return change{}, api.Invalid{{Path: "limits.connections", Message: err.Error()}}
	}
	return change{commit: func() { n.traffic.SetLimits(next.Limits) }}, nil
}

func (n *node) prepareReset(next config.Config) (change, error) {
	if next.Reset == n.settings().Reset {
		return change{}, nil
	}
	return change{}, n.orderReset(next.Reset)
}

// prepareSettings is for the keys that are read as they are needed, and those that the controllers are told.
func (n *node) prepareSettings(next config.Config) (change, error) {
	return change{commit: func() {
		is := n.enrolled.Load().With(next)
		was := n.enrolled.Swap(is).Config
		n.commands.disks.SetGCE(next.GCE)
		if was.Freeze.ServePort = next.Freeze.ServePort; was.Freeze != next.Freeze {
			n.watchFreezes()
		}
		n.problems.set(api.CodeConfigIgnored, enroll.Ignored(next, n.listed()))
		c := n.control.Load()
		if <-c.opened; c.port == nil {
			n.startControl(is)
			return
		}
		if c.seat != nil {
			c.seat.Configure(next.Shared())
		}
		c.uplink.Describe(is.Self, next.Shared())
	}}, nil
}
