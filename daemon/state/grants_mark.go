package state

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file tells whether the store's file is the one that was last written. No
// file can show that of itself, so a mark in memory names the write. The mark
// outlives the daemon, and neither a boot nor a backup has it.

// markFile is the mark's file in the run directory, which is on tmpfs.
const markFile = "grants-mark.json"

// stamp names one write of the store's file. Releases that write none skip it.
type stamp struct {
	Boot   lease.BootID `json:"boot,string,omitempty"`
	Serial uint64       `json:"serial,omitempty"`
}

type mark struct {
	Version int `json:"version"`
	stamp
	Quarantine lease.Quarantine `json:"doubt"`
}

// markKeeper keeps the mark. With no path it keeps none.
type markKeeper struct {
	mu   sync.Mutex
	path string
	mark mark
}

// change rewrites the mark. One that cannot be is removed, so that the next start is in quarantine.
func (m *markKeeper) change(edit func(*mark)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if edit(&m.mark); m.path == "" {
		return nil
	}
	data, err := json.Marshal(m.mark)
	if err == nil {
		err = durable.Swap(m.path, data, 0o600)
	}
	if err != nil {
		_ = os.Remove(m.path) // It may never have been made.
	}
	return err
}

// judge returns the quarantine with which a voter starts, and whether its file is current.
func judge(file stamp, last mark, boot lease.BootID, now lease.Time) (quarantine lease.Quarantine, current bool) {
	marked := last.Boot == boot
	if marked {
		quarantine = last.Quarantine
	}
	current = marked && // With no mark of this boot, nothing says which write was the last.
		file.Boot == boot && // A file of another boot is from a backup, whatever its serial.
		file.Serial >= last.Serial // It is one ahead after a crash between the write and the mark.
	switch {
	case current:
	case file.Boot == 0:
		// An earlier release wrote it, most likely a moment ago. An upgrade
		// restarts one voter after another, and they must go on renewing.
		quarantine.Hinted = now
	case marked || file.Boot == boot:
		// The file has gone back, or the mark is lost, within this boot.
		quarantine.Proven = now
	default:
		quarantine.Booted = now
	}
	return quarantine, current
}

// Begin makes the store this boot's, and returns the voter's quarantine. It comes
// before Run, and waits for no disk. now is on the Raw clock. The quarantine holds
// even with an error, which only means that the next start is in quarantine too.
func (s *Grants) Begin(runDir string, boot lease.BootID, now lease.Time) (lease.Quarantine, error) {
	s.markKeeper.path = filepath.Join(runDir, markFile)
	var last mark
	if data, err := os.ReadFile(s.markKeeper.path); err != nil || cluster.Decode("mark", data, grantsVersion, &last) != nil {
		last = mark{}
	}
	quarantine, current := judge(s.stamp, last, boot, now)
	s.stamp = stamp{Boot: boot, Serial: max(s.stamp.Serial, last.Serial)}
	if !current {
		// No file that exists yet is current, and the one that Run writes will be.
		s.stamp.Serial++
		s.unstamped = true
		loops.Poke(s.kick)
	}
	return quarantine, s.markKeeper.change(func(m *mark) { *m = mark{Version: grantsVersion, stamp: s.stamp, Quarantine: quarantine} })
}

// KeepQuarantine leaves a new quarantine for the next daemon. It waits for no disk.
func (s *Grants) KeepQuarantine(quarantine lease.Quarantine) error {
	return s.markKeeper.change(func(m *mark) { m.Quarantine = quarantine })
}

// MarkNew says that the store has just been created, with a key that has never voted.
func MarkNew(dir, runDir string, boot lease.BootID) error {
	s, _, err := OpenGrants(dir)
	if err != nil {
		return err
	}
	if len(s.all) > 0 {
		return errors.New("the store has grants")
	}
	s.stamp.Boot = boot
	s.markKeeper.path, s.markKeeper.mark.Version = filepath.Join(runDir, markFile), grantsVersion
	return s.write()
}
