package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// This file is `why --at`, which explains a takeover from the audit log alone.

const (
	// near is how far from a takeover, or from the gap before it, a time may be and still mean it.
	near = 5 * time.Minute
	// around is how long before and after a takeover other events are worth showing, and mostAround how many.
	around     = time.Minute
	mostAround = 20
)

// pastTakeover is a takeover's event, with what the rest of the log adds to it.
type pastTakeover struct {
	Event api.Event `json:"event"`
	// HeldSince is when the former holder had taken the slot, if the log has that.
	HeldSince time.Time `json:"heldSince,omitzero"`
	// Gap is how long the slot was without a holder. It is null if the log does not say.
	Gap *gap `json:"gap"`
}

type gap struct {
	Length api.Duration `json:"length"`
	// Bound is "about", "at most" or "at least".
	Bound string `json:"bound"`
}

const atMost = "at most"

// recollection is what the log has of one time.
type recollection struct {
	Policy string    `json:"policy"`
	At     time.Time `json:"at"`
	// Takeovers has all of that very second, or the worst of that minute, or else the nearest if it is near.
	Takeovers []pastTakeover `json:"takeovers"`
	// Nearest is set if Takeovers is empty, and the log has any.
	Nearest *pastTakeover `json:"nearest"`
	// LogBegins is the time of the log's oldest event, and Pruned is true if there were older ones.
	LogBegins time.Time `json:"logBegins,omitzero"`
	Pruned    bool      `json:"pruned"`
	// Around are the other events of the policy, and of the nodes concerned.
	Around []api.Event `json:"around"`
}

// isClock is true of the second half of a time that was pasted with no quotes. No name has a colon.
func isClock(arg string) bool { return strings.Contains(arg, ":") }

// takeClock adds such a half to the date that a flag has read, and returns the other arguments.
func takeClock(date *time.Time, args []string) []string {
	i := slices.IndexFunc(args, isClock)
	if hour, minute, second := date.Clock(); i < 0 || date.IsZero() || hour+minute+second > 0 {
		return args
	}
	at, err := parseWhen(date.Format(time.DateOnly)+" "+args[i], time.Now())
	if err != nil {
		return args
	}
	*date = at
	return slices.Delete(slices.Clone(args), i, i+1)
}

func (a *app) whyAt(ctx context.Context, c *api.Client, policy string, at time.Time) error {
	events, err := allEvents(ctx, c, policy)
	if err == nil && len(events) == 0 {
		err = checkOnRecord(ctx, c, policy)
	}
	if err != nil {
		return err
	}
	r := recall(policy, at, takeoversIn(events))
	oldest, err := c.Events(ctx, api.EventQuery{After: 1, Limit: 1})
	if err != nil {
		return err
	}
	for _, e := range oldest {
		r.LogBegins, r.Pruned = e.At, e.ID > 2
	}
	if r.Around, err = r.eventsAround(ctx, c); err != nil {
		return err
	}
	return a.show(r, func() { a.out.recollection(r) })
}

// allEvents has all of a policy's. The cursor passes over the log's first entry, which is the cluster's founding.
func allEvents(ctx context.Context, c *api.Client, policy string) (all []api.Event, err error) {
	for q := (api.EventQuery{Policy: policy, After: 1, Limit: mostEvents}); ; q.After = all[len(all)-1].ID {
		page, err := c.Events(ctx, q)
		if all = append(all, page...); err != nil || len(page) < mostEvents {
			return all, err
		}
	}
}

// takeoversIn lists them in the order of time.
func takeoversIn(events []api.Event) (all []pastTakeover) {
	api.SortEvents(events)
	last := map[int]api.Event{}
	for _, e := range events {
		if e.Type == api.EventPolicyDeleted {
			clear(last)
		}
		if !isTakeover(e) && e.Type != api.EventLegacyAssigned {
			continue
		}
		before := last[e.Slot]
		if last[e.Slot] = e; e.Type == api.EventLegacyAssigned {
			if before.NodeID == "" {
				continue // It is the first start.
			}
			e.FromNodeID = before.NodeID
		}
		t := pastTakeover{Event: e, Gap: gapBefore(e)}
		if before.NodeID == e.FromNodeID {
			t.HeldSince = before.Time()
		}
		all = append(all, t)
	}
	return all
}

