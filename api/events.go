package api

import (
	"cmp"
	"slices"
	"time"
)

// Time is when the event happened. For a takeover that may be long before the controllers heard of it, which is At.
func (e Event) Time() time.Time {
	if !e.TakeoverAt.IsZero() {
		return e.TakeoverAt
	}
	return e.At
}

// SortEvents puts events in the order in which they happened.
func SortEvents(events []Event) {
	slices.SortFunc(events, func(a, b Event) int { return cmp.Or(a.Time().Compare(b.Time()), cmp.Compare(a.ID, b.ID)) })
}

// Matches reports whether the query may pick the event, if its limit has room.
func (q EventQuery) Matches(e Event) bool {
	return e.ID > q.After &&
		(q.Policy == "" || e.Policy == q.Policy) &&
		!e.Time().Before(q.Since) &&
		(q.Until.IsZero() || e.Time().Before(q.Until))
}
