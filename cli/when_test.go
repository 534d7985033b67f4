package cli

import (
	"testing"
	"time"
)

var whenNow = time.Date(2026, 3, 10, 0, 30, 0, 0, time.FixedZone("", 2*3600))

func TestAMomentIsReadInLocalTime(t *testing.T) {
	for text, want := range map[string]string{
		"10m":                         "2026-03-09T22:20:00Z",
		"1h30m":                       "2026-03-09T21:00:00Z",
		" 3d\r\n":                     "2026-03-06T22:30:00Z",
		"0":                           "2026-03-09T22:30:00Z",
		"0:10":                        "2026-03-09T22:10:00Z",
		"14:30:05":                    "2026-03-10T12:30:05Z",
		"2026-01-31":                  "2026-01-30T22:00:00Z",
		"2026-01-31  14:30":           "2026-01-31T12:30:00Z",
		"2026-01-31 14:30:05.25":      "2026-01-31T12:30:05.25Z",
		"2026-01-31t14:30":            "2026-01-31T12:30:00Z",
		"2026-01-31T14:30:05Z":        "2026-01-31T14:30:05Z",
		"2026-01-31T14:30:05.5-05:00": "2026-01-31T19:30:05.5Z",
	} {
		if at, err := parseWhen(text, whenNow); err != nil || at.UTC().Format(time.RFC3339Nano) != want {
			t.Errorf("%q is %v (%v), want %s", text, at.UTC(), err, want)
		}
	}
	for _, text := range []string{"", "10", "-5m", "x", "25:00", "2026-02-30", "31/01/2026", "99999999999d", "0001-01-01T00:00:00Z"} {
		if at, err := parseWhen(text, whenNow); err == nil {
			t.Errorf("%q was taken for %v", text, at)
		}
	}
}

func FuzzAMomentReadsBackAsItIsShown(f *testing.F) {
	for _, seed := range []string{"10m", "14:30", "2026-01-31 14:30:05.25", "2026-01-31T14:30:05-05:00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		at, err := parseWhen(text, whenNow)
		if err != nil {
			return
		}
		if again, err := parseWhen(whenFlag{&at}.String(), whenNow); err != nil || !again.Equal(at) {
			t.Errorf("%q is %v, which reads back as %v (%v)", text, at, again, err)
		}
	})
}
