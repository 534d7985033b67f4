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
	return fmt.Sprintf("%c, ballot %v, hold %v", g.Holding.Node, g.Ballot, g.Hold) + flagged(g.Ended, ", ended") + flagged(g.Confirmed, ", confirmed") +
		flagged(g.Record.Token != 0, ", "+describeRecord(&g.Record)) + flagged(g.Written.Era != 0, ", written")
}

func describeRecord(r *lease.Record) string {
	if r == nil || r.Token == 0 {
		return "no record"
	}
	return fmt.Sprintf("{%c%s} of period %d by %v", r.InSync[0], flagged(r.InSync[1] != 0, fmt.Sprintf(",%c", r.InSync[1])), r.Period, r.Token)
}

func describeReading(r lease.Reading, ok bool) string {
	if !ok {
		return "reads nothing"
	}
	return "reads " + describeRecord(&r.Record) + flagged(!r.Current, ", not current")
}

func describeWrite(r *lease.Record, saved bool) string {
	return "wrote " + describeRecord(r) + flagged(r != nil && !saved, ", not saved")
}

func describeMessage(m lease.Message) string {
	return describeRequestOrAnswer(m) + flagged(m.Record != nil, "; "+describeRecord(m.Record)) +
		flagged(m.Era != 0, fmt.Sprintf(", era %x", m.Era)) + flagged(m.Written != 0, fmt.Sprintf(", written in generation %d", m.Written))
}

func describeRequestOrAnswer(m lease.Message) string {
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
