package gate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/incumbent-ha/incumbent/bpf"
	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/lease"
)

// The pins of one fence, besides its lease. Each step that makes one can be
// repeated, so the next daemon finishes a fence that a crash left half built.
const (
	pinCounters = "counters_v1"
	pinIngress  = "ingress"
	pinEgress   = "egress"
)

// The keys of the counters map in bpf/gate.c.
const (
	countStarts uint32 = iota
	countDroppedIn
	countDroppedOut
)

func (f *Fence) pin(name string) string { return filepath.Join(f.host.paths.PinDir(f.policy), name) }

func probeGate() error {
	var objects bpf.GateObjects
	if err := bpf.LoadGateObjects(&objects, nil); err != nil {
		return err
	}
	return objects.Close()
}

// load opens or makes the maps, and reads what an earlier daemon recorded.
func (f *Fence) load() error {
	if f.lease != nil {
		return nil
	}
	h := f.host
	// Guessing at an unreadable record could move the gate off an adopted container.
	record, err := deadline.ReadRecord(h.paths, f.policy)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	spec, err := bpf.LoadGate()
	if err != nil {
		return err
	}
	m, err := deadline.OpenMap(h.paths, h.clock, f.policy)
	if errors.Is(err, fs.ErrNotExist) {
		// Programs that are still pinned would go on reading the lost map.
		if err = os.RemoveAll(h.paths.PinDir(f.policy)); err == nil {
			m, err = deadline.CreateMap(h.paths, h.clock, f.policy)
		}
	}
	if err != nil {
		return err
	}
	counters := spec.Maps["counters"]
	counters.Name, counters.Pinning = pinCounters, ebpf.PinByName
	if f.counters, err = ebpf.NewMapWithOptions(counters, ebpf.MapOptions{PinPath: h.paths.PinDir(f.policy)}); err != nil {
		m.Close()
		return err
	}
	f.record = record
	f.armMu.Lock()
	f.lease = m
	f.armMu.Unlock()
	return nil
}

func (f *Fence) unload() {
	if f.lease == nil {
		return
	}
	f.setKill(nil)
	m := f.lease
	f.armMu.Lock()
	f.lease = nil
	f.armMu.Unlock()
	m.Close()
	f.counters.Close()
	f.counters, f.record = nil, deadline.Record{}
}

// ensure aims the fence at an adopted container while that runs, and else at [Parent].
func (f *Fence) ensure() error {
	if f.record.Adopted {
		if populated, err := f.record.Cgroup.Populated(); err != nil {
			return err
		} else if populated {
			return f.aim(f.record.Cgroup, true)
		}
	}
	dir := f.host.mount.Join(Parent(f.policy))
	if err := os.MkdirAll(string(dir), 0o755); err != nil {
		return err
	}
	id, err := dir.ID()
	if err != nil {
		return err
	}
	if id != f.record.CgroupID {
		populated, err := dir.Populated()
		if err != nil {
			return err
		}
		mustClose := !populated || // A new cgroup is open, and nothing may run in it before Open.
			f.checkLive() != nil // Only a copy under a live lease may run on while its gate is attached again.
		if mustClose {
			if err := dir.Close(); err != nil {
				return err
			}
		}
	}
	return f.aim(dir, false)
}

func (f *Fence) adopt(dir cgroup.Dir) error {
	if f.record.Cgroup == dir {
		return f.aim(dir, true)
	}
	if f.record.Cgroup != "" {
		if populated, err := f.record.Cgroup.Populated(); err != nil {
			return err
		} else if populated {
			return fmt.Errorf("cannot adopt %s: a copy already runs in %s", dir, f.record.Cgroup)
		}
	}
	// A closed gate would cut off the container, which is serving.
	if err := f.checkLive(); errors.Is(err, ErrNoLease) {
		if err := f.Arm(lease.Lease{Deadline: lease.Forever}); err != nil {
			return err
		}
	} else if err != nil {
		return err
	}
	return f.aim(dir, true)
}

// aim points the gate, the kernel kill and the watchdog at a cgroup.
func (f *Fence) aim(dir cgroup.Dir, adopted bool) error {
	id, err := dir.ID()
	if err != nil {
		return err
	}
	if id != f.record.CgroupID {
		if err := dir.CheckKillable(); err != nil {
			return err
		}
	}
	if !f.attached(pinIngress, id) || !f.attached(pinEgress, id) {
		if err := f.attach(dir); err != nil {
			return fmt.Errorf("attach the gate to %s: %w", dir, err)
		}
	}
	if err := f.aimKill(id); err != nil {
		return fmt.Errorf("set the kernel kill on %s: %w", dir, err)
	}
	r := f.record
	r.Cgroup, r.CgroupID, r.Adopted = dir, id, adopted
	if _, err := deadline.ReadRecord(f.host.paths, f.policy); err == nil && id == f.record.CgroupID {
		return nil
	}
	return f.publish(r)
}

func (f *Fence) publish(r deadline.Record) error {
	if err := deadline.WriteRecord(f.host.paths, f.policy, r); err != nil {
		return err
	}
	f.record = r
	return f.host.bell.Ring()
}

// attached compares ids, because systemd removes a slice's cgroup when the
// slice stops: the pin stays, and a new cgroup of the same name has no gate.
func (f *Fence) attached(pin string, cgroupID uint64) bool {
	l, err := link.LoadPinnedLink(f.pin(pin), nil)
	if err != nil {
		return false
	}
	defer l.Close()
	info, err := l.Info()
	return err == nil && info.Cgroup() != nil && info.Cgroup().CgroupId == cgroupID
}

func (f *Fence) attach(dir cgroup.Dir) error {
	maps := f.lease.Shared()
	maps["counters"] = f.counters
	var objects bpf.GateObjects
	if err := bpf.LoadGateObjects(&objects, &ebpf.CollectionOptions{MapReplacements: maps}); err != nil {
		return err
	}
	defer objects.Close()
	target, err := os.Open(string(dir))
	if err != nil {
		return err
	}
	defer target.Close()
	for pin, options := range map[string]link.RawLinkOptions{
		pinIngress: {Program: objects.GateIngress, Attach: ebpf.AttachCGroupInetIngress},
		pinEgress:  {Program: objects.GateEgress, Attach: ebpf.AttachCGroupInetEgress},
	} {
		options.Target = int(target.Fd())
		l, err := link.AttachRawLink(options)
		if err != nil {
			return err
		}
		if err := errors.Join(replacePin(l, f.pin(pin)), l.Close()); err != nil {
			return err
		}
	}
	return nil
}

// replacePin swaps a pin in one step, so the old object works until the new one does.
func replacePin(object interface{ Pin(string) error }, path string) error {
	fresh := path + "_new"
	if err := os.RemoveAll(fresh); err != nil {
		return err
	}
	if err := object.Pin(fresh); err != nil {
		return err
	}
	return os.Rename(fresh, path)
}

// countStart disowns the sockets of every earlier copy.
func (f *Fence) countStart() error {
	var starts uint64
	if err := f.counters.Lookup(countStarts, &starts); err != nil {
		return err
	}
	return f.counters.Put(countStarts, starts+1)
}

// Drops counts the packets that a gate has refused since it was made.
type Drops struct{ In, Out uint64 }

// Drops reads the gate's counters.
func (f *Fence) Drops() (Drops, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var d Drops
	if f.counters == nil {
		return d, ErrRemoved
	}
	err := errors.Join(f.counters.Lookup(countDroppedIn, &d.In), f.counters.Lookup(countDroppedOut, &d.Out))
	return d, err
}
