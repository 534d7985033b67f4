package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

// Condition is how a mounted disk is doing.
type Condition uint8

// The conditions. Lost is the last.
const (
	Writable Condition = iota + 1
	// Failing has missed a check, and may recover.
	Failing
	// Full was so when it was first looked at. Filled has become so since.
	Full
	Filled
	Lost
)

var (
	errFull       = errors.New("the disk is full")
	errNotMounted = errors.New("it is no longer mounted")
	errGone       = errors.New("the device has gone")
	errBacklog    = errors.New("it is busy with earlier ones")

	// final are the failures that no later check can undo. EBADE is a reservation conflict.
	final = []error{errNotMounted, errGone, unix.EROFS, unix.EBADE, unix.ENODEV, unix.ENXIO, unix.ESHUTDOWN}
)

func errNoWrites(v *api.Volume, cause error) error {
	return fmt.Errorf("%s takes no writes: %w", v.Device, cause)
}

// check writes past the page cache, which would take a write that the disk refuses.
func (v *volume) check(r *record) error {
	if _, err := os.Stat(r.Device.Path); errors.Is(err, os.ErrNotExist) {
		return errGone
	}
	err := v.onRoot(checkJob)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return errFull
	}
	return err
}

// Loss checks a disk once, and returns the cause if it is mounted and has
// failed. A copy often dies of that before Watch has seen it.
func (m *Manager) Loss(policy string) error {
	v := m.volume(policy)
	r := v.record.Load()
	if r == nil || r.Took == 0 || v.discarded.Load() || !isMounted(v.dir()) {
		return nil
	}
	if err := v.check(r); err != nil && !errors.Is(err, errFull) && !v.discarded.Load() {
		return errNoWrites(&r.Volume, err)
	}
	return nil
}

// Watch reports the condition of a mounted disk and each change in it, with a
// detail for people. It returns after Lost, or when ctx ends.
func (m *Manager) Watch(ctx context.Context, policy string, report func(Condition, string)) {
	v := m.volume(policy)
	r := v.record.Load()
	if r == nil || r.Device == nil {
		report(Lost, "this node has no record of the mount")
		return
	}
	limits := r.Volume.Check
	verdict := verdict{threshold: limits.FailureThreshold}
	var (
		told    Condition
		pending chan error
	)
	for told != Lost {
		// A check that hangs is waited for again, not joined by another.
		if pending == nil {
			pending = make(chan error, 1)
			go func(done chan<- error) { done <- v.check(r) }(pending)
		}
		done, err := r.await(ctx, pending)
		if ctx.Err() != nil {
			return
		}
		if done {
			pending = nil
		}
		if now := verdict.add(err); now != told {
			detail := ""
			if err != nil {
				detail = errNoWrites(&r.Volume, err).Error()
			}
			told = now
			report(now, detail)
		}
		if r.mirrored() && (told == Writable || told == Full || told == Filled) {
			go v.grow(r)
		}
		if !loops.Sleep(ctx, time.Duration(limits.Interval)) {
			return
		}
	}
}

// await returns the result of a check, or an error once it has had its time.
func (r *record) await(ctx context.Context, check <-chan error) (done bool, err error) {
	// Only a check that is slow costs a look at the device.
	half := time.Duration(r.Volume.Check.Timeout) / 2
	var before reading
	for {
		select {
		case <-ctx.Done():
			return false, nil
		case err = <-check:
			return true, err
		case <-time.After(half):
		}
		switch now := r.Device.read(); {
		case before.at.IsZero():
			before = now
		case now.workedSince(before):
			return false, errBacklog
		default:
			return false, fmt.Errorf("a write took longer than %v", r.Volume.Check.Timeout)
		}
	}
}

// verdict adds up the results of checks.
type verdict struct {
	threshold, failures int
	hadRoom             bool
}

func (v *verdict) add(err error) Condition {
	if errors.Is(err, errBacklog) {
		v.failures = 0 // Another holder would have the same writes to do.
		return Failing
	}
	if err != nil && !errors.Is(err, errFull) {
		v.failures++
		if v.failures >= v.threshold || slices.ContainsFunc(final, func(e error) bool { return errors.Is(err, e) }) {
			return Lost
		}
		return Failing
	}
	v.failures = 0
	switch {
	case err == nil:
		v.hadRoom = true
		return Writable
	case v.hadRoom:
		return Filled
	}
	return Full
}
