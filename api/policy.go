package api

// Policy is one workload and the rules for keeping it available.
type Policy struct {
	Name string `json:"name"`

	Image string `json:"image,omitempty"`
	// Compose is a file, a folder, or files as [PathList] writes them.
	Compose string `json:"compose,omitempty" file:"paths"`
	Adopt   string `json:"adopt,omitempty"`
	// Unit names systemd units of the hosts.
	Unit List `json:"unit,omitempty"`
	// Project is what Compose or Adopt stands for. A file has it only if `incumbent get` printed that.
	Project *Project `json:"project,omitempty" jsonschema:"-"`
	// Pinned are the Pins of the policy's file. They travel in ApplyRequest.Pins.
	Pinned map[string]Pin `json:"-"`

	// AllowUnfenced accepts containers with enough power to leave their gate, such as privileged ones.
	AllowUnfenced bool `json:"allowUnfenced,omitempty"`

	Command      []string          `json:"command,omitempty"`
	Env          map[string]string `json:"env,omitempty"`
	Secrets      map[string]string `json:"secrets,omitempty"`
	Mounts       []string          `json:"mounts,omitempty"`
	Network      string            `json:"network,omitempty"`
	Ports        []string          `json:"ports,omitempty"`
	User         string            `json:"user,omitempty"`
	WorkingDir   string            `json:"workingDir,omitempty"`
	Memory       Bytes             `json:"memory,omitempty"`
	CPUs         float64           `json:"cpus,omitempty"`
	Capabilities []string          `json:"capabilities,omitempty"`
	Registry     *Registry         `json:"registry,omitempty"`

	Mode           string   `json:"mode,omitempty"`
	Replicas       int      `json:"replicas,omitempty" file:"nonzero"`
	Candidates     []string `json:"candidates,omitempty"`
	Witness        string   `json:"witness,omitempty"`
	PartitionMode  string   `json:"partitionMode,omitempty"`
	LegacyFailover string   `json:"legacyFailover,omitempty"`
	Timing         Timing   `json:"timing,omitzero"`
	FailbackAfter  Duration `json:"failbackAfter,omitempty" file:"zero=never"`
	StopTimeout    Duration `json:"stopTimeout,omitempty" file:"nonzero"`

	Ready   *Probe  `json:"ready,omitempty"`
	Check   *Check  `json:"check,omitempty"`
	Routes  []Route `json:"routes,omitempty"`
	Address List    `json:"address,omitempty"`
	// AddressCommand has a provider route the address, or a name, to the holder.
	AddressCommand []string `json:"addressCommand,omitempty"`

	Volume *Volume `json:"volume,omitempty"`
	// UnmanagedData names writable places that Incumbent neither moves nor fences.
	// With Unit, an empty list is the user's word that there are none, and nil is no word.
	UnmanagedData []string `json:"unmanagedData,omitzero"`

	ColdStandby *ColdStandby `json:"coldStandby,omitempty"`
	// Instances has each candidate's Compute Engine VM.
	Instances map[string]string `json:"instances,omitempty"`
}

// HasContainers reports whether the workload needs a container runtime.
func (p *Policy) HasContainers() bool { return p.Image != "" || p.Compose != "" || p.Adopt != "" }

// AddressOnly reports whether nothing runs under the policy's lease, which only moves an address.
func (p *Policy) AddressOnly() bool {
	return !p.HasContainers() && p.Unit == "" && (p.Address != "" || len(p.AddressCommand) > 0)
}

// The values of Policy's enumerated fields.
const (
	NetworkHost        = "host"
	NetworkBridge      = "bridge"
	ModeFailover       = "failover"
	ModeReplicated     = "replicated"
	PartitionStrict    = "strict"
	PartitionAvailable = "available"
	LegacyManual       = "manual"
	LegacyAuto         = "auto"
	WitnessAuto        = "auto"
	ProtocolTCP        = "tcp"
	ProtocolUDP        = "udp"
)

// Registry is the login for a private registry.
type Registry struct {
	Username       string `json:"username"`
	PasswordSecret string `json:"passwordSecret"`
	// Server is the one registry that is given the login. It is needed only
	// where a project's images come from several.
	Server string `json:"server,omitempty"`
}

// Probe says when a copy is ready, and when it has stopped being healthy.
type Probe struct {
	HTTP             string   `json:"http,omitempty"`
	TCP              int      `json:"tcp,omitempty" file:"nonzero"`
	Exec             []string `json:"exec,omitempty"`
	Port             int      `json:"port,omitempty" file:"nonzero"`
	Service          string   `json:"service,omitempty"`
	Interval         Duration `json:"interval,omitempty" file:"nonzero"`
	Timeout          Duration `json:"timeout,omitempty" file:"nonzero"`
	StartTimeout     Duration `json:"startTimeout,omitempty" file:"nonzero"`
	SuccessThreshold int      `json:"successThreshold,omitempty" file:"nonzero"`
	FailureThreshold int      `json:"failureThreshold,omitempty" file:"nonzero"`
}

// Route carries traffic from the ingresses to a port of the ready copies.
type Route struct {
	Listen        Listen   `json:"listen"`
	Port          int      `json:"port,omitempty" file:"nonzero"`
	Protocol      string   `json:"protocol,omitempty"`
	Service       string   `json:"service,omitempty"`
	ProxyProtocol bool     `json:"proxyProtocol,omitempty"`
	Ingresses     []string `json:"ingresses,omitempty"`
}
