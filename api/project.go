package api

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Project is a workload in terms that both runtimes understand. The command
// line makes one from a Compose file, and the controller from a container that
// it adopts, so no node ever reads either.
type Project struct {
	// Services are in an order in which each follows all that it depends on.
	Services []Service `json:"services"`
	Networks []Network `json:"networks,omitempty"`
	// Carried may be secret, so it is never written with the project. It travels in ApplyRequest.Files.
	Carried Carried `json:"-"`
}

// Service is one container. What it leaves empty comes from its image.
type Service struct {
	Name  string `json:"name"`
	Image string `json:"image"`
	// Platform chooses among an image's builds, as in linux/amd64. Empty is each host's own.
	Platform string `json:"platform,omitempty"`
	// Built is true for an image that `docker compose build` makes. It is never pulled.
	Built bool `json:"built,omitempty"`
	// An Entrypoint that is set, even to nothing, also discards the image's command.
	Entrypoint []string          `json:"entrypoint,omitzero"`
	Command    []string          `json:"command,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	User       string            `json:"user,omitempty"`
	Groups     []string          `json:"groups,omitempty"`
	WorkingDir string            `json:"workingDir,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Init       bool              `json:"init,omitempty"`
	TTY        bool              `json:"tty,omitempty"`
	OpenStdin  bool              `json:"openStdin,omitempty"`
	// WithoutSecrets are the variables among the policy's secrets that this service is not given.
	WithoutSecrets []string `json:"withoutSecrets,omitempty"`

	Mounts   []Mount `json:"mounts,omitempty"`
	Files    []File  `json:"files,omitempty"`
	ReadOnly bool    `json:"readOnly,omitempty"`

	// Network is NetworkHost, NetworkBridge, NetworkNone or NetworkService.
	Network string `json:"network"`
	// NetworkOf is the service whose network it shares, with NetworkService.
	NetworkOf string `json:"networkOf,omitempty"`
	// Joins are the project's networks that a bridged service is on. With
	// none, it is on the runtime's default bridge.
	Joins    []Join `json:"joins,omitempty"`
	Ports    []Port `json:"ports,omitempty"`
	Hostname string `json:"hostname,omitempty"`
	// ExtraHosts are written "name:address".
	ExtraHosts []string `json:"extraHosts,omitempty"`
	DNS        []string `json:"dns,omitempty"`
	DNSSearch  []string `json:"dnsSearch,omitempty"`
	DNSOptions []string `json:"dnsOptions,omitempty"`

	Memory          int64             `json:"memory,omitempty"`
	CPUs            float64           `json:"cpus,omitempty"`
	Pids            int64             `json:"pids,omitempty"`
	ShmSize         int64             `json:"shmSize,omitempty"`
	Ulimits         []Ulimit          `json:"ulimits,omitempty"`
	Sysctls         map[string]string `json:"sysctls,omitempty"`
	CapAdd          []string          `json:"capAdd,omitempty"`
	CapDrop         []string          `json:"capDrop,omitempty"`
	NoNewPrivileges bool              `json:"noNewPrivileges,omitempty"`
	// MemorySwap bounds memory and swap together. -1 is no bound on swap, and 0 is as much swap as Memory.
	MemorySwap int64 `json:"memorySwap,omitempty"`
	// MemoryReservation is how much memory the service keeps when its host runs short.
	MemoryReservation int64 `json:"memoryReservation,omitempty"`

	Privileged bool     `json:"privileged,omitempty"`
	Devices    []Device `json:"devices,omitempty"`
	// HostNamespaces are those that it shares with its host, such as NamespacePID.
	HostNamespaces []string `json:"hostNamespaces,omitempty"`
	// AppArmor is the name of a profile that each candidate has loaded, or Unconfined. Empty is the default profile.
	AppArmor string `json:"appArmor,omitempty"`
	// Seccomp is a profile in Docker's JSON, or Unconfined. Empty is the default profile.
	Seccomp string `json:"seccomp,omitempty"`
	// SELinux has what follows "label=" in Docker's security options, as in "disable" or "type:spc_t".
	SELinux []string `json:"selinux,omitempty"`
	// Unmasked shows the parts of /proc and /sys that are otherwise hidden or read-only.
	Unmasked bool `json:"unmasked,omitempty"`

	StopSignal string `json:"stopSignal,omitempty"`
	// StopGrace ends the service's stop early. The policy's stopTimeout bounds the whole.
	StopGrace Duration     `json:"stopGrace,omitempty"`
	Health    *HealthCheck `json:"health,omitempty"`
	DependsOn []Dependency `json:"dependsOn,omitempty"`
	// Endless is true for a service whose exit is a crash even with status 0.
	Endless bool `json:"endless,omitempty"`
}

