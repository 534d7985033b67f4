package cluster

import "time"

// After each fault of its copy a node first pauses, and takes no slot. Then it lets the others go first for a while.
const (
	// FirstPause doubles with each fault in a row, up to longestPause. It is
	// what slows a workload that fails everywhere.
	FirstPause   = 250 * time.Millisecond
	longestPause = 30 * time.Second
	// RankLast is how long after its pause a node lets the others go first.
	RankLast = 30 * time.Second
)

// PauseAfter is the pause that follows so many faults in a row.
func PauseAfter(faults int) time.Duration {
	return min(longestPause, FirstPause<<min(max(faults-1, 0), 10))
}

// Pause is how much longer the node takes no slot.
func (p PlacementReport) Pause() time.Duration { return max(0, p.BackOff-RankLast) }

// FailedAfter reports whether this node's fault is later than another's. No wall clock is compared:
// a fault is as old as the part of its back-off that has passed.
func (p PlacementReport) FailedAfter(other PlacementReport) bool {
	if p.BackOff == 0 || other.BackOff == 0 {
		return p.BackOff > other.BackOff
	}
	return PauseAfter(p.Failures)-p.BackOff < PauseAfter(other.Failures)-other.BackOff
}
