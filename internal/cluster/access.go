package cluster

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// APIToken lets any member check a caller's token while the controller is down.
// Tokens are long and random, so neither the hash nor the key gives anything
// away, and neither is accepted in a token's place.
type APIToken struct {
	// Hash is the token's SHA-256, in hex.
	Hash  string    `json:"hash"`
	Scope api.Scope `json:"scope"`
	// Key is the public half of [api.TokenKey]. A token of an earlier release has none until the controller next sees it.
	Key ed25519.PublicKey `json:"key,omitempty"`
	// Name and CreatedAt let a restore take back a token that is newer than its backup.
	Name      string    `json:"name,omitempty"`
	CreatedAt time.Time `json:"createdAt,omitzero"`
}

// HashOf is what is kept of an API token, or of a join token's secret.
func HashOf(secret []byte) string { return fmt.Sprintf("%x", sha256.Sum256(secret)) }

func (r *Roster) apiToken(token string) (APIToken, bool) {
	hash := []byte(HashOf([]byte(token)))
	for _, t := range r.APITokens {
		if subtle.ConstantTimeCompare(hash, []byte(t.Hash)) == 1 {
			return t, true
		}
	}
	return APIToken{}, false
}

// Authenticate says what an API token may do.
func (r *Roster) Authenticate(token string) (api.Scope, bool) {
	t, known := r.apiToken(token)
	return t.Scope, known
}

// TokenName is for the audit log. An API token that the roster does not name goes by the start of its hash.
func (r *Roster) TokenName(token string) string {
	t, _ := r.apiToken(token)
	return cmp.Or(t.Name, HashOf([]byte(token))[:8])
}

// AuthenticateKey says what a caller may do that has proved to hold a token's key.
func (r *Roster) AuthenticateKey(key ed25519.PublicKey) (api.Scope, bool) {
	for _, t := range r.APITokens {
		if len(key) > 0 && t.Key.Equal(key) {
			return t.Scope, true
		}
	}
	return "", false
}

// ReadsLogs reports whether a member may have the output of a policy, whose
// manifest may be nil. Output can hold secrets, so it goes only to those who have them.
func ReadsLogs(member Member, m *Manifest) bool {
	return member.Has(api.RoleController) || (m != nil && !m.Deleted && slices.Contains(m.Lease.Candidates, member.ID))
}
