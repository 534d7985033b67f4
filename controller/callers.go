package controller

import (
	"context"
	"strconv"

	"github.com/incumbent-ha/incumbent/api"
)

// changeFor is change on behalf of an API call. Its events name the caller, and
// so do the later ones of the operations that it starts.
func (c *Controller) changeFor(ctx context.Context, edit func(*txn) error) error {
	return c.change(func(t *txn) error {
		if t.caller = api.CallerOf(ctx); t.caller == "" {
			return edit(t)
		}
		var last uint64
		for _, op := range c.planner.Operations(api.OperationQuery{}) {
			last = max(last, op.ID)
		}
		if err := edit(t); err != nil {
			return err
		}
		for _, op := range c.planner.Operations(api.OperationQuery{}) {
			if op.ID > last {
				t.Put(tableCallers, strconv.FormatUint(op.ID, 10), t.caller)
			}
		}
		return nil
	})
}

// callerOf says who asked for what an event records. The planner is stepped in
// every change, so what it does by itself may share a transaction with a call.
func (t *txn) callerOf(e api.Event) (caller string) {
	switch e.Type {
	case api.EventOperationDone, api.EventOperationFailed:
		key := strconv.FormatUint(e.Operation, 10)
		t.Get(tableCallers, key, &caller)
		t.Delete(tableCallers, key)
		if e.Policy == "" {
			// Only a removal has no policy. The node leaves the roster later in this transaction.
			t.remover = caller
		}
		return caller
	case api.EventNodeRemoved:
		return t.remover
	case api.EventLeaseFailover, api.EventLeaseHandoff, api.EventLeaseReacquired, api.EventLegacyAssigned, api.EventModeChanged:
		return ""
	}
	return t.caller
}
