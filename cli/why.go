package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

// explanation is a policy's last takeover, and its next.
type explanation struct {
	Policy string `json:"policy"`
	// LastTakeover is the latest start, and Ended the end of the holding
	// before it. Each is null if no node in reach recalls one.
	LastTakeover *api.Transition `json:"lastTakeover"`
	Ended        *api.Transition `json:"ended"`
	// IfLost is null if the node has a release that makes no forecasts.
	IfLost []api.Forecast `json:"ifLost"`
}

func (a *app) whyCommand() *cobra.Command {
	var at time.Time
	cmd := &cobra.Command{
		Use:     "why POLICY",
		Short:   "Explain a takeover, and what each host's loss would do",
		Example: "  incumbent why web\n  incumbent why web --at 2026-01-31 14:30:05   # a time from `incumbent events`",
		RunE: a.connected(func(ctx context.Context, c *api.Client, args []string) error {
			if !at.IsZero() {
				return a.whyAt(ctx, c, optional(slices.DeleteFunc(args, isClock)), at)
			}
			st, err := c.Policy(ctx, args[0])
			if err != nil {
				return err
			}
			e := explain(st)
			return a.show(e, func() { a.out.explanation(st, e) })
		}),
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error { return argumentsOf(cmd.Use)(cmd, takeClock(&at, args)) }
	cmd.Flags().Var(whenFlag{&at}, "at", "explain the takeover at this time, from the audit log")
	return cmd
}

func explain(st api.PolicyStatus) explanation {
	e := explanation{Policy: st.Name, IfLost: st.IfLost}
	if len(st.Lease.Holders) == 0 {
		e.IfLost = []api.Forecast{}
	}
	for i, t := range st.History {
		// A running copy's new token is no takeover, but may be all that is left of one.
		onlyNewToken := t.Planned && t.FromNodeID == "" && slices.ContainsFunc(st.History[:i], func(earlier api.Transition) bool {
			return earlier.Slot == t.Slot && earlier.NodeID == t.NodeID && earlier.Ended == ""
		})
		if t.Ended == "" && !onlyNewToken {
			e.LastTakeover = &t
		}
	}
	var before *api.Transition
	for _, t := range st.History {
		if last := e.LastTakeover; last != nil && t.Slot == last.Slot && t.NodeID == last.FromNodeID && t.Token < last.Token {
			before = &t
		}
	}
	if before != nil && before.Ended != "" && before.Token >= e.LastTakeover.FromToken {
		e.Ended = before
	}
	return e
}

// unheard are the nodes that could know of a later takeover.
func (e explanation) unheard(st api.PolicyStatus) (names []string) {
	t := e.LastTakeover
	if t == nil || slices.ContainsFunc(st.Lease.Holders, func(h api.Holder) bool { return h.Slot == t.Slot && h.HolderNodeID == t.NodeID }) {
		return nil
	}
	for _, p := range st.Placements {
		if p.State == api.PlacementUnknown {
			names = append(names, p.NodeID)
		}
	}
	return names
}

func (s *screen) explanation(st api.PolicyStatus, e explanation) {
	s.printf("%s: %s\n", styled{st.Name, bold}, summary(st))
	if r := st.Lease.Reason; r != nil {
		s.reason(plain("  "), "", *r)
	}
	if mirrored(st) {
		s.explainMirror(st)
	}
	s.explainStandbys(st)
	s.printf("\n%s\n", styled{"The last takeover", bold})
	s.paragraph(plain("  "), e.story(st.Lease))
	if silent := e.unheard(st); len(silent) > 0 {
		s.paragraph(plain("  "), fmt.Sprintf("There is no word from %s, which may have held the slot since. `incumbent events` has every takeover.", strings.Join(silent, " or ")))
	}
	if e.IfLost == nil {
		s.printf("\n%s\n", styled{"This node's release cannot say what a host's loss would do. Upgrade it, or use its own command line.", yellow})
	} else if len(e.IfLost) > 0 {
		s.printf("\n%s\n", styled{"If a host died now", bold})
		t := &table{}
		for _, f := range e.IfLost {
			t.add("  "+f.NodeID, styled{f.Message, map[bool]style{true: red}[f.Outage]})
		}
		s.table(t)
	}
}

// explainStandbys lists the candidates that are not ready. A mirror's data has a table of its own.
func (s *screen) explainStandbys(st api.PolicyStatus) {
	heading := styled{"Not ready to take over", bold}
	for _, p := range st.Placements {
		if r := p.NotReady; r != nil && r.Code != api.CodeDataDegraded && !p.Cold && st.Failover.State != api.FailoverNone {
			if heading.text != "" {
				s.printf("\n%s\n", heading)
			}
			heading.text = ""
			s.reason(plain("  "), "", *r)
		}
	}
}

func (e explanation) story(l api.LeaseStatus) string {
	t := e.LastTakeover
	if t == nil {
		return "No node in reach has held a slot."
	}
	at := fmt.Sprintf("At %s (%s), %s", t.At.Local().Format("2006-01-02 15:04:05.000"), ago(t.At), t.NodeID)
	switch {
	case t.FromNodeID == "":
		return fmt.Sprintf("%s took slot %d, which nobody was known to hold.", at, t.Slot)
	case t.FromNodeID == t.NodeID:
		at += fmt.Sprintf(" took slot %d again.", t.Slot)
	case t.Planned:
		at += fmt.Sprintf(" was handed slot %d by %s.", t.Slot, t.FromNodeID)
	default:
		at += fmt.Sprintf(" took slot %d over from %s.", t.Slot, t.FromNodeID)
	}
	if e.Ended == nil && t.Planned {
		return at + fmt.Sprintf(" %s had released it as planned, as for a move or a shutdown.", t.FromNodeID)
	}
	if e.Ended == nil {
		at += fmt.Sprintf(" There is no word from %s of why its holding ended, as when a host has died or been cut off, then or since.", t.FromNodeID)
		if t.Token == 0 || l.Mode != api.LeaseModeLease {
			return at
		}
		return at + fmt.Sprintf(" Unless it had released the slot, the voters had by then heard no renewal for %s, and its lease had run out after %s.",
			brief(l.Takeover), brief(l.Timing.Term+l.Timing.Grace))
	}
	gap, order := t.At.Sub(e.Ended.At), "earlier"
	if gap < 0 {
		order = "later"
	}
	return at + fmt.Sprintf(" By its own clock, %s recorded the end of its holding %s %s: %s.",
		t.FromNodeID, brief(gap.Abs()), order, inWords(e.Ended.Ended))
}
