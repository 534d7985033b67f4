package controller

import (
	"cmp"
	"crypto/ed25519"
	"fmt"
	"maps"
	"net"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
)

const maxMembers = 256

// Bootstrap makes a new cluster's records in dir, with self as its one member.
func Bootstrap(dir string, self cluster.Member) (first cluster.Bundle, token api.JoinToken, err error) {
	signer := cluster.NewSigner()
	ca, err := newAuthority(signer.Chain.Cluster())
	if err != nil {
		return first, token, err
	}
	err = records.Create(dir, func(tx *records.Tx) error {
		t := &txn{Tx: tx, next: published{signer: signer, roster: &cluster.Roster{}}}
		t.now.Wall, t.caller = time.Now().UTC(), api.RootOn(self.Name)
		t.Put(tableMeta, keySigner, signer)
		t.Put(tableMeta, keyAuthority, ca)
		t.Put(tableMeta, keyGrows, true)
		if err := t.admit(self); err != nil {
			return err
		}
		first = t.next.firstDocuments()
		token, err = t.newJoinToken(defaultTTL, nil)
		return err
	})
	return first, token, err
}

// membership decides who is on the roster, and with which roles and addresses.
type membership struct {
	store   *store
	seating *seating
}

func (ms *membership) join(call cluster.JoinCall) (first cluster.Bundle, err error) {
	m := call.Member
	err = ms.store.change(func(t *txn) error {
		key, token, known := findJoinToken(t.Tx, call.Secret)
		allowed := token.Roles
		if len(allowed) == 0 {
			allowed = []api.Role{api.RoleRelay, api.RoleRunner, api.RoleIngress}
		}
		switch grows := token.Grows && t.grows(); {
		case grows && call.TokenRoles:
			m.Roles = []api.Role{api.RoleController, api.RoleRelay, api.RoleRunner}
			fallthrough
		case grows:
			allowed = append(allowed, api.RoleController)
		case call.TokenRoles && len(token.Roles) > 0:
			m.Roles = token.Roles
		}
		forbidden := func(role api.Role) bool { return !slices.Contains(allowed, role) }
		// A host whose answer was lost asks again with the same keys.
		was, listed := t.next.roster.ByID(m.ID)
		switch again := listed && token.UsedByID == m.ID; {
		case !known:
			return api.Errorf(api.CodeTokenInvalid, "the controller does not know this join token").WithRemedy(newTokenRemedy)
		case token.UsedBy != "" && !again:
			return api.Errorf(api.CodeTokenUsed, "node %s has used this join token, and a token works once", token.UsedBy).WithRemedy(newTokenRemedy)
		case !t.now.Wall.Before(token.ExpiresAt):
			return api.Errorf(api.CodeTokenExpired, "the join token expired at %s", token.ExpiresAt.Format(time.RFC3339)).WithRemedy(newTokenRemedy)
		case again:
			// It stays what it joined as: a spent join token grants nothing more.
			first = t.next.firstDocuments()
			return nil
		case slices.ContainsFunc(m.Roles, forbidden):
			return api.Errorf(api.CodeForbidden, "the join token allows only %s, and this host asks for %s", api.JoinRoles(allowed), api.JoinRoles(m.Roles)).
				WithRemedy("give `--roles` with only those, or get a token with `incumbent token --roles %s`", api.JoinRoles(m.Roles))
		case listed && (m.Has(api.RoleController) || was.SeatID() != 0):
			return api.Errorf(api.CodeAlreadyJoined, "these keys are those of node %s", was.Name).WithRemedy("change its roles with `incumbent node set`")
		case m.Has(api.RoleController):
			if err := t.checkAppointing(m); err != nil {
				return err
			}
		}
		t.caller = "join token " + token.describe(key).ID
		m.Configured, m.Certified, m.Seat = nil, certifiable(t.next.roster, m), 0
		if err := t.admit(t.seatFor(cluster.Member{}, m)); err != nil {
			return err
		}
		token.UsedBy, token.UsedByID = m.Name, m.ID
		t.Put(tableJoinTokens, key, token)
		first = t.next.firstDocuments()
		ms.store.contacts.lastJoin, ms.store.contacts.joined[m.ID] = time.Now(), true
		return nil
	})
	return first, err
}

// certifiable keeps a new node's certificate from naming another member's
// address. It is nil if the node asks for none such.
func certifiable(roster *cluster.Roster, m cluster.Member) []string {
	own := slices.DeleteFunc(append([]string{}, m.Addresses...), func(address string) bool {
		same := func(other string) bool { return net.ParseIP(other).Equal(net.ParseIP(address)) }
		return slices.ContainsFunc(roster.Members, func(other cluster.Member) bool {
			return other.ID != m.ID && slices.ContainsFunc(other.CertifiedAddresses(), same)
		})
	})
	if len(own) == len(m.Addresses) {
		return nil
	}
	return own
}

