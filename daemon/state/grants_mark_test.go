package state

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/incumbent-ha/incumbent/lease"
)

// machine has a disk and a tmpfs.
type machine struct {
	t         *testing.T
	disk, run string
	boot      lease.BootID
	store     *Grants
}

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) reboot() { m.boot, m.run = m.boot+1, m.t.TempDir() }

func (m *machine) read() []byte {
	data, err := os.ReadFile(filepath.Join(m.disk, GrantsFile))
	m.must(err)
	return data
}

func (m *machine) putBack(data []byte) {
	m.must(os.WriteFile(filepath.Join(m.disk, GrantsFile), data, 0o600))
}

// start starts a daemon, which has yet to write anything to the disk.
func (m *machine) start(now lease.Time, want lease.Quarantine) {
	m.t.Helper()
	var err error
	m.store, _, err = OpenGrants(m.disk)
	m.must(err)
	got, err := m.store.Begin(m.run, m.boot, now)
	if m.must(err); got != want {
		m.t.Fatalf("at %d the quarantine is %+v, want %+v", now, got, want)
	}
}

// work lets the daemon write what it has to.
func (m *machine) work(grants ...lease.Grant) {
	ctx, stop := context.WithCancel(m.t.Context())
	m.store.Save(grants)
	m.store.Run(ctx, func(_ []lease.Grant, err error) {
		m.must(err)
		stop()
	})
}

func newMachine(t *testing.T) *machine {
	m := &machine{t: t, disk: t.TempDir()}
	m.reboot()
	m.must(CreateGrants(m.disk))
	m.must(MarkNew(m.disk, m.run, m.boot))
	return m
}

func TestOnlyTheLastWriteOfThisBootIsCurrent(t *testing.T) {
	m := newMachine(t)
	m.start(1, lease.Quarantine{})
	old := m.read()
	m.work(sample)
	m.start(2, lease.Quarantine{})

	m.putBack(old)
	m.start(3, lease.Quarantine{Proven: 3})
	m.start(4, lease.Quarantine{Proven: 4})
	m.work()
	m.start(5, lease.Quarantine{Proven: 4})
	m.must(m.store.KeepQuarantine(lease.Quarantine{Proven: 6}))
	m.start(7, lease.Quarantine{Proven: 6})

	m.reboot()
	m.start(8, lease.Quarantine{Booted: 8})
	m.work()
	m.start(9, lease.Quarantine{Booted: 8})

	m.must(os.WriteFile(filepath.Join(m.run, markFile), []byte("{"), 0o600))
	m.start(10, lease.Quarantine{Proven: 10})
}

func TestAFileWithNoStampHoldsUpOnlyClaims(t *testing.T) {
	m := newMachine(t)
	data, err := os.ReadFile(filepath.Join("testdata", "v1", GrantsFile))
	m.must(err)
	m.reboot()
	m.putBack(data)
	m.start(1, lease.Quarantine{Hinted: 1})
	m.work()
	m.start(2, lease.Quarantine{Hinted: 1})
}

func TestVersion1OfTheMarkOpens(t *testing.T) {
	m := newMachine(t)
	m.putBack([]byte(`{"version":1,"boot":"1","serial":7,"grants":[]}`))
	const marked = `{"version":1,"boot":"1","serial":7,"doubt":{"booted":"1","proven":"2","hinted":"3"}}`
	m.must(os.WriteFile(filepath.Join(m.run, markFile), []byte(marked), 0o600))
	m.start(4, lease.Quarantine{Booted: 1, Proven: 2, Hinted: 3})
}