func gapBefore(e api.Event) *gap {
	from := func(at time.Time, bound string) *gap {
		return &gap{api.Duration(max(0, e.Time().Sub(at))), bound}
	}
	// A holder that was cut off, stalled or frozen may note the end long after its copy was fenced.
	notedLate := slices.Contains([]api.Code{api.CodeLeaseExpired, api.CodeSuperseded, api.CodeHostFrozen}, e.Reason)
	switch {
	case !e.EndedAt.IsZero() && !notedLate:
		return from(e.EndedAt, "about")
	case !e.LastSeenAt.IsZero() && e.LastSeenAt.Before(e.Time()):
		return from(e.LastSeenAt, atMost)
	case !e.EndedAt.IsZero() && e.EndedAt.Before(e.Time()):
		return from(e.EndedAt, "at least")
	}
	return nil
}

// began is the start of the gap, as far as that is known.
func (t pastTakeover) began() time.Time {
	if t.Gap == nil {
		return t.Event.Time()
	}
	return t.Event.Time().Add(-time.Duration(t.Gap.Length))
}

// outage ranks takeovers. One whose holder left no word is taken for the longest.
func (t pastTakeover) outage() api.Duration {
	if t.Gap == nil {
		return math.MaxInt64
	}
	return t.Gap.Length
}

// distance is 0 for a time in the gap.
func (t pastTakeover) distance(at time.Time) time.Duration {
	return max(0, t.began().Sub(at), at.Sub(t.Event.Time()))
}

func recall(policy string, at time.Time, all []pastTakeover) recollection {
	r := recollection{Policy: policy, At: at, Takeovers: []pastTakeover{}}
	for _, t := range all {
		if t.Event.Time().Truncate(time.Second).Equal(at) { // That is how `events` prints it.
			r.Takeovers = append(r.Takeovers, t)
		}
	}
	if len(r.Takeovers) > 0 || len(all) == 0 {
		return r
	}
	// A time with no seconds is a minute, and whoever asks about it means its worst outage.
	inMinute := slices.DeleteFunc(slices.Clone(all), func(t pastTakeover) bool { return !t.Event.Time().Truncate(time.Minute).Equal(at) })
	if len(inMinute) > 1 {
		r.Takeovers = append(r.Takeovers, slices.MaxFunc(inMinute, func(a, b pastTakeover) int { return cmp.Compare(a.outage(), b.outage()) }))
		return r
	}
	nearest := slices.MinFunc(all, func(a, b pastTakeover) int { return cmp.Compare(a.distance(at), b.distance(at)) })
	if nearest.distance(at) <= near {
		r.Takeovers = append(r.Takeovers, nearest)
	} else {
		r.Nearest = &nearest
	}
	return r
}

func (r recollection) eventsAround(ctx context.Context, c *api.Client) ([]api.Event, error) {
	q, centre := api.EventQuery{Since: r.At.Add(-near), Until: r.At.Add(near), Limit: mostEvents}, r.At
	if len(r.Takeovers) > 0 {
		centre = r.Takeovers[0].Event.Time()
		q.Since, q.Until = r.Takeovers[0].began().Add(-around), centre.Add(around)
	}
	events, err := c.Events(ctx, q)
	events = slices.DeleteFunc(events, func(e api.Event) bool {
		isIt := func(t pastTakeover) bool { return t.Event.ID == e.ID }
		involves := func(t pastTakeover) bool { return e.NodeID == t.Event.NodeID || e.NodeID == t.Event.FromNodeID }
		concerns := e.Policy == r.Policy || (e.Policy == "" && slices.ContainsFunc(r.Takeovers, involves))
		return !q.Matches(e) || !concerns || slices.ContainsFunc(r.Takeovers, isIt)
	})
	slices.SortStableFunc(events, func(a, b api.Event) int { return cmp.Compare(a.Time().Sub(centre).Abs(), b.Time().Sub(centre).Abs()) })
	events = events[:min(len(events), mostAround)]
	api.SortEvents(events)
	return events, err
}

