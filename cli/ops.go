package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

func (a *app) opsCommand() *cobra.Command {
	var q api.OperationQuery
	cmd := &cobra.Command{
		Use:        "ops [POLICY]",
		Short:      "List planned work: moves, rollouts and repairs",
		SuggestFor: []string{"operations"},
		RunE: showing(a, func(ctx context.Context, c *api.Client, args []string) ([]api.Operation, error) {
			q.Policy = optional(args)
			ops, err := c.Operations(ctx, q)
			if err == nil && len(ops) == 0 {
				err = checkOnRecord(ctx, c, q.Policy)
			}
			return ops, err
		}, (*screen).operations),
	}
	cmd.Flags().BoolVar(&q.Active, "active", false, "leave out what is finished")
	return cmd
}

func (s *screen) operations(ops []api.Operation) {
	t := newTable("ID", "OF", "KIND", "STATE", "BEGAN", "DETAIL")
	t.ifEmpty = "No operations."
	for _, op := range ops {
		state, detail := styled{string(op.State), yellow}, progressOf(op)
		switch {
		case op.State == api.OperationDone:
			state.style, detail = "", "took "+brief(op.FinishedAt.Sub(op.StartedAt))
		case op.Error != nil:
			state.style, detail = red, coded(op.Error.Error(), op.Error.Code)
		}
		t.add(op.ID, subject(op), op.Kind, state, ago(op.StartedAt), detail)
	}
	s.table(t)
}
