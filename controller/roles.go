package controller

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
)

var errSecondController = api.Errorf(api.CodeInvalid, "a cluster has one controller, so no other host can have that role").
	WithRemedy("to move the controller, use `incumbent backup` and `incumbent restore`")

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

// SetNode grants a node roles or addresses, in place of those that it has.
func (ms *membership) SetNode(ctx context.Context, name string, req api.NodeSettings) (set api.Enrolment, err error) {
	if len(req.Roles) == 0 && len(req.Advertise) == 0 {
		return set, api.Errorf(api.CodeInvalid, "there is nothing to set").WithRemedy("give roles or addresses")
	}
	awaitReports(ctx, ms.store, ms.contacts)
	err = ms.store.changeFor(ctx, func(t *txn) error {
		id, err := t.planner.MemberID(name)
		if err != nil {
			return err
		}
		listed, _ := t.next.roster.ByID(id)
		next, err := granted(listed, req)
		if err != nil {
			return err
		}
		if err := t.planner.CheckRoles(t.now, name, next.Roles); err != nil {
			return err
		}
		set = api.Enrolment{Cluster: string(t.next.signer.Chain.Cluster()), Name: next.Name, Roles: next.Roles, Addresses: next.Addresses}
		if err := t.changeMember(listed, next, "was given"); err != nil {
			return err
		}
		// The step that follows must not give the node a slot by its old roles.
		t.planner.SetRoster(t.now, *t.next.roster)
		return nil
	})
	return set, err
}

// granted is a member after `node set`. The controller keeps that role, and its relay.
func granted(m cluster.Member, req api.NodeSettings) (cluster.Member, error) {
	if roles := req.Roles; len(roles) > 0 {
		if m.Has(api.RoleController) {
			roles = append([]api.Role{api.RoleController}, roles...)
		}
		roles, err := checkRoles(roles)
		if err != nil {
			return m, err
		}
		if slices.Contains(roles, api.RoleController) && !m.Has(api.RoleController) {
			return m, errSecondController
		}
		if !api.SameRoles(roles, m.Roles) {
			m.Roles = roles
		}
	}
	if len(req.Advertise) > 0 {
		configured := m.ConfiguredAddresses()
		m.Addresses, m.Certified, m.Configured = req.Advertise, nil, nil
		if !slices.Equal(configured, m.Addresses) {
			m.Configured = append([]string{}, configured...)
		}
	}
	return m, checkMember(m)
}

// reported is a member after it has described itself. It may say where it is
// and where it listens, since only it knows. It may not say what it is, nor
// what its certificate names.
func reported(listed, stated cluster.Member) cluster.Member {
	m := listed
	m.MeshPort, m.LinkPort, m.ControlPort = stated.MeshPort, stated.LinkPort, stated.ControlPort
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
	note("ports", portsOf(old), portsOf(next))
	if len(changes) > 0 {
		t.record(api.Event{Type: api.EventNodeChanged, NodeID: next.Name, Message: "node " + next.Name + " " + how + " " + strings.Join(changes, ", and ")})
	}
	return t.editRoster(func(r *cluster.Roster) { r.Members[memberIndex(r, next.ID)] = next })
}

func portsOf(m cluster.Member) string {
	var ports []string
	for _, l := range m.Listeners() {
		ports = append(ports, string(l.Listen))
	}
	return strings.Join(ports, ",")
}
