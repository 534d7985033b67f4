package deadline

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"

	"github.com/incumbent-ha/incumbent/bpf"
	"github.com/incumbent-ha/incumbent/lease"
)

// leasePin carries the version of stored's layout.
const leasePin = "lease_v1"

// LeaseFile is the pin of one placement's lease.
func (p Paths) LeaseFile(policy string) string { return filepath.Join(p.PinDir(policy), leasePin) }

// stored is struct lease of bpf/lease.h.
type stored struct {
	Lock     uint32
	Slot     uint32
	Deadline uint64
	Token    uint64
	Began    int64
}

// Map is one placement's pinned lease: the one source of deadlines for the
// gate, the kernel kill and the watchdog. Reads and writes are atomic, and each
// is one system call.
type Map struct {
	pinned *ebpf.Map
	clock  Clock
}

// CreateMap pins a closed lease for a placement that has none.
func CreateMap(paths Paths, clock Clock, policy string) (*Map, error) {
	spec, err := bpf.LoadGate()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(paths.PinDir(policy), 0o700); err != nil {
		return nil, err
	}
	m, err := ebpf.NewMap(spec.Maps["lease"])
	if err != nil {
		return nil, fmt.Errorf("create the lease map: %w", err)
	}
	if err := m.Pin(paths.LeaseFile(policy)); err != nil {
		m.Close()
		return nil, fmt.Errorf("pin the lease map: %w", err)
	}
	return &Map{m, clock}, nil
}

// OpenMap opens a placement's lease. The error is fs.ErrNotExist if it has none.
func OpenMap(paths Paths, clock Clock, policy string) (*Map, error) {
	path := paths.LeaseFile(policy)
	m, err := ebpf.LoadPinnedMap(path, nil)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return &Map{m, clock}, nil
}

// Read returns the lease.
func (m *Map) Read() (lease.Lease, error) {
	var s stored
	if err := m.pinned.LookupWithFlags(uint32(0), &s, ebpf.LookupLock); err != nil {
		return lease.Lease{}, fmt.Errorf("read the lease map: %w", err)
	}
	return lease.Lease{Slot: int(s.Slot), Token: lease.Ballot(s.Token), Began: lease.Time(s.Began), Deadline: m.clock.FromKernel(s.Deadline)}, nil
}

// Write replaces the lease.
func (m *Map) Write(l lease.Lease) error {
	s := stored{Slot: uint32(l.Slot), Deadline: m.clock.ToKernel(l.Deadline), Token: uint64(l.Token), Began: int64(l.Began)}
	if err := m.pinned.Update(uint32(0), &s, ebpf.UpdateLock); err != nil {
		return fmt.Errorf("write the lease map: %w", err)
	}
	return nil
}

// Shared makes a program that is loaded with these replacements read this lease.
func (m *Map) Shared() map[string]*ebpf.Map { return map[string]*ebpf.Map{"lease": m.pinned} }

// Close leaves the lease pinned and in force.
func (m *Map) Close() error { return m.pinned.Close() }
