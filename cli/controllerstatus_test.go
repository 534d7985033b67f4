package cli

import (
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func TestDoctorFailsUnlessTheControllersAreReadyOrSingle(t *testing.T) {
	for state, fails := range map[api.ControllersState]bool{
		api.ControllersReady: false, api.ControllersSingle: false, api.ControllersAtRisk: true, api.ControllersDown: true, api.ControllersUnknown: true,
	} {
		got := examineControllers(&api.Controllers{State: state, Reason: &api.Reason{Message: "why"}, Remedy: "how", Warnings: []api.Reason{{Message: "also"}}})
		if got.Failed != fails || got.Remedy != "how" || commas(got.Findings) != "why, also" {
			t.Errorf("%s: got %+v", state, got)
		}
	}
	if examineControllers(nil).Failed {
		t.Error("a daemon of an earlier release fails the check")
	}
}

func TestNodesMarksEachPartAmongTheControllers(t *testing.T) {
	controllers := &api.Controllers{Leader: "a", Voters: []string{"a", "b", "r"}, Followers: []string{"c"}}
	controller, relay := []api.Role{api.RoleController, api.RoleRelay, api.RoleRunner}, []api.Role{api.RoleRelay, api.RoleIngress}
	for want, n := range map[string]api.NodeStatus{
		"controller (leader), runner":   {Name: "a", Roles: controller},
		"controller (voter), runner":    {Name: "b", Roles: controller},
		"controller (follower), runner": {Name: "c", Roles: controller},
		"relay (voter), ingress":        {Name: "r", Roles: relay},
		"relay, ingress":                {Name: "s", Roles: relay},
	} {
		if got := commas(rolesOf(n, controllers)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestARemovedNodeSaysSoOnce(t *testing.T) {
	removal := api.Reason{Code: api.CodeNodeRemoved, Message: "n4 was removed"}
	controllers := &api.Controllers{State: api.ControllersUnknown, Reason: &removal}
	var web api.PolicyStatus
	web.Lease.Reason = &removal
	for name, notes := range map[string][]note{"no policy": nil, "policies": sharedNotes([]api.PolicyStatus{web, web})} {
		var out strings.Builder
		s := &screen{w: &out}
		s.notes(notes)
		s.controllersTrouble(controllers, notes)
		if strings.Count(out.String(), "[node_removed]") != 1 {
			t.Errorf("%s:\n%s", name, &out)
		}
	}
}