// Unconfined stands in the place of an AppArmor or seccomp profile, for none.
const Unconfined = "unconfined"

// Device is a host's device that a container may open.
type Device struct {
	Source string `json:"source"`
	Target string `json:"target"`
	// Permissions has some of r, w and m, for read, write and mknod.
	Permissions string `json:"permissions"`
}

const (
	// NetworkNone gives a service nothing but its own loopback.
	NetworkNone = "none"
	// NetworkService puts a service in the network of another.
	NetworkService = "service"
)

// NoGrace is the StopGrace of a service that is killed at once. With 0 it has the policy's whole stopTimeout.
const NoGrace = Duration(1)

// Network joins services, which find each other on it by name.
type Network struct {
	Name string `json:"name"`
	// External networks exist on each candidate already, under Name.
	External bool `json:"external,omitempty"`
	Internal bool `json:"internal,omitempty"`
	// Driver is macvlan or ipvlan. Empty is a bridge.
	Driver string `json:"driver,omitempty"`
	// Options are the driver's.
	Options map[string]string `json:"options,omitempty"`
	IPv6    bool              `json:"ipv6,omitempty"`
	// Subnets are chosen by the runtime if there are none.
	Subnets []Subnet `json:"subnets,omitempty"`
}

// Subnet is a network's addresses of one family.
type Subnet struct {
	Prefix  string `json:"prefix"`
	Gateway string `json:"gateway,omitempty"`
	// Range is the part of Prefix from which the runtime picks addresses.
	Range string `json:"range,omitempty"`
	// Reserved are addresses that no container is given, by a name for each.
	Reserved map[string]string `json:"reserved,omitempty"`
}

// Join is a service's place on a network.
type Join struct {
	Network string   `json:"network"`
	Aliases []string `json:"aliases,omitempty"`
	// IPv4 and IPv6 are fixed addresses. The runtime picks what is empty.
	IPv4 string `json:"ipv4,omitempty"`
	IPv6 string `json:"ipv6,omitempty"`
}

// The kinds of mount.
const (
	MountBind   = "bind"
	MountVolume = "volume"
	MountTmpfs  = "tmpfs"
)

// Mount is a host's path, a local volume or a tmpfs. A volume with no source is
// unnamed, and its runtime knows it as [UnnamedVolume].
type Mount struct {
	Kind     string `json:"kind"`
	Source   string `json:"source,omitempty"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"readOnly,omitempty"`
	// An External volume is one that the user has made on each candidate. It is never made empty.
	External bool `json:"external,omitempty"`
	// Name is the source as a Compose file has it: a volume's key, or a path
	// inside the project's folder, as "./data". It is the same wherever the file is applied from.
	Name string `json:"name,omitempty"`
	// Derived is true for a volume whose Source Compose made from the project's
	// name. The controller may give it another.
	Derived bool `json:"derived,omitempty"`
	// Present is true for a writable bind that has content where the file was read.
	Present bool `json:"present,omitempty"`
	// MustExist is true for a bind whose source is never made empty, as with `create_host_path: false`.
	MustExist bool `json:"mustExist,omitempty"`
	// Options are a tmpfs's, as mount(8) takes them.
	Options []string `json:"options,omitempty"`
	// Relabel is RelabelShared or RelabelPrivate, for a source that is given an SELinux label that the container may use.
	Relabel string `json:"relabel,omitempty"`
}

// The ways to relabel a mount, as Docker writes them.
const (
	RelabelShared  = "z"
	RelabelPrivate = "Z"
)

// TmpfsOptions writes a size and a mode, where they are not 0, as mount options.
func TmpfsOptions(size int64, mode uint32) []string {
	var options []string
	if size > 0 {
		options = append(options, fmt.Sprintf("size=%d", size))
	}
	if mode > 0 {
		options = append(options, fmt.Sprintf("mode=%o", mode))
	}
	return options
}

// File is a small read-only file that travels with the policy.
type File struct {
	Target  string `json:"target"`
	Content []byte `json:"content"`
	Mode    uint32 `json:"mode" file:"octal"`
	UID     int    `json:"uid,omitempty"`
	GID     int    `json:"gid,omitempty"`
}

// Port publishes a bridged container's port on its host. With Host 0 the runtime picks one.
type Port struct {
	HostIP    string `json:"hostIp,omitempty"`
	Host      int    `json:"host,omitempty"`
	Container int    `json:"container"`
	Protocol  string `json:"protocol"`
}

// Ulimit is a resource limit, named as in ulimit(1): "nofile". -1 is no limit.
type Ulimit struct {
	Name string `json:"name"`
	Soft int64  `json:"soft"`
	Hard int64  `json:"hard"`
}

