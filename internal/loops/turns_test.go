package loops

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestAJobWaitsForATurnButNotForOneThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns, began := NewTurns(2, time.Minute), time.Now()
		hung, quick := turns.Take(t.Context()), turns.Take(t.Context())
		if turns.Try() != nil {
			t.Fatal("there is a third turn")
		}
		time.AfterFunc(time.Second, quick)
		for _, want := range []time.Duration{time.Second, time.Minute} {
			if turns.Take(t.Context()); time.Since(began) != want {
				t.Errorf("a turn came after %v, want %v", time.Since(began), want)
			}
		}
		over, cancel := context.WithCancel(t.Context())
		cancel()
		hung()
		turns.Take(over)()
		if turns.Try() != nil {
			t.Error("a job that had no turn gave one back")
		}
	})
}
