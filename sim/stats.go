package sim

import (
	"fmt"
	"strings"
)

// Counter is something that runs are counted for. The counts show that the
// seeds reach what they are meant to, and how often the exceptions apply.
type Counter int

// The counters.
const (
	Frames Counter = iota
	Faults
	Starts
	Holdings
	Releases
	GiveBacks
	Raises
	Resumes
	Provisionals
	JointChanges
	Remakes
	Entries
	Closes
	ControllerCrashes
	Restores
	Removals
	FreezesSeen
	OldStates
	Writes
	Mounts
	Discards
	LostDisks
	WrongDisks
	LateAttaches
	Intakes
	Halts
	Joins
	Deletions
	LonePromotions
	MirrorResumes
	MirrorAborts
	Resyncs
	WholeResyncs
	FailedReplicas
	OldReplicas
	Forces
	// StoppedClockOverlaps are copies that ran beside another after waking with a stopped clock.
	StoppedClockOverlaps
	// CutOffOverlaps are copies that existed beside another with their gate closed.
	CutOffOverlaps
	counters
)

var counterNames = [counters]string{
	"frames", "faults", "starts", "holdings", "releases", "give-backs", "raises", "resumed leases", "provisional holdings",
	"joint changes", "remade policies", "entries", "closes", "controller crashes", "restores", "removed nodes",
	"frames that showed a freeze", "voters with old state", "acknowledged writes", "mounts", "discards", "lost disks", "wrong disks refused", "late attaches",
	"folders brought in", "halted rollouts", "joins", "deletions",
	"promotions with no peer", "resumed mirrors", "aborted mirrors", "resyncs", "whole resyncs", "failed disks of a mirror", "swapped disks of a mirror", "forced mirrors",
	"stopped-clock overlaps", "cut-off overlaps",
}

func (c Counter) String() string { return counterNames[c] }

// Stats has a count for each Counter.
type Stats [counters]uint64

// Add adds another run's counts.
func (s *Stats) Add(other Stats) {
	for i, n := range other {
		s[i] += n
	}
}

func (s Stats) String() string {
	var b strings.Builder
	for i, n := range s {
		fmt.Fprintf(&b, "%14d %s\n", n, Counter(i))
	}
	return b.String()
}
