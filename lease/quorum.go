package lease

import (
	"math"
	"slices"
)

// quorum is the arithmetic of majorities: of one set of voters, or of both
// sets of a joint configuration.
type quorum struct {
	voters []NodeID
	// sides holds indexes into voters.
	sides [][]int
}

func newQuorum(c *Config) quorum {
	q := quorum{voters: c.AllVoters()}
	q.add(c.Voters)
	if c.Outgoing != nil {
		q.add(c.Outgoing.Voters)
	}
	return q
}

func (q *quorum) add(voters []NodeID) {
	side := make([]int, len(voters))
	for i, v := range voters {
		side[i] = q.index(v)
	}
	q.sides = append(q.sides, side)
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
			if v > best && majority(side, func(j int) bool { return value(j) >= v }) {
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
		if !majority(side, yes) {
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
	return majority(q.sides[len(q.sides)-1], yes)
}

func majority(side []int, yes func(voter int) bool) bool {
	count := 0
	for _, i := range side {
		if yes(i) {
			count++
		}
	}
	return count > len(side)/2
}
