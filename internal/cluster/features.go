package cluster

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
)

// Readers skip the fields that they do not know. So wherever a release would
// misread a policy, the policy needs a feature, and nodes say which they have.
const (
	// FeatureData is a daemon that reads a manifest's [Data], and a project's files.
	FeatureData = "data"
	// FeatureSettings is a daemon that decrypts a manifest's settings, and fills in a project's secrets.
	FeatureSettings = "settings"
	// FeatureRoles is a daemon that takes its roles from the roster, and not from its config.
	FeatureRoles = "roles"
	// FeatureCensus is a daemon that reports no copy only after it has seen the policy's cgroups empty.
	FeatureCensus = "census"
	// FeatureMirror is a daemon that keeps a mirror and, as a voter, its record.
	FeatureMirror = "mirror"
	// FeatureSeat is a daemon that can have a seat in the controllers' log.
	FeatureSeat = "seat"
	// FeatureHosts is a daemon that knows units, checks, several addresses, an address's command, and a policy with no workload.
	FeatureHosts = "hosts"
	// FeatureKeys is a daemon that knows the settings of a project that [newerKey] lists, and allowUnfenced.
	FeatureKeys = "keys"
	// FeatureExec is a daemon that runs an admin's command in its copy.
	FeatureExec = "exec"
)

// Features are this release's.
var Features = []string{FeatureData, FeatureSettings, FeatureRoles, FeatureCensus, FeatureMirror, FeatureSeat, FeatureHosts, FeatureKeys, FeatureExec}

// Need is something in a policy that a release without a feature would get wrong.
type Need struct {
	Feature string
	// What completes "the policy has", for people.
	What string
	// ControllerOnly is true if candidates of any release get it right.
	ControllerOnly bool
	// Voters is true if a witness needs it too.
	Voters bool
}

// Needs lists what the policy asks of the controller's release, and of its candidates'.
func (m *Manifest) Needs() []Need {
	var all []Need
	need := func(has bool, n Need) {
		if has {
			all = append(all, n)
		}
	}
	p, d := &m.Policy, &m.Data
	need(p.Volume.Mirrored(), Need{Feature: FeatureMirror, What: "a mirror", Voters: true})
	need(p.Unit != "", Need{Feature: FeatureHosts, What: "a `unit`"})
	need(p.AddressOnly(), Need{Feature: FeatureHosts, What: "only an address"})
	need(len(p.Addresses()) > 1, Need{Feature: FeatureHosts, What: "several addresses"})
	need(len(p.AddressCommand) > 0, Need{Feature: FeatureHosts, What: "an `addressCommand`"})
	need(p.Check != nil, Need{Feature: FeatureHosts, What: "a `check`"})
	need(p.Volume != nil && p.Volume.Path == "", Need{Feature: FeatureData, What: "a volume with no path"})
	need(len(d.Carried()) > 0, Need{Feature: FeatureData, What: "places of its own on the volume"})
	need(d.Intake != nil && len(d.Intake.Fillings) > 0, Need{Feature: FeatureData, What: "data that is being brought onto its volume"})
	need(p.CarriesFiles(), Need{Feature: FeatureData, What: "files that are carried to its candidates"})
	need(p.AimsSecrets(), Need{Feature: FeatureSettings, What: "a secret that is filled into its Compose file, or that only some services get"})
	if p.Project != nil {
		key := newerKey(p.Project)
		need(key != "", Need{Feature: FeatureKeys, What: key})
		need(len(p.Project.Services) > formerMaxServices, Need{Feature: FeatureKeys, What: "more than 32 services", ControllerOnly: true})
	}
	need(p.AllowUnfenced, Need{Feature: FeatureKeys, What: "`allowUnfenced`"})
	// An earlier release deletes an unnamed volume with its container. One that has the container still may finish its run.
	unnamed := slices.ContainsFunc(d.Local(), func(p api.Place) bool { return p.Unnamed })
	need(unnamed, Need{Feature: FeatureData, What: "data in an unnamed volume", ControllerOnly: m.Notes.Pinned != nil})
	need(d.OnTrial, Need{Feature: FeatureData, What: "a new version that may have changed its data", ControllerOnly: true})
	need(len(d.Homes) > 0 && len(p.Candidates) == 0, Need{Feature: FeatureData, What: "local data and no candidates named", ControllerOnly: true})
	need(m.Notes.Pinned != nil, Need{Feature: FeatureData, What: "local data that keeps it off its other candidates", ControllerOnly: true})
	return all
}

// formerMaxServices is the limit of a controller without FeatureKeys.
const formerMaxServices = 32

// newerKey names a setting that a release without FeatureKeys would skip, if the project has one.
func newerKey(p *api.Project) (what string) {
	note := func(has bool, key string) {
		if has && what == "" {
			what = key
		}
	}
	for _, s := range p.Services {
		note(s.Platform != "", "a `platform`")
		note(s.Built, "an image that Compose builds")
		note(s.Privileged, "a privileged container")
		note(len(s.HostNamespaces) > 0, "a container in its host's namespaces")
		note(len(s.Devices) > 0, "`devices`")
		note(s.AppArmor != "" || s.Seccomp != "" || len(s.SELinux) > 0 || s.Unmasked, "a `security_opt`")
		note(s.MemorySwap != 0, "a `memswap_limit`")
		note(s.MemoryReservation != 0, "a memory reservation")
		note(s.NetworkOf != "", "a service in another's network")
		note(slices.ContainsFunc(s.Joins, api.Join.Fixed), "a fixed address")
		note(slices.ContainsFunc(s.Mounts, func(m api.Mount) bool { return m.Relabel != "" }), "a mount with `:z` or `:Z`")
	}
	note(slices.ContainsFunc(p.Networks, api.Network.Customised), "a network with settings of its own")
	return what
}

// Unmet returns the first need that a node with the given features does not meet.
func Unmet(needs []Need, features []string, controller bool) (Need, bool) {
	for _, n := range needs {
		if !slices.Contains(features, n.Feature) && (controller || !n.ControllerOnly) {
			return n, true
		}
	}
	return Need{}, false
}

// Blind reports whether the node may run a copy of the policy and not say so. A
// release without [FeatureCensus] looks only if it is a runner that can read all its fences.
func (r *Report) Blind(policy string) bool {
	if r == nil || slices.Contains(r.Features, FeatureCensus) || r.HasCopy(policy) {
		return false
	}
	return r.Runtime == "" || r.Problem(api.CodeHostUnfit, api.CodeFenceFailed) != ""
}
