package cli

import (
	"context"
	"slices"
	"sync"

	"github.com/incumbent-ha/incumbent/api"
)

// This file shows the controllers in status, nodes and doctor.

// alongside asks about the controllers while another call runs, since each waits for the nodes that are silent.
// They are nil if the daemon's release cannot say.
func alongside[T any](ctx context.Context, c *api.Client, call func(context.Context) (T, error)) (result T, _ *api.Controllers, err error) {
	var calling sync.WaitGroup
	calling.Go(func() { result, err = call(ctx) })
	controllers, refusal := c.Controllers(ctx)
	calling.Wait()
	if err != nil || api.CodeOf(refusal) == api.CodeNotFound {
		return result, nil, err
	}
	return result, &controllers, refusal
}

// showBeside prints a call's result with the controllers. As JSON it is the result alone.
func showBeside[T any](ctx context.Context, a *app, c *api.Client, call func(context.Context) (T, error), text func(T, *api.Controllers)) error {
	var result T
	var controllers *api.Controllers
	var err error
	if a.json {
		result, err = call(ctx)
	} else {
		result, controllers, err = alongside(ctx, c, call)
	}
	if err != nil {
		return err
	}
	return a.show(result, func() { text(result, controllers) })
}

// troubled is false for a single controller, which is as its user made it.
func troubled(c *api.Controllers) bool {
	return c != nil && c.State != api.ControllersReady && c.State != api.ControllersSingle
}

func toneOf(c *api.Controllers) style {
	return map[api.ControllersState]style{
		api.ControllersReady: green, api.ControllersAtRisk: yellow, api.ControllersUnknown: yellow, api.ControllersDown: red,
	}[c.State]
}

// controllersTrouble prints nothing unless they are down, at risk or out of sight.
// On a removed node that is for the same cause as all else, which the notes above may have said.
func (s *screen) controllersTrouble(c *api.Controllers, above []note) {
	said := slices.ContainsFunc(above, func(n note) bool { return n.Code == api.CodeNodeRemoved })
	if troubled(c) && c.Reason != nil && !said {
		s.printf("\n")
		s.reason(styled{"warning: ", toneOf(c)}, "", *c.Reason)
		s.paragraph(styled{"   hint: ", dim}, c.Remedy)
	}
}

// rolesOf marks the role by which a node has its part among the controllers.
func rolesOf(n api.NodeStatus, c *api.Controllers) (roles []string) {
	marked, mark := api.RoleRelay, ""
	if slices.Contains(n.Roles, api.RoleController) {
		marked = api.RoleController
	}
	switch {
	case c == nil:
	case c.Leader == n.Name:
		mark = " (leader)"
	case slices.Contains(c.Voters, n.Name):
		mark = " (voter)"
	case slices.Contains(c.Followers, n.Name):
		mark = " (follower)"
	}
	for _, role := range n.Roles {
		if role == marked {
			roles = append(roles, string(role)+mark)
		} else if role != api.RoleRelay { // A controller always has a relay.
			roles = append(roles, string(role))
		}
	}
	return roles
}

func examineControllers(c *api.Controllers) check {
	found := check{Name: "controllers", Findings: []string{}}
	if c == nil {
		found.Findings = append(found.Findings, "this node's release has only one; upgrade it")
		return found
	}
	if found.Failed, found.Remedy = troubled(c), c.Remedy; c.Reason != nil {
		found.Findings = append(found.Findings, c.Reason.Message)
	}
	for _, w := range c.Warnings {
		found.Findings = append(found.Findings, w.Message)
	}
	found.Summary = c.Summary
	return found
}
