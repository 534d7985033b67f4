package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/controller/webhook"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	// maxEvents bounds the audit log, whatever its retention.
	maxEvents = 100_000
	// minEvents are kept however old, so a wall clock that leaps cannot empty the log.
	minEvents     = 1000
	defaultEvents = 1000
	maxQuery      = 10_000
	pruneEvery    = time.Minute
)

func eventKey(id uint64) string { return fmt.Sprintf("%020d", id) }

func number(tx *records.Tx, key string) (n uint64) {
	tx.Get(tableMeta, key, &n)
	return n
}

// record appends to the audit log. It shares a transaction with the planner's
// note that it has seen the takeover, so a crash loses both or neither.
func (t *txn) record(e api.Event) {
	if e.TakeoverID != "" && t.Get(tableTakeovers, e.TakeoverID, new(uint64)) {
		return
	}
	e.ID, e.Caller = number(t.Tx, keyLastEvent)+1, t.callerOf(e)
	if e.At.IsZero() {
		e.At = t.now.Wall
	}
	t.Put(tableMeta, keyLastEvent, e.ID)
	t.Put(tableMeta, keyEventCount, number(t.Tx, keyEventCount)+1)
	t.Put(tableEvents, eventKey(e.ID), e)
	if e.TakeoverID != "" {
		t.Put(tableTakeovers, e.TakeoverID, e.ID)
	}
}

// amend replaces a takeover's event with one that has a better time.
func (t *txn) amend(e api.Event) {
	var old api.Event
	if t.Get(tableTakeovers, e.TakeoverID, &e.ID) && t.Get(tableEvents, eventKey(e.ID), &old) {
		if e.At.IsZero() {
			e.At = old.At
		}
		t.Put(tableEvents, eventKey(e.ID), e)
	}
}

// Events reads the audit log, oldest first.
func (c *Controller) Events(_ context.Context, query api.EventQuery) ([]api.Event, error) {
	limit := cmp.Or(query.Limit, defaultEvents)
	if limit < 0 || limit > maxQuery {
		return nil, api.Errorf(api.CodeInvalid, "cannot list %d events", limit).WithRemedy("ask for 1 to %d at a time", maxQuery)
	}
	events := []api.Event{}
	err := c.db.View(func(tx *records.Tx) error {
		stored := records.Backward[api.Event](tx, tableEvents)
		if query.After > 0 {
			stored = records.From[api.Event](tx, tableEvents, eventKey(query.After))
		}
		for _, e := range stored {
			if e.ID > query.After && (query.Policy == "" || e.Policy == query.Policy) {
				if events = append(events, e); len(events) == limit {
					break
				}
			}
		}
		return nil
	})
	if query.After == 0 {
		slices.Reverse(events)
	}
	return events, err
}

func (c *Controller) pruneLoop(ctx context.Context) {
	for loops.Sleep(ctx, pruneEvery) {
		before := time.Now().Add(-time.Duration(c.opts.Config.Events.Retention))
		err := c.db.Update(func(tx *records.Tx) error {
			pruneEvents(tx, before, minEvents, maxEvents)
			return nil
		})
		if err != nil {
			c.opts.Log.Error("cannot prune the audit log", "error", err)
		}
	}
}

// pruneEvents removes the events from before a time, and keeps between least and most.
func pruneEvents(tx *records.Tx, before time.Time, least, most uint64) {
	count := number(tx, keyEventCount)
	var old []api.Event
	for _, e := range records.All[api.Event](tx, tableEvents) {
		if count <= least || count <= most && !e.At.Before(before) {
			break
		}
		old, count = append(old, e), count-1
	}
	for _, e := range old {
		tx.Delete(tableEvents, eventKey(e.ID))
		if e.TakeoverID != "" {
			tx.Delete(tableTakeovers, e.TakeoverID)
		}
	}
	if len(old) > 0 {
		tx.Put(tableMeta, keyEventCount, count)
	}
}

// aimWebhook starts a new webhook at the log's end, and one that was set
// before where it left off.
func (c *Controller) aimWebhook() error {
	return c.db.Update(func(tx *records.Tx) error {
		if c.opts.Config.Events.Webhook == "" {
			tx.Delete(tableMeta, keyDelivered)
		} else if !tx.Get(tableMeta, keyDelivered, new(uint64)) {
			tx.Put(tableMeta, keyDelivered, number(tx, keyLastEvent))
		}
		return nil
	})
}

// webhookLoop delivers events in order, each at least once.
func (c *Controller) webhookLoop(ctx context.Context) {
	hook := webhook.Hook{URL: c.opts.Config.Events.Webhook, Log: c.opts.Log}
	for hook.URL != "" && ctx.Err() == nil {
		var next api.Event
		err := c.db.View(func(tx *records.Tx) error {
			for _, next = range records.From[api.Event](tx, tableEvents, eventKey(number(tx, keyDelivered)+1)) {
				break
			}
			return nil
		})
		if err == nil && next.ID != 0 && hook.Deliver(ctx, next) {
			err = c.db.Update(func(tx *records.Tx) error {
				tx.Put(tableMeta, keyDelivered, next.ID)
				return nil
			})
			if err == nil {
				continue
			}
		}
		if err != nil {
			c.opts.Log.Error("cannot keep track of the webhook's events", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-c.eventsStored:
		}
	}
}
