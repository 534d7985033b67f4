package cli

import (
	"fmt"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func TestDoctorFailsAPolicyThatIsDownOrWouldNotFailOver(t *testing.T) {
	because := func(code api.Code) *api.Reason { return &api.Reason{Code: code, Message: string(code)} }
	standby := func(code api.Code) func(*api.PolicyStatus) {
		return func(st *api.PolicyStatus) { st.Placements = []api.Placement{{NodeID: "n2", NotReady: because(code)}} }
	}
	for _, c := range []struct {
		change func(*api.PolicyStatus)
		want   string
	}{
		{func(*api.PolicyStatus) {}, "false [] false []"},
		{func(st *api.PolicyStatus) { st.State = api.StateStopped }, "false [web: stopped] false []"},
		{func(st *api.PolicyStatus) { st.State, st.Lease.Reason = api.StateDown, because(api.CodeNoIngress) }, "true [web: down: no_ingress] false []"},
		{func(st *api.PolicyStatus) { st.Warnings = []api.Reason{*because(api.CodeDiskFull)} }, "true [web: disk_full] false []"},
		{func(st *api.PolicyStatus) {
			st.Failover = api.Failover{State: api.FailoverAtRisk, Reason: because(api.CodeDisabled)}
		}, "false [] true [web: disabled]"},
		{func(st *api.PolicyStatus) {
			st.Lease.Holders = []api.Holder{{HolderNodeID: "n1"}}
			st.Warnings = []api.Reason{{Code: api.CodeFirewallRulesLost, Message: "no rules", NodeIDs: []string{"n1"}}}
		}, "true [web: no rules] false []"},
		{standby(api.CodePrepareFailed), "false [] true [web: prepare_failed]"},
		{standby(api.CodeDrained), "false [] false [web: drained]"},
		{standby(api.CodeSpare), "false [] false []"},
	} {
		st := api.PolicyStatus{Name: "web", State: api.StateServing, Failover: api.Failover{State: api.FailoverReady}}
		c.change(&st)
		checks := examinePolicies([]api.PolicyStatus{st})
		if got := fmt.Sprint(checks[0].Failed, checks[0].Findings, checks[1].Failed, checks[1].Findings); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
