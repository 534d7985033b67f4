// Package drbd keeps a node's replicas of mirrored volumes in the kernel's DRBD 8.4. It carries
// out [mirror.Command] and reports [mirror.Disk], and decides nothing about who may write.
// It changes no resource whose name lacks its prefix, and no file or device that is not its own.
package drbd

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/daemon/volume/aside"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

// Options describe the node. The functions are called from several goroutines.
type Options struct {
	Dirs   Dirs
	Self   lease.NodeID
	Tunnel Tunnel
	Log    *slog.Logger
	// Manifest returns a policy's latest, or nil. A standby gets few commands to learn it from.
	Manifest  func(policy string) *cluster.Manifest
	Addresses func(lease.NodeID) []string
	// Done and Seen are called for one policy in the order of its looks. Changed is false if only the stamp or the free room has.
	Done func(mirror.Command, mirror.Disk, error)
	Seen func(policy string, disk mirror.Disk, changed bool)
}

// Driver has a node's replicas. Its methods never block.
type Driver struct {
	Options
	life  context.Context
	aside aside.Process
	links links

	mu        sync.Mutex
	workers   map[string]*worker
	following bool
}

// New touches nothing. No command begins after life has ended, and the kernel is left as it is.
func New(life context.Context, o Options) *Driver {
	return &Driver{Options: o, life: life, workers: map[string]*worker{}, links: links{Tunnel: o.Tunnel, ports: map[string]uint16{}}}
}

// Do begins a command.
func (d *Driver) Do(cmd mirror.Command) {
	w := d.worker(cmd.Policy)
	if cmd.Op == mirror.OpStamp {
		go func() { d.Done(cmd, mirror.Disk{}, w.stamp(cmd)) }()
		return
	}
	w.commands <- cmd // There is room, since the last one has been reported.
}

func (d *Driver) worker(policy string) *worker {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.workers[policy] == nil {
		d.workers[policy] = newWorker(d, policy)
		go d.workers[policy].run()
	}
	return d.workers[policy]
}

// followEvents has each event of the kernel's cue a look. Without them, changes are seen within a second.
func (d *Driver) followEvents(k *kernel) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.following {
		return
	}
	d.following = true
	go func() {
		d.Log.Warn("DRBD's events cannot be followed", "error", k.follow(d.cueAll))
		d.mu.Lock()
		defer d.mu.Unlock()
		d.following = false
	}()
}

func (d *Driver) cueAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, w := range d.workers {
		loops.Poke(w.cue)
	}
}

// Device is the block device of a replica that is primary.
func (d *Driver) Device(policy string) (string, error) {
	if s := d.worker(policy).seen.Load(); s.primary {
		return s.device(), nil
	}
	return "", errors.New("the mirror is not primary on this node")
}

// Usable is how much of the device a file system may have. It is 0 until this daemon has written a stamp.
func (d *Driver) Usable(policy string) int64 { return d.worker(policy).usable.Load() }

// Aside is the process for all I/O to the devices.
func (d *Driver) Aside() *aside.Process { return &d.aside }

// Guard is for I/O that the daemon has to do itself. If the daemon is killed before done is
// called, and a frozen write keeps it from ending, the write is failed so that the next can start.
func (d *Driver) Guard(policy string) (done func()) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		if _, err := guardParent.Do(ctx, &d.aside, guarding{d.Dirs, policy}); err != nil && ctx.Err() == nil {
			d.Log.Warn("the daemon may hang if it is restarted while the mirror is frozen", "policy", policy, "error", err)
		}
	}()
	return cancel
}
