package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

func (a *app) nodesCommand() *cobra.Command {
	return &cobra.Command{
		Use:        "nodes",
		Short:      "List the nodes, with their roles and fences",
		SuggestFor: []string{"hosts", "members"},
		RunE: a.connected(func(ctx context.Context, c *api.Client, _ []string) error {
			return showBeside(ctx, a, c, c.Nodes, a.out.nodes)
		}),
	}
}

func (s *screen) nodes(nodes []api.NodeStatus, controllers *api.Controllers) {
	t := newTable("NODE", "STATE", "ADDRESS", "ROLES", "HOLDS", "FENCES")
	var notes []note
	for _, n := range nodes {
		state, fences := styled{"online", green}, plain("")
		if !n.Online {
			state = styled{"offline", red}
		} else if slices.Contains(n.Roles, api.RoleRunner) {
			fences = fencesOf(n.Fences)
		}
		if n.Drained {
			state.text += ", drained"
		}
		t.add(n.Name, state, commas(n.Addresses[:min(1, len(n.Addresses))]), commas(rolesOf(n, controllers)), len(n.Holds), fences)
		for _, w := range n.Warnings {
			if w.Code != api.CodeNodeUnreachable {
				notes = append(notes, note{Reason: w, label: styled{"warning: ", yellow}})
			}
		}
	}
	s.table(t)
	s.notes(notes)
	if controllers != nil {
		s.controllersTrouble(controllers, notes)
		s.printf("\n")
		s.paragraph(styled{"Controllers: ", toneOf(controllers)}, controllers.Summary+".")
	}
}
