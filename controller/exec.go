package controller

import (
	"context"
	"fmt"

	"github.com/incumbent-ha/incumbent/api"
)

// RecordExec returns once a majority of the controllers have the event.
func (l *auditLog) RecordExec(ctx context.Context, policy string, e api.ExecEvent) (api.ExecEvent, error) {
	e.Program = api.ProgramOf(e.Program)
	return e, l.store.changeFor(ctx, nil, func(t *txn) error {
		_, member := t.next.roster.ByName(e.Node)
		if _, known := t.next.manifests[policy]; !known || !member || api.ProgramOf(e.Service) != e.Service {
			return api.Errorf(api.CodeNotFound, "the cluster has no such policy, service or node").WithRemedy("`incumbent status` lists them")
		}
		place := policy
		if e.Service != "" {
			place = fmt.Sprintf("service %s of %s", e.Service, policy)
		}
		t.record(api.Event{Type: api.EventExec, Policy: policy, NodeID: e.Node, Message: fmt.Sprintf("exec of %q in %s on %s", e.Program, place, e.Node)})
		return nil
	})
}