func (s *screen) recollection(r recollection) {
	if len(r.Takeovers) == 0 {
		s.nothingAt(r)
	}
	for i, t := range r.Takeovers {
		if i > 0 {
			s.printf("\n")
		}
		s.pastTakeover(r, t)
	}
	if len(r.Around) > 0 {
		s.printf("\n%s\n", styled{"Around that time", bold})
		s.events(r.Around)
	}
}

func (s *screen) nothingAt(r recollection) {
	text := fmt.Sprintf("The audit log has no takeover of %s within %d minutes of %s.", r.Policy, near/time.Minute, stamp(r.At))
	switch {
	case r.At.Before(r.LogBegins) && r.Pruned:
		text = fmt.Sprintf("The audit log no longer reaches back to %s: it begins at %s. `events.retention` says how long it keeps an event.", stamp(r.At), stamp(r.LogBegins))
	case r.At.Before(r.LogBegins):
		text = fmt.Sprintf("%s is before the cluster's first event, at %s.", stamp(r.At), stamp(r.LogBegins))
	case r.At.After(time.Now()):
		text = stamp(r.At) + " is still to come."
	}
	s.paragraph(plain(""), text)
	if r.Nearest == nil {
		s.paragraph(plain(""), "The log has no takeover of "+r.Policy+" at any time.")
		return
	}
	e := r.Nearest.Event
	s.paragraph(plain(""), fmt.Sprintf("The nearest was %s: %s.", apart(e.Time(), r.At), withReason(e)))
	s.printf("  incumbent why %s --at %q\n", r.Policy, stamp(e.Time()))
}

// apart says when something was, as seen from another time.
func apart(was, from time.Time) string {
	if was.Before(from) {
		return span(from.Sub(was)) + " earlier"
	}
	return span(was.Sub(from)) + " later"
}

func (s *screen) pastTakeover(r recollection, t pastTakeover) {
	e := t.Event
	title := fmt.Sprintf("%s: the takeover at %s", r.Policy, stamp(e.Time()))
	if e.Time().Sub(r.At).Abs() >= time.Second {
		title += ", " + apart(e.Time(), r.At) + " than you asked"
	}
	s.printf("%s\n", styled{title, bold})
	held, took := e.FromNodeID, fmt.Sprintf("%s, at %s", e.NodeID, e.Time().Local().Format("15:04:05.000"))
	if !t.HeldSince.IsZero() {
		held += ", since " + stamp(t.HeldSince)
	}
	if e.Slot > 0 {
		took += fmt.Sprintf(", in slot %d", e.Slot)
	}
	if e.TakeoverSource == api.SourceNoticed {
		took += " or earlier: that is when the controllers noticed"
	}
	s.paragraph(plain("  Held by    "), held)
	s.paragraph(plain("  Ended      "), whyEnded(e))
	s.paragraph(plain("  Taken by   "), took)
	s.paragraph(plain("  Gap        "), t.gapInWords())
}

func (t pastTakeover) gapInWords() string {
	if t.Gap == nil {
		return "not known: the log has no word of when " + t.Event.FromNodeID + " stopped"
	}
	from := t.Event.FromNodeID + " giving the slot up"
	if t.Gap.Bound == atMost {
		from = "the last word from " + t.Event.FromNodeID
	}
	return fmt.Sprintf("%s %s, from %s to the takeover; the new copy's start comes on top", t.Gap.Bound, brief(t.Gap.Length), from)
}
