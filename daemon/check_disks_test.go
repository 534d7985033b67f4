package daemon

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func TestADisksLastAnswerStandsOnlyForAWhile(t *testing.T) {
	silence, refusal := unchecked("no answer"), cluster.Lacks{{Code: api.CodeDiskRefused, Severity: cluster.Blocking}}
	pace, began := diskPace{interval: cloudDiskInterval}, time.Now()
	for i, step := range []struct {
		at       int
		lacks    cluster.Lacks
		complete bool
		counts   bool
		wait     int
	}{
		{0, silence, false, true, 1},
		{1, nil, true, true, 30},
		{31, silence, false, false, 1},
		{32, refusal, false, true, 2},
		{90, silence, false, false, 4},
		{91, silence, false, true, 8},
		{99, refusal, true, true, 16},
		{115, silence, false, false, 30},
		{145, nil, true, true, 30},
	} {
		if counts, wait := pace.after(began.Add(time.Duration(step.at)*time.Second), step.lacks, step.complete); counts != step.counts || wait != time.Duration(step.wait)*time.Second {
			t.Errorf("step %d counts: %v, and waits %v", i, counts, wait)
		}
	}
}

func TestManyPoliciesLookAtTheCloudNoFaster(t *testing.T) {
	var quota cloudQuota
	now, atOnce, inAMinute := time.Now(), 0, 0
	for range 100 {
		wait := quota.take(now)
		if wait == 0 {
			atOnce++
		}
		if wait <= time.Minute {
			inAMinute++
		}
	}
	if atOnce != 10 || inAMinute != 40 {
		t.Errorf("%d look at once, and %d in a minute", atOnce, inAMinute)
	}
}

func TestADiskCheckThatHangsSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []string
		c := diskCheck{look: func(context.Context) (cluster.Lacks, bool) {
			time.Sleep(2 * silenceAllowed)
			return nil, true
		}}
		c.lookOnce(t.Context(), func() { order = append(order, "hangs") })
		if order = append(order, "done"); !slices.Equal(order, []string{"hangs", "done"}) {
			t.Errorf("got %v", order)
		}
	})
}
