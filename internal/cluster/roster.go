package cluster

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// Roster is the signed list of members. A node that is not on it gets nothing
// from any other.
type Roster struct {
	Revision uint64   `json:"revision"`
	Members  []Member `json:"members"`
	// Controllers are the host:port addresses at which the controllers listen.
	Controllers []string `json:"controllers"`
	// APITokens are those that may call any member's API.
	APITokens []APIToken `json:"apiTokens,omitempty"`
	// Removed are the latest to have left, oldest first. An earlier release's controller forgets them.
	Removed []Removed `json:"removed,omitempty"`
}

// Member is one node.
type Member struct {
	Name  string       `json:"name"`
	ID    lease.NodeID `json:"id,string"`
	Roles []api.Role   `json:"roles"`
	// BoxKey encrypts datagrams. TLSKey is the key of the node's TLS certificate.
	BoxKey [32]byte          `json:"boxKey"`
	TLSKey ed25519.PublicKey `json:"tlsKey"`
	// Addresses are the IP addresses at which the node may be reached. A node
	// that can only dial out needs none.
	Addresses []string `json:"addresses,omitempty"`
	// Configured is what the node's config has, while `node set` has put others in Addresses.
	Configured []string `json:"configured,omitzero"`
	// Certified is nil while it would equal Addresses. See [Member.CertifiedAddresses].
	Certified []string `json:"certified,omitzero"`
	MeshPort  int      `json:"meshPort"`
	LinkPort  int      `json:"linkPort"`
	// ControlPort is where a node with a seat listens, and where any other
	// waits for a restored controller.
	ControlPort int `json:"controlPort,omitempty"`
	// MirrorPort is 0 for a node of a release that has no mirrors.
	MirrorPort int `json:"mirrorPort,omitempty"`
	// HealthListen and APIListen are where the node serves those, if it does.
	HealthListen api.Listen `json:"healthListen,omitempty"`
	APIListen    api.Listen `json:"apiListen,omitempty"`
	// FaultDomain names the physical host.
	FaultDomain string `json:"faultDomain,omitempty"`
	Zone        string `json:"zone,omitempty"`
	Drained     bool   `json:"drained,omitempty"`
	// Seat is the revision of the roster that gave the member its seat. See [Member.SeatID].
	Seat uint64 `json:"seat,omitempty"`
}

func (m Member) Has(role api.Role) bool { return slices.Contains(m.Roles, role) }

// MayRun reports whether the member is a runner that the policy allows as a candidate.
func (m Member) MayRun(p *api.Policy) bool {
	return m.Has(api.RoleRunner) && (len(p.Candidates) == 0 || slices.Contains(p.Candidates, m.Name))
}

// CertifiedAddresses are those that the member's API certificate may name: the
// ones that it joined with or was granted. Addresses follow its own config.
func (m Member) CertifiedAddresses() []string {
	if m.Certified == nil {
		return m.Addresses
	}
	return m.Certified
}

// ConfiguredAddresses are those that the member last said that it has.
func (m Member) ConfiguredAddresses() []string {
	if m.Configured == nil {
		return m.Addresses
	}
	return m.Configured
}

// ControlAddresses are the host:port addresses of the member's control port.
func (m Member) ControlAddresses() []string {
	addresses := make([]string, len(m.Addresses))
	for i, ip := range m.Addresses {
		addresses[i] = net.JoinHostPort(ip, strconv.Itoa(m.ControlPort))
	}
	return addresses
}

// Listener is a place where a node's daemon listens.
type Listener struct {
	// Setting is its key in the node's config.
	Setting  string
	Protocol string
	Listen   api.Listen
}

func (m Member) Listeners() []Listener {
	port := func(n int) api.Listen { return api.Listen(strconv.Itoa(n)) }
	return slices.DeleteFunc([]Listener{
		{"ports.mesh", api.ProtocolUDP, port(m.MeshPort)},
		{"ports.controller", api.ProtocolTCP, port(m.ControlPort)},
		{"ports.link", api.ProtocolTCP, port(m.LinkPort)},
		{"ports.mirror", api.ProtocolUDP, port(m.MirrorPort)},
		{"health.listen", api.ProtocolTCP, m.HealthListen},
		{"api.listen", api.ProtocolTCP, m.APIListen},
	}, func(l Listener) bool { return l.Listen.Check() != nil })
}

func (r *Roster) ByID(id lease.NodeID) (Member, bool) {
	return r.find(func(m Member) bool { return m.ID == id })
}

func (r *Roster) ByName(name string) (Member, bool) {
	return r.find(func(m Member) bool { return m.Name == name })
}

func (r *Roster) find(match func(Member) bool) (Member, bool) {
	if i := slices.IndexFunc(r.Members, match); i >= 0 {
		return r.Members[i], true
	}
	return Member{}, false
}

// APIToken lets any member check a caller's API token while the controller is down.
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