// admit puts a node on the roster, in place of any entry with its keys.
func (t *txn) admit(m cluster.Member) error {
	if err := checkMember(m); err != nil {
		return err
	}
	roster := t.next.roster
	if other, taken := roster.ByName(m.Name); taken && other.ID != m.ID {
		return api.Errorf(api.CodeNameTaken, "the cluster already has a node named %s", m.Name).
			WithRemedy("give another with --name or, if that node is gone for good, run `incumbent node rm %s` first", m.Name)
	}
	if other, taken := roster.ByTLSKey(m.TLSKey); taken && other.ID != m.ID {
		return api.Errorf(api.CodeConflict, "node %s has the same key", other.Name)
	}
	i := memberIndex(roster, m.ID)
	if i < 0 && len(roster.Members) >= maxMembers {
		return api.Errorf(api.CodeConflict, "the cluster has %d nodes, which is the limit", maxMembers).
			WithRemedy("remove one with `incumbent node rm`")
	}
	m.Drained = i >= 0 && roster.Members[i].Drained
	if i >= 0 {
		return t.changeMember(roster.Members[i], m, "now has")
	}
	t.record(api.Event{Type: api.EventNodeJoined, NodeID: m.Name, Message: fmt.Sprintf("node %s joined as %s", m.Name, api.JoinRoles(m.Roles))})
	t.editRoster(func(r *cluster.Roster) { r.Members = append(r.Members, m) })
	return nil
}

// checkMember holds a node's description to the rules of the config that it came from.
func checkMember(m cluster.Member) error {
	cfg := config.Default()
	cfg.Name, cfg.Roles, cfg.Advertise, cfg.FaultDomain, cfg.Zone = m.Name, m.Roles, m.Addresses, m.FaultDomain, m.Zone
	cfg.Ports = config.Ports{Mesh: m.MeshPort, Controller: m.ControlPort, Link: m.LinkPort, Mirror: cmp.Or(m.MirrorPort, config.DefaultMirrorPort)}
	cfg.Health.Listen, cfg.API.Listen = m.HealthListen, m.APIListen
	if err := cfg.Validate(); err != nil {
		return api.Errorf(api.CodeInvalid, "%v", err)
	}
	switch {
	case m.Name == "" || len(m.Roles) == 0:
		return api.Errorf(api.CodeInvalid, "a node needs a name and a role")
	case len(m.TLSKey) != ed25519.PublicKeySize || m.ID != cluster.NodeID(m.BoxKey, m.TLSKey):
		return api.Errorf(api.CodeInvalid, "the node's id is not that of its keys")
	case m.Has(api.RoleController) && len(m.Addresses) == 0:
		return api.Errorf(api.CodeInvalid, "a controller needs an address").WithRemedy("give one with --advertise")
	}
	return nil
}

// checkRoles returns the roles as a config would have them.
func checkRoles(roles []api.Role) ([]api.Role, error) {
	cfg := config.Default()
	cfg.Roles = roles
	cfg = cfg.Normalized()
	if err := cfg.Validate(); err != nil {
		return nil, api.Errorf(api.CodeInvalid, "%v", err)
	}
	return cfg.Roles, nil
}

// reported is a member after it has described itself. It may say where it is
// and where it listens, since only it knows. It may not say what it is, nor
// what its certificate names.
func reported(listed, stated cluster.Member) cluster.Member {
	m := listed
	m.MeshPort, m.LinkPort, m.ControlPort, m.MirrorPort = stated.MeshPort, stated.LinkPort, stated.ControlPort, stated.MirrorPort
	m.HealthListen, m.APIListen = stated.HealthListen, stated.APIListen
	m.FaultDomain, m.Zone = stated.FaultDomain, stated.Zone
	if !slices.Equal(stated.Addresses, listed.ConfiguredAddresses()) {
		m.Addresses, m.Configured, m.Certified = stated.Addresses, nil, nil
		if !slices.Equal(m.Addresses, listed.CertifiedAddresses()) {
			m.Certified = append([]string{}, listed.CertifiedAddresses()...)
		}
	}
	return m
}

// updateMember has the roster follow what a node may say of itself.
func (ms *membership) updateMember(listed, stated cluster.Member) error {
	if reflect.DeepEqual(reported(listed, stated), listed) {
		return nil
	}
	return ms.store.change(func(t *txn) error {
		// It is read again under the lock, so that no report undoes a `node set`.
		listed, member := t.next.roster.ByID(listed.ID)
		if !member {
			return errRemoved
		}
		t.caller = api.RootOn(listed.Name)
		return t.changeMember(listed, reported(listed, stated), "has from its config")
	})
}

// changeMember replaces a roster's entry, and records what differs.
func (t *txn) changeMember(old, next cluster.Member, how string) error {
	if reflect.DeepEqual(old, next) {
		return nil
	}
	if err := checkMember(next); err != nil {
		return err
	}
	var changes []string
	note := func(what, was, is string) {
		if was != is {
			changes = append(changes, fmt.Sprintf("%s %q in place of %q", what, is, was))
		}
	}
	note("roles", api.JoinRoles(old.Roles), api.JoinRoles(next.Roles))
	note("addresses", strings.Join(old.Addresses, ","), strings.Join(next.Addresses, ","))
	note("certified addresses", strings.Join(old.CertifiedAddresses(), ","), strings.Join(next.CertifiedAddresses(), ","))
	note("fault domain", old.FaultDomain, next.FaultDomain)
	note("zone", old.Zone, next.Zone)
	was, is := portsOf(old), portsOf(next)
	either := maps.Clone(was)
	maps.Copy(either, is)
	for _, key := range slices.Sorted(maps.Keys(either)) {
		note(key, was[key], is[key])
	}
	if len(changes) > 0 {
		t.record(api.Event{Type: api.EventNodeChanged, NodeID: next.Name, Message: "node " + next.Name + " " + how + " " + strings.Join(changes, ", and ")})
	}
	t.editRoster(func(r *cluster.Roster) { r.Members[memberIndex(r, next.ID)] = next })
	return nil
}

// portsOf is by the config's keys.
func portsOf(m cluster.Member) map[string]string {
	ports := map[string]string{}
	for _, l := range m.Listeners() {
		ports[l.Setting] = string(l.Listen)
	}
	return ports
}
