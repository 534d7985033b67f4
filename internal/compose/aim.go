package compose

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/incumbent-ha/incumbent/api"
)

// aim names the service of each route and probe that does not say.
func aim(p *api.Policy, source *types.Project) api.Invalid {
	var bad api.Invalid
	choose := func(at string, service *string, port *int) {
		if *service != "" {
			return
		}
		if *service, *port = owner(p.Project, source, *port); *service == "" {
			bad.Add(at, "it is not clear which service this is for; add `service`, one of %s", strings.Join(sorted(source.Services), ", "))
		}
	}
	p.Routes = slices.Clone(p.Routes)
	for i := range p.Routes {
		choose(fmt.Sprintf("routes[%d]", i), &p.Routes[i].Service, &p.Routes[i].Port)
	}
	if p.Ready != nil {
		ready := *p.Ready
		p.Ready = &ready
		if ready.TCP == 0 {
			choose("ready", &ready.Service, &ready.Port)
		} else if choose("ready", &ready.Service, &ready.TCP); ready.Port != 0 {
			ready.Port = ready.TCP
		}
	}
	return bad
}

// owner returns the one service that declares a port as its own; or else the
// one that publishes it, with the port behind it; or else the one service that
// no other depends on. It returns no service if there are several.
func owner(p *api.Project, source *types.Project, port int) (string, int) {
	var declares, publishes, outermost []string
	behind := port
	for _, s := range p.Services {
		from := source.Services[s.Name]
		if slices.ContainsFunc(from.Ports, func(c types.ServicePortConfig) bool { return int(c.Target) == port }) ||
			slices.ContainsFunc(from.Expose, func(e string) bool { return strings.Split(e, "/")[0] == strconv.Itoa(port) }) {
			declares = append(declares, s.Name)
		}
		if i := slices.IndexFunc(s.Ports, func(c api.Port) bool { return port != 0 && c.Host == port }); i >= 0 {
			publishes, behind = append(publishes, s.Name), s.Ports[i].Container
		}
		if len(source.GetDependentsForService(from)) == 0 {
			outermost = append(outermost, s.Name)
		}
	}
	switch {
	case len(declares) == 1 && (len(publishes) == 0 || slices.Equal(declares, publishes)):
		return declares[0], port
	case len(publishes) == 1 && (len(declares) == 0 || behind == port):
		return publishes[0], behind
	case len(declares)+len(publishes) == 0 && len(outermost) == 1:
		return outermost[0], port
	}
	return "", port
}
