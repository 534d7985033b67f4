package state

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

// DocumentsFile is the store's file in the state directory. One file holds it all,
// so a crash never parts a manifest from its secrets or its signing key.
const DocumentsFile = "documents.json"

// documentsRoom is for a few dozen more manifests, or one secret of the largest size.
const documentsRoom = 128 << 10

// ErrNotSaved is documents that the disk did not take.
var ErrNotSaved = errors.New("cannot save the cluster's documents")

// Documents is safe for concurrent use. Reading it never waits for the disk.
type Documents struct {
	file    *durable.Reserved
	current atomic.Pointer[Snapshot]
	saving  sync.Mutex
	// failed is true if the last save did.
	failed atomic.Bool
}

func documentsFile(dir string) *durable.Reserved {
	return &durable.Reserved{Path: filepath.Join(dir, DocumentsFile), Room: documentsRoom}
}

// CreateDocuments starts a store from a node's first bundle, in place of any in dir.
func CreateDocuments(dir string, id *cluster.Identity, first cluster.Bundle) (*Documents, error) {
	s := &Documents{file: documentsFile(dir)}
	snap, err := Verify(id, first)
	if err != nil {
		return nil, err
	}
	if err := s.save(snap); err != nil {
		return nil, err
	}
	s.current.Store(snap)
	return s, nil
}

// OpenDocuments reads the store in dir and checks every signature again. The error is
// [ErrDocumentsLost] if the file is missing or damaged.
func OpenDocuments(dir string, id *cluster.Identity) (*Documents, error) {
	s := &Documents{file: documentsFile(dir)}
	snap, err := readDocuments(s.file.Path, id)
	if err != nil {
		return nil, err
	}
	s.current.Store(snap)
	return s, nil
}

func readDocuments(path string, id *cluster.Identity) (*Snapshot, error) {
	data, err := durable.ReadFile(path)
	if err != nil {
		return nil, lost(err)
	}
	var saved cluster.Bundle
	if err := cluster.Decode("document store", data, cluster.WireVersion, &saved); err != nil {
		return nil, lost(fmt.Errorf("%s: %w", path, err))
	}
	snap, err := Verify(id, saved)
	if err != nil {
		return nil, lost(fmt.Errorf("%s: %w", path, err))
	}
	return snap, nil
}

// Verify checks documents against the node's cluster, and saves nothing.
func Verify(id *cluster.Identity, b cluster.Bundle) (*Snapshot, error) {
	if err := b.Chain.Verify(id.Cluster); err != nil {
		return nil, err
	}
	if b.Roster == nil {
		return nil, errors.New("the roster is missing")
	}
	snap := &Snapshot{
		Documents: cluster.Documents{Chain: b.Chain, Roster: &cluster.Roster{}, Manifests: map[string]*cluster.Manifest{}},
		self:      id.ID(),
		identity:  id,
		manifests: map[string]cluster.Signed{},
		secrets:   map[cluster.SecretRef]cluster.SecretValue{},
		replaced:  make(chan struct{}),
	}
	return snap, snap.merge(b, 0)
}

// Snapshot returns what the store holds now.
func (s *Documents) Snapshot() *Snapshot { return s.current.Load() }

// Roster returns the current roster, which may not be changed.
func (s *Documents) Roster() *cluster.Roster { return s.Snapshot().Roster }

func (s *Documents) Digest() uint64 { return s.Snapshot().Digest }

// Failed reports whether the last save did, so that the node may be behind.
func (s *Documents) Failed() bool { return s.failed.Load() }

// Import takes in what is new in a bundle, and passes over what is old or was
// signed with a retired key. A document that does not verify is an error, but
// does not keep the others out.
func (s *Documents) Import(b cluster.Bundle) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	old := s.Snapshot()
	chain, err := old.Chain.Follow(b.Chain)
	if err != nil {
		return err
	}
	next := old.clone()
	next.Chain = chain
	refused := next.merge(b, chain.Epoch())
	sameVersion := func(_, _ cluster.SecretValue) bool { return true }
	if next.Digest == old.Digest && maps.EqualFunc(next.secrets, old.secrets, sameVersion) {
		return refused
	}
	if err := s.save(next); err != nil {
		return err
	}
	s.current.Store(next)
	close(old.replaced)
	return refused
}

// save never leaves a spare that is older than the documents. So it wipes the spare,
// then saves, and only then writes the spare again.
func (s *Documents) save(snap *Snapshot) error {
	err := durable.Wipe(s.sparePath())
	if err == nil {
		err = writeJSON(s.file, snap.whole())
	}
	_ = s.file.Forget() // The reserve may have secrets that the node no longer holds. The next start tries again.
	if s.failed.Store(err != nil); err != nil {
		return fmt.Errorf("%w: %w", ErrNotSaved, err)
	}
	s.writeSpare(snap)
	return nil
}

// whole is the documents with their secrets.
func (s *Snapshot) whole() cluster.Bundle {
	b := s.Export()
	b.Secrets = s.Held(slices.Collect(maps.Keys(s.secrets)))
	return b
}
