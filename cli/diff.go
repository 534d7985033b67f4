package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

// The exit statuses of diff, as of diff(1) and kubectl diff.
const (
	exitDiffers    = 1
	exitDiffFailed = 2
)

func (a *app) diffCommand() *cobra.Command {
	var paths []string
	cmd := &cobra.Command{
		Use:   "diff -f FILE",
		Short: "Show what an apply would change, and what would happen",
		Long: "Show each field that an apply would change, and whether a copy would restart or\n" +
			"move. It exits 0 if nothing would change, 1 if something would, and 2 on error.",
		SuggestFor: []string{"plan"},
	}
	fileFlag(cmd, &paths)
	differs := false
	compare := a.connected(func(ctx context.Context, c *api.Client, _ []string) error {
		policies, err := a.readPolicies(ctx, paths)
		if err != nil {
			return err
		}
		r, err := a.apply(ctx, c, policies, true)
		if err != nil {
			return err
		}
		differs = slices.ContainsFunc(r.Results, func(r api.ApplyResult) bool { return r.Outcome != api.OutcomeUnchanged })
		return a.show(r.Results, func() { a.printApplied(r.Results, true) })
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := compare(cmd, args)
		if err == nil {
			err = a.out.failure
		}
		switch {
		case err != nil:
			a.report(err)
			return exitStatus(exitDiffFailed)
		case differs:
			return exitStatus(exitDiffers)
		}
		return nil
	}
	return cmd
}

// changes prints each changed field, and then what becomes of the copies.
func (s *screen) changes(r api.ApplyResult) {
	for _, c := range r.Changes {
		var was, now string
		if c.Old != nil {
			was = *c.Old
		}
		if c.New != nil {
			now = *c.New
		}
		mark := styled{"~", yellow}
		if c.Old == nil {
			mark = styled{"+", green}
		} else if c.New == nil {
			mark = styled{"-", red}
		}
		switch {
		case strings.Contains(was+now, "\n"):
			s.printf("  %s %s:\n", mark, c.Field)
			s.changedLines(was, now)
		case c.Old != nil && c.New != nil:
			s.printf("  %s %s: %s -> %s\n", mark, c.Field, orQuotes(was), orQuotes(now))
		default:
			s.printf("  %s %s: %s\n", mark, c.Field, orQuotes(was+now))
		}
	}
	if r.Effect != "" {
		s.paragraph(plain("  "+string(r.Effect)+": "), r.Forecast)
	}
}

func orQuotes(text string) string {
	if text == "" || text != strings.TrimSpace(text) {
		return `"` + text + `"`
	}
	return text
}

func (s *screen) changedLines(was, now string) {
	const heading = 3
	lines := strings.Split(strings.TrimSuffix(string(diff.Diff("", []byte(was), "", []byte(now))), "\n"), "\n")
	for _, line := range lines[min(heading, len(lines)):] {
		text := plain(line)
		if strings.HasPrefix(line, "+") {
			text.style = green
		} else if strings.HasPrefix(line, "-") {
			text.style = red
		}
		s.printf("      %s\n", text)
	}
}
