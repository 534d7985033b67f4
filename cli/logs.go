package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

func (a *app) logsCommand() *cobra.Command {
	var q api.LogQuery
	cmd := &cobra.Command{
		Use:   "logs POLICY",
		Short: "Print the end of a policy's output, from whichever node has it",
		Long:  "Print the end of a policy's output: that of its holders or, if it has none,\nthat of the node that last ran it.",
		RunE: a.connected(func(ctx context.Context, c *api.Client, args []string) error {
			if q.Lines < 1 || q.Lines > api.MaxLogLines {
				return badCallf("--tail takes a number from 1 to %d", api.MaxLogLines)
			}
			logs, err := c.Logs(ctx, api.LogQuery{Policy: args[0], Node: strings.ToLower(q.Node), Lines: q.Lines})
			if err != nil {
				return err
			}
			errs := []error{a.show(logs, func() { a.printLogs(logs) })}
			for _, l := range logs {
				if l.Error != nil {
					errs = append(errs, fmt.Errorf("no log from %s: %s", l.NodeID, l.Error.Error()))
				}
			}
			return errors.Join(errs...)
		}),
	}
	cmd.Flags().IntVarP(&q.Lines, "tail", "n", 100, "print the last `N` lines")
	cmd.Flags().StringVar(&q.Node, "node", "", "print the output on this `NODE`")
	completeFlag(cmd, "node", a.completeNode)
	return cmd
}

// colouring is dropped rather than spelt out, because so many programs colour their logs.
var colouring = regexp.MustCompile("\x1b\\[[0-9;]*m")

func (a *app) printLogs(logs []api.Log) {
	for _, l := range logs {
		prefix := styled{"", dim}
		if len(logs) > 1 {
			prefix.text = l.NodeID + " | "
		}
		if l.Text == "" && l.Error == nil {
			a.err.printf("The copy on %s has written nothing.\n", l.NodeID)
		}
		for line := range strings.Lines(colouring.ReplaceAllString(l.Text, "")) {
			a.out.printf("%s%s\n", prefix, strings.TrimRight(line, "\r\n"))
		}
	}
}
