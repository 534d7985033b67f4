package vm

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// Machine is a host whose power can be cut and restored in a second or two. Each
// life is a new guest from the same snapshot, with a new boot id. So it keeps only its
// name, its machine id and its Disks: its memory, and all changes to its root, are lost.
type Machine struct {
	// Guest is the present life, or the last.
	*Guest
	Disks []*Disk

	t     testing.TB
	lab   *lab.Lab
	host  *lab.Host
	from  saved
	id    string
	log   string
	onCut []func()
}

// NewMachine takes the place of a lab's host, and is off.
func NewMachine(t testing.TB, l *lab.Lab, name string, setup Setup, disks ...*Disk) *Machine {
	t.Helper()
	host, err := l.Host(name)
	labtest.Must(t, err)
	dir := keptLogs(t)
	if dir == "" {
		dir = t.TempDir()
	}
	m := &Machine{Disks: disks, t: t, lab: l, host: host, from: setup.snapshot(t), id: newMachineID(), log: filepath.Join(dir, name+".lives.log")}
	labtest.Must(t, os.WriteFile(m.log, nil, 0o644))
	t.Cleanup(func() {
		if m.Cut(); t.Failed() && keptLogs(t) == "" {
			t.Logf("the journal of %s:\n%s", name, tail(string(read(t, m.log))))
		}
	})
	return m
}

func newMachineID() string { return fmt.Sprintf("%x", rand.Text()[:16]) }

// On starts a life. The disks are plugged in, and not mounted.
func (m *Machine) On() {
	m.t.Helper()
	tap, err := m.host.Tap()
	labtest.Must(m.t, err)
	defer tap.Close()
	dir := m.t.TempDir()
	m.Guest = power(m.t, m.host.Name, launch{dir: dir, from: m.from, tap: tap, streamsJournal: true}, m.lab.Dir())
	m.onCut = append(m.onCut, m.process.kill)
	for _, d := range m.Disks {
		socket := filepath.Join(dir, d.Name)
		m.onCut = append(m.onCut, d.connect(socket))
		m.QMP("blockdev-add", map[string]any{"driver": "nbd", "node-name": d.Name, "server": map[string]any{"type": "unix", "path": socket}})
		m.QMP("device_add", map[string]any{"driver": "virtio-blk-pci", "drive": d.Name, "serial": d.Name})
	}
	m.QMP("chardev-add", map[string]any{"id": "journal", "backend": map[string]any{"type": "file", "data": map[string]any{"out": m.log, "append": true}}})
	m.QMP("device_add", map[string]any{"driver": "virtserialport", "chardev": "journal", "nr": 2})
	m.become(m.lab, m.host, m.id)
	// The journal leaves the guest as it is written, or a power cut would take it.
	m.Launch("exec journalctl --merge --follow --lines 0 --no-hostname --output short-precise >$(echo /dev/vport*p2)")
}

// IsOn reports whether the machine has power.
func (m *Machine) IsOn() bool { return m.onCut != nil }

// Cut cuts the power.
func (m *Machine) Cut() {
	for _, cut := range m.onCut {
		cut()
	}
	m.onCut = nil
}

// Capture records the frames that the machine sends and gets, until stop returns them.
func (m *Machine) Capture() (stop func() []byte) {
	m.t.Helper()
	path := filepath.Join(m.t.TempDir(), "frames")
	m.QMP("object-add", map[string]any{"qom-type": "filter-dump", "id": "capture", "netdev": "net", "file": path})
	return func() []byte {
		m.QMP("object-del", map[string]any{"id": "capture"})
		return read(m.t, path)
	}
}
