package api

// HostCheck is what a node finds, when it is asked, of its host's kernel, firewall, SELinux and config.
type HostCheck struct {
	NodeID string `json:"nodeId"`
	// Unchecked says why the node could not be asked.
	Unchecked string `json:"unchecked,omitempty"`
	// Missing has the kernel's features that the node's roles would use.
	Missing []MissingFeature `json:"missing,omitempty"`
	// Firewalls are those that filter the host's input: ufw, firewalld, iptables or nftables.
	Firewalls []string `json:"firewalls,omitempty"`
	// Ports are about those that the node needs, and that a firewall does not let in.
	Ports []HostFinding `json:"ports,omitempty"`
	// SELinux is empty unless that is enforcing.
	SELinux []HostFinding `json:"selinux,omitempty"`
	// Config is empty if the node's config file is the one in force.
	Config []HostFinding `json:"config,omitempty"`
}

// HostFinding is for people.
type HostFinding struct {
	Message string `json:"message"`
	// Failed is false if nothing that the node does now is known to suffer.
	Failed bool `json:"failed"`
	// Commands mend it, when they are run as root on that host.
	Commands []string `json:"commands,omitempty"`
}

// MissingFeature is something that a host's kernel does not offer.
type MissingFeature struct {
	Name  string `json:"name"`
	Cause string `json:"cause"`
	// Required is true if the host can run no copy without it. It can still be a controller or a witness.
	Required bool `json:"required"`
	// Cost is what the host loses without a feature that is not required.
	Cost   string `json:"cost,omitempty"`
	Remedy string `json:"remedy"`
}

// FeatureKernelKill is the name of that feature.
const FeatureKernelKill = "the kernel kill"

// String is a clause whose subject is the host.
func (f MissingFeature) String() string {
	cost := f.Cost
	if f.Required {
		cost = "it can run no copy"
	}
	return "lacks " + f.Name + " (" + f.Cause + "), so " + cost + "; " + f.Remedy
}
