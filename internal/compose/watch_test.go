package compose

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTheLoadersOwnTimeCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended := make(chan error, 1)
		w := startWatch(OnRunaway(t.Context(), func(err error) { ended <- err }), "compose.yaml")
		defer w.stop()
		w.paused.Store(true)
		time.Sleep(2 * maxTime)
		w.paused.Store(false)
		time.Sleep(maxTime - time.Second)
		if len(ended) > 0 {
			t.Fatal(<-ended)
		}
		if err := <-ended; !strings.Contains(err.Error(), "limit of 10s") {
			t.Error(err)
		}
	})
}
