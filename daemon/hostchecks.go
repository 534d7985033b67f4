package daemon

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/host"
	"github.com/incumbent-ha/incumbent/daemon/host/firewall"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
)

// This file looks at each host's kernel, firewall, SELinux and config, when doctor asks. It changes nothing.

const hostCheckTimeout = 15 * time.Second

// CheckHosts implements [server.Backend].
func (d *daemon) CheckHosts(ctx context.Context) ([]api.HostCheck, error) {
	ctx, cancel := context.WithTimeout(ctx, hostCheckTimeout)
	defer cancel()
	n := d.node.Load()
	if n == nil {
		cfg, err := d.host.Planned()
		if err != nil {
			return nil, err
		}
		// It has the ports of the roles that a plain init or join gives.
		self := cluster.Member{
			Name: d.host.Hostname, Roles: cfg.Roles, APIListen: cfg.API.Listen,
			MeshPort: cfg.Ports.Mesh, ControlPort: cfg.Ports.Controller, LinkPort: cfg.Ports.Link,
		}
		if len(self.Roles) == 0 {
			self.Roles = []api.Role{api.RoleController, api.RoleRelay, api.RoleRunner}
		}
		return []api.HostCheck{d.checkHost(ctx, self, cfg, firewall.Needs(self, nil, nil))}, nil
	}
	members := n.heardMembers(ctx)
	slices.SortFunc(members, func(a, b cluster.Member) int { return cmp.Compare(a.Name, b.Name) })
	checks := make([]api.HostCheck, len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		asking.Go(func() {
			check, err := ask[api.HostCheck](ctx, n.Calls, m.ID, callCheckHost, question{})
			if err != nil {
				check = api.HostCheck{Unchecked: err.Error()}
			}
			check.NodeID = m.Name
			checks[i] = check
		})
	}
	asking.Wait()
	return checks, nil
}

// checkHost is the far end of callCheckHost.
func (n *node) checkHost(ctx context.Context) api.HostCheck {
	roster, manifests := n.Documents()
	self, _ := roster.ByID(n.ID())
	check := n.daemon.checkHost(ctx, self, n.settings(), firewall.Needs(self, roster.Members, manifests))
	check.Config = n.checkConfig()
	return check
}

func (d *daemon) checkHost(ctx context.Context, self cluster.Member, cfg config.Config, needs []firewall.Need) api.HostCheck {
	check := api.HostCheck{NodeID: self.Name}
	runner := self.Has(api.RoleRunner)
	if runner {
		// A runner says all the time whether it has the kernel kill, and to try that takes megabytes.
		var err error
		if check.Missing, err = gate.Probe(d.Paths, api.FeatureKernelKill); err != nil {
			check.Unchecked = err.Error()
		}
	}
	check.Firewalls, check.Ports = firewall.Check(ctx, needs)
	check.SELinux = host.CheckSELinux(os.DirFS("/"), runner && cfg.Runtime == config.RuntimeDocker)
	return check
}

// heardMembers leaves out those that would only be waited for.
func (n *node) heardMembers(ctx context.Context) []cluster.Member {
	report, err := n.report(ctx)
	return slices.DeleteFunc(slices.Clone(n.docs.Roster().Members), func(m cluster.Member) bool {
		return err == nil && slices.ContainsFunc(report.Peers, func(p cluster.PeerReport) bool { return p.Node == m.ID && !p.Heard })
	})
}
