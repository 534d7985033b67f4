package cli

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

// upstream is one route, as nginx reaches it.
type upstream struct {
	Name    string   `json:"name"`
	Servers []string `json:"servers"`
}

func (a *app) nginxCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "nginx POLICY",
		Short: "Print an nginx upstream block for a policy's routes",
		Long: "Print an nginx upstream block for each TCP route of a policy. The first is named\n" +
			"after the policy. They point at the ingresses, so a failover needs no reload.",
		Example: "  incumbent nginx web > /etc/nginx/conf.d/web-upstream.conf",
		RunE: showing(a, func(ctx context.Context, c *api.Client, args []string) ([]upstream, error) {
			st, err := c.Policy(ctx, args[0])
			if err != nil {
				return nil, err
			}
			nodes, err := c.Nodes(ctx)
			if err != nil {
				return nil, err
			}
			return upstreams(st, nodes)
		}, (*screen).upstreams),
	}
}

func (s *screen) upstreams(all []upstream) {
	s.printf("# Use it as: proxy_pass http://%s;\n", all[0].Name)
	for _, u := range all {
		s.printf("upstream %s {\n", u.Name)
		for _, server := range u.Servers {
			s.printf("    server %s;\n", server)
		}
		if len(u.Servers) > 1 {
			s.printf("    # A takeover resets connections on every ingress. These keep nginx from giving up on all.\n")
			for _, server := range u.Servers {
				s.printf("    server %s backup max_fails=0;\n", server)
			}
		}
		s.printf("}\n")
	}
}

func upstreams(st api.PolicyStatus, nodes []api.NodeStatus) ([]upstream, error) {
	var all []upstream
	for _, r := range st.Routes {
		if r.Protocol == api.ProtocolUDP {
			continue
		}
		u := upstream{Name: st.Name, Servers: servers(r, nodes)}
		if len(all) > 0 { // no policy's name has an underscore
			u.Name = fmt.Sprintf("%s_%d", st.Name, len(all)+1)
		}
		if len(u.Servers) == 0 {
			return nil, api.Errorf(api.CodeNoIngress, "no ingress with an address listens on %s for %s", r.Listen, st.Name).
				WithRemedy("join a host with `--roles ingress`")
		}
		all = append(all, u)
	}
	if len(all) == 0 {
		return nil, api.Errorf(api.CodeInvalid, "%s has no TCP route", st.Name).
			WithRemedy("add one, such as `routes: [{listen: \"unix:/run/%s.sock\", port: 8080}]`", st.Name)
	}
	return all, nil
}

func servers(r api.Route, nodes []api.NodeStatus) []string {
	addr, port := r.Listen.AddrPort()
	if _, socket := r.Listen.Socket(); socket || (addr.IsValid() && !addr.IsUnspecified()) {
		return []string{string(r.Listen)}
	}
	var all []string
	for _, n := range nodes {
		if !slices.Contains(n.Roles, api.RoleIngress) || !r.On(n.Name) {
			continue
		}
		for _, text := range n.Addresses {
			if ip, err := netip.ParseAddr(text); err == nil && (ip.Is4() || !addr.Is4()) {
				all = append(all, netip.AddrPortFrom(ip.WithZone(""), uint16(port)).String())
				break
			}
		}
	}
	return all
}
