package loops

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestChoresThatBeginApartWakeTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer func(was time.Time) { origin = was }(origin)
		origin = time.Now()
		time.Sleep(70 * time.Millisecond)
		slow := Next(time.Second)
		time.Sleep(700 * time.Millisecond)
		quick := Next(250 * time.Millisecond)
		if a, b := <-slow, <-quick; !a.Equal(b) || a.Sub(origin) != time.Second {
			t.Errorf("they woke after %v and %v, want 1s for both", a.Sub(origin), b.Sub(origin))
		}
		if again := <-Next(time.Second); again.Sub(origin) != 2*time.Second {
			t.Errorf("a chore that took no time woke again after %v, want 2s", again.Sub(origin))
		}
	})
}
