package cluster

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/incumbent-ha/incumbent/api"
)

const documentVersion = 1

// Kind says what a signed document holds.
type Kind string

// The kinds of document.
const (
	KindRoster   Kind = "roster"
	KindManifest Kind = "manifest"
)

// Signed is a document as it is stored and passed on. Body stays as the bytes
// that were signed, so fields that this release does not know survive.
type Signed struct {
	Version int  `json:"version"`
	Kind    Kind `json:"kind"`
	// Epoch is the place of the signing key in the Chain.
	Epoch     uint64 `json:"epoch"`
	Body      []byte `json:"body"`
	Signature []byte `json:"signature"`
}

// CheckVersion refuses a format that this release cannot read.
func CheckVersion(what string, version, newest int) error {
	switch {
	case version > newest:
		return api.Errorf(api.CodeNewerVersion, "the %s has format version %d, and this release reads up to %d", what, version, newest).
			WithRemedy("run the release that wrote it: upgrade Incumbent on this host")
	case version < 1:
		return fmt.Errorf("the %s is damaged: it has no format version", what)
	}
	return nil
}

// message is what the signature covers. The prefix keeps it apart from all
// else that the key signs.
func (s Signed) message() []byte {
	return append(fmt.Appendf(nil, "incumbent document %d %q %d\n", s.Version, s.Kind, s.Epoch), s.Body...)
}

func (s *Signer) SignRoster(r *Roster) (Signed, error) { return s.sign(KindRoster, r) }

func (s *Signer) SignManifest(m *Manifest) (Signed, error) { return s.sign(KindManifest, m) }

func (s *Signer) sign(kind Kind, v any) (Signed, error) {
	body, err := json.Marshal(v)
	if err != nil {
		return Signed{}, fmt.Errorf("encode the %s: %w", kind, err)
	}
	doc := Signed{Version: documentVersion, Kind: kind, Epoch: s.Chain.Epoch(), Body: body}
	doc.Signature = ed25519.Sign(s.Key, doc.message())
	return doc, nil
}

// OpenRoster checks a roster's signature and decodes it.
func (c Chain) OpenRoster(doc Signed) (*Roster, error) { return open[Roster](c, doc, KindRoster) }

// OpenManifest checks a manifest's signature and decodes it.
func (c Chain) OpenManifest(doc Signed) (*Manifest, error) {
	return open[Manifest](c, doc, KindManifest)
}

// open accepts any key of the chain, since a stored document stays in force
// until its successor arrives. Whoever takes in new documents checks the epoch.
func open[T any](c Chain, doc Signed, kind Kind) (*T, error) {
	if err := CheckVersion(string(kind), doc.Version, documentVersion); err != nil {
		return nil, err
	}
	switch {
	case doc.Kind != kind:
		return nil, fmt.Errorf("the document is a %q, not a %s", doc.Kind, kind)
	case doc.Epoch >= uint64(len(c)):
		return nil, fmt.Errorf("the %s is signed with key %d, which this node has not seen", kind, doc.Epoch)
	case !verify(c[doc.Epoch].Key, doc.message(), doc.Signature):
		return nil, errors.New("the " + string(kind) + " is not signed by this cluster")
	}
	v := new(T)
	if err := json.Unmarshal(doc.Body, v); err != nil {
		return nil, fmt.Errorf("decode the %s: %w", kind, err)
	}
	return v, nil
}

// verify is ed25519.Verify without its panic on a key of the wrong length.
func verify(key ed25519.PublicKey, message, signature []byte) bool {
	return len(key) == ed25519.PublicKeySize && ed25519.Verify(key, message, signature)
}
