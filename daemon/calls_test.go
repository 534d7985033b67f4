package daemon

import (
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestOnlyTheControllerReadsAndDeletesData(t *testing.T) {
	roster := &cluster.Roster{Members: []cluster.Member{
		{ID: 1, Roles: []api.Role{api.RoleController}}, {ID: 2, Roles: []api.Role{api.RoleRunner, api.RoleRelay}},
	}}
	n := &node{runner: &runner{placements: noContainers{}}}
	for _, kind := range []callKind{callLook, callImageVolumes, callKept, callRemoveVolume} {
		for _, from := range []lease.NodeID{2, 3} {
			if _, err := n.answerController(t.Context(), roster, from, kind, question{}); err == nil || !strings.Contains(err.Error(), "only from the controller") {
				t.Errorf("a call of kind %d from node %d gave %v", kind, from, err)
			}
		}
	}
	if _, err := n.answerController(t.Context(), roster, 1, callLook, question{}); err != nil {
		t.Errorf("the controller's call gave %v", err)
	}
}
