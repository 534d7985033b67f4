package state

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// GrantsFile is the store's file in the state directory.
	GrantsFile    = "grants.json"
	grantsVersion = 1
	// grantsRoom is for the first grants of about a hundred more slots.
	grantsRoom = 32 << 10
)

type savedGrants struct {
	Version int `json:"version"`
	stamp
	Grants []lease.Grant `json:"grants"`
}

// Grants is the grants of one node. The file is rewritten whole, with every
// grant that has queued up meanwhile. It is not mapped into memory, because a
// page fault on a stalled disk would stop the whole process.
type Grants struct {
	file   *durable.Reserved
	all    map[lease.Slot]lease.Grant
	kick   chan struct{}
	checks chan check
	// stamp is that of the last write.
	stamp      stamp
	markKeeper markKeeper
	// unstamped is true while the file needs a write only to be current.
	unstamped bool
	// failure is that of the last write.
	failure error

	mu     sync.Mutex
	queued []lease.Grant
}

// check is a call of [Grants.Check].
type check struct {
	write  bool
	answer chan<- error
}

func grantsFile(dir string) *durable.Reserved {
	return &durable.Reserved{Path: filepath.Join(dir, GrantsFile), Room: grantsRoom}
}

// CreateGrants starts an empty store. It goes with a new key, and comes before it.
func CreateGrants(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return writeJSON(grantsFile(dir), savedGrants{Version: grantsVersion})
}

// OpenGrants reads the store. A node that has lost it has forgotten its promises, and
// must not vote under the same key.
func OpenGrants(dir string) (*Grants, []lease.Grant, error) {
	path := filepath.Join(dir, GrantsFile)
	var f savedGrants
	data, err := durable.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	if err == nil {
		err = cluster.Decode("file "+path, data, grantsVersion, &f)
	}
	if api.CodeOf(err) == api.CodeNewerVersion {
		return nil, nil, err
	}
	if err == nil && slices.ContainsFunc(f.Grants, func(g lease.Grant) bool { return g.Slot.Index < 0 || g.Slot.Index >= lease.MaxSlots }) {
		err = errors.New("a slot is out of range")
	}
	if err != nil {
		return nil, nil, api.Errorf(api.CodeStateDamaged, "this node's votes are lost (%v)", err).
			WithRemedy("run `incumbent reset`, which deletes no data, and join again")
	}
	s := &Grants{file: grantsFile(dir), stamp: f.stamp, all: map[lease.Slot]lease.Grant{}, kick: make(chan struct{}, 1), checks: make(chan check)}
	for _, g := range f.Grants {
		s.all[g.Slot] = g
	}
	return s, f.Grants, nil
}

// Save queues grants, and never blocks.
func (s *Grants) Save(grants []lease.Grant) {
	if len(grants) == 0 {
		return
	}
	s.mu.Lock()
	s.queued = append(s.queued, grants...)
	s.mu.Unlock()
	loops.Poke(s.kick)
}

// Check waits for any write that is under way, and returns the error of the last one.
// With write it first saves the grants again, as it would for a vote.
func (s *Grants) Check(ctx context.Context, write bool) error {
	answer := make(chan error, 1)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case s.checks <- check{write, answer}:
		return <-answer
	}
}

// Run writes what is queued until ctx ends, and tells done of each batch.
func (s *Grants) Run(ctx context.Context, done func([]lease.Grant, error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.kick:
			s.flush(false, done)
		case c := <-s.checks:
			s.flush(c.write, done)
			c.answer <- s.failure
		}
	}
}

// flush writes what is queued or, as a trial, the same grants again.
func (s *Grants) flush(trial bool, done func([]lease.Grant, error)) {
	s.mu.Lock()
	batch := s.queued
	s.queued = nil
	s.mu.Unlock()
	for _, g := range batch {
		s.all[g.Slot] = g
	}
	switch {
	case len(batch) > 0, s.unstamped, trial && s.failure != nil:
		s.unstamped = false
		s.failure = s.write()
		done(batch, s.failure)
	case trial:
		// The file says what it said before, so it keeps its stamp and the mark stands.
		s.failure = s.writeFile()
	}
}

func (s *Grants) writeFile() error {
	return writeJSON(s.file, savedGrants{Version: grantsVersion, stamp: s.stamp, Grants: slices.Collect(maps.Values(s.all))})
}

// write returns only once the mark names the new file. So no grant is answered
// that an older file could lack unnoticed.
func (s *Grants) write() error {
	s.stamp.Serial++
	if err := s.writeFile(); err != nil {
		return err
	}
	_ = s.markKeeper.change(func(m *mark) { m.stamp = s.stamp }) // With no mark, no file is current.
	return nil
}
