package audit

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

func TestOnlyASpellIsLogged(t *testing.T) {
	// Each story is states with the seconds that they last, after "protected" was logged.
	for story, want := range map[string]string{
		"protected 100": "",
		"degraded 9 protected 5 degraded 9 protected 100":    "",
		"unknown 100 waiting 2 protected 1":                  "",
		"degraded 100":                                       "degraded@10",
		"degraded 20 unknown 100 degraded 100":               "degraded@10",
		"degraded 20 syncing 3 protected 20":                 "degraded@10 protected@23",
		"degraded 5 syncing 20 degraded 2 syncing 20":        "syncing@15",
		"waiting 20 degraded 20 protected 1 degraded 20":     "waiting@10 degraded@30 protected@40 degraded@51",
		strings.Repeat("degraded 4 syncing 4 unknown 1 ", 8): "syncing@60",
	} {
		var s Spells
		var got []string
		logged, now, words := api.DataProtected, 0, strings.NewReader(story)
		for {
			var state api.DataState
			var lasts int
			if _, err := fmt.Fscan(words, &state, &lasts); err != nil {
				break
			}
			for end := now + lasts; now < end; now++ {
				if s.Due(time.Duration(now)*time.Second, logged, state) {
					logged, got = state, append(got, fmt.Sprintf("%s@%d", state, now))
				}
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %v, want %s", story, got, want)
		}
	}
}
