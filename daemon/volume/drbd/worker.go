package drbd

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	lookInterval = time.Second
	// hostInterval is how often the host's fitness and its tunnel are checked.
	hostInterval = 10 * time.Second
)

// worker does one policy's commands and looks, one after the other.
type worker struct {
	driver   *Driver
	policy   string
	log      *slog.Logger
	commands chan mirror.Command
	cue      chan struct{}

	// These are for other goroutines. Aborts counts the times that frozen writes were failed.
	seen           atomic.Pointer[status]
	usable, aborts atomic.Int64

	// lock is held while the replica is open.
	lock     *os.File
	manifest *cluster.Manifest
	volume   uint64
	place    place
	notebook notebook
	note     mirror.Note
	// peer is the one of the last connect.
	peer lease.NodeID

	// kernel is nil while the module is not loaded.
	kernel *kernel
	status status
	// unfit and address are as of checked.
	unfit   string
	address address
	checked time.Time

	surveyor surveyor
	told     mirror.Disk
}

func newWorker(d *Driver, policy string) *worker {
	w := &worker{
		driver: d, policy: policy, log: d.Log.With("policy", policy), commands: make(chan mirror.Command, 1), cue: make(chan struct{}, 1),
		place: place{Dirs: d.Dirs, policy: policy}, notebook: d.Dirs.notebook(policy),
	}
	w.seen.Store(new(status))
	return w
}

func (w *worker) run() {
	for life := w.driver.life; life.Err() == nil; {
		var due <-chan time.Time
		if w.lock != nil {
			due = loops.Next(lookInterval)
		}
		select {
		case <-life.Done():
		case cmd := <-w.commands:
			w.carryOut(cmd)
		case <-w.cue:
			w.lookUnasked()
		case <-due:
			w.lookUnasked()
		}
	}
}

func (w *worker) carryOut(cmd mirror.Command) {
	began := time.Now()
	w.volume = cmd.Volume
	w.configure(cmd.Manifest)
	err := w.do(cmd)
	switch took := time.Since(began).Round(time.Millisecond); {
	case err != nil:
		w.log.Warn("cannot "+cmd.Op.String()+" the mirror", "took", took, "error", err)
	case cmd.Op != mirror.OpLook:
		w.log.Info("mirror: "+cmd.Op.String(), append(detailsOf(cmd), "took", took)...)
	}
	var disk mirror.Disk
	if w.lock != nil {
		disk = w.look()
		w.tell(disk)
	}
	if cmd.Op == mirror.OpOpen {
		disk.Note = w.note
	}
	w.driver.Done(cmd, disk, err)
}

func detailsOf(cmd mirror.Command) []any {
	switch cmd.Op {
	case mirror.OpSave:
		return []any{"peer", cmd.Note.Peer, "whole", cmd.Note.Whole, "alone", cmd.Note.Alone}
	case mirror.OpCreate:
		return []any{"size", cmd.Size, "fill", map[mirror.Fill]string{mirror.FillWhole: "whole", mirror.FillEmpty: "empty", mirror.FillFirst: "first"}[cmd.Fill]}
	case mirror.OpGrow, mirror.OpResize:
		return []any{"size", cmd.Size}
	case mirror.OpConnect:
		return []any{"peer", cmd.Peer, "discard", cmd.Discard}
	}
	return nil
}

func (w *worker) lookUnasked() {
	if w.lock == nil {
		return
	}
	w.configure(w.driver.Manifest(w.policy))
	if disk := w.look(); disk != w.told {
		w.driver.Seen(w.policy, disk, w.tell(disk))
	}
	if err := w.upkeep(); err != nil {
		w.log.Warn("cannot keep the mirror's settings", "error", err)
	}
}

// tell logs a look that differs in more than its counts, and reports whether it does.
func (w *worker) tell(d mirror.Disk) bool {
	was := w.told
	w.told = d
	was.Stamp, was.Unsynced, was.Capacity = d.Stamp, d.Unsynced, d.Capacity
	if was == d {
		return false
	}
	details := []any{"disk", d.State, "primary", d.Primary, "frozen", d.Frozen, "link", [...]string{"none", "connecting", "connected"}[d.Link]}
	if d.Link == mirror.Connected {
		details = append(details, "peerDisk", d.PeerState, "peerPrimary", d.PeerPrimary, "unsynced", d.Unsynced)
	}
	if problem := d.Unfit + d.LinkProblem; problem != "" {
		details = append(details, "problem", problem)
	}
	w.log.Info("the mirror has changed", append(details, "size", d.Size, "stamp", d.Stamp)...)
	return true
}

// configure keeps the place of a volume that the policy no longer has.
func (w *worker) configure(m *cluster.Manifest) {
	if m == nil {
		return
	}
	if w.manifest = m; m.Mirrored() {
		w.place.device, w.place.unused = m.Policy.Volume.Device, m.Data.Mirror.Unused
	}
}

// checkHost leaves alone a host that has no part in the volume.
func (w *worker) checkHost() error {
	if err := w.findDevice(); err != nil {
		return err
	}
	m := w.manifest
	if candidate := m.Mirrored() && !m.Deleted && slices.Contains(m.Lease.Candidates, w.driver.Self); !candidate && !w.status.exists() {
		w.unfit = "it is not a candidate"
		return nil
	}
	if w.checked, w.unfit = time.Now(), LoadModules(w.driver.life); w.unfit != "" {
		return nil
	}
	err := w.findDevice()
	if w.kernel == nil {
		return cmp.Or(err, errors.New("the drbd module has not loaded; see `dmesg`"))
	}
	w.driver.followEvents(w.kernel)
	w.address, err = w.driver.links.join(w.kernel, w.policy, w.status)
	return errors.Join(err, w.driver.aside.Start())
}

// findDevice leaves no kernel unless it has been asked for the device.
func (w *worker) findDevice() error {
	if w.kernel != nil {
		return nil
	}
	k, err := findKernel()
	if k != nil {
		if w.status, err = k.find(w.policy); err == nil {
			w.kernel = k
		}
	}
	return err
}

// upkeep follows the policy's timing and rate, and a change of the host's helper.
func (w *worker) upkeep() error {
	s, want := w.status, tuningFor(w.manifest)
	if !s.exists() {
		return nil
	}
	err := shield(w.policy, s.minor)
	if s.link != mirror.Connected || s.frozen || !s.attached() {
		return err
	}
	if s.tuning.timeouts != want.timeouts {
		err = errors.Join(err, w.kernel.do(admNetOptions, noMinor, s.connection(), group(groupNet, want.fields())))
	}
	// The peer takes the primary's rate.
	if s.primary && s.tuning.rate != want.rate {
		err = errors.Join(err, w.kernel.do(admDiskOptions, s.minor, group(groupDisk, want.rates())))
	}
	return err
}

// stamp runs beside the worker.
func (w *worker) stamp(cmd mirror.Command) error {
	aborts, s := w.aborts.Load(), w.seen.Load()
	if !s.primary {
		return errors.New("it is not primary")
	}
	l := label{s.size - Reserved, cmd.Volume, cmd.Stamp}
	_, err := writeStamp.Do(context.Background(), &w.driver.aside, stamping{s.device(), filepath.Join(w.driver.Dirs.Run, w.policy+".stamping"), l})
	if err == nil && w.aborts.Load() != aborts {
		err = errors.New("its frozen writes were failed") // The kernel calls a write good if the disk had it before then.
	}
	if err != nil {
		w.log.Warn("cannot stamp the mirror", "error", err)
		return err
	}
	w.usable.Store(l.At)
	return nil
}