// HealthCheck is a container's own check, in Docker's terms. Test begins with
// CMD, CMD-SHELL or NONE. What it leaves empty comes from the image.
type HealthCheck struct {
	Test        []string `json:"test,omitempty"`
	Interval    Duration `json:"interval,omitempty"`
	Timeout     Duration `json:"timeout,omitempty"`
	StartPeriod Duration `json:"startPeriod,omitempty"`
	Retries     int      `json:"retries,omitempty"`
}

// What a service may wait for in another.
const (
	WhenStarted   = "started"
	WhenHealthy   = "healthy"
	WhenCompleted = "completed"
)

// Dependency delays a service's start.
type Dependency struct {
	Service string `json:"service"`
	When    string `json:"when"`
}

// Containers is the policy's workload as a project, whichever way it was given.
// The policy's env is laid over every service's.
func (p *Policy) Containers() (Project, error) {
	if p.Unit != "" || p.AddressOnly() {
		return Project{}, nil
	}
	if p.Project == nil {
		return p.imageProject()
	}
	project := Project{Services: slices.Clone(p.Project.Services), Networks: p.Project.Networks}
	for i := range project.Services {
		env := map[string]string{}
		maps.Copy(env, project.Services[i].Env)
		maps.Copy(env, p.Env)
		project.Services[i].Env = env
	}
	return project, nil
}

// Without returns the project less the variables that secrets set, so that the
// values which these replace reach no manifest.
func (p Project) Without(secrets map[string]string) *Project {
	p.Services = slices.Clone(p.Services)
	for i := range p.Services {
		s := &p.Services[i]
		s.Env = maps.Clone(s.Env)
		for variable := range secrets {
			if !s.extendsSecret(variable) {
				delete(s.Env, variable)
			}
		}
	}
	return &p
}

// HurriedStops warns of each service that asks for longer to stop than the policy gives.
func (p *Policy) HurriedStops() []string {
	var warnings []string
	limit := p.WithDefaults().StopTimeout
	for _, s := range p.Project.Services {
		if s.StopGrace > limit {
			warnings = append(warnings, fmt.Sprintf("%s asks for %v to stop, and is killed after the policy's stopTimeout of %v; raise that", s.Name, s.StopGrace, limit))
		}
	}
	return warnings
}

// Images lists the images that the policy names, sorted, each once.
func (p *Policy) Images() []string {
	if p.Project == nil {
		if p.Image == "" {
			return nil
		}
		return []string{p.Image}
	}
	images := mapped(p.Project.Services, func(s Service) string { return s.Image })
	slices.Sort(images)
	return slices.Compact(images)
}

// RegistryFor returns the login to fetch an image with, or nil. A password is
// never offered to a registry that it may not be meant for.
func (p *Policy) RegistryFor(image string) *Registry {
	if p.Registry == nil {
		return nil
	}
	if p.Registry.Server != "" {
		if !strings.EqualFold(p.Registry.Server, RegistryOf(image)) {
			return nil
		}
	} else if slices.ContainsFunc(p.Images(), func(other string) bool { return RegistryOf(other) != RegistryOf(image) }) {
		return nil
	}
	return p.Registry
}

// RegistryOf is the host, with its port, that an image's name begins with or implies.
func RegistryOf(image string) string {
	if host, _, ok := strings.Cut(image, "/"); ok && (strings.ContainsAny(host, ".:") || host == "localhost") {
		return strings.ToLower(host)
	}
	return "docker.io"
}

func (p *Policy) imageProject() (Project, error) {
	if p.Image == "" {
		return Project{}, fmt.Errorf("policy %s came without its containers; apply it with `incumbent apply`", p.Name)
	}
	s := Service{
		Name: p.Name, Image: p.Image, Env: maps.Clone(p.Env), User: p.User, WorkingDir: p.WorkingDir,
		Network: NetworkHost, Memory: int64(p.Memory), CPUs: p.CPUs, CapAdd: p.Capabilities, Endless: true,
	}
	if len(p.Command) > 0 {
		s.Entrypoint = p.Command
	}
	if p.Network == NetworkBridge {
		s.Network = NetworkBridge
	}
	for _, text := range p.Mounts {
		m, err := ParseMount(text)
		if err != nil {
			return Project{}, err
		}
		s.Mounts = append(s.Mounts, m)
	}
	for _, text := range p.Ports {
		port, err := ParsePort(text)
		if err != nil {
			return Project{}, err
		}
		s.Ports = append(s.Ports, port)
	}
	return Project{Services: []Service{s}}, nil
}
