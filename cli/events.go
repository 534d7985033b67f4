package cli

import (
	"cmp"
	"context"
	"fmt"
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

func (a *app) eventsCommand() *cobra.Command {
	var q api.EventQuery
	var follow bool
	cmd := &cobra.Command{
		Use:        "events [POLICY]",
		Short:      "Print the audit log: takeovers, moves and changes",
		SuggestFor: []string{"audit", "history"},
		RunE: a.connected(func(ctx context.Context, c *api.Client, args []string) error {
			if q.Policy = optional(args); q.Limit < 1 {
				return badCallf("--tail takes a number above 0")
			}
			if follow {
				if err := checkOnRecord(ctx, c, q.Policy); err != nil {
					return err
				}
				return a.followEvents(ctx, c, q)
			}
			events, err := c.Events(ctx, q)
			if err == nil && len(events) == 0 {
				err = checkOnRecord(ctx, c, q.Policy)
			}
			if err != nil {
				return err
			}
			return a.show(events, func() { a.out.events(events) })
		}),
	}
	cmd.Flags().IntVarP(&q.Limit, "tail", "n", 100, "print the last `N` events")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing; with --json, one object a line")
	return cmd
}

// when dates a takeover by its own time, which may be long before the controller heard of it.
func when(e api.Event) string {
	if !e.TakeoverAt.IsZero() {
		return stamp(e.TakeoverAt)
	}
	return stamp(e.At)
}

func what(e api.Event) string {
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
		s.paragraph(styled{fmt.Sprintf("%s  %-19s  ", when(e), e.Type), eventStyles[e.Type]}, what(e))
	}
}

var eventStyles = map[api.EventType]style{
	api.EventLeaseFailover: yellow, api.EventDataDegraded: yellow, api.EventDataSyncing: yellow,
	api.EventControllersAtRisk: yellow, api.EventLeaderChanged: yellow,
	api.EventOperationFailed: red, api.EventDataWaiting: red,
}

func (a *app) followEvents(ctx context.Context, c *api.Client, q api.EventQuery) error {
	return every(ctx, func() error {
		events, err := c.Events(ctx, q)
		for _, e := range events {
			if q.After, q.Limit = e.ID, 0; a.json {
				err = cmp.Or(err, a.out.json(e, ""))
			} else {
				a.out.events([]api.Event{e})
			}
		}
		return cmp.Or(err, a.out.failure)
	})
}
