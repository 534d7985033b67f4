package gate

import (
	"errors"
	"slices"

	"github.com/incumbent-ha/incumbent/gate/cgroup"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/lease"
)

// ErrNotClosed refuses a prestart in a cgroup that is not closed, empty and without a lease.
var ErrNotClosed = errors.New("the fence is not closed and empty")

// Prestart lets a runtime's first process wait in each of the given cgroups below
// [Parent]. Like any other that enters it runs no instruction, but
// the watchdog does not kill it before until, and Open keeps it.
func (f *Fence) Prestart(cgroups []cgroup.Dir, until lease.Time) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	l, err := f.Lease()
	if err != nil {
		return err
	}
	if err := f.ensure(); err != nil {
		return err
	}
	open, openErr := f.record.Cgroup.IsOpen()
	populated, populatedErr := f.record.Cgroup.Populated()
	if err := errors.Join(openErr, populatedErr); err != nil {
		return err
	}
	inUse := l.Deadline != 0 || // A copy is starting, or has lapsed and is not sealed yet.
		open || // What entered would run with no lease.
		populated // The watchdog would spare what is there, and Open might keep it.
	if inUse {
		return ErrNotClosed
	}
	r := f.record
	r.PrestartUntil = f.host.clock.ToKernel(until)
	if err := f.publish(r); err != nil {
		return err
	}
	f.prestarted = cgroups
	return nil
}

// onlyPrestarted reports whether all that waits in the cgroup is where Prestart expects it.
func (f *Fence) onlyPrestarted() bool {
	all, err := f.record.Cgroup.Processes()
	if err != nil || len(all) == 0 {
		return false
	}
	for _, dir := range f.prestarted {
		expected, _ := dir.Processes() // What cannot be listed is not expected.
		all = slices.DeleteFunc(all, func(pid int) bool { return slices.Contains(expected, pid) })
	}
	return len(all) == 0
}

// CancelPrestart kills what waits in a closed cgroup. It leaves the lease and an open cgroup alone.
func (f *Fence) CancelPrestart() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.record.Cgroup == "" {
		return ErrRemoved
	}
	if open, err := f.record.Cgroup.IsOpen(); err != nil || open {
		return errors.Join(err, f.endPrestart())
	}
	return errors.Join(f.record.Cgroup.Kill(), f.endPrestart())
}

// endPrestart takes back the watchdog's patience, so that none is left for a real copy.
func (f *Fence) endPrestart() error {
	f.prestarted = nil
	if f.record.PrestartUntil == 0 {
		return nil
	}
	r := f.record
	r.PrestartUntil = 0
	return f.publish(r)
}

// Prestarted reports whether the cgroup is closed and a prestart is in force.
func (f *Fence) Prestarted() bool { return f.Record().Prestarted(f.host.clock, deadline.Now()) }
