package agent

import (
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// standbyRig votes for the other node, which renews until the rig is returned.
// Nothing more gets through, so the agent can win nothing.
func standbyRig(t *testing.T, change func(*cluster.Manifest)) *rig {
	r := newRig(t, usual)
	r.cut = true
	r.sign(func(m *cluster.Manifest) {
		m.Lease.Generation, m.Lease.Voters, m.Lease.Candidates = 2, []lease.NodeID{me, other, relay}, []lease.NodeID{other, me}
		change(m)
	})
	token := lease.FirstBallot(2)
	for range 50 {
		r.run(usual.Renew)
		r.Receive(r.now, lease.Peer{Holder: lease.Holder{Node: other, Boot: 1}, Able: true}, []lease.Message{{
			Kind: lease.KindRenew, Slot: lease.Slot{Policy: "web"}, Generation: 2, Ballot: token, Hold: usual.Hold(),
			Holding: lease.Holding{Holder: lease.Holder{Node: other, Boot: 1}, Token: token},
		}})
	}
	r.expect("prepare")
	return r
}

func TestAPrestartComesOnceBetweenTheEndsOfTermAndHold(t *testing.T) {
	r := standbyRig(t, func(*cluster.Manifest) {})
	r.run(usual.Span() - beat)
	r.expect("")
	r.run(3 * beat)
	r.expect("prestart")
	r.run(time.Minute)
	r.expect("")
	if r.pinned != (lease.Lease{}) {
		t.Fatalf("%+v was armed", r.pinned)
	}
}

func TestANamedSuccessorPrestartsWhileTheHolderStops(t *testing.T) {
	r, token := standbyRig(t, func(*cluster.Manifest) {}), lease.FirstBallot(2)
	r.sign(func(m *cluster.Manifest) {
		m.Handoffs = []cluster.Handoff{{Token: token - 1, To: me}, {Token: token, To: relay}}
	})
	r.expect("")
	r.sign(func(m *cluster.Manifest) { m.Handoffs = []cluster.Handoff{{Token: token, To: me}} })
	r.run(time.Second)
	r.expect("prestart")
}

func TestOnlyTheNextInTurnPrestarts(t *testing.T) {
	r := standbyRig(t, func(m *cluster.Manifest) { m.Lease.Candidates = []lease.NodeID{other, relay, me} })
	for range 2 * usual.Hold() / usual.Renew {
		r.Receive(r.now, lease.Peer{Holder: lease.Holder{Node: relay, Boot: 1}, Able: true}, nil)
		r.run(usual.Renew)
	}
	r.expect("")
}

func TestNothingIsPrestartedAheadOfAVolume(t *testing.T) {
	r := standbyRig(t, func(m *cluster.Manifest) { m.Policy.Volume = &api.Volume{} })
	r.run(2 * usual.Hold())
	r.expect("")
}
