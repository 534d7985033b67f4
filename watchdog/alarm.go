package watchdog

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/lease"
)

// alarm wakes the loop at a time on CLOCK_BOOTTIME, or when the daemon rings.
// Go's own timers stand still in suspend, and would be late after it.
type alarm struct {
	timerFD int
	timer   *os.File
	bell    *deadline.Bell
	rings   *ringbuf.Reader

	fired, rang chan error
}

func newAlarm(paths deadline.Paths) (*alarm, error) {
	bell, err := deadline.OpenBell(paths)
	if err != nil {
		return nil, fmt.Errorf("%w: the watchdog needs root, BPF, and bpffs at %s", err, paths.Pins)
	}
	rings, err := bell.Listen()
	if err != nil {
		return nil, errors.Join(err, bell.Close())
	}
	fd, err := unix.TimerfdCreate(unix.CLOCK_BOOTTIME, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("timerfd_create", err), rings.Close(), bell.Close())
	}
	a := &alarm{fd, os.NewFile(uintptr(fd), "timerfd"), bell, rings, make(chan error, 1), make(chan error, 1)}
	var expirations [8]byte
	go relay(a.fired, func() error { _, err := a.timer.Read(expirations[:]); return err })
	var ring ringbuf.Record
	go relay(a.rang, func() error { return rings.ReadInto(&ring) })
	return a, nil
}

// relay folds the wakes that the loop has not taken yet into one.
func relay(to chan error, wait func() error) {
	for {
		err := wait()
		if err != nil {
			select {
			case <-to:
			default:
			}
			to <- err
			return
		}
		select {
		case to <- nil:
		default:
		}
	}
}

// wait may return early.
func (a *alarm) wait(ctx context.Context, until lease.Time) (rang bool, err error) {
	// Zero would disarm the timer.
	at := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(until, 1)))}
	if err := unix.TimerfdSettime(a.timerFD, unix.TFD_TIMER_ABSTIME, &at, nil); err != nil {
		return false, os.NewSyscallError("timerfd_settime", err)
	}
	select {
	case <-ctx.Done():
		return false, ctx.Err()
	case err := <-a.fired:
		return false, err
	case err := <-a.rang:
		return true, err
	}
}

func (a *alarm) close() {
	a.timer.Close()
	a.rings.Close()
	a.bell.Close()
}
