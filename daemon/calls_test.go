package daemon

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestWhoMayMakeEachCall(t *testing.T) {
	const controller, candidate, voter, self, stranger lease.NodeID = 1, 2, 3, 4, 5
	runner := []api.Role{api.RoleRunner, api.RoleRelay, api.RoleIngress}
	roster := &cluster.Roster{Members: []cluster.Member{
		{ID: controller, Roles: []api.Role{api.RoleController}}, {ID: candidate, Roles: runner}, {ID: voter, Roles: runner}, {ID: self, Roles: runner},
	}}
	web := &cluster.Manifest{Lease: lease.Config{Candidates: []lease.NodeID{candidate, stranger}, Voters: []lease.NodeID{candidate, voter}}}
	members := []lease.NodeID{controller, candidate, voter, self}
	open := map[callKind][]lease.NodeID{
		callDocuments: members, callReport: members, callLinks: members, callCertificate: members, callLogs: {controller, candidate, self},
		callCheckMirrors: members, callCheckHost: members, callHearKnock: members, callHabit: {candidate}, callOfferImage: members,
		callOutput: {controller, candidate, self},
	}
	for kind := range callKind(255) {
		for _, from := range append(members, stranger) {
			want := from == controller || slices.Contains(open[kind], from)
			if err := permit(roster, web, self, from, kind); (err == nil) != want {
				t.Errorf("a call of kind %d from node %d gave %v", kind, from, err)
			}
		}
	}
	for _, gone := range []*cluster.Manifest{nil, {Lease: web.Lease, Deleted: true}} {
		if permit(roster, gone, self, candidate, callLogs) == nil {
			t.Errorf("a former candidate read the logs of %+v", gone)
		}
	}
}

func TestACallWaitsForANodeThatIsStarting(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	starting := &node{wired: make(chan struct{})}
	if _, err := starting.answer(ctx, 1, []byte{byte(callReport), '{', '}'}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
