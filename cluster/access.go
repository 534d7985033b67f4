package cluster

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// APIToken lets any member check a caller's token while the controller is down.
// Tokens are long and random, so the hash gives nothing away.
type APIToken struct {
	// Hash is the token's SHA-256, in hex.
	Hash  string    `json:"hash"`
	Scope api.Scope `json:"scope"`
	// Name and CreatedAt let a restore take back a token that is newer than its backup.
	Name      string    `json:"name,omitempty"`
	CreatedAt time.Time `json:"createdAt,omitzero"`
}

// Authenticate says what an API token may do.
func (r *Roster) Authenticate(token string) (api.Scope, bool) {
	sum := sha256.Sum256([]byte(token))
	hash := hex.AppendEncode(nil, sum[:])
	for _, t := range r.APITokens {
		if subtle.ConstantTimeCompare(hash, []byte(t.Hash)) == 1 {
			return t.Scope, true
		}
	}
	return "", false
}

// TokenName is for the audit log. A token that the roster does not name goes by the start of its hash.
func (r *Roster) TokenName(token string) string {
	sum := sha256.Sum256([]byte(token))
	hash := hex.EncodeToString(sum[:])
	for _, t := range r.APITokens {
		if t.Hash == hash && t.Name != "" {
			return t.Name
		}
	}
	return hash[:8]
}
