package state

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// Snapshot is what the store held at one moment, all of it already on disk.
// Nothing in it may be changed. A document that stays the same keeps its pointer.
type Snapshot struct {
	// The manifests have the settings that this node can read.
	cluster.Documents
	// Digest is equal on two nodes that have the same documents. It is never 0.
	Digest uint64

	self      lease.NodeID
	identity  *cluster.Identity
	roster    cluster.Signed
	manifests map[string]cluster.Signed
	secrets   map[cluster.SecretRef]cluster.SecretValue
	replaced  chan struct{}
}

// Replaced is closed once the store has a newer snapshot.
func (s *Snapshot) Replaced() <-chan struct{} { return s.replaced }

// Change is the difference between two snapshots.
type Change struct {
	Roster bool
	// Policies have a new manifest, or now have all of their secrets. They are sorted.
	Policies []string
}

// Since says what differs from an older snapshot. Everything differs from nil.
func (s *Snapshot) Since(old *Snapshot) Change {
	if old == nil {
		old = &Snapshot{}
	}
	change := Change{Roster: s.Roster != old.Roster}
	for name, m := range s.Manifests {
		if m != old.Manifests[name] || (s.complete(m) && !old.complete(m)) {
			change.Policies = append(change.Policies, name)
		}
	}
	slices.Sort(change.Policies)
	return change
}

// Secrets returns the values, by secret name, of the versions that a manifest names.
func (s *Snapshot) Secrets(m *cluster.Manifest) (map[string]string, error) {
	values := make(map[string]string, len(m.SecretVersions))
	for _, name := range slices.Sorted(maps.Keys(m.SecretVersions)) {
		value, ok := s.secrets[cluster.SecretRef{Name: name, Version: m.SecretVersions[name]}]
		if !ok {
			return nil, fmt.Errorf("secret %q has not reached this node yet", name)
		}
		values[name] = string(value)
	}
	return values, nil
}

// Held returns those of the named secrets that this node has.
func (s *Snapshot) Held(refs []cluster.SecretRef) []cluster.Secret {
	var held []cluster.Secret
	for _, ref := range refs {
		if value, ok := s.secrets[ref]; ok {
			held = append(held, cluster.Secret{SecretRef: ref, Value: value})
		}
	}
	return held
}

func (s *Snapshot) complete(m *cluster.Manifest) bool {
	for _, ref := range m.SecretsFor(s.self) {
		if _, ok := s.secrets[ref]; !ok {
			return false
		}
	}
	return true
}

// Sources lists the other candidates of the policies whose secrets this node
// lacks. The digest does not cover secrets, so these are worth a Pull even
// when it is equal.
func (s *Snapshot) Sources() []lease.NodeID {
	var nodes []lease.NodeID
	for _, m := range s.Manifests {
		if !s.complete(m) {
			nodes = append(nodes, m.Lease.Candidates...)
		}
	}
	slices.Sort(nodes)
	return slices.DeleteFunc(slices.Compact(nodes), func(n lease.NodeID) bool { return n == s.self })
}

// entitled is the set of secrets that this node may have. One that was removed may have none.
func (s *Snapshot) entitled() map[cluster.SecretRef]bool {
	refs := map[cluster.SecretRef]bool{}
	if _, member := s.Roster.ByID(s.self); !member {
		return refs
	}
	for _, m := range s.Manifests {
		for _, ref := range m.SecretsFor(s.self) {
			refs[ref] = true
		}
	}
	return refs
}

// Index lists the snapshot's documents and the secrets that it lacks.
func (s *Snapshot) Index() cluster.Index {
	index := cluster.Index{
		Version:   cluster.WireVersion,
		Epoch:     s.Chain.Epoch(),
		Roster:    s.rosterStamp(),
		Manifests: make(map[string]cluster.Stamp, len(s.Manifests)),
	}
	for name := range s.Manifests {
		index.Manifests[name] = s.stamp(name)
	}
	for ref := range s.entitled() {
		if _, ok := s.secrets[ref]; !ok {
			index.Lacks = append(index.Lacks, ref)
		}
	}
	return index
}

// Export returns every document and no secret.
func (s *Snapshot) Export() cluster.Bundle {
	roster := s.roster
	bundle := cluster.Bundle{Version: cluster.WireVersion, Chain: s.Chain, Roster: &roster}
	for _, name := range slices.Sorted(maps.Keys(s.manifests)) {
		bundle.Manifests = append(bundle.Manifests, s.manifests[name])
	}
	return bundle
}

func (s *Snapshot) rosterStamp() cluster.Stamp {
	return cluster.Stamp{Revision: s.Roster.Revision, Epoch: s.roster.Epoch}
}

func (s *Snapshot) stamp(policy string) cluster.Stamp {
	m, ok := s.Manifests[policy]
	if !ok {
		return cluster.Stamp{}
	}
	return cluster.Stamp{Revision: m.Revision, Epoch: s.manifests[policy].Epoch}
}

func (s *Snapshot) digest() uint64 {
	text := fmt.Appendf(nil, "%d %d %d\n", s.Chain.Epoch(), s.Roster.Revision, s.roster.Epoch)
	for _, name := range slices.Sorted(maps.Keys(s.Manifests)) {
		text = fmt.Appendf(text, "%q %d %d\n", name, s.Manifests[name].Revision, s.manifests[name].Epoch)
	}
	sum := sha256.Sum256(text)
	return max(1, binary.BigEndian.Uint64(sum[:]))
}

// clone returns a copy that may be changed until it is published.
func (s *Snapshot) clone() *Snapshot {
	next := *s
	next.Manifests, next.manifests, next.secrets = maps.Clone(s.Manifests), maps.Clone(s.manifests), maps.Clone(s.secrets)
	next.replaced = make(chan struct{})
	return &next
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
	entitled := s.entitled()
	maps.DeleteFunc(s.secrets, func(ref cluster.SecretRef, _ cluster.SecretValue) bool { return !entitled[ref] })
	s.Digest = s.digest()
	return errors.Join(refused...)
}
