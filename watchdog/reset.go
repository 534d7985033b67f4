package watchdog

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/lease"
)

// dyingTime is how long a killed copy may take to exit before it counts as outliving its kill.
const dyingTime = time.Second

// reset is the last fence: a hardware watchdog that is fed only while every
// killed copy is gone. It fires as well if this process stops and stays stopped.
type reset struct {
	open  func(deadline.Reset) (io.WriteCloser, error)
	order deadline.Reset
	// device is nil unless it was opened, and so armed, for working.
	device io.WriteCloser
	// working is the last order that could be carried out. While it stands in for order, refusal says why.
	working deadline.Reset
	refusal string
	// starving is true while a copy outlives its kill.
	starving bool
}

// step is called at each heartbeat.
func (r *reset) step(order deadline.Reset, outlived bool) deadline.ResetState {
	r.starving = outlived
	// A new order must not call off a reset that is counting down.
	countingDown := r.device != nil && outlived
	if order != r.order && !countingDown {
		r.close()
		r.order = order
	}
	if r.order.Device == "" {
		r.working = r.order
		return deadline.ResetState{}
	}
	if r.device == nil {
		if err := r.arm(); err != nil {
			return deadline.ResetState{Why: err.Error()}
		}
	}
	if !outlived {
		if _, err := r.device.Write([]byte{0}); err != nil {
			return deadline.ResetState{Why: err.Error()}
		}
	}
	return deadline.ResetState{Armed: true, Why: r.refusal}
}

// arm goes back to the order that worked if the new one does not, so that a mistake in a config takes no fence away.
func (r *reset) arm() error {
	device, err := r.open(r.order)
	if err == nil {
		r.device, r.working, r.refusal = device, r.order, ""
		return nil
	}
	if r.working.Device == "" || r.working == r.order {
		return err
	}
	device, again := r.open(r.working)
	if again != nil {
		return err
	}
	r.device, r.refusal = device, fmt.Sprintf("%v; %s stays armed as it was", err, r.working.Device)
	return nil
}

// close disarms the device, unless it is counting down for a cause.
func (r *reset) close() {
	if r.device == nil {
		return
	}
	if !r.starving {
		_ = disarm(r.device) // The next watchdog takes over a device that runs on.
	}
	_ = r.device.Close()
	r.device = nil
}

// disarm sends the kernel's "magic close" character.
func disarm(device io.Writer) error {
	_, err := device.Write([]byte{'V'})
	return err
}

// openResetDevice arms a device. It writes to none that is not a watchdog.
func openResetDevice(order deadline.Reset) (io.WriteCloser, error) {
	f, err := os.OpenFile(order.Device, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	if _, err := unix.IoctlGetWatchdogInfo(int(f.Fd())); err != nil {
		return nil, errors.Join(fmt.Errorf("%s is not a watchdog: %w", order.Device, err), f.Close())
	}
	if err := unix.IoctlSetPointerInt(int(f.Fd()), unix.WDIOC_SETTIMEOUT, order.Seconds); err != nil {
		return nil, errors.Join(fmt.Errorf("%s refuses a timeout of %d s: %w", order.Device, order.Seconds, err), disarm(f), f.Close())
	}
	return f, nil
}

// feedReset keeps to the last order that it could read.
func (w *watchdog) feedReset(now lease.Time) deadline.ResetState {
	order, err := deadline.ReadReset(w.Paths)
	if err != nil {
		order = w.reset.order
	}
	outlived := false
	for _, p := range w.placements {
		outlived = outlived || (p.killedAt != 0 && now.Sub(p.killedAt) > dyingTime)
	}
	state := w.reset.step(order, outlived)
	if err != nil {
		state.Why = fmt.Sprintf("cannot read the daemon's order: %v", err)
	}
	return state
}
