package address

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"

	"github.com/incumbent-ha/incumbent/gate/deadline"
)

// readinessPin names the layout of the map, which a later daemon takes over.
const readinessPin = "readiness_v1"

// The keys of that map, as bpf/address.c has them.
const (
	keyShutUntil uint32 = iota
	keySpoke
)

// shutFor is how long a block on new clients lasts unless it is refreshed. It
// outlasts a restart of the daemon. It must end, or a copy that became ready with
// no daemon would hold the slot and never get a client.
const shutFor = 3 * refresh

func (f *Floating) readinessPath() string {
	return filepath.Join(pinDir(f.paths, f.policy), readinessPin)
}

func (f *Floating) hasReadiness() bool {
	_, err := os.Stat(f.readinessPath())
	return err == nil
}

// openReadiness makes and pins the map if there is none.
func (f *Floating) openReadiness(spec *ebpf.MapSpec) (*ebpf.Map, error) {
	if f.hasReadiness() {
		return ebpf.LoadPinnedMap(f.readinessPath(), nil)
	}
	m, err := ebpf.NewMap(spec)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(writeReadiness(m, f.ready), m.Pin(f.readinessPath())); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func writeReadiness(m *ebpf.Map, ready bool) error {
	if ready {
		return m.Put(keyShutUntil, uint64(0))
	}
	clock, err := deadline.NewClock()
	if err != nil {
		return err
	}
	return m.Put(keyShutUntil, clock.ToKernel(deadline.Now().Add(shutFor)))
}

// tellFilter says whether the copy is ready, and learns whether the host has sent from the address.
func (f *Floating) tellFilter() (spoke bool, err error) {
	m, err := ebpf.LoadPinnedMap(f.readinessPath(), nil)
	if err != nil {
		return false, err
	}
	defer m.Close()
	var sent uint64
	err = errors.Join(writeReadiness(m, f.ready), m.Lookup(keySpoke, &sent))
	return sent != 0, err
}
