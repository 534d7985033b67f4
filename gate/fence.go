package gate

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/lease"
)

// ErrRemoved is returned by a fence between Remove and the next Ensure.
var ErrRemoved = errors.New("the fence has been removed")

// ErrNoLease refuses a start that no live lease covers.
var ErrNoLease = errors.New("the fence has no live lease")

// Fence confines one placement. A copy's life is Arm, Open, the runtime's
// start, more Arms, and Seal. Outside that, whatever enters the cgroup runs
// no instruction and is killed. Its methods may be called concurrently.
type Fence struct {
	host   *Host
	policy string

	// mu orders the calls that touch files. Arm and Lease never take it.
	mu sync.Mutex
	// record is what the watchdog was last told. The gate and the kernel kill are
	// on its cgroup before it names that.
	record deadline.Record
	// counters is nil exactly when lease is.
	counters *ebpf.Map
	// prestarted has the cgroups whose waiting processes the next Open keeps. It is empty while a copy runs.
	prestarted []cgroup.Dir

	// armMu is held only over BPF calls that do not sleep. The next two fields change
	// under both locks.
	armMu sync.Mutex
	// lease is nil once the fence is removed.
	lease *deadline.Map
	// kill sets the kernel kill's timer. It is nil where there is none.
	kill *ebpf.Program
	// killSet is true if the last Arm that ran kill succeeded. It needs only armMu.
	killSet bool
}

// Policy names the placement's policy.
func (f *Fence) Policy() string { return f.policy }

// Arm puts a lease in force for the gate, the kernel kill and the watchdog. It
// makes only BPF calls and waits for no other method, so the lease loop can call it.
func (f *Fence) Arm(l lease.Lease) error {
	f.armMu.Lock()
	defer f.armMu.Unlock()
	if f.lease == nil {
		return ErrRemoved
	}
	before, err := f.lease.Read()
	if err != nil {
		return err
	}
	if err := f.lease.Write(l); err != nil {
		return err
	}
	// The kernel kill and the watchdog learn of a plain renewal when they wake for the old deadline.
	renewal := l.Deadline >= before.Deadline && // They would wake too late for a deadline that came forward.
		before.Live(deadline.Now()) // One that has passed will not wake them again.
	// A timer that could not be set the last time would never fire.
	if f.kill != nil && (!renewal || !f.killSet) {
		err = runKill(f.kill)
		f.killSet = err == nil
	}
	if !renewal && l.Deadline != before.Deadline {
		err = errors.Join(err, f.host.bell.Ring())
	}
	return err
}

// Lease returns the lease that is in force. Like Arm, it never waits.
func (f *Fence) Lease() (lease.Lease, error) {
	f.armMu.Lock()
	defer f.armMu.Unlock()
	if f.lease == nil {
		return lease.Lease{}, ErrRemoved
	}
	return f.lease.Read()
}

// Record returns what the watchdog has been told: the cgroup, whether it is an
// adopted container's, and the containers.
func (f *Fence) Record() deadline.Record {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.record
}

// Describe tells the watchdog which containers to kill through containerd.
// Call it before they start.
func (f *Fence) Describe(c deadline.Containers) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lease == nil {
		return ErrRemoved
	}
	r := f.record
	if reflect.DeepEqual(r.Containers, c) {
		return nil
	}
	c.IDs = slices.Clone(c.IDs)
	r.Containers = c
	return f.publish(r)
}

// Open lets containers start under [Parent]. Call it after Arm and before every
// start. It checks the gate again, waits out a kill of the last copy, and kills
// what was caught entering while the cgroup was closed, unless it was prestarted.
// A running copy is left alone.
func (f *Fence) Open(ctx context.Context) error {
	if err := f.checkLive(); err != nil {
		return err
	}
	// From here on the watchdog sees the live lease, and neither kills nor closes.
	if err := deadline.AwaitKills(ctx, f.host.paths, f.policy); err != nil {
		return err
	}
	for {
		dir, err := f.openIfEmpty()
		if err != nil || dir == "" {
			return err
		}
		if err := dir.WaitEmpty(ctx); err != nil {
			return err
		}
	}
}

// openIfEmpty opens the cgroup, or kills what is caught in it and returns it.
func (f *Fence) openIfEmpty() (cgroup.Dir, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// Seal closes the lease under mu, so an Open that it overtook stops here.
	if err := f.checkLive(); err != nil {
		return "", err
	}
	if err := f.ensure(); err != nil {
		return "", err
	}
	dir := f.record.Cgroup
	if f.record.Adopted {
		return "", fmt.Errorf("the adopted container in %s still runs", dir)
	}
	open, err := dir.IsOpen()
	if err != nil {
		return "", err
	}
	populated, err := dir.Populated()
	switch {
	case err != nil:
		return "", err
	case populated && open:
		return "", nil // The copy runs already.
	case populated && !f.onlyPrestarted():
		// A start that landed after its lease must not run under this one.
		return dir, errors.Join(dir.Kill(), f.endPrestart())
	}
	if err := errors.Join(f.endPrestart(), f.countStart()); err != nil {
		return "", err
	}
	if err := dir.Open(); err != nil {
		return "", err
	}
	// If the lease ran out meanwhile, this may have opened what the watchdog has just closed.
	if err := f.checkLive(); err != nil {
		return "", errors.Join(err, dir.Close())
	}
	return "", nil
}

func (f *Fence) checkLive() error {
	l, err := f.Lease()
	if err == nil && !l.Live(deadline.Now()) {
		return ErrNoLease
	}
	return err
}

// Populated says whether the placement has any live process.
func (f *Fence) Populated() (bool, error) {
	dir := f.Record().Cgroup
	if dir == "" {
		return false, ErrRemoved
	}
	return dir.Populated()
}

// Seal zeroes the lease, closes the cgroup to late starts, kills what is in it
// and sees it empty. Only after a nil result may the slot be released. The
// cgroup stays closed until the next Open, whatever is armed meanwhile.
func (f *Fence) Seal(ctx context.Context) error {
	dir, err := f.shut()
	if err == nil {
		err = dir.WaitEmpty(ctx)
	}
	if err != nil {
		return fmt.Errorf("the stop of %s is not confirmed: %w", f.policy, err)
	}
	return nil
}

func (f *Fence) shut() (cgroup.Dir, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.record.Cgroup == "" {
		return "", ErrRemoved
	}
	// Each step is tried even if one before it failed.
	err := errors.Join(f.Arm(lease.Lease{}), f.record.Shut(), f.endPrestart())
	if err == nil && !f.record.Adopted {
		// A late start would make a cgroup that has vanished anew, open and ungated.
		err = f.ensure()
	}
	return f.record.Cgroup, err
}

// Remove takes away the fence and the parent cgroup. It refuses while anything
// runs. Delete the containers first: nothing stops one that starts afterwards.
func (f *Fence) Remove() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lease == nil {
		return nil
	}
	if f.record.Cgroup != "" {
		if populated, err := f.record.Cgroup.Populated(); err != nil {
			return err
		} else if populated {
			return fmt.Errorf("cannot remove the fence of %s: its copy still runs", f.policy)
		}
	}
	if err := f.Arm(lease.Lease{}); err != nil {
		return err
	}
	// The kernel refuses this if something has just entered, and the gate then stays.
	if err := f.host.mount.Join(Parent(f.policy)).Remove(); err != nil {
		return err
	}
	f.unload()
	return errors.Join(f.host.paths.Forget(f.policy), f.host.bell.Ring())
}
