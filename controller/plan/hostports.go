package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// portUse is what a policy's copies need of the hosts on which they may run.
type portUse struct {
	policy string
	ports  []api.HostPort
	hosts  []lease.NodeID
}

// clash is a port that two policies both need on one host.
type clash struct {
	protocol string
	port     int
	host     lease.NodeID
}

func (u portUse) clashes(other portUse) (all []clash) {
	for _, port := range u.ports {
		if !slices.ContainsFunc(other.ports, port.Overlaps) {
			continue
		}
		for _, host := range u.hosts {
			if c := (clash{port.Protocol, port.Port, host}); slices.Contains(other.hosts, host) && !slices.Contains(all, c) {
				all = append(all, c)
			}
		}
	}
	return all
}

// useOnceApplied has only the published ports of a stopped policy, which an apply leaves
// stopped. containerd maps those when it makes a standby.
func (a *admission) useOnceApplied(policy *api.Policy) portUse {
	u := portUse{policy.Name, policy.HostPorts(), idsOf(a.fleet.wantedBy(policy), nil)}
	if pol := a.policies.get(policy.Name); pol != nil && !pol.Manifest.Deleted && pol.Manifest.Stopped {
		u.ports = only(u.ports, func(port api.HostPort) bool { return port.Published })
	}
	return u
}

// useNow goes by the policy's last apply.
func (a *admission) useNow(name string) portUse {
	pol := a.policies.get(name)
	if pol == nil || !pol.exists() {
		return portUse{policy: name}
	}
	u := a.useOnceApplied(new(pol.applied().Policy))
	if pol.Survivor != 0 {
		u.hosts = []lease.NodeID{pol.Survivor}
	}
	return u
}

// checkHostPorts refuses a policy that would newly need a port of a host that another needs.
// A clash that is in force already holds up no change. Each candidate's own check tells of it.
func (a *admission) checkHostPorts(policy *api.Policy, earlier, batch []Spec) error {
	mine := a.useOnceApplied(policy)
	if len(mine.ports) == 0 {
		return nil
	}
	var others []portUse
	for i := range earlier {
		others = append(others, a.useOnceApplied(&earlier[i].Policy))
	}
	for _, pol := range a.policies {
		if !slices.ContainsFunc(batch, func(s Spec) bool { return s.Policy.Name == pol.name() }) {
			others = append(others, a.useNow(pol.name()))
		}
	}
	for _, other := range others {
		all := mine.clashes(other)
		if len(all) == 0 {
			continue
		}
		old := a.useNow(mine.policy).clashes(a.useNow(other.policy))
		if fresh := only(all, func(c clash) bool { return !slices.Contains(old, c) }); len(fresh) > 0 {
			return a.refuseClash(mine.policy, other.policy, fresh)
		}
	}
	return nil
}

// refuseClash names the first of the ports.
func (a *admission) refuseClash(policy, other string, all []clash) error {
	port := api.HostPort{Protocol: all[0].protocol, Port: all[0].port}
	var hosts []lease.NodeID
	for _, c := range all {
		if c.protocol == port.Protocol && c.port == port.Port {
			hosts = append(hosts, c.host)
		}
	}
	return api.Errorf(api.CodeConflict, "policy %s cannot have %s on %s: policy %s needs it there", policy, port, a.fleet.list(hosts), other).
		WithRemedy("give one of them another port or other `candidates`, or reach it by routes with `network: bridge` and no `ports`")
}

// possibleClashes warns of the ports that a policy shares with another, which works only if a copy binds nothing but its floating address.
func (a *admission) possibleClashes(policy *api.Policy) (all []api.Reason) {
	mine := a.useOnceApplied(policy)
	for _, pol := range a.policies {
		if len(mine.ports) == 0 || pol.name() == policy.Name {
			continue
		}
		other := a.useNow(pol.name())
		hosts := only(mine.hosts, func(id lease.NodeID) bool { return slices.Contains(other.hosts, id) })
		port, shared := find(mine.ports, func(port api.HostPort) bool {
			return slices.ContainsFunc(other.ports, func(theirs api.HostPort) bool { return theirs.SamePort(port) && (!theirs.Published || !port.Published) })
		})
		if shared && len(hosts) > 0 {
			all = append(all, *a.fleet.reason(api.CodePortTaken, hosts, nil,
				"policy %s needs %s on %s too. Unless each copy binds only an address of its own, neither can take over on a host where the other runs",
				other.policy, port, a.fleet.list(hosts)))
		}
	}
	return all
}
