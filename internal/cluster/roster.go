package cluster

import (
	"crypto/ed25519"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// Roster is the signed list of members. A node that is not on it gets nothing
// from any other.
type Roster struct {
	Revision uint64   `json:"revision"`
	Members  []Member `json:"members"`
	// Controllers are the host:port addresses at which the controller listens.
	Controllers []string `json:"controllers"`
	// APITokens are those that may call any member's API.
	APITokens []APIToken `json:"apiTokens,omitempty"`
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
	// ControlPort is where a controller listens, and where any other node
	// waits for a restored one.
	ControlPort int `json:"controlPort,omitempty"`
	// HealthListen and APIListen are where the node serves those, if it does.
	HealthListen api.Listen `json:"healthListen,omitempty"`
	APIListen    api.Listen `json:"apiListen,omitempty"`
	// FaultDomain names the physical host.
	FaultDomain string `json:"faultDomain,omitempty"`
	Zone        string `json:"zone,omitempty"`
	Drained     bool   `json:"drained,omitempty"`
}

// Has reports whether the member has a role.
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

// Listeners are all of the member's.
func (m Member) Listeners() []Listener {
	port := func(n int) api.Listen { return api.Listen(strconv.Itoa(n)) }
	return slices.DeleteFunc([]Listener{
		{"ports.mesh", api.ProtocolUDP, port(m.MeshPort)},
		{"ports.controller", api.ProtocolTCP, port(m.ControlPort)},
		{"ports.link", api.ProtocolTCP, port(m.LinkPort)},
		{"health.listen", api.ProtocolTCP, m.HealthListen},
		{"api.listen", api.ProtocolTCP, m.APIListen},
	}, func(l Listener) bool { return l.Listen.Check() != nil })
}

// ByID finds a member by its key.
func (r *Roster) ByID(id lease.NodeID) (Member, bool) {
	return r.find(func(m Member) bool { return m.ID == id })
}

// ByName finds a member by its name.
func (r *Roster) ByName(name string) (Member, bool) {
	return r.find(func(m Member) bool { return m.Name == name })
}

func (r *Roster) find(match func(Member) bool) (Member, bool) {
	if i := slices.IndexFunc(r.Members, match); i >= 0 {
		return r.Members[i], true
	}
	return Member{}, false
}

// StandIn is the name of a node that a manifest still has after it left the roster.
func StandIn(id lease.NodeID) string { return fmt.Sprintf("removed-%016x", uint64(id)) }

// StandsFor undoes [StandIn]. It returns 0 for any other name.
func StandsFor(name string) lease.NodeID {
	id, _ := strconv.ParseUint(strings.TrimPrefix(name, "removed-"), 16, 64)
	if StandIn(lease.NodeID(id)) != name {
		return 0
	}
	return lease.NodeID(id)
}
