package probe

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

const (
	// A connection costs microseconds, and a command in a container tens of milliseconds.
	eagerDial = 5 * time.Millisecond
	eagerExec = 25 * time.Millisecond

	// These are Docker's defaults for a health check.
	healthInterval = 30 * time.Second
	healthTimeout  = 30 * time.Second
	healthRetries  = 3
)

// Plan is one check of one service: a command, else a request, else a connection.
type Plan struct {
	Rule
	Service string
	Exec    []string
	Path    string
	Port    int
	// Proxied is set if the port expects a PROXY header, as a route's does on request.
	Proxied bool
	// Once connects only until the first pass. After that it only looks whether the port is still open.
	Once bool
}

// String has neither the command nor the path: either may have a password, and this reaches status.
func (p Plan) String() string {
	switch {
	case len(p.Exec) > 0:
		return "the check in " + p.Service
	case p.Path != "":
		return fmt.Sprintf("the HTTP check on port %d of %s", p.Port, p.Service)
	}
	return fmt.Sprintf("port %d of %s", p.Port, p.Service)
}

// Service is a long-running container, with its own health check if it has one.
type Service struct {
	Name   string
	Health *api.HealthCheck
}

// Plans chooses a copy's checks: the policy's probe, or else for each service
// its health check, or else its routed ports. With none, it is ready at once.
func Plans(policy *api.Policy, services []Service) []Plan {
	if len(services) == 0 {
		return nil
	}
	first := services[0].Name
	if r := policy.Ready; r != nil && (r.HTTP != "" || r.TCP != 0 || len(r.Exec) > 0) {
		plan := Plan{Rule: ruleOf(policy), Service: cmp.Or(r.Service, first), Exec: r.Exec, Path: r.HTTP, Port: cmp.Or(r.TCP, r.Port)}
		if len(r.Exec) > 0 {
			plan.Eager = eagerExec
		}
		plan.Proxied = slices.ContainsFunc(policy.Routes, func(to api.Route) bool {
			return to.ProxyProtocol && to.Protocol != api.ProtocolUDP && to.Port == plan.Port && cmp.Or(to.Service, first) == plan.Service
		})
		return []Plan{plan}
	}
	var plans []Plan
	for _, s := range services {
		if s.Health != nil {
			plans = append(plans, HealthPlan(policy, s))
			continue
		}
		var ports []int
		for _, route := range policy.Routes {
			if cmp.Or(route.Service, first) == s.Name && route.Protocol != api.ProtocolUDP && !slices.Contains(ports, route.Port) {
				ports = append(ports, route.Port)
				plan := Plan{Rule: ruleOf(policy), Service: s.Name, Port: route.Port}
				// Servers such as MySQL ban a client that keeps connecting and saying nothing.
				plan.Once = true
				plans = append(plans, plan)
			}
		}
	}
	return plans
}

// HealthPlan is a service's own health check. It may take as long to start as
// Docker or the policy would allow, whichever is longer.
func HealthPlan(policy *api.Policy, s Service) Plan {
	h := s.Health
	rule := Rule{
		Interval: cmp.Or(time.Duration(h.Interval), healthInterval), Timeout: cmp.Or(time.Duration(h.Timeout), healthTimeout),
		Successes: 1, Failures: cmp.Or(h.Retries, healthRetries), Eager: eagerExec,
	}
	rule.StartTimeout = max(ruleOf(policy).StartTimeout, time.Duration(h.StartPeriod)+time.Duration(rule.Failures)*rule.Interval)
	argv := h.Test[1:]
	if h.Test[0] == "CMD-SHELL" {
		argv = append([]string{"/bin/sh", "-c"}, argv...)
	}
	return Plan{Rule: rule, Service: s.Name, Exec: argv}
}

func ruleOf(policy *api.Policy) Rule {
	usual := api.DefaultProbe()
	r := cmp.Or(policy.Ready, &usual)
	return Rule{
		Interval:     time.Duration(cmp.Or(r.Interval, usual.Interval)),
		Timeout:      time.Duration(cmp.Or(r.Timeout, usual.Timeout)),
		StartTimeout: time.Duration(cmp.Or(r.StartTimeout, usual.StartTimeout)),
		Successes:    cmp.Or(r.SuccessThreshold, usual.SuccessThreshold),
		Failures:     cmp.Or(r.FailureThreshold, usual.FailureThreshold),
		Eager:        eagerDial,
	}
}
