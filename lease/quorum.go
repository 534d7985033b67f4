package lease

import (
	"math"
	"slices"
)

// Majority is how many of so many voters are enough. Any two sets of that size share a voter.
func Majority(voters int) int { return voters/2 + 1 }

// MajorityOf reports whether enough of the voters say yes.
func MajorityOf[V any](voters []V, yes func(V) bool) bool {
	count := 0
	for _, v := range voters {
		if yes(v) {
			count++
		}
	}
	return count >= Majority(len(voters))
}

// Sides are the sets of voters that must each give a majority: the voters, and
// in a joint configuration the outgoing ones after them.
func (c *Config) Sides() [][]NodeID {
	if c.Outgoing != nil {
		return [][]NodeID{c.Voters, c.Outgoing.Voters}
	}
	return [][]NodeID{c.Voters}
}

// HasMajority reports whether a majority of every side says yes.
func (c *Config) HasMajority(yes func(NodeID) bool) bool {
	return !slices.ContainsFunc(c.Sides(), func(side []NodeID) bool { return !MajorityOf(side, yes) })
}

// quorum is a configuration's sides by index, so that a round of renewals
// can count its answers with no search.
type quorum struct {
	voters []NodeID
	// sides holds indexes into voters.
	sides [][]int
}

func newQuorum(c *Config) quorum {
	q := quorum{voters: c.AllVoters()}
	for _, voters := range c.Sides() {
		side := make([]int, len(voters))
		for i, v := range voters {
			side[i] = q.index(v)
		}
		q.sides = append(q.sides, side)
	}
	return q
}

// index is a voter's position, or -1 for a node that does not vote.
func (q *quorum) index(id NodeID) int { return slices.Index(q.voters, id) }

// highest returns the highest value that a majority of every side has reached.
func (q *quorum) highest(value func(voter int) Time) Time {
	all := Forever
	for _, side := range q.sides {
		best := Time(math.MinInt64)
		for _, i := range side {
			v := value(i)
			if v > best && MajorityOf(side, func(j int) bool { return value(j) >= v }) {
				best = v
			}
		}
		all = min(all, best)
	}
	return all
}

// earliest returns the first time by which a majority of every side is due.
func (q *quorum) earliest(due func(voter int) Time) Time {
	return ^q.highest(func(i int) Time { return ^due(i) })
}

// agree reports whether a majority of every side says yes.
func (q *quorum) agree(yes func(voter int) bool) bool {
	for _, side := range q.sides {
		if !MajorityOf(side, yes) {
			return false
		}
	}
	return true
}

// outgoingAgree is agree for the outgoing side alone, if there is one. That is
// enough for a raise, which may be what the incoming side waits for: a rival
// needs the outgoing side too until the final generation, and that
// generation's ballots are above the raise.
func (q *quorum) outgoingAgree(yes func(voter int) bool) bool {
	return MajorityOf(q.sides[len(q.sides)-1], yes)
}
