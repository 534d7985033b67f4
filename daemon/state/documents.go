// Package state owns what a node keeps in its state folder: the roster, manifests
// and secrets, its grants, its history and its certificate. It verifies what
// arrives and saves it before anyone sees it. It acts on none of it, and has no
// network of its own.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/lease"
)

// DocumentsFile is the store's file in the state directory. One file holds it all,
// so a crash never parts a manifest from its secrets or its signing key.
const DocumentsFile = "documents.json"

// Documents is safe for concurrent use. Reading it never waits for the disk.
type Documents struct {
	path    string
	current atomic.Pointer[Snapshot]
	saving  sync.Mutex
}

// CreateDocuments starts a store from a node's first bundle, in place of any in dir.
func CreateDocuments(dir string, id *cluster.Identity, first cluster.Bundle) (*Documents, error) {
	s := &Documents{path: filepath.Join(dir, DocumentsFile)}
	snap, err := load(id, first)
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
	s := &Documents{path: filepath.Join(dir, DocumentsFile)}
	snap, err := read(s.path, id)
	if err != nil {
		return nil, err
	}
	s.current.Store(snap)
	return s, nil
}

func read(path string, id *cluster.Identity) (*Snapshot, error) {
	data, err := durable.ReadFile(path)
	if err != nil {
		return nil, lost(err)
	}
	var saved cluster.Bundle
	if err := cluster.Decode("document store", data, cluster.WireVersion, &saved); err != nil {
		return nil, lost(fmt.Errorf("%s: %w", path, err))
	}
	snap, err := load(id, saved)
	if err != nil {
		return nil, lost(fmt.Errorf("%s: %w", path, err))
	}
	return snap, nil
}

func load(id *cluster.Identity, b cluster.Bundle) (*Snapshot, error) {
	if err := b.Chain.Verify(id.Cluster); err != nil {
		return nil, err
	}
	if b.Roster == nil {
		return nil, errors.New("the roster is missing")
	}
	snap := &Snapshot{
		Chain:     b.Chain,
		Roster:    &cluster.Roster{},
		Manifests: map[string]*cluster.Manifest{},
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

// Digest returns the current snapshot's digest.
func (s *Documents) Digest() uint64 { return s.Snapshot().Digest }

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

// merge takes in the newer documents of an epoch or later, and then keeps just
// the secrets that the node is entitled to.
func (s *Snapshot) merge(b cluster.Bundle, epoch uint64) error {
	var refused []error
	if doc := b.Roster; doc != nil && doc.Epoch >= epoch {
		roster, err := s.Chain.OpenRoster(*doc)
		refused = append(refused, err)
		if err == nil && (cluster.Stamp{Revision: roster.Revision, Epoch: doc.Epoch}).After(s.rosterStamp()) {
			s.Roster, s.roster = roster, *doc
		}
	}
	for _, doc := range b.Manifests {
		if doc.Epoch < epoch {
			continue
		}
		m, err := s.Chain.OpenManifest(doc)
		refused = append(refused, err)
		if err == nil && (cluster.Stamp{Revision: m.Revision, Epoch: doc.Epoch}).After(s.stamp(m.Policy.Name)) {
			// Without its settings it still counts for votes, and nothing can be prepared from it.
			_ = s.identity.Decrypt(m)
			s.Manifests[m.Policy.Name], s.manifests[m.Policy.Name] = m, doc
		}
	}
	for _, secret := range b.Secrets {
		if _, have := s.secrets[secret.SecretRef]; !have {
			s.secrets[secret.SecretRef] = secret.Value
		}
	}
	entitled := s.entitled(s.self)
	maps.DeleteFunc(s.secrets, func(ref cluster.SecretRef, _ cluster.SecretValue) bool { return !entitled[ref] })
	s.Digest = s.digest()
	return errors.Join(refused...)
}

func (s *Documents) save(snap *Snapshot) error {
	saved := snap.Export()
	saved.Secrets = snap.secretsFor(snap.self, nil)
	data, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	if err := durable.WriteFile(s.path, data, 0o600); err != nil {
		return fmt.Errorf("save the cluster's documents: %w", err)
	}
	s.writeSpare(snap)
	return nil
}

// secretsFor returns the secrets that this node has and another may have: those
// wanted, or all of them if wanted is nil.
func (s *Snapshot) secretsFor(node lease.NodeID, wanted map[cluster.SecretRef]bool) []cluster.Secret {
	var secrets []cluster.Secret
	for ref := range s.entitled(node) {
		if value, ok := s.secrets[ref]; ok && (wanted == nil || wanted[ref]) {
			secrets = append(secrets, cluster.Secret{SecretRef: ref, Value: value})
		}
	}
	return secrets
}
