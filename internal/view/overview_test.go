package view

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func before(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }

// takenOver has n2 holding since 10 s ago, after n1, whose start was 60 s ago.
func takenOver() *world {
	w, web := healthy(), lease.Slot{Policy: "web"}
	w.on(n1).Copy = nil
	w.holds(n2, 0, 200)
	w.votes(n2, 200, n1, n2, n3)
	w.Reports[n1].History = []cluster.Change{{Slot: web, Token: 100, At: before(60)}}
	w.Reports[n2].History = []cluster.Change{
		{Slot: web, Token: 200, At: before(10), Previous: lease.Holding{Holder: lease.Holder{Node: n1}, Token: 100}},
	}
	return w
}

func TestTheTimelineIsPiecedTogether(t *testing.T) {
	for want, bend := range map[string]func(*world){
		"n1 60s to 11s lease_expired; n2 10s to -": func(w *world) {
			w.Reports[n1].History = append(w.Reports[n1].History,
				cluster.Change{Slot: lease.Slot{Policy: "web"}, Token: 100, At: before(11), Ended: api.CodeLeaseExpired})
		},
		// It has rebooted, and recorded no end: its last renewal was a hold before the takeover.
		"n1 60s to 13s; n2 10s to -": func(*world) {},
		"n1 - to 13s; n2 10s to -":   func(w *world) { delete(w.Reports, n1) },
		"n1 60s to 14s; n2 10s to -": func(w *world) {
			w.Remembered, w.Ages = map[lease.NodeID]*cluster.Report{n1: w.Reports[n1]}, map[lease.NodeID]time.Duration{n1: 30 * time.Second}
			w.Reports[n1].Wall, w.SilentSince = before(30), map[lease.NodeID]time.Time{n1: before(14)}
			delete(w.Reports, n1)
		},
	} {
		w := takenOver()
		bend(w)
		ago := func(at time.Time) string {
			if at.IsZero() {
				return "-"
			}
			return fmt.Sprint(now.Sub(at).Seconds(), "s")
		}
		var got []string
		for _, e := range w.Overview().Policies[0].Tenures {
			got = append(got, strings.TrimSpace(fmt.Sprint(e.NodeID, " ", ago(e.From), " to ", ago(e.Until), " ", e.Ended)))
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("got %q, want %s", got, want)
		}
	}
}

func TestHeadroomAgesWithItsReportAndThenIsTheVotersHold(t *testing.T) {
	w := healthy()
	w.on(n1).Copy.Headroom, w.Ages = 2500*time.Millisecond, map[lease.NodeID]time.Duration{n1: time.Second}
	if got := w.Overview().Policies[0].Headrooms; !slices.Equal(got, []api.Headroom{{NodeID: "n1", LeftSeconds: 1.5, FullSeconds: 2.5}}) {
		t.Errorf("got %+v", got)
	}
	delete(w.Reports, n1)
	left := w.Reports[n2].Policies["web"].Votes[0].Left.Seconds()
	if got := w.Overview().Policies[0].Headrooms; !slices.Equal(got, []api.Headroom{{NodeID: "n1", Silent: true, LeftSeconds: left, FullSeconds: 3}}) {
		t.Errorf("got %+v", got)
	}
}
