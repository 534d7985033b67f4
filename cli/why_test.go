package cli

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

func TestTheStoryOfATakeover(t *testing.T) {
	at := time.Now()
	st := api.PolicyStatus{History: []api.Transition{
		{At: at.Add(-time.Hour), NodeID: "n1", Token: 1},
		{At: at.Add(-500 * time.Millisecond), NodeID: "n1", Token: 1, Ended: api.CodeLeaseExpired},
		{At: at, NodeID: "n2", Token: 2, FromNodeID: "n1"},
	}}
	if got := explain(st).story(st.Lease); !strings.Contains(got, "n2 took slot 0 over from n1") || !strings.Contains(got, "500ms earlier: the holder could not renew its lease in time [lease_expired]") {
		t.Error(got)
	}
	// The end of an earlier holding says nothing of one that n1 died with.
	st.History = append(st.History,
		api.Transition{NodeID: "n1", Token: 3, FromNodeID: "n2"}, api.Transition{NodeID: "n2", Token: 4, FromNodeID: "n1"})
	if got := explain(st).story(st.Lease); !strings.Contains(got, "no word from n1") {
		t.Error(got)
	}
	// A host that has shut down is out of reach, and did not die.
	st.History[len(st.History)-1].Planned = true
	if got := explain(st).story(st.Lease); !strings.Contains(got, "handed slot 0 by n1") || strings.Contains(got, "dies") {
		t.Error(got)
	}
	// A change of mode gives the running copy a new token, which is no takeover.
	renewed := api.Transition{NodeID: "n2", Token: 5, Planned: true}
	st.History = append(st.History, renewed)
	if got := explain(st).story(st.Lease); !strings.Contains(got, "handed slot 0 by n1") {
		t.Error(got)
	}
	// The history is short, and may have nothing else of the copy.
	st.History = []api.Transition{{NodeID: "n1", Token: 3}, renewed}
	if got := explain(st).story(st.Lease); !strings.Contains(got, "n2 took slot 0") {
		t.Error(got)
	}
}

// No forecast must not pass for no outage.
func TestWhySaysThatANodeMakesNoForecasts(t *testing.T) {
	st := api.PolicyStatus{Lease: api.LeaseStatus{Holders: []api.Holder{{HolderNodeID: "n1"}}}}
	if got := explain(st).IfLost; got != nil {
		t.Errorf("got %#v, want null", got)
	}
	if got := explain(api.PolicyStatus{}).IfLost; got == nil {
		t.Error("with no copy to lose, the list is null")
	}
}

// A power cut can lose the last entries of a node's history.
func TestTheEndOfAnOlderHoldingExplainsNoTakeover(t *testing.T) {
	st := api.PolicyStatus{History: []api.Transition{
		{NodeID: "n2", Token: 13, Ended: api.CodeHandoff}, {NodeID: "n2", Token: 16, FromNodeID: "n2", FromToken: 15},
	}}
	if e := explain(st); e.Ended != nil {
		t.Errorf("it blames %+v", e.Ended)
	}
}

func TestASilentCandidateMayHaveHeldTheSlotSince(t *testing.T) {
	st := api.PolicyStatus{
		History: []api.Transition{{NodeID: "n3", Token: 2}}, Placements: []api.Placement{{NodeID: "n2", State: api.PlacementUnknown}},
	}
	if got := explain(st).unheard(st); !slices.Equal(got, []string{"n2"}) {
		t.Errorf("got %v", got)
	}
	st.Lease.Holders = []api.Holder{{HolderNodeID: "n3", Token: 2}}
	if got := explain(st).unheard(st); got != nil {
		t.Errorf("the holding lasts, and yet %v may have had another", got)
	}
}

func TestAMinuteMeansItsLongestOutage(t *testing.T) {
	minute := time.Date(2020, 1, 2, 3, 4, 0, 0, time.UTC)
	took := func(node string, after, length time.Duration) pastTakeover {
		return pastTakeover{Event: api.Event{NodeID: node, At: minute.Add(after)}, Gap: &gap{Length: api.Duration(length)}}
	}
	all := []pastTakeover{took("moved", 17*time.Second, time.Millisecond), took("died", 32*time.Second, 3*time.Second), took("later", 70*time.Second, 9*time.Second)}
	for at, want := range map[time.Time]string{minute: "died", minute.Add(16 * time.Second): "moved"} {
		if got := recall("web", at, all).Takeovers; len(got) != 1 || got[0].Event.NodeID != want {
			t.Errorf("at %v: got %+v, want %s", at, got, want)
		}
	}
}
