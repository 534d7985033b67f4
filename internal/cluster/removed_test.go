package cluster

import (
	"fmt"
	"testing"

	"github.com/incumbent-ha/incumbent/lease"
)

func TestAWrongNameIsToldFromARemovedOneAndFromASibling(t *testing.T) {
	r := &Roster{Members: []Member{{Name: "n1", ID: 1}, {Name: "n2", ID: 2}, {Name: "edge", ID: 3}}}
	r.Remove(r.Members[1])
	const listed = "`incumbent nodes` lists the members"
	for name, want := range map[string]string{
		"n2":   "node n2 was removed from the cluster; " + listed + "; to add its host again, run `incumbent reset` there, and join it",
		"n7":   `there is no node "n7"; ` + listed,
		"egde": `there is no node "egde"; did you mean edge? ` + listed,
	} {
		if got := r.NoSuchNode(name).Error(); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestARosterRemembersOnlyTheLatestRemovals(t *testing.T) {
	var r Roster
	for id := range lease.NodeID(maxRemoved + 1) {
		r.Remove(Member{Name: fmt.Sprint("n", id+1), ID: id + 1})
	}
	if len(r.Removed) != maxRemoved || r.NameOf(1) != StandIn(1) || r.NameOf(2) != "n2" || r.FormerID("n2") != 2 || r.FormerID(StandIn(1)) != 1 {
		t.Errorf("got %+v", r.Removed)
	}
}
