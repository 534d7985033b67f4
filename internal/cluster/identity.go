package cluster

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"

	"golang.org/x/crypto/nacl/box"

	"github.com/incumbent-ha/incumbent/lease"
)

const identityVersion = 1

// Identity is a node's private keys, and the machine that they were made on.
type Identity struct {
	Version    int                `json:"version"`
	BoxPublic  [32]byte           `json:"boxPublic"`
	BoxPrivate [32]byte           `json:"boxPrivate"`
	TLSPrivate ed25519.PrivateKey `json:"tlsPrivate"`
	// Cluster is the fingerprint of the cluster's first signing key.
	Cluster Fingerprint `json:"cluster"`
	Machine Machine     `json:"machine"`
}

// Machine tells a host from a clone of its disk.
type Machine struct {
	ID string `json:"id"`
	// UUID is the firmware's, which a copied disk does not bring along. Not every host has one.
	UUID string `json:"uuid,omitempty"`
}

// NewIdentity makes fresh keys.
func NewIdentity() *Identity {
	// The system's randomness never fails.
	public, private, _ := box.GenerateKey(rand.Reader)
	_, tlsKey, _ := ed25519.GenerateKey(nil)
	return &Identity{Version: identityVersion, BoxPublic: *public, BoxPrivate: *private, TLSPrivate: tlsKey}
}

// ParseIdentity reads an identity that was saved as JSON.
func ParseIdentity(data []byte) (*Identity, error) {
	var id Identity
	if err := Decode("identity", data, identityVersion, &id); err != nil {
		return nil, err
	}
	if len(id.TLSPrivate) != ed25519.PrivateKeySize || id.BoxPrivate == [32]byte{} {
		return nil, errors.New("the identity is damaged: a key is missing")
	}
	return &id, nil
}

func (id *Identity) ID() lease.NodeID { return NodeID(id.BoxPublic, id.TLSPublic()) }

// TLSPublic is the key of the node's TLS certificate.
func (id *Identity) TLSPublic() ed25519.PublicKey { return id.TLSPrivate.Public().(ed25519.PublicKey) }

// Member returns a roster entry with only the id and the keys filled in.
func (id *Identity) Member() Member {
	return Member{ID: id.ID(), BoxKey: id.BoxPublic, TLSKey: id.TLSPublic()}
}

// LogValue keeps the private keys out of logs.
func (id *Identity) LogValue() slog.Value { return slog.Uint64Value(uint64(id.ID())) }

// NodeID derives a node's id from its public keys. It is never 0.
func NodeID(boxKey [32]byte, tlsKey ed25519.PublicKey) lease.NodeID {
	sum := sha256.Sum256(append(boxKey[:], tlsKey...))
	return lease.NodeID(max(1, binary.BigEndian.Uint64(sum[:])))
}

// Decode reads a JSON object with a "version" field into v. It looks at the
// version first, because a newer format may fail to parse in ways that mislead.
func Decode(what string, data []byte, newest int, v any) error {
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return fmt.Errorf("the %s is damaged: %w", what, err)
	}
	if err := CheckVersion(what, head.Version, newest); err != nil {
		return err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("the %s is damaged: %w", what, err)
	}
	return nil
}
