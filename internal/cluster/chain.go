package cluster

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
)

// Fingerprint names a signing key. That of the first key names the cluster.
type Fingerprint string

const fingerprintSize = 16

// FingerprintOf returns a key's fingerprint.
func FingerprintOf(key ed25519.PublicKey) Fingerprint {
	sum := sha256.Sum256(key)
	return Fingerprint(hex.EncodeToString(sum[:fingerprintSize]))
}

// Chain is every signing key that a cluster has had, oldest first. Each vouches
// for the next, so a node that missed rotations can follow them from the first.
type Chain []ChainLink

// ChainLink is a signing key and its predecessor's signature. The first has none.
type ChainLink struct {
	Key       ed25519.PublicKey `json:"key"`
	Signature []byte            `json:"signature,omitempty"`
}

// Cluster is the cluster's identity. Like Epoch and Current it needs a chain that is not empty.
func (c Chain) Cluster() Fingerprint { return FingerprintOf(c[0].Key) }

// Epoch counts the rotations.
func (c Chain) Epoch() uint64 { return uint64(len(c) - 1) }

// Current is the key that signs new documents.
func (c Chain) Current() ed25519.PublicKey { return c[len(c)-1].Key }

// Verify checks that the chain starts at the cluster's first key and is unbroken.
func (c Chain) Verify(cluster Fingerprint) error {
	if len(c) == 0 {
		return errors.New("the chain of signing keys is empty")
	}
	if c.Cluster() != cluster {
		return fmt.Errorf("the signing keys are those of cluster %s, not %s", c.Cluster(), cluster)
	}
	for i := 1; i < len(c); i++ {
		if !verify(c[i-1].Key, linkMessage(i, c[i].Key), c[i].Signature) {
			return fmt.Errorf("signing key %d is not signed by the key before it", i)
		}
	}
	return nil
}

// Follow returns the longer of a trusted chain and an offered one. It refuses a
// fork, which only a retired key in the wrong hands can make.
func (c Chain) Follow(offered Chain) (Chain, error) {
	if len(offered) == 0 {
		return c, nil
	}
	if err := offered.Verify(c.Cluster()); err != nil {
		return nil, err
	}
	for i := range min(len(c), len(offered)) {
		if !c[i].Key.Equal(offered[i].Key) {
			return nil, fmt.Errorf("signing key %d differs from the one that this node has", i)
		}
	}
	if len(offered) > len(c) {
		return offered, nil
	}
	return c, nil
}

func linkMessage(epoch int, key ed25519.PublicKey) []byte {
	return append(fmt.Appendf(nil, "incumbent signing key 1 %d\n", epoch), key...)
}

// Signer is the controller's current private key and the chain that leads to it.
type Signer struct {
	Chain Chain              `json:"chain"`
	Key   ed25519.PrivateKey `json:"key"`
}

// NewSigner makes a new cluster's first key.
func NewSigner() *Signer {
	public, private, _ := ed25519.GenerateKey(nil) // The system's randomness never fails.
	return &Signer{Chain: Chain{{Key: public}}, Key: private}
}

// Rotate returns a signer with a fresh key, and leaves s as it is.
func (s *Signer) Rotate() *Signer {
	public, private, _ := ed25519.GenerateKey(nil) // The system's randomness never fails.
	link := ChainLink{Key: public, Signature: ed25519.Sign(s.Key, linkMessage(len(s.Chain), public))}
	return &Signer{Chain: append(slices.Clone(s.Chain), link), Key: private}
}
