package plan

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// MemberID finds a member by its name.
func (p *Planner) MemberID(name string) (lease.NodeID, error) {
	n, err := p.findMember(name)
	if err != nil {
		return 0, err
	}
	return n.ID, nil
}

// CheckRoles refuses new roles that a node would not follow, or that would take
// it from a policy that cannot do without it. It changes nothing.
func (p *Planner) CheckRoles(now Now, name string, roles []api.Role) error {
	if n := p.member(name); n != nil && api.SameRoles(n.member.Roles, roles) {
		return nil
	}
	n, err := p.nodeCommand(now, name)
	if err != nil {
		return err
	}
	runs, relays := slices.Contains(roles, api.RoleRunner), slices.Contains(roles, api.RoleRelay)
	if runs != n.has(api.RoleRunner) && n.Reported && !slices.Contains(n.Features, cluster.FeatureRoles) {
		return api.Errorf(api.CodeDaemonOutdated, "the release on %s is a runner or not by its own config", name).
			WithRemedy("run `incumbent upgrade` first")
	}
	for _, s := range p.involving(n) {
		if err := p.checkRecovered(s.policy); err != nil {
			return err
		}
		if n.has(api.RoleRunner) && !runs {
			if err := s.checkRunsWithout(n); err != nil {
				return err
			}
		}
		if !runs && !relays && !n.Down {
			if err := s.checkLeaving(n, "take the vote from"); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkRunsWithout refuses to take the runner's role from a node that has the policy's copy or its data.
func (s *pass) checkRunsWithout(n *node) error {
	wanted := !s.m.Deleted && slices.Contains(s.wanted, n)
	switch {
	case wanted && slices.Contains(homesOf(&s.m.Data), n.ID):
		return api.Errorf(api.CodeLocalData, "%s has data of %s that no other node has", n.Name, s.name()).
			WithRemedy("give the policy a volume, or delete it, first")
	case wanted && len(s.wanted) == 1:
		return api.Errorf(api.CodeNowhereToRun, "%s is the only candidate of %s", n.Name, s.name()).
			WithRemedy("give the policy another candidate, or delete it, first")
	case slices.Contains(s.unaccounted(), n.ID):
		return api.Errorf(api.CodeConflict, "%s may still be running a copy of %s that has no deadline", n.Name, s.name()).
			WithRemedy("%s", s.accountingRemedy())
	case s.holds(n.ID), slices.Contains(s.unfenced(), n.ID), s.Running.Move.To == n.ID:
		return api.Errorf(api.CodeConflict, "%s has a copy of %s", n.Name, s.name()).
			WithRemedy("run `incumbent drain %s` first", n.Name)
	case !s.informed():
		return api.Errorf(api.CodeRecovering, "the controller has just started, and does not know yet where %s runs", s.name()).
			WithRemedy("try again in a few seconds")
	}
	return nil
}
