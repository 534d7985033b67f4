package api

import "strings"

// KeptData is a volume or a host's path on one node's own disk. With the state
// KeptUnknown it stands for all that a node which did not answer may have.
type KeptData struct {
	NodeID string    `json:"nodeId"`
	State  KeptState `json:"state"`
	// Policy is the one that has or had it, if that is known. What several have had is listed for each.
	Policy string `json:"policy,omitempty"`
	// Name, Kind and Source are as in a Place. Kind may also be KeptMirror or KeptMirrorAside.
	Name   string `json:"name,omitempty"`
	Kind   string `json:"kind,omitempty"`
	Source string `json:"source,omitempty"`
	Path   string `json:"path,omitempty"`
	// Size is the space that it takes, in bytes. It is nil if that could not be added up in time.
	Size *int64 `json:"size"`
	// External is a volume that the user made, or whose storage is elsewhere.
	External bool `json:"external,omitempty"`
	// UsedBy names the policies that need it, and Containers those running with it that are not Incumbent's.
	UsedBy     []string `json:"usedBy,omitempty"`
	Containers []string `json:"containers,omitempty"`
	// Error says why the state is KeptUnknown.
	Error string `json:"error,omitempty"`
}

// The kinds of kept data that are not places.
const (
	// KeptMirror is a node's file for its policy's mirror.
	KeptMirror = "mirror"
	// KeptMirrorAside is a file that was in that one's place, with other data.
	KeptMirrorAside = "mirror_aside"
)

// KeptState says whether anything needs kept data.
type KeptState string

// The states of kept data.
const (
	KeptInUse KeptState = "in_use"
	// KeptOriginal was left behind when its data was brought onto its policy's volume.
	KeptOriginal KeptState = "original"
	KeptUnused   KeptState = "unused"
	KeptUnknown  KeptState = "unknown"
)

// UsersOwn reports whether the data is the user's to remove, and never Incumbent's.
func (k KeptData) UsersOwn() bool { return k.Kind == MountBind || k.External }

// CheckRemovable refuses all but a volume that nothing needs.
func (k KeptData) CheckRemovable() error {
	switch {
	case k.State == KeptUnknown:
		return Errorf(CodeConflict, "what %s keeps is unknown: %s", k.NodeID, k.Error).
			WithRemedy("try again once it answers, or name the other nodes with --node")
	case len(k.UsedBy) > 0:
		return Errorf(CodeConflict, "%s on %s is in use by %s", k.Name, k.NodeID, strings.Join(k.UsedBy, ", ")).
			WithRemedy("delete the policy first, or name only what `incumbent volume ls` shows as unused or an original")
	case len(k.Containers) > 0:
		return Errorf(CodeConflict, "%s on %s is in use by the container %s", k.Name, k.NodeID, strings.Join(k.Containers, ", ")).
			WithRemedy("remove that container first")
	case k.Kind == MountBind:
		return Errorf(CodeConflict, "%s is a host's path, and Incumbent removes none", k.Source).WithRemedy("remove it yourself on %s", k.NodeID)
	case k.External:
		return Errorf(CodeConflict, "%s is an external volume, and Incumbent removes none", k.Source).
			WithRemedy("remove it yourself on %s, with `docker volume rm`", k.NodeID)
	}
	return nil
}

// PolicyOfVolume undoes [OwnVolume]. It is empty for any other name.
func PolicyOfVolume(name string) string {
	policy, _, _ := strings.Cut(strings.TrimPrefix(name, "incumbent_"), "_")
	if CheckPolicyName(policy) != nil || !strings.HasPrefix(name, OwnVolume(policy, "")) {
		return ""
	}
	return policy
}
