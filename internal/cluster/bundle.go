package cluster

import (
	"log/slog"
	"slices"

	"github.com/incumbent-ha/incumbent/lease"
)

// WireVersion is the version of the messages that carry documents, reports and joins.
const WireVersion = 1

// Stamp orders the signings of one document. A key rotation signs the same
// revision again.
type Stamp struct {
	Revision uint64 `json:"revision"`
	Epoch    uint64 `json:"epoch,omitempty"`
}

// After reports whether a document with this stamp replaces one with the other.
func (s Stamp) After(other Stamp) bool {
	return s.Revision > other.Revision || (s.Revision == other.Revision && s.Epoch > other.Epoch)
}

// Index lists what a node has, and the secrets that it needs and lacks.
type Index struct {
	Version   int              `json:"version"`
	Epoch     uint64           `json:"epoch"`
	Roster    Stamp            `json:"roster"`
	Manifests map[string]Stamp `json:"manifests,omitempty"`
	Lacks     []SecretRef      `json:"lacks,omitempty"`
}

// Bundle is documents on their way to a node, with the secrets that it may have.
type Bundle struct {
	Version   int      `json:"version"`
	Chain     Chain    `json:"chain,omitempty"`
	Roster    *Signed  `json:"roster,omitempty"`
	Manifests []Signed `json:"manifests,omitempty"`
	Secrets   []Secret `json:"secrets,omitempty"`
}

func (b *Bundle) Empty() bool { return b.Roster == nil && len(b.Manifests)+len(b.Secrets) == 0 }

// SecretRef names one version of a secret.
type SecretRef struct {
	Name    string `json:"name"`
	Version uint64 `json:"version"`
}

// Secret is one version of a secret, with its value.
type Secret struct {
	SecretRef
	Value SecretValue `json:"value"`
}

// SecretValue is hidden when it is printed, even with %#v, or logged.
type SecretValue []byte

const hidden = "[secret]"

func (SecretValue) String() string { return hidden }

func (SecretValue) GoString() string { return hidden }

func (SecretValue) LogValue() slog.Value { return slog.StringValue(hidden) }

// SecretsFor lists the secrets that the manifest entitles a node to: all of the
// policy's for a candidate, and none for any other.
func (m *Manifest) SecretsFor(node lease.NodeID) []SecretRef {
	if m.Deleted || !slices.Contains(m.Lease.Candidates, node) {
		return nil
	}
	refs := make([]SecretRef, 0, len(m.SecretVersions))
	for name, version := range m.SecretVersions {
		refs = append(refs, SecretRef{Name: name, Version: version})
	}
	return refs
}

// Documents are what a node holds at one moment, verified. Nothing in them may be changed.
type Documents struct {
	Chain     Chain
	Roster    *Roster
	Manifests map[string]*Manifest
}
