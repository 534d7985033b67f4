package compose

import (
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/incumbent-ha/incumbent/api"
)

// networkName is what a network goes by in the project.
func (c *converter) networkName(key string) string {
	if n := c.source.Networks[key]; n.External {
		return n.Name
	}
	return key
}

func (c *converter) network(key string) api.Network {
	at, from := "networks."+key, c.source.Networks[key]
	c.only(at, from, "name driver external internal attachable")
	if from.Driver != "" && from.Driver != "bridge" {
		c.refuse(at+".driver", remedies["driver_opts"])
	}
	if !bool(from.External) && from.Name != c.source.Name+"_"+key {
		c.notice(api.CodeComposeNotice, "%s.name is overridden: the network is the policy's own; to share one, mark it external", at)
	}
	return api.Network{Name: c.networkName(key), External: bool(from.External), Internal: from.Internal}
}

func (c *converter) connect(at string, from types.ServiceConfig, s *api.Service) {
	switch from.NetworkMode {
	case "", "default", api.NetworkBridge:
		s.Network = api.NetworkBridge
	case api.NetworkHost, api.NetworkNone:
		s.Network = from.NetworkMode
	default:
		c.refuse(at+".network_mode", "use host, bridge or none, or put the services on one network")
	}
	if len(from.Links) > 0 && len(from.Networks) == 0 {
		c.refuse(at+".links", "services find each other by name only on a network; remove network_mode")
	}
	if s.Network != api.NetworkBridge {
		return
	}
	for _, key := range sorted(from.Networks) {
		aliases := c.otherNames(from)
		if join := from.Networks[key]; join != nil {
			c.only(at+".networks."+key, join, "aliases")
			aliases = append(aliases, join.Aliases...)
		}
		s.Joins = append(s.Joins, api.Join{Network: c.networkName(key), Aliases: aliases})
	}
	for _, port := range from.Ports {
		c.only(at+".ports", port, "name mode host_ip target published protocol app_protocol")
		host, err := strconv.Atoi(port.Published)
		if err != nil && port.Published != "" {
			c.refuse(at+".ports", "give one host port in place of "+port.Published)
		}
		s.Ports = append(s.Ports, api.Port{HostIP: port.HostIP, Host: host, Container: int(port.Target), Protocol: strings.ToLower(port.Protocol)})
	}
}

// otherNames are those that a service has from its container_name, its hostname and others' links.
func (c *converter) otherNames(s types.ServiceConfig) []string {
	names := []string{s.ContainerName, s.Hostname}
	for _, other := range c.source.Services {
		for _, link := range other.Links {
			if alias, ok := strings.CutPrefix(link, s.Name+":"); ok {
				names = append(names, alias)
			}
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" || name == s.Name })
}
