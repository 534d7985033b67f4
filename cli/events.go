package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
)

func optional(args []string) string { return strings.ToLower(strings.Join(args, "")) }

// checkOnRecord tells a mistyped name from a policy with nothing to show. A deleted one is known by its events.
func checkOnRecord(ctx context.Context, c *api.Client, policy string) error {
	if policy == "" {
		return nil
	}
	events, err := c.Events(ctx, api.EventQuery{Policy: policy, Limit: 1})
	if err == nil && len(events) == 0 {
		_, err = c.Policy(ctx, policy)
	}
	return err
}

// mostEvents is what a controller lists in one answer.
const mostEvents = 10_000

func (a *app) eventsCommand() *cobra.Command {
	q, follow := api.EventQuery{ByTime: true}, false
	cmd := &cobra.Command{
		Use:        "events [POLICY]",
		Short:      "Print the audit log: takeovers, moves and changes",
		Example:    "  incumbent events web --since 2h\n  incumbent events --since 2026-01-30 --until 2026-01-31",
		SuggestFor: []string{"audit"},
	}
	cmd.RunE = a.connected(func(ctx context.Context, c *api.Client, args []string) error {
		switch q.Policy = optional(args); {
		case q.Limit < 1:
			return badCallf("--tail takes a number above 0")
		case follow && !q.Until.IsZero():
			return badCallf("--follow has no end; leave out --until")
		case !q.Until.IsZero() && !q.Since.Before(q.Until):
			return badCallf("--since must be before --until")
		}
		if !q.Since.IsZero() && !cmd.Flags().Changed("tail") {
			q.Limit = mostEvents
		}
		if follow {
			return a.followEvents(ctx, c, q)
		}
		return a.listEvents(ctx, c, q)
	})
	cmd.Flags().IntVarP(&q.Limit, "tail", "n", 100, "print the last `N` events; all with --since")
	cmd.Flags().Var(whenFlag{&q.Since}, "since", "print what happened from this time on, such as 2h or 14:30")
	cmd.Flags().Var(whenFlag{&q.Until}, "until", "print what happened before this time")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing; with --json, one object a line")
	return cmd
}

// pastEvents picks and sorts again, since a leader that is yet to be upgraded does neither.
func (a *app) pastEvents(ctx context.Context, c *api.Client, q api.EventQuery) ([]api.Event, error) {
	events, err := c.Events(ctx, q)
	if err == nil && len(events) == 0 {
		err = checkOnRecord(ctx, c, q.Policy)
	}
	if len(events) == mostEvents {
		a.err.printf("Only the last %d events are listed. For earlier ones, add --until.\n", mostEvents)
	}
	events = slices.DeleteFunc(events, func(e api.Event) bool { return !q.Matches(e) })
	api.SortEvents(events)
	return events, err
}

func (a *app) listEvents(ctx context.Context, c *api.Client, q api.EventQuery) error {
	events, err := a.pastEvents(ctx, c, q)
	if err != nil {
		return err
	}
	return a.show(events, func() { a.out.events(events) })
}

func what(e api.Event) string {
	e.Message = withReason(e)
	if e.Caller != "" {
		e.Message += " (by " + e.Caller + ")"
	}
	if e.Policy == "" || strings.Contains(e.Message, e.Policy) {
		return e.Message
	}
	return e.Policy + ": " + e.Message
}

func (s *screen) events(events []api.Event) {
	if len(events) == 0 {
		s.printf("No events.\n")
	}
	for _, e := range events {
		s.paragraph(styled{fmt.Sprintf("%s  %-19s  ", stamp(e.Time()), e.Type), eventStyles[e.Type]}, what(e))
	}
}

var eventStyles = map[api.EventType]style{
	api.EventLeaseFailover: yellow, api.EventDataDegraded: yellow, api.EventDataSyncing: yellow,
	api.EventControllersAtRisk: yellow, api.EventLeaderChanged: yellow,
	api.EventOperationFailed: red, api.EventDataWaiting: red,
}

// followEvents prints the past in the order of time, and then follows the ids, so that it misses no event that is learnt late.
func (a *app) followEvents(ctx context.Context, c *api.Client, q api.EventQuery) error {
	// The cursor is read first. What is logged after that is left for it to find.
	next := api.EventQuery{Policy: q.Policy}
	newest, err := c.Events(ctx, api.EventQuery{Limit: 1})
	if err != nil {
		return err
	}
	for _, e := range newest {
		next.After = e.ID
	}
	past, err := a.pastEvents(ctx, c, q)
	if err != nil {
		return err
	}
	if err := a.printEvents(slices.DeleteFunc(past, func(e api.Event) bool { return e.ID > next.After })); err != nil {
		return err
	}
	return every(ctx, func() error {
		events, err := c.Events(ctx, next)
		for _, e := range events {
			next.After = e.ID
		}
		api.SortEvents(events)
		return cmp.Or(err, a.printEvents(slices.DeleteFunc(events, func(e api.Event) bool { return !q.Matches(e) })))
	})
}

func (a *app) printEvents(events []api.Event) (err error) {
	for _, e := range events {
		if a.json {
			err = cmp.Or(err, a.out.json(e, ""))
		} else {
			a.out.events([]api.Event{e})
		}
	}
	return cmp.Or(err, a.out.failure)
}
