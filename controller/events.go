package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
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

// callerOf says who asked for what an event records. The planner is stepped in
// every change, so what it does by itself may share a transaction with a call.
func (t *txn) callerOf(e api.Event) (caller string) {
	switch e.Type {
	case api.EventOperationDone, api.EventOperationFailed:
		key := strconv.FormatUint(e.Operation, 10)
		t.Get(tableCallers, key, &caller)
		t.Drop(tableCallers, key)
		if e.Policy == "" {
			// Only a removal has no policy. The node leaves the roster later in this transaction.
			t.remover = caller
		}
		return caller
	case api.EventNodeRemoved:
		return t.remover
	case api.EventLeaseFailover, api.EventLeaseHandoff, api.EventLeaseReacquired, api.EventLegacyAssigned, api.EventModeChanged,
		api.EventDataProtected, api.EventDataSyncing, api.EventDataDegraded, api.EventDataWaiting,
		api.EventPolicyDown, api.EventPolicyRecovered, api.EventFailoverAtRisk, api.EventFailoverRestored, api.EventNodeOffline, api.EventNodeOnline,
		api.EventLeaderChanged, api.EventControllersAtRisk, api.EventControllersReady:
		return ""
	}
	return t.caller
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

// auditLog reads and prunes the events. Each is recorded by the change that it tells of.
type auditLog struct {
	store *store
}

func (l *auditLog) Events(_ context.Context, query api.EventQuery) ([]api.Event, error) {
	limit := cmp.Or(query.Limit, defaultEvents)
	if limit < 0 || limit > maxQuery {
		return nil, api.Errorf(api.CodeInvalid, "cannot list %d events", limit).WithRemedy("ask for 1 to %d at a time", maxQuery)
	}
	if query.ByTime && query.After > 0 {
		return nil, api.Errorf(api.CodeInvalid, "`after` is a cursor in the order of ids").WithRemedy("leave out `byTime`, or use `since`")
	}
	events := []api.Event{}
	err := l.store.view(func(tx *records.Tx) {
		stored := records.Backward[api.Event](tx, tableEvents)
		if query.After > 0 {
			stored = records.From[api.Event](tx, tableEvents, eventKey(query.After))
		}
		for _, e := range stored {
			if query.Matches(e) {
				events = append(events, e)
			}
			// No id says when an event happened, so a query by time reads them all.
			if query.ByTime && len(events) == 2*limit {
				events = latest(events, limit)
			} else if !query.ByTime && len(events) == limit {
				break
			}
		}
	})
	if query.ByTime {
		events = latest(events, limit)
	} else if query.After == 0 {
		slices.Reverse(events)
	}
	return events, err
}

// latest keeps the last n events to have happened, in that order.
func latest(events []api.Event, n int) []api.Event {
	api.SortEvents(events)
	return slices.Delete(events, 0, max(0, len(events)-n))
}

func (l *auditLog) pruneLoop(ctx context.Context) {
	for loops.Sleep(ctx, pruneEvery) {
		before := time.Now().Add(-time.Duration(l.store.inForce.Load().Retention))
		err := l.store.commit(func(tx *records.Tx) error {
			pruneEvents(tx, before, minEvents, maxEvents)
			return nil
		})
		if err != nil {
			l.store.log.Error("cannot prune the audit log", "error", err)
		}
	}
}

// pruneEvents removes the events from before a time, and keeps between least and most.
func pruneEvents(tx *records.Tx, before time.Time, least, most uint64) {
	count := number(tx, keyEventCount)
	var old []api.Event
	for _, e := range records.All[api.Event](tx, tableEvents) {
		if expired := count > most || e.At.Before(before); !expired || count <= least {
			break
		}
		old, count = append(old, e), count-1
	}
	for _, e := range old {
		tx.Drop(tableEvents, eventKey(e.ID))
		if e.TakeoverID != "" {
			tx.Drop(tableTakeovers, e.TakeoverID)
		}
	}
	if len(old) > 0 {
		tx.Put(tableMeta, keyEventCount, count)
	}
}
