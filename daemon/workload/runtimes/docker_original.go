package runtimes

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	docker "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/system"

	"github.com/incumbent-ha/incumbent/api"
)

// This file turns a container that is to be adopted into its standbys' project. What it cannot carry is in [unmetOptions].

// defaultNetwork is the one that a container is on if it names none.
const defaultNetwork = "bridge"

// dockerDefaults is what dockerd writes into a container's settings unasked.
type dockerDefaults struct {
	hostname string
	// hostCgroups is true where containers see the host's cgroups, as under cgroup v1.
	hostCgroups bool
}

func defaultsOf(info system.Info) dockerDefaults {
	return dockerDefaults{
		hostname:    info.Name,
		hostCgroups: info.CgroupVersion != "2" || !slices.Contains(info.SecurityOptions, "name=cgroupns"),
	}
}

// projectOf is a container's settings, with its image's already laid under them.
func projectOf(c docker.InspectResponse, usual dockerDefaults) api.Project {
	h := c.HostConfig
	s := api.Service{
		Name: c.Name[1:], Entrypoint: append([]string{}, c.Config.Entrypoint...), Command: c.Config.Cmd,
		Env: map[string]string{}, User: c.Config.User, Groups: h.GroupAdd, WorkingDir: c.Config.WorkingDir,
		Labels: maps.Clone(c.Config.Labels), Init: h.Init != nil && *h.Init, TTY: c.Config.Tty, OpenStdin: c.Config.OpenStdin,
		Mounts: mountsOf(c), ReadOnly: h.ReadonlyRootfs,
		ExtraHosts: h.ExtraHosts, DNS: h.DNS, DNSSearch: h.DNSSearch, DNSOptions: h.DNSOptions,
		Memory: h.Memory, CPUs: float64(h.NanoCPUs) / 1e9, ShmSize: h.ShmSize, Sysctls: h.Sysctls,
		CapAdd: h.CapAdd, CapDrop: h.CapDrop, MemoryReservation: h.MemoryReservation,
		StopSignal: c.Config.StopSignal, Health: healthOf(c.Config.Healthcheck), Endless: true,
	}
	carryPower(h, usual, &s)
	if h.Memory > 0 && h.MemorySwap != 2*h.Memory {
		s.MemorySwap = h.MemorySwap
	}
	for _, variable := range c.Config.Env {
		if name, value, ok := strings.Cut(variable, "="); ok {
			s.Env[name] = value
		}
	}
	// Compose would take the standbys for its own containers.
	maps.DeleteFunc(s.Labels, func(name, _ string) bool { return strings.HasPrefix(name, "com.docker.compose.") })
	if h.CPUQuota > 0 {
		s.CPUs = float64(h.CPUQuota) / float64(cmp.Or(h.CPUPeriod, cpuPeriod))
	}
	if seconds := c.Config.StopTimeout; seconds != nil && *seconds >= 0 {
		s.StopGrace = max(api.NoGrace, api.Duration(time.Duration(*seconds)*time.Second))
	}
	if h.PidsLimit != nil {
		s.Pids = max(0, *h.PidsLimit)
	}
	for _, u := range h.Ulimits {
		s.Ulimits = append(s.Ulimits, api.Ulimit{Name: u.Name, Soft: u.Soft, Hard: u.Hard})
	}
	networks := carryNetworks(c, usual, &s)
	return api.Project{Services: []api.Service{s}, Networks: networks}
}

func carryNetworks(c docker.InspectResponse, usual dockerDefaults, s *api.Service) (networks []api.Network) {
	mode, hostname := c.HostConfig.NetworkMode, c.Config.Hostname
	unasked := strings.HasPrefix(c.ID, hostname) || c.HostConfig.UTSMode.IsHost() || (mode.IsHost() && hostname == usual.hostname)
	if !unasked {
		s.Hostname = hostname
	}
	switch {
	case mode.IsHost():
		s.Network = api.NetworkHost
		return nil
	case mode.IsNone() || c.Config.NetworkDisabled:
		s.Network = api.NetworkNone
		return nil
	}
	s.Network, s.Ports = api.NetworkBridge, portsOf(c)
	for _, name := range slices.Sorted(maps.Keys(c.NetworkSettings.Networks)) {
		if name == defaultNetwork {
			continue
		}
		endpoint := c.NetworkSettings.Networks[name]
		join := api.Join{Network: name, Aliases: slices.DeleteFunc(slices.Clone(endpoint.Aliases), func(a string) bool { return a == c.ID[:12] })}
		if fixed := endpoint.IPAMConfig; fixed != nil {
			join.IPv4, join.IPv6 = fixed.IPv4Address, fixed.IPv6Address
		}
		networks, s.Joins = append(networks, api.Network{Name: name, External: true}), append(s.Joins, join)
	}
	return networks
}

