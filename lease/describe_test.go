package lease_test

import (
	"cmp"
	"fmt"

	"github.com/incumbent-ha/incumbent/lease"
)

func orIdle(state string) string { return cmp.Or(state, "idle") }

func describeLease(t *lease.LeaseState) string {
	switch {
	case t == nil:
		return ""
	case t.Ended != 0:
		return "ended: " + map[lease.Cause]string{lease.Expired: "expired", lease.Superseded: "superseded", lease.Frozen: "frozen"}[t.Ended]
	case t.Deadline == lease.Forever:
		return fmt.Sprintf("retained slot %d", t.Slot)
	case t.Token == 0:
		return fmt.Sprintf("serves slot %d provisionally", t.Slot)
	}
	return fmt.Sprintf("holds slot %d with token %v", t.Slot, t.Token)
}

func describeGrant(g lease.Grant) string {
	return fmt.Sprintf("%c, ballot %v, hold %v", g.Holding.Node, g.Ballot, g.Hold) + flagged(g.Ended, ", ended") + flagged(g.Confirmed, ", confirmed")
}

func describeMessage(m lease.Message) string {
	text := flagged(m.Slot.Index > 0, fmt.Sprintf("[%d] ", m.Slot.Index))
	switch m.Kind {
	case lease.KindProbe:
		return text + "probe"
	case lease.KindClaim:
		return text + fmt.Sprintf("claim %v", m.Ballot)
	case lease.KindRenew:
		return text + fmt.Sprintf("renew token %v, ballot %v", m.Holding.Token, m.Ballot) +
			flagged(m.Raise != 0, fmt.Sprintf(", raise to %v", m.Raise)) + flagged(m.Close, ", close")
	case lease.KindGrant:
		return text + fmt.Sprintf("grant %v", m.Ballot) + flagged(m.Close, ", close confirmed")
	case lease.KindState:
		text += flagged(m.Wait > 0, fmt.Sprintf("in quarantine for %v, ", m.Wait))
		if m.Hold > 0 {
			return text + fmt.Sprintf("held by %c for %v, highest %v", m.Holding.Node, m.Hold, m.Ballot)
		}
		return text + fmt.Sprintf("free, highest %v", m.Ballot)
	case lease.KindRelease:
		return text + fmt.Sprintf("release %v", m.Ballot) + flagged(m.Successor != 0, fmt.Sprintf(" to %c", m.Successor))
	case lease.KindRecall:
		return "recall"
	case lease.KindReminder:
		return fmt.Sprintf("remembers %v", m.Proven)
	default:
		return text + "serving provisionally"
	}
}

func flagged(set bool, text string) string {
	if set {
		return text
	}
	return ""
}
