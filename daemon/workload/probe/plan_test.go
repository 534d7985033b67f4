package probe

import (
	"fmt"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

func TestTheProbeComesBeforeTheHealthCheckAndThatBeforePorts(t *testing.T) {
	routes := []api.Route{{Port: 80}, {Port: 80}, {Port: 53, Protocol: api.ProtocolUDP}, {Port: 5432, Service: "db"}}
	plain := []Service{{Name: "web"}, {Name: "db"}}
	checked := []Service{{Name: "web", Health: &api.HealthCheck{Test: []string{"CMD-SHELL", "test -e /up"}}}, {Name: "db"}}
	for _, c := range []struct {
		policy   api.Policy
		services []Service
		want     string
	}{
		{api.Policy{}, plain, "[]"},
		{api.Policy{Routes: routes}, nil, "[]"},
		{api.Policy{Routes: routes}, plain, "[port 80 of web port 5432 of db]"},
		{api.Policy{Routes: routes}, checked, "[the check in web port 5432 of db]"},
		{api.Policy{Routes: routes, Ready: &api.Probe{HTTP: "/up", Port: 81}}, checked, "[the HTTP check on port 81 of web]"},
		{api.Policy{Routes: routes, Ready: &api.Probe{TCP: 1, Service: "db"}}, checked, "[port 1 of db]"},
		{api.Policy{Routes: routes, Ready: &api.Probe{Exec: []string{"/ok"}}}, checked, "[the check in web]"},
	} {
		plans := Plans(&c.policy, c.services)
		if got := fmt.Sprint(plans); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
		for _, plan := range plans {
			if routed := c.policy.Ready == nil && plan.Exec == nil; plan.Once != routed {
				t.Errorf("%s: once is %v", plan, plan.Once)
			}
		}
	}
}

func TestAShellCheckRunsInAShell(t *testing.T) {
	plan := HealthPlan(&api.Policy{}, Service{Health: &api.HealthCheck{Test: []string{"CMD-SHELL", "test -e /up"}}})
	if got := fmt.Sprintf("%q", plan.Exec); got != `["/bin/sh" "-c" "test -e /up"]` {
		t.Errorf("it runs %s", got)
	}
}

func TestAHealthCheckKeepsDockersPace(t *testing.T) {
	health := &api.HealthCheck{Test: []string{"CMD", "/ok"}, StartPeriod: api.Duration(5 * time.Minute)}
	want := Rule{Interval: 30 * time.Second, Timeout: 30 * time.Second, StartTimeout: 390 * time.Second, Successes: 1, Failures: 3, Eager: eagerExec}
	if got := HealthPlan(&api.Policy{}, Service{Health: health}).Rule; got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
