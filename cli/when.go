package cli

import (
	"errors"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// whenFlag reads a moment: how long ago it was, or a date and time. It leaves the zero time if the flag is not given.
type whenFlag struct{ at *time.Time }

func (whenFlag) Type() string { return "TIME" }

func (w whenFlag) String() string {
	if w.at == nil || w.at.IsZero() {
		return ""
	}
	return w.at.Format(time.RFC3339Nano)
}

func (w whenFlag) Set(text string) (err error) {
	*w.at, err = parseWhen(text, time.Now())
	return err
}

var errNotAMoment = errors.New("write how long ago, like 10m, 2h or 3d, or a time, like 14:30, 2026-01-31, \"2026-01-31 14:30\" or 2026-01-31T14:30:00Z")

// parseWhen takes the day and the zone from now, where the text has none.
func parseWhen(text string, now time.Time) (time.Time, error) {
	text = strings.ToUpper(strings.Join(strings.Fields(text), " "))
	var ago api.Duration
	if ago.UnmarshalText([]byte(text)) == nil && !strings.HasPrefix(text, "-") {
		return now.Add(-time.Duration(ago)), nil
	}
	if strings.Contains(text, ":") && !strings.ContainsAny(text, "T ") {
		text = now.Format(time.DateOnly) + " " + text
	}
	text = strings.Replace(text, " ", "T", 1)
	// Parsing takes a fraction after the seconds, though no layout has one.
	for _, clock := range []string{"", "T15:04", "T15:04:05", "T15:04Z07:00", "T15:04:05Z07:00"} {
		// The zero time would mean that none was given.
		if at, err := time.ParseInLocation(time.DateOnly+clock, text, now.Location()); err == nil && !at.IsZero() {
			return at, nil
		}
	}
	return time.Time{}, errNotAMoment
}
