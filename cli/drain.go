package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

func (a *app) drainCommand() *cobra.Command {
	cmd := a.operating(&cobra.Command{
		Use:   "drain NODE",
		Short: "Move every copy off a node, and give it no more",
		Long: "Move every copy off a node, and give it no more until `incumbent undrain`. The\n" +
			"node still votes. A controller that leads hands the lead over.\n\n" +
			"It first says what will happen to each policy.",
	}, func(c *api.Client, ctx context.Context, node string) ([]api.Operation, error) {
		// The controller decides, so a node that cannot foretell, such as an older one, stops no drain.
		if effects, err := c.DrainEffects(ctx, node); err == nil && !a.json {
			a.printDrain(effects)
		}
		return c.Drain(ctx, node)
	}, "drained")

	dryRun, drain := cmd.Flags().Bool("dry-run", false, "only say what would happen to each policy"), cmd.RunE
	foretell := a.connected(func(ctx context.Context, c *api.Client, args []string) error {
		node := strings.ToLower(args[0])
		effects, err := c.DrainEffects(ctx, node)
		if err != nil {
			return err
		}
		err = a.show(effects, func() {
			if a.printDrain(effects); len(effects) == 0 {
				a.out.printf("%s is a candidate of no policy\n", node)
			}
		})
		if err == nil && refused(effects) {
			return api.Errorf(api.CodeConflict, "the drain of %s would be refused", node)
		}
		return err
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *dryRun {
			return foretell(cmd, args)
		}
		return drain(cmd, args)
	}
	return cmd
}

func refused(effects []api.DrainEffect) bool {
	return slices.ContainsFunc(effects, func(e api.DrainEffect) bool { return e.Outcome == api.DrainRefused })
}

var drainStyles = map[api.DrainOutcome]style{
	api.DrainRefused: red, api.DrainMayGoDown: red, api.DrainStays: red, api.DrainStopsReplica: yellow, api.DrainWeakens: yellow,
}

// printDrain promises no move if the whole drain will be refused.
func (a *app) printDrain(effects []api.DrainEffect) {
	isRefused := refused(effects)
	for _, e := range effects {
		if !isRefused || e.Outcome == api.DrainRefused {
			a.out.paragraph(styled{e.Policy + " ", drainStyles[e.Outcome]}, e.Message)
		}
	}
}
