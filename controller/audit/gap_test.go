package audit_test

import (
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestATakeoverSaysWhenTheFormerHolderStopped(t *testing.T) {
	running := func(r *rig) time.Time {
		r.log.Observe(r.now(), &cluster.Report{Holder: lease.Holder{Node: n1}, Policies: map[string]cluster.PolicyReport{
			"web": {Placement: &cluster.PlacementReport{Copy: &cluster.CopyReport{Token: token(1)}}},
		}})
		return r.now().Wall
	}
	takeOver := func(r *rig, silent time.Duration) {
		r.log.Observe(r.now(), &cluster.Report{
			Holder: lease.Holder{Node: n2}, Wall: r.now().Wall, Peers: []cluster.PeerReport{{Node: n3, Silent: time.Hour}, {Node: n1, Silent: silent}},
			History: []cluster.Change{{Slot: web, Token: token(2), At: r.now().Wall, Previous: held(n1, 1)}},
		})
		r.wait(0)
	}

	r := newRig(t)
	seen := running(r)
	r.wait(3 * time.Second)
	takeOver(r, time.Second)
	if e := r.events[0]; !e.LastSeenAt.Equal(seen) || !e.EndedAt.IsZero() {
		t.Errorf("a holder that died: %+v", e)
	}
	// It comes back under another leader, with a clock that is an hour ahead.
	r.crash()
	ended := r.ago(time.Second)
	r.holder(n1, time.Hour, cluster.Change{Token: token(1), At: ended, Ended: api.CodeCrashed})
	if e := r.events[0]; !e.LastSeenAt.Equal(seen) || !e.EndedAt.Equal(ended) {
		t.Errorf("a holder that came back: %+v", e)
	}

	r = newRig(t)
	running(r)
	r.crash()
	r.wait(3 * time.Second)
	takeOver(r, 2*time.Second)
	if e := r.events[0]; !e.LastSeenAt.Equal(r.ago(2 * time.Second)) {
		t.Errorf("a holder that died with the leader: %+v", e)
	}
}
