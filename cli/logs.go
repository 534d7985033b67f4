package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

func (a *app) logsCommand() *cobra.Command {
	var q api.LogQuery
	var follow, times bool
	cmd := &cobra.Command{
		Use:   "logs POLICY",
		Short: "Print or follow a policy's output, from whichever node has it",
		Long: "Print the end of a policy's output: that of its holders or, if it has none,\nthat of the node that last ran it. " +
			"--follow and --since go across takeovers\nand rollouts.",
		Example: "  incumbent logs shop -f --service db\n  incumbent logs shop --since 10m -t\n  incumbent logs shop --previous       # why it crashed, or was rolled back",
	}
	cmd.RunE = a.connected(func(ctx context.Context, c *api.Client, args []string) error {
		switch {
		case follow && q.Previous:
			return badCallf("a copy that has failed writes no more; give --follow or --previous")
		case q.Lines > api.MaxLogLines || q.Lines < 0 || (q.Lines == 0 && !follow):
			return badCallf("--tail takes a number from 1 to %d, or 0 with --follow", api.MaxLogLines)
		case slices.Contains(q.Services, ""):
			return badCallf("--service needs a name")
		}
		q.Policy, q.Node = args[0], strings.ToLower(q.Node)
		p := logPrinter{app: a, query: q, times: times}
		switch tail := cmd.Flags().Changed("tail"); {
		case tail && q.Lines == 0:
			p.query.Since = time.Time{}
		case !tail && q.Previous:
			p.query.Lines = api.MaxLogLines
		case !tail && !q.Since.IsZero():
			p.query.Lines = 0
		}
		if follow || (!q.Since.IsZero() && !q.Previous) {
			return (&follower{logPrinter: p, c: c, forever: follow}).run(ctx)
		}
		return p.tail(ctx, c)
	})
	flags := cmd.Flags()
	flags.BoolVarP(&follow, "follow", "f", false, "go on printing, wherever the policy moves")
	flags.IntVarP(&q.Lines, "tail", "n", 100, "print the last `N` lines of each service")
	flags.Var(whenFlag{&q.Since}, "since", "print all since a `TIME`, like 10m or 14:30")
	flags.StringSliceVar(&q.Services, "service", nil, "print only this service or unit `NAME`; repeatable")
	flags.BoolVarP(&times, "timestamps", "t", false, "print each line's time")
	flags.BoolVarP(&q.Previous, "previous", "p", false, "print the output of the last copy that failed")
	flags.StringVar(&q.Node, "node", "", "print the output on this `NODE`")
	completeFlag(cmd, "node", a.completeNode)
	return cmd
}

// logPrinter prints the answers to one query.
type logPrinter struct {
	*app
	query api.LogQuery
	times bool
}

func (p logPrinter) tail(ctx context.Context, c *api.Client) error {
	logs, err := c.Logs(ctx, p.query)
	if err != nil {
		return err
	}
	var errs []error
	for _, l := range logs {
		if l.Error != nil {
			errs = append(errs, noLog(l))
		} else if p.query.Previous && l.Failure == nil {
			return errOnlyLastLines
		}
	}
	return errors.Join(append(errs, p.show(logs, func() {
		for _, l := range logs {
			if l.Failure != nil {
				p.err.printf("%s.\n", describeFailure(l))
			}
			if p.warnOfText(l); l.Text == "" && l.Error == nil {
				p.err.printf("The copy on %s has written nothing.\n", l.NodeID)
				if !p.query.Previous {
					p.err.printf("If an earlier one failed, --previous has its output.\n")
				}
			}
		}
		for _, line := range merged(logs) {
			p.print(p.out, line, len(logs) > 1)
		}
	}))...)
}

var errOnlyLastLines = api.Errorf(api.CodeDaemonOutdated, "the daemon that was asked has an earlier release, which gives only the last lines").
	WithRemedy("finish the upgrade, or leave out --follow, --since and --previous")

func noLog(l api.Log) error { return fmt.Errorf("no log from %s: %s", l.NodeID, l.Error.Error()) }

func describeFailure(l api.Log) string {
	text := fmt.Sprintf("The copy on %s failed %v ago", l.NodeID, api.Duration(max(time.Second, time.Duration(l.Failure.Ago).Round(time.Second))))
	if e := l.Failure.Exit; e != nil {
		text += fmt.Sprintf(": %s exited with status %d", e.Service, e.Status)
	}
	return text
}

// warnOfText says that a node's lines are not all that was asked for.
func (p logPrinter) warnOfText(l api.Log) {
	if l.Text != "" && l.Lines == nil && (p.times || len(p.query.Services) > 0 || !p.query.Since.IsZero()) {
		p.err.paragraph(styled{"warning: ", yellow}, l.NodeID+"'s lines come through an earlier release, which ignores --service, --since and --timestamps")
	}
}

// nodeLine is a line as `logs --follow --json` prints it.
type nodeLine struct {
	NodeID  string    `json:"nodeId"`
	At      time.Time `json:"at,omitzero"`
	Service string    `json:"service,omitempty"`
	Text    string    `json:"text"`
	// amongOthers is true if its node has other services.
	amongOthers bool
}

func linesOf(l api.Log) (lines []nodeLine) {
	for _, line := range l.Lines {
		lines = append(lines, nodeLine{l.NodeID, line.At, line.Service, line.Text, len(l.Services) > 1})
	}
	if l.Lines == nil {
		for text := range strings.Lines(l.Text) {
			lines = append(lines, nodeLine{NodeID: l.NodeID, Text: strings.TrimSuffix(text, "\n")})
		}
	}
	return lines
}

// merged puts the nodes' lines in time order, and keeps each node's own order whatever its clock did.
func merged(logs []api.Log) (all []nodeLine) {
	var rest [][]nodeLine
	for _, l := range logs {
		rest = append(rest, linesOf(l))
	}
	for {
		next := -1
		for i, lines := range rest {
			if len(lines) > 0 && (next < 0 || lines[0].At.Before(rest[next][0].At)) {
				next = i
			}
		}
		if next < 0 {
			return all
		}
		all, rest[next] = append(all, rest[next][0]), rest[next][1:]
	}
}

// colouring is dropped rather than spelt out, because so many programs colour their logs.
var colouring = regexp.MustCompile("\x1b\\[[0-9;]*m")

// lineTime is as docker compose prints it.
const lineTime = "2006-01-02T15:04:05.000000000Z07:00"

func (p logPrinter) print(to *screen, line nodeLine, namesNode bool) {
	var prefix string
	if namesNode {
		prefix += line.NodeID + " | "
	}
	if line.amongOthers && len(p.query.Services) != 1 {
		prefix += line.Service + " | "
	}
	if p.times && !line.At.IsZero() {
		prefix += line.At.UTC().Format(lineTime) + " "
	}
	for text := range strings.SplitSeq(colouring.ReplaceAllString(line.Text, ""), "\n") {
		to.printf("%s%s\n", styled{prefix, dim}, strings.TrimRight(text, "\r"))
	}
}
