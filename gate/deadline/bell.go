package deadline

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/incumbent-ha/incumbent/bpf"
)

// Bell wakes the watchdog when a record changes or a deadline comes sooner
// than it expects. It only saves time: the watchdog also looks at every Beat.
type Bell struct{ objects bpf.BellObjects }

// OpenBell opens the host's bell, which the first caller makes.
func OpenBell(paths Paths) (*Bell, error) {
	spec, err := bpf.LoadBell()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(paths.Pins, 0o700); err != nil {
		return nil, err
	}
	spec.Maps["bell"].Name, spec.Maps["bell"].Pinning = "bell_v1", ebpf.PinByName
	options := &ebpf.CollectionOptions{Maps: ebpf.MapOptions{PinPath: paths.Pins}}
	var b Bell
	err = spec.LoadAndAssign(&b.objects, options)
	if errors.Is(err, fs.ErrExist) {
		// Daemon and watchdog start together, and the other pinned it first.
		err = spec.LoadAndAssign(&b.objects, options)
	}
	if err != nil {
		return nil, fmt.Errorf("load the watchdog's bell: %w", err)
	}
	return &b, nil
}

// Ring is one system call and never blocks.
func (b *Bell) Ring() error {
	_, err := Run(b.objects.Ring)
	return err
}

// Listen returns a reader that has one record for each ring.
func (b *Bell) Listen() (*ringbuf.Reader, error) { return ringbuf.NewReader(b.objects.Bell) }

// Close leaves the bell pinned.
func (b *Bell) Close() error { return b.objects.Close() }

// Run runs a packet program once for its effects, and returns its verdict.
func Run(program *ebpf.Program) (uint32, error) {
	// The kernel runs none without a frame to give it.
	return program.Run(&ebpf.RunOptions{Data: make([]byte, 64)})
}
