package watchdog

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/gate/deadline"
)

// tape stands for a device, and records what is done to it.
type tape struct {
	strings.Builder
	busy bool
}

func (d *tape) open(deadline.Reset) (io.WriteCloser, error) {
	if d.busy {
		return nil, errors.New("busy")
	}
	d.WriteString("(")
	return d, nil
}

func (d *tape) Close() error { return d.WriteByte(')') }

func TestResetIsFedOnlyWhileKilledCopiesAreGone(t *testing.T) {
	var d tape
	r, on, off := reset{open: d.open}, deadline.Reset{Device: "device", Seconds: 20}, deadline.Reset{}
	for i, step := range []struct {
		order          deadline.Reset
		busy, outlived bool
		want           string
		armed          bool
	}{
		{order: off, outlived: true},
		{order: on, busy: true},
		{order: on, want: "(\x00", armed: true},
		{order: on, outlived: true, armed: true},
		{order: off, outlived: true, armed: true},
		{order: on, want: "\x00", armed: true},
		{order: off, want: "V)"},
		{order: on, outlived: true, want: "(", armed: true},
	} {
		d.Reset()
		d.busy = step.busy
		state := r.step(step.order, step.outlived)
		if d.String() != step.want || state.Armed != step.armed || (state.Why != "") != step.busy {
			t.Errorf("step %d did %q and says %+v", i, d.String(), state)
		}
	}
	if r.close(); d.String() != "()" {
		t.Errorf("an exit while a copy outlives its kill did %q", d.String())
	}
}

func TestResetWritesToNothingButAWatchdog(t *testing.T) {
	path := filepath.Join(t.TempDir(), "disk")
	must(t, os.WriteFile(path, []byte("data"), 0o600))
	_, err := openResetDevice(deadline.Reset{Device: path, Seconds: 20})
	if text, _ := os.ReadFile(path); err == nil || string(text) != "data" {
		t.Errorf("got %v, and the file has %q", err, text)
	}
}

func TestAnOrderThatFailsLeavesTheResetArmed(t *testing.T) {
	var d tape
	works, fails := deadline.Reset{Device: "device", Seconds: 20}, deadline.Reset{Device: "device", Seconds: 600}
	r := reset{open: func(order deadline.Reset) (io.WriteCloser, error) {
		d.busy = order == fails
		return d.open(order)
	}}
	r.step(works, false)
	for range 2 {
		if state := r.step(fails, false); !state.Armed || state.Why == "" {
			t.Errorf("it says %+v", state)
		}
	}
	if want := "(\x00V)(\x00\x00"; d.String() != want {
		t.Errorf("it did %q, want %q", d.String(), want)
	}
	if state := r.step(works, false); !state.Armed || state.Why != "" {
		t.Errorf("with the old order back, it says %+v", state)
	}
	if state := r.step(deadline.Reset{}, false); state.Armed || !strings.HasSuffix(d.String(), "V)") {
		t.Errorf("with no order, it did %q and says %+v", d.String(), state)
	}
}
