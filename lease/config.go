package lease

import (
	"slices"
	"time"
)

// MaxSlots is the most slots that one policy can have.
const MaxSlots = 32

// Mode says who decides where a policy's copies run.
type Mode string

// The modes. A policy enters leases through ModeBootstrapping and leaves them
// through ModeClosing.
const (
	// ModeLease leaves it to the voters.
	ModeLease Mode = "lease"
	// ModeLegacy leaves it to the controller. Voters grant nothing.
	ModeLegacy Mode = "legacy"
	// ModeBootstrapping grants an assigned slot only to the holder named.
	ModeBootstrapping Mode = "bootstrapping"
	// ModeClosing renews live grants, makes no new one, and confirms the
	// assigned holders, which then run on without a lease.
	ModeClosing Mode = "closing"
)

// takesClaims reports whether a slot can be won in this mode.
func (m Mode) takesClaims() bool { return m == ModeLease || m == ModeBootstrapping }

// Assignment names the copy that serves a slot outside ModeLease. It names a
// boot, so a manifest kept on disk starts nothing after a reboot.
type Assignment struct {
	Slot int `json:"slot"`
	Holder
	Token Ballot `json:"token"`
}

// Outgoing is the side of a joint configuration that is being replaced.
type Outgoing struct {
	Voters []NodeID `json:"voters"`
	Timing Timing   `json:"timing"`
	Since  uint64   `json:"since"`
}

// Config is the part of a manifest that the protocol acts on. A node is given
// a Config only after saving it.
type Config struct {
	Policy string `json:"policy"`
	// Generation is cluster-wide and only rises.
	Generation uint64 `json:"generation"`
	// Since is the oldest generation whose majorities all meet this one's.
	// Voters refuse older ones. A new policy, a joint configuration and
	// ModeBootstrapping set it to their own generation; all others inherit it.
	Since uint64 `json:"since"`
	// ClaimsFrom is the oldest generation under which a slot may be won. A win
	// needs a majority that has reached it, and those refuse every older claim. So
	// once a slot is won under it, no node with an older manifest ever wins.
	ClaimsFrom uint64 `json:"claimsFrom,omitempty"`
	// RecordsFrom is the generation that began the present period of records, or 0 if
	// the voters keep none. A [Record] of an earlier period says nothing of the data.
	RecordsFrom uint64 `json:"recordsFrom,omitempty"`

	Mode  Mode `json:"mode"`
	Slots int  `json:"slots"`
	// Candidates are in takeover order.
	Candidates []NodeID `json:"candidates"`
	Voters     []NodeID `json:"voters"`
	Timing     Timing   `json:"timing"`
	// Outgoing is set while voters or timing change.
	Outgoing *Outgoing `json:"outgoing,omitempty"`
	// Available lets a side with no majority serve.
	Available bool         `json:"available,omitempty"`
	Assigned  []Assignment `json:"assigned,omitempty"`
	// Barred candidates take no new slot. They keep one that they hold.
	Barred []NodeID `json:"barred,omitempty"`
	// Founders are the boots that the voters were in when the policy last entered
	// leases. They have no hold from before their boot to wait out.
	Founders []Holder `json:"founders,omitempty"`
}

// outgoing is the side that is being replaced. With no change under way, it is the only side.
func (c *Config) outgoing() Outgoing {
	if c.Outgoing != nil {
		return *c.Outgoing
	}
	return Outgoing{Voters: c.Voters, Timing: c.Timing, Since: c.Since}
}

// Pace is the timing that holders keep: in a joint configuration, the shorter.
func (c *Config) Pace() Timing {
	if old := c.outgoing().Timing; old.Span() < c.Timing.Span() {
		return old
	}
	return c.Timing
}

// Hold is the hold that voters keep: in a joint configuration, the longer.
func (c *Config) Hold() time.Duration { return max(c.Timing.Hold(), c.outgoing().Timing.Hold()) }

// claimLife is the longest that a claim can be under way, by any clock.
func (c *Config) claimLife() time.Duration {
	return max(c.Timing.patience(), c.outgoing().Timing.patience()) * 112 / 100
}

// floor is the generation below which every lease is known to have run out:
// the controller waited a full hold before it went past that generation.
func (c *Config) floor() uint64 { return c.outgoing().Since }

// AllVoters lists the voters of both sides, each once.
func (c *Config) AllVoters() []NodeID {
	all := slices.Clone(c.Voters)
	for _, v := range c.outgoing().Voters {
		if !slices.Contains(all, v) {
			all = append(all, v)
		}
	}
	return all
}

// Assignment returns the copy that is named for a slot.
func (c *Config) Assignment(slot int) (Assignment, bool) {
	for _, a := range c.Assigned {
		if a.Slot == slot {
			return a, true
		}
	}
	return Assignment{}, false
}

// closesWith reports whether the configuration lets a holding run on without a lease.
func (c *Config) closesWith(slot int, h Holding) bool {
	named, ok := c.Assignment(slot)
	return ok && c.Mode == ModeClosing && // In the other modes an assignment asks for no confirmation.
		named.Holder == h.Holder && // A rebooted node has lost the copy that was named.
		named.Token == h.Token // So has one that let the slot go and won it again.
}
