package state

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestTheLatestChangesOutliveTheDaemon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
		l := OpenHistory(dir, log)
		go l.Run(t.Context())
		for token := range lease.Ballot(historyLength + 10) {
			l.Add(cluster.Change{Token: token})
		}
		time.Sleep(time.Second)
		synctest.Wait()
		got := OpenHistory(dir, log).Changes()
		if len(got) != historyLength || got[0].Token != 10 || got[historyLength-1].Token != historyLength+9 {
			t.Fatalf("got %d changes", len(got))
		}
	})
}

func TestRecallAddsOnlyAStartThatWasLost(t *testing.T) {
	l := OpenHistory(t.TempDir(), slog.New(slog.DiscardHandler))
	l.Add(cluster.Change{Token: 1, Planned: true})
	l.Recall(cluster.Change{Token: 1})
	l.Recall(cluster.Change{Token: 2})
	if got := l.Changes(); len(got) != 2 || !got[0].Planned || got[1].Token != 2 {
		t.Fatalf("got %+v", got)
	}
}

func TestOnlyALaterReleasesFileIsNotReplaced(t *testing.T) {
	for text, kept := range map[string]bool{`{"version":2,"changes":7}`: true, `{"vers`: false} {
		synctest.Test(t, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "history.json")
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			l := OpenHistory(filepath.Dir(path), slog.New(slog.DiscardHandler))
			go l.Run(t.Context())
			l.Add(cluster.Change{Token: 1})
			time.Sleep(time.Second)
			synctest.Wait()
			if now, err := os.ReadFile(path); err != nil || (string(now) == text) != kept {
				t.Errorf("%s became %s (%v)", text, now, err)
			}
		})
	}
}
