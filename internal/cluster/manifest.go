package cluster

import (
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// Manifest is a policy as the controller signed it. It never expires. Every
// node keeps every manifest, so any node can answer for any policy.
type Manifest struct {
	// Revision is cluster-wide and rises with every change to the manifest.
	// Lease.Generation rises only with voters, candidates, timing or mode.
	Revision uint64 `json:"revision"`
	// Policy is only its public part, on a node that cannot read Settings.
	Policy api.Policy   `json:"policy"`
	Lease  lease.Config `json:"lease"`
	// Settings has the whole policy and Salt, for the candidates. Start has a cold
	// standby's start command, for the voters.
	Settings *Envelope `json:"settings,omitempty"`
	Start    *Envelope `json:"start,omitempty"`
	// Pins fixes each image that the policy names.
	Pins map[string]Pin `json:"pins,omitempty"`
	// Meant has what each of those names meant on the candidates when it was pinned. Only the controller reads it.
	Meant map[string]Meanings `json:"meant,omitempty"`
	// SecretVersions has the version of each secret that the policy names.
	SecretVersions map[string]uint64 `json:"secretVersions,omitempty"`
	// Workload is a digest of all that shapes the containers. A placement that
	// was made for another is out of date.
	Workload string `json:"workload"`
	// Salt went into Workload, so that the digest confirms no guess of a password.
	Salt string `json:"salt,omitempty"`
	Data Data   `json:"data,omitzero"`
	// Standbys are the candidates that keep a prepared placement while they hold no slot.
	Standbys []lease.NodeID `json:"standbys,omitempty"`
	Handoffs []Handoff      `json:"handoffs,omitempty"`
	// Stopped stops every copy and keeps the placements.
	Stopped bool `json:"stopped,omitempty"`
	// Deleted stops every copy and removes the placements. The manifest stays
	// as a tombstone, in lease.ModeClosing with nobody assigned.
	Deleted bool `json:"deleted,omitempty"`
	// Adopted names the node whose running container became the first copy.
	Adopted *Adoption `json:"adopted,omitempty"`
	// Switch is set while a change of the partition mode is not in force.
	Switch Switch `json:"switch,omitzero"`
	// Notes are the controller's part of the status. No decision reads them.
	Notes Notes `json:"notes,omitzero"`
}

// Switch has the Revision that changed the partition mode, and the nodes that need it and are not known to have it.
type Switch struct {
	Revision uint64         `json:"revision"`
	Behind   []lease.NodeID `json:"behind"`
}

// Pin fixes an image by its registry digest or, if it was loaded locally, by its id.
type Pin struct {
	Digest string `json:"digest,omitempty"`
	ID     string `json:"id,omitempty"`
	// Stale marks a runner's answer, never a manifest's pin: the registry did
	// not answer, and this is what the name meant when that host last pulled it.
	Stale bool `json:"stale,omitempty"`
}

// Name names exactly the pinned image, given any name of it.
func (p Pin) Name(image string) string {
	if p.Digest == "" {
		return p.ID
	}
	name, _, _ := strings.Cut(image, "@")
	return name + "@" + p.Digest
}

// Handoff asks the holder of one token to stop, release and name a successor.
// It lapses with that token. A handoff to the holder itself is a restart.
type Handoff struct {
	Token lease.Ballot `json:"token"`
	Slot  int          `json:"slot"`
	To    lease.NodeID `json:"to,string"`
}

// Adoption is a container that was serving before its policy was applied.
type Adoption struct {
	Node        lease.NodeID `json:"node,string"`
	ContainerID string       `json:"containerId"`
}

// AdoptsOn reports whether a live policy began with a container that ran on the node.
func (m *Manifest) AdoptsOn(node lease.NodeID) bool {
	return !m.Deleted && m.Adopted != nil && m.Adopted.Node == node
}

// Notes say why a policy is as it is.
type Notes struct {
	Reason *api.Reason `json:"reason,omitempty"`
	// Pinned says why local data keeps the policy off some of its candidates.
	Pinned   *api.Reason        `json:"pinned,omitempty"`
	Excluded []api.ExcludedNode `json:"excluded,omitempty"`
	Witness  *api.Witness       `json:"witness,omitempty"`
	Retained []api.Retained     `json:"retained,omitempty"`
	// Exposed says why some of the settings are not encrypted.
	Exposed *api.Reason `json:"exposed,omitempty"`
	// HolderSince has the audit log's time for each current holding.
	HolderSince []HolderSince `json:"holderSince,omitempty"`
}

// HolderSince dates one holding. Two slots can have the same token.
type HolderSince struct {
	Slot  int          `json:"slot"`
	Token lease.Ballot `json:"token"`
	At    time.Time    `json:"at"`
}

// Inspection is a container that can be adopted.
type Inspection struct {
	ID      string      `json:"id"`
	Project api.Project `json:"project"`
	// Obstacle says what the user must change before the node takes it over, if anything.
	Obstacle string `json:"obstacle,omitempty"`
}

// Login is for a private registry. The zero value is anonymous.
type Login struct {
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
}

// AddressMargin is the margin of a policy that is only an address. The kernel silences
// that at the deadline, and nothing has to be killed. No policy can ask for so little.
const AddressMargin = 5 * time.Millisecond

// HasMargin reports whether the voters leave the time that the workload's end takes.
func (m *Manifest) HasMargin() bool {
	return m.Policy.AddressOnly() || m.Lease.Timing.Margin != AddressMargin
}

// LeaseTiming is a policy's timing as the protocol takes it.
func LeaseTiming(t api.Timing) lease.Timing {
	return lease.Timing{Renew: time.Duration(t.Renew), Term: time.Duration(t.Term), Grace: time.Duration(t.Grace), Margin: time.Duration(t.Margin)}
}
