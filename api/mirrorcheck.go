package api

// MirrorCheck is what a runner finds, when it is asked, that would keep a mirror from working there.
type MirrorCheck struct {
	NodeID string `json:"nodeId"`
	// Needed is true if the node is a candidate of a policy that has a mirror.
	Needed bool `json:"needed"`
	// Findings are for people, and each has its remedy.
	Findings []string `json:"findings"`
}
