package controller

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// SurveyMirror has room on every node that is up. One named "walled" reaches none of its peers.
func (w *world) SurveyMirror(_ context.Context, id lease.NodeID, _ string, _ api.Volume, peers []lease.NodeID) (cluster.MirrorFinding, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	h, found := w.up[id], cluster.MirrorFinding{Capacity: 1 << 40}
	if h == nil {
		return found, errors.New("down")
	}
	for _, peer := range peers {
		if h.Hostname == "walled" && peer != id {
			found.Unreached = append(found.Unreached, cluster.ClosedPort{Node: peer})
		}
	}
	return found, nil
}

func TestEveryRunnerIsSurveyedAndOnlyCandidatesPortsAreTried(t *testing.T) {
	w, hosts := newWorld(t, "walled", "n2", "former", "down")
	walled, n2 := hosts[0].node.Self.ID, hosts[1].node.Self.ID
	hosts[3].stop()
	survey := func(candidates ...string) (found map[lease.NodeID]cluster.MirrorFinding) {
		w.await("the three runners that are up are surveyed", func() bool {
			d := &draft{Spec: plan.Spec{Policy: api.Policy{Name: "db", Candidates: candidates, Volume: &api.Volume{Driver: api.DriverMirror}}}}
			must(0, w.ctl.admin.surveyMirror(t.Context(), d))
			found = d.Survey.Mirrors
			return len(found) == 3
		})
		return found
	}
	if got := survey("walled", "n2")[walled].Unreached; !slices.Equal(got, []cluster.ClosedPort{{Node: n2}}) {
		t.Errorf("a candidate tried %v", got)
	}
	if got := survey("n2", "former")[walled].Unreached; len(got) > 0 {
		t.Errorf("a runner that is no candidate tried %v", got)
	}
}
