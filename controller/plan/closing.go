package plan

import (
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file leaves lease mode without stopping a copy.
//
// No slot is given out in legacy mode while a copy from before may run. A close
// lets a holder drop its deadline once a majority has confirmed it, and that
// holder may be cut off before the controller hears so. So the order is:
//
//  1. The voters save the close, and grant no more.
//  2. The manifest names each holder, and the ledger remembers it.
//  3. Each voter confirms the named holder, or refuses.
//  4. Every lease that was not confirmed runs out.
//  5. Legacy mode begins, and the ledger guards what is left.

func (md *modes) beginClosing() {
	if md.op.handsOff() {
		md.abort(api.Errorf(api.CodeCancelled, "%s is leaving lease mode", md.name()))
	}
	// What bootstrapping still names may never have had a deadline.
	for _, a := range md.cfg.Assigned {
		md.ledger.keep(unfenced{Assignment: a, Legacy: true})
	}
	var why api.Code
	if md.reason != nil {
		why = md.reason.Code
	}
	md.setMode(lease.ModeClosing, why)
	closer{md.facts, md.ledger, md.timers}.nameHolders()
}

func (md *modes) inClosing() {
	l, c := md.ledger, closer{md.facts, md.ledger, md.timers}
	if l.Finalized {
		return
	}
	if md.reason = md.m.Notes.Reason; md.Disabled {
		md.reason = disabledReason(md.facts)
	}
	c.nameHolders()
	settled := true
	for slot := range md.Widest {
		settled = c.slotSettled(slot) && settled // Each is asked, so that their waits run side by side.
	}
	l.drop(l.gone)
	if !settled {
		return
	}
	c.dropRefused()
	if md.m.Deleted {
		l.Finalized = len(l.Unfenced) == 0 && !l.anyStray()
		return
	}
	c.keepSafeCopies()
	md.setMode(lease.ModeLegacy, "")
}

// closer has the steps of one close.
type closer struct {
	*facts
	ledger *ledger
	timers *timers
}

// nameHolders lets the voters confirm whoever holds. Anyone who has ever been
// named may have been confirmed, so the ledger keeps each.
func (c closer) nameHolders() {
	saved := c.majorities(c.hasEntered)
	for slot, h := range c.holdings {
		named, ok := c.cfg.Assignment(slot)
		unwanted := c.m.Deleted || slot >= c.cfg.Slots
		newHolder := !unwanted &&
			saved && // a restored controller reads a majority, and must not take the policy to be still in lease mode
			h.Boot != 0 && // a relay's window does not say which boot holds
			h.Token > named.Token // a late report must not bring back an earlier holder
		if ok && (unwanted || newHolder) {
			c.ledger.unassign(named)
		}
		if newHolder {
			c.ledger.assign(h.Assignment)
			c.ledger.keep(unfenced{Assignment: h.Assignment})
		}
	}
}

// retained reports whether the holder is confirmed, and knows it.
func (c closer) retained(a lease.Assignment) bool {
	n := c.fleet.node(a.Node)
	seen := c.placement(n).Copy
	return c.confirmed(a) &&
		c.hasEntered(n) && // its report is from after the close
		seen != nil && seen.Slot == a.Slot && seen.Token == a.Token && // it runs this very copy
		!seen.Armed // it has heard the majority, and dropped its deadline
}

// slotSettled reports whether no copy can be running under a lease any more,
// so that the unfenced ones are all there is to account for.
func (c closer) slotSettled(slot int) bool {
	if len(c.cfg.Voters) < minVoters {
		return true // This is the tombstone of a policy that never had leases.
	}
	if a, ok := c.cfg.Assignment(slot); ok && c.retained(a) {
		return true // A majority's last grant was to this copy.
	}
	final := func(n *node) bool {
		_, yes := c.answer(n, slot)
		return yes
	}
	if c.fleet.majorityOf(c.cfg.Voters, final) {
		// Nobody can renew, but a holder that is cut off runs until its deadline.
		return c.knownEmpty(slot) || c.timers.lasted("slot settled", c.mode.Entered, uint64(slot)) >= c.holdWait()
	}
	// A voter that is down or does not vote renews nobody either, although it
	// cannot say whom it confirmed.
	mute := func(n *node) bool { return n.online && !n.report.Leases && c.hasEntered(n) }
	if !c.fleet.majorityOf(c.cfg.Voters, func(n *node) bool { return final(n) || n.Down || mute(n) }) {
		return false
	}
	// It could be restarted as a voter, so it must be seen mute at both ends of the wait.
	var restarted time.Duration
	for _, id := range c.cfg.Voters {
		if n := c.fleet.node(id); mute(n) {
			restarted = max(restarted, n.steadySince)
		}
	}
	end := c.timers.started(timerKey{"slot silent", uint64(restarted), uint64(slot)}).Mono + c.holdWait() //nolint:gosec // only a key
	return c.fleet.now.Mono >= end && c.fleet.majorityOf(c.cfg.Voters, func(n *node) bool {
		return final(n) || n.Down || (mute(n) && n.heard >= end)
	})
}

// knownEmpty reports whether every node has said that it does not run the slot.
// Then there is no lease left to wait out. A node that is no runner counts too,
// since it may have been one a moment ago.
func (c closer) knownEmpty(slot int) bool {
	return c.fleet.all(idsOf(with(c.fleet.members, c.fleet.former...), nil), func(n *node) bool {
		return c.hasEntered(n) && // before the close it could still win the slot
			!c.ledger.mayRun(lease.Assignment{Slot: slot, Holder: lease.Holder{Node: n.ID}}) &&
			!c.fleet.cloned(n.ID) // or the report may be the other host's
	})
}

// dropRefused forgets the copies that have stopped at their deadlines. Every slot must have settled.
func (c closer) dropRefused() {
	for _, u := range c.ledger.Unfenced {
		if c.refused(u) {
			c.ledger.release(u.Assignment)
		}
	}
	c.ledger.drop(c.refused)
}

// keepSafeCopies chooses what the first legacy manifest names. That would start
// a named copy which has stopped, so one stays only if no other can be running.
func (c closer) keepSafeCopies() {
	for _, a := range c.cfg.Assigned {
		rival := c.ledger.has(func(u unfenced) bool { return u.Slot == a.Slot && u.Holder != a.Holder })
		stopped := c.hasEntered(c.fleet.node(a.Node)) && !c.ledger.mayRun(a)
		if !c.retained(a) && (rival || stopped) {
			c.ledger.unassign(a)
		}
	}
	c.renewUnseenTokens()
	c.ledger.drop(func(u unfenced) bool { return u.Revision == 0 })
}

// renewUnseenTokens keeps tokens rising. The node of a named copy that has not
// been seen since the close may have won a higher token meanwhile, and would start
// the copy again under the one named. So that copy gets a new one.
func (c closer) renewUnseenTokens() {
	c.cfg.Assigned = slices.Clone(c.cfg.Assigned)
	for i, a := range c.cfg.Assigned {
		n := c.fleet.node(a.Node)
		if seen := c.placement(n).Copy; !c.hasEntered(n) || seen == nil || seen.Token != a.Token {
			c.cfg.Assigned[i].Token = lease.FirstBallot(c.nextGeneration())
		}
	}
}

// answer is a voter's final word on a slot: whom it confirmed, if anyone.
func (c closer) answer(voter *node, slot int) (confirmed lease.Holding, final bool) {
	if !c.hasEntered(voter) || !voter.report.Leases {
		return lease.Holding{}, false
	}
	v, granted := find(voter.part(c.name()).Votes, func(v lease.Vote) bool { return v.Slot == slot })
	if v.Confirmed {
		return v.Holding, true
	}
	return lease.Holding{}, v.Refused || !granted // A closing voter makes no new grant.
}

// confirmed reports whether a majority has let the holding run on.
func (c closer) confirmed(a lease.Assignment) bool {
	return c.fleet.majorityOf(c.cfg.Voters, func(n *node) bool {
		h, final := c.answer(n, a.Slot)
		return final && h.Holder == a.Holder && h.Token == a.Token
	})
}

// refused reports whether the copy can never have a majority's confirmation,
// and so stops at its deadline. A legacy copy has none.
func (c closer) refused(u unfenced) bool {
	return !u.Legacy && c.fleet.majorityOf(c.cfg.Voters, func(n *node) bool {
		h, final := c.answer(n, u.Slot)
		return final && h.Holder != u.Holder
	})
}
