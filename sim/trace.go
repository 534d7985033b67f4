package sim

import (
	"fmt"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// logf writes a line of the trace. Busy callers test w.trace first, to save
// boxing the arguments.
func (w *world) logf(h *host, format string, args ...any) {
	if w.trace == nil {
		return
	}
	who := "--"
	if h != nil {
		who = h.name
	}
	_, _ = fmt.Fprintf(w.trace, "%11.6f %s %s\n", w.now.Seconds(), who, fmt.Sprintf(format, args...))
}

func (w *world) traceFrame(to *host, f *frame) {
	if w.trace == nil {
		return
	}
	for i := range f.messages {
		w.logf(to, "  <- %s %s%s", f.from.name, describeMessage(&f.messages[i]), describeRecord(&f.messages[i]))
	}
}

// noteChange follows the node's own account of its holdings.
func (d *daemon) noteChange(c *cluster.Change) {
	w := d.world
	w.checkHistory(d.host, c)
	if k := &d.host.disk; w.layout.opening != noData {
		change := *c
		change.At = wallClock(w.now)
		k.history = append(k.history[max(0, len(k.history)-3):], change)
	}
	if c.Ended != "" {
		p := &d.host.placements[w.policy(c.Slot.Policy).index]
		p.failures++
		p.ended = c.Ended
	}
	switch {
	case w.trace == nil:
	case c.Ended != "":
		w.logf(d.host, "%s/%d: holding %v ends: %s", c.Slot.Policy, c.Slot.Index, c.Token, c.Ended)
	default:
		w.logf(d.host, "%s/%d: holding %v begins", c.Slot.Policy, c.Slot.Index, c.Token)
	}
}

func left(deadline, now lease.Time) string {
	if deadline == lease.Forever {
		return "ever"
	}
	return max(0, deadline.Sub(now)).Round(time.Microsecond).String()
}

func describeHolding(h lease.Holding) string {
	if h.Node == 0 {
		return "nobody"
	}
	return fmt.Sprintf("n%d(boot %d, token %v)", h.Node, h.Boot, h.Token)
}

func describeMessage(m *lease.Message) string {
	slot := fmt.Sprintf("%s/%d g%d", m.Slot.Policy, m.Slot.Index, m.Generation)
	holding, sent, hold := describeHolding(m.Holding), time.Duration(m.Sent).Round(time.Microsecond), m.Hold.Round(time.Microsecond)
	switch m.Kind {
	case lease.KindProbe:
		return fmt.Sprintf("probe %s sent %v", slot, sent)
	case lease.KindClaim:
		return fmt.Sprintf("claim %s %s sent %v", slot, holding, sent)
	case lease.KindRenew:
		return fmt.Sprintf("renew %s %s ballot %v raise %v close=%v sent %v", slot, holding, m.Ballot, m.Raise, m.Close, sent)
	case lease.KindGrant:
		return fmt.Sprintf("grant %s %s ballot %v close=%v sent %v", slot, holding, m.Ballot, m.Close, sent)
	case lease.KindState:
		return fmt.Sprintf("state %s %s for %v ballot %v proven %v outcome %d wait %v sent %v", slot, holding, hold, m.Ballot, m.Proven, m.Outcome, m.Wait, sent)
	case lease.KindRelease:
		return fmt.Sprintf("release %s %s ballot %v to n%d outcome %d", slot, holding, m.Ballot, m.Successor, m.Outcome)
	case lease.KindNotice:
		return fmt.Sprintf("notice %s %s from %v for %v ready=%v", slot, holding, sent, hold, m.Ready)
	case lease.KindRecall:
		return "recall " + slot
	case lease.KindReminder:
		return fmt.Sprintf("reminder %s of %v", slot, m.Proven)
	case lease.KindReplica:
		return "word of its replica"
	case lease.KindStance:
		return fmt.Sprintf("stands back for %v, ready=%v", hold, m.Ready)
	case lease.KindProvisional:
		return "provisional " + slot
	}
	return fmt.Sprintf("%+v", *m)
}

func describeRecord(m *lease.Message) string {
	r := m.Record
	if r == nil {
		return ""
	}
	return fmt.Sprintf(", record %v of period %d by %v at %v, stamp %v, written in g%d", r.InSync, r.Period, r.Token, time.Duration(r.At), r.Stamp, m.Written)
}

func describeMirrorCommand(c *mirror.Command) string {
	switch c.Op {
	case mirror.OpSave:
		return fmt.Sprintf("%+v", c.Note)
	case mirror.OpCreate:
		return fmt.Sprintf("as %d", c.Fill)
	case mirror.OpConnect:
		return fmt.Sprintf("to n%d, discard=%v", c.Peer, c.Discard)
	default:
		return ""
	}
}

func describePolicy(p *api.Policy) string {
	text := fmt.Sprintf("%s on %v with %v", p.Image, p.Candidates, p.Mounts)
	if v := p.Volume; v != nil {
		text += fmt.Sprintf(" and a volume (path %q, from %q)", v.Path, v.From)
	}
	return text
}

func describeManifest(m *cluster.Manifest) string {
	c := &m.Lease
	text := fmt.Sprintf("%s revision %d: %s g%d since %d, %d slots, candidates %v, voters %v, %+v",
		c.Policy, m.Revision, c.Mode, c.Generation, c.Since, c.Slots, c.Candidates, c.Voters, c.Timing)
	if c.Outgoing != nil {
		text += fmt.Sprintf(", outgoing %+v", *c.Outgoing)
	}
	if d := &m.Data; len(d.Places) > 0 {
		text += fmt.Sprintf(", %s, claims from g%d, homes %v, file system %q, trial=%v halted=%v",
			describePolicy(&m.Policy), c.ClaimsFrom, d.Homes, d.Filesystem, d.OnTrial, d.Halted)
	}
	if m.Data.Mirror != nil {
		text += fmt.Sprintf(", mirror %+v, records from g%d", *m.Data.Mirror, c.RecordsFrom)
	}
	if in := m.Data.Intake; in != nil {
		text += fmt.Sprintf(", intake %d from n%d", in.ID, in.From)
		for _, f := range in.Fillings {
			text += fmt.Sprintf(" (%s copy=%v replace=%v)", f.Place.Folder, f.Source != nil, f.Replace)
		}
	}
	if r := m.Notes.Reason; r != nil {
		text += ", " + r.Message
	}
	return text + fmt.Sprintf(", barred %v, assigned %v, handoffs %v, stopped=%v deleted=%v", c.Barred, c.Assigned, m.Handoffs, m.Stopped, m.Deleted)
}

// describeReplicas says what each node reports of its mirror.
func (w *world) describeReplicas() (text string) {
	for _, h := range w.hosts {
		if h.daemon == nil {
			continue
		}
		if r := h.daemon.agent.Report(h.now())[w.policies[0].name].Mirror; r != nil && r.State != cluster.ReplicaAbsent {
			text += fmt.Sprintf("; %s is %v at %v with n%d (%s)", h.name, r.State, r.Stamp, r.Peer, r.Why)
		}
	}
	return text
}