// relabelOf leaves out a volume's :z, which every volume has.
func relabelOf(m docker.MountPoint) string {
	switch modes := strings.Split(m.Mode, ","); {
	case slices.Contains(modes, api.RelabelPrivate):
		return api.RelabelPrivate
	case slices.Contains(modes, api.RelabelShared) && m.Type == mount.TypeBind:
		return api.RelabelShared
	}
	return ""
}

func portsOf(c docker.InspectResponse) []api.Port {
	var ports []api.Port
	for _, port := range slices.Sorted(maps.Keys(c.Config.ExposedPorts)) {
		bindings := c.HostConfig.PortBindings[port]
		if len(bindings) == 0 && c.HostConfig.PublishAllPorts {
			ports = append(ports, api.Port{Container: port.Int(), Protocol: port.Proto()})
		}
		for _, b := range bindings {
			host, _ := strconv.Atoi(b.HostPort)
			ports = append(ports, api.Port{HostIP: b.HostIP, Host: host, Container: port.Int(), Protocol: port.Proto()})
		}
	}
	return ports
}

// mountsOf names even the anonymous volumes, so that on its own host the remade
// container finds the data of the adopted one.
func mountsOf(c docker.InspectResponse) []api.Mount {
	var mounts []api.Mount
	for _, m := range c.Mounts {
		switch m.Type {
		case mount.TypeBind:
			mounts = append(mounts, api.Mount{Kind: api.MountBind, Source: m.Source, Target: m.Destination, ReadOnly: !m.RW, Relabel: relabelOf(m)})
		case mount.TypeVolume:
			mounts = append(mounts, api.Mount{Kind: api.MountVolume, Source: m.Name, Target: m.Destination, ReadOnly: !m.RW, Relabel: relabelOf(m)})
		}
	}
	for _, m := range c.HostConfig.Mounts {
		if m.Type != mount.TypeTmpfs {
			continue
		}
		tmpfs := api.Mount{Kind: api.MountTmpfs, Target: m.Target, ReadOnly: m.ReadOnly}
		if o := m.TmpfsOptions; o != nil {
			tmpfs.Options = api.TmpfsOptions(o.SizeBytes, uint32(o.Mode))
			for _, option := range o.Options {
				tmpfs.Options = append(tmpfs.Options, strings.Join(option, "="))
			}
		}
		mounts = append(mounts, tmpfs)
	}
	for target, options := range c.HostConfig.Tmpfs {
		mounts = append(mounts, api.Mount{Kind: api.MountTmpfs, Target: target, Options: strings.FieldsFunc(options, func(r rune) bool { return r == ',' })})
	}
	slices.SortFunc(mounts, func(a, b api.Mount) int { return strings.Compare(a.Target, b.Target) })
	return mounts
}

// carryPower copies what gives a container more than the default. The policy's checks say which of it needs allowUnfenced.
func carryPower(h *docker.HostConfig, usual dockerDefaults, s *api.Service) {
	s.Privileged, s.Unmasked = h.Privileged, unmasked(h)
	for namespace, shared := range map[string]bool{
		api.NamespacePID: h.PidMode.IsHost(), api.NamespaceIPC: h.IpcMode.IsHost(), api.NamespaceUTS: h.UTSMode.IsHost(),
		api.NamespaceCgroup: h.CgroupnsMode.IsHost() && !usual.hostCgroups,
	} {
		if shared {
			s.HostNamespaces = append(s.HostNamespaces, namespace)
		}
	}
	slices.Sort(s.HostNamespaces)
	for _, d := range h.Devices {
		s.Devices = append(s.Devices, api.Device{Source: d.PathOnHost, Target: d.PathInContainer, Permissions: d.CgroupPermissions})
	}
	for _, option := range h.SecurityOpt {
		carrySecurityOption(option, s)
	}
}

// carrySecurityOption reads an option as dockerd does, and reports whether a service can have it.
func carrySecurityOption(option string, s *api.Service) bool {
	key, value := api.CutSecurityOption(option)
	switch key {
	case "no-new-privileges":
		s.NoNewPrivileges, _ = strconv.ParseBool(cmp.Or(value, "true")) // dockerd has checked it.
	case "apparmor":
		s.AppArmor = value
	case "seccomp":
		if value != "builtin" {
			s.Seccomp = value
		}
	case "label":
		s.SELinux = append(s.SELinux, value)
	case "disable":
		s.SELinux = append(s.SELinux, key)
	default:
		return false
	}
	return true
}

// unmasked is how `--security-opt systempaths=unconfined` reaches dockerd.
func unmasked(h *docker.HostConfig) bool {
	return h.MaskedPaths != nil && len(h.MaskedPaths)+len(h.ReadonlyPaths) == 0
}

// samePower compares the settings by which a container may leave its fences.
func samePower(a, b api.Service) bool {
	return a.Privileged == b.Privileged && a.Unmasked == b.Unmasked && a.Seccomp == b.Seccomp &&
		slices.Equal(a.HostNamespaces, b.HostNamespaces) && slices.Equal(a.Devices, b.Devices)
}
