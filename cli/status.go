package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

func (a *app) statusCommand() *cobra.Command {
	var watch, wide bool
	cmd := &cobra.Command{
		Use:   "status [POLICY]",
		Short: "Show what serves, would survive losing a host, and has safe data",
		Long: "Show of each policy, or of one, whether it serves, whether it would survive\n" +
			"losing a host, and whether its data is safe. Any node answers, whether or not a\ncontroller is up.",
		SuggestFor: []string{"ps", "ls", "list", "describe", "policies"},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "show it again whenever it changes")
	cmd.Flags().BoolVar(&wide, "wide", false, "show modes, voters, timing, tokens and fences")
	cmd.RunE = a.connected(func(ctx context.Context, c *api.Client, args []string) error {
		draw := func(a *app) error {
			if len(args) == 0 {
				return a.showPolicies(ctx, c, !wide && !a.json)
			}
			return a.showPolicy(ctx, c, args[0], !wide && !a.json)
		}
		if watch {
			return a.watch(ctx, draw)
		}
		return draw(a)
	})
	return cmd
}

func (a *app) showPolicies(ctx context.Context, c *api.Client, answered bool) error {
	fetch := c.Policies
	if answered {
		fetch = c.AnsweredPolicies
	}
	return showBeside(ctx, a, c, fetch, func(all []api.PolicyStatus, controllers *api.Controllers) {
		if len(all) > 0 && all[0].Answers != nil {
			a.out.answers(all)
		} else {
			a.out.policies(all)
		}
		a.out.controllersTrouble(controllers, sharedNotes(all))
	})
}

func (a *app) showPolicy(ctx context.Context, c *api.Client, name string, answered bool) error {
	fetch := c.Policy
	if answered {
		fetch = c.AnsweredPolicy
	}
	one := func(ctx context.Context) (api.PolicyStatus, error) { return fetch(ctx, name) }
	return showBeside(ctx, a, c, one, func(st api.PolicyStatus, controllers *api.Controllers) {
		if st.Answers != nil {
			a.out.answersOf(st)
		} else {
			a.out.policy(st)
		}
		a.out.controllersTrouble(controllers, notesOf(st))
	})
}

// addWaysIn adds a row for each way by which clients come.
func addWaysIn(facts *table, st api.PolicyStatus) {
	for _, r := range st.Routes {
		facts.add(styled{"Route", dim}, fmt.Sprintf("%s to port %d (%s)", r.Listen, r.Port, r.Protocol))
	}
	if st.Address != "" {
		facts.add(styled{"Address", dim}, st.Address)
	}
}
