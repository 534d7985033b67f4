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

// Pace is the timing that holders keep: in a joint configuration, the shorter.
func (c *Config) Pace() Timing {
	if c.Outgoing != nil && c.Outgoing.Timing.Span() < c.Timing.Span() {
		return c.Outgoing.Timing
	}
	return c.Timing
}

// Hold is the hold that voters keep: in a joint configuration, the longer.
func (c *Config) Hold() time.Duration {
	if c.Outgoing != nil {
		return max(c.Timing.Hold(), c.Outgoing.Timing.Hold())
	}
	return c.Timing.Hold()
}

// claimLife is the longest that a claim can be under way, by any clock.
func (c *Config) claimLife() time.Duration {
	patience := c.Timing.patience()
	if c.Outgoing != nil {
		patience = max(patience, c.Outgoing.Timing.patience())
	}
	return patience * 112 / 100
}

// AllVoters lists the voters of both sides, each once.
func (c *Config) AllVoters() []NodeID {
	all := slices.Clone(c.Voters)
	if c.Outgoing != nil {
		for _, v := range c.Outgoing.Voters {
			if !slices.Contains(all, v) {
				all = append(all, v)
			}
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

// floor is the generation below which every lease is known to have run out:
// the controller waited a full hold before it went past that generation.
func (c *Config) floor() uint64 {
	if c.Outgoing != nil {
		return c.Outgoing.Since
	}
	return c.Since
}
