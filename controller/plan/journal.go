package plan

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// journal numbers what has been decided, and gathers it for the next [Output].
type journal struct {
	*clock
	counters, saved counters
	// finished has at most kept operations, the last to end at the back.
	finished []api.Operation
	kept     int
	out      Output
}

func (j *journal) flush() Output {
	if j.counters != j.saved {
		j.saved = j.counters
		j.save(countersKey, j.counters)
	}
	out := j.out
	j.out = Output{}
	return out
}

func (j *journal) save(key string, record any) {
	if j.out.Records == nil {
		j.out.Records = map[string][]byte{}
	}
	j.out.Records[key] = nil
	if record != nil {
		j.out.Records[key] = encode(record)
	}
}

func (j *journal) saveNode(n *node) { j.save(nodeKey(n.ID), n.nodeRecord) }

func (j *journal) event(e api.Event) {
	e.At = j.wall()
	j.out.Events = append(j.out.Events, e)
}

// commit numbers and gives out whatever has changed.
func (j *journal) commit(pol *policy) {
	if reflect.DeepEqual(&pol.policyRecord, &pol.saved) {
		return
	}
	m, old := &pol.Manifest, &pol.saved.Manifest
	if pol.reissue || !reflect.DeepEqual(m, old) {
		// Barred only restrains claims, so it needs no new generation.
		unbarred := m.Lease
		unbarred.Barred = old.Lease.Barred
		if pol.reissue || !reflect.DeepEqual(unbarred, old.Lease) {
			j.counters.Generation++
			m.Lease.Generation = j.counters.Generation
		}
		j.counters.Revision++
		m.Revision = j.counters.Revision
		j.out.Manifests = slices.DeleteFunc(j.out.Manifests, func(unsent cluster.Manifest) bool { return unsent.Lease.Policy == pol.name() })
		j.out.Manifests = append(j.out.Manifests, *m)
	}
	pol.saved, pol.reissue = pol.policyRecord, false
	j.save(policyKey(pol.name()), pol.policyRecord)
}

func (j *journal) newOperation(kind api.OperationKind, policy string) operation {
	j.counters.Operation++
	return operation{Operation: api.Operation{
		ID: j.counters.Operation, Kind: kind, Policy: policy, State: api.OperationQueued, StartedAt: j.wall(),
	}}
}

func (j *journal) finish(op api.Operation, err *api.Error) {
	op.State, op.FinishedAt, op.Error, op.Message, op.Reason = api.OperationDone, j.wall(), err, "", ""
	e := api.Event{Type: api.EventOperationDone, Policy: op.Policy, NodeID: op.NodeID, Operation: op.ID}
	e.Message = fmt.Sprintf("%s of %s is done", op.Kind, cmp.Or(op.Policy, op.NodeID))
	if err != nil {
		op.State, e.Type, e.Reason = api.OperationFailed, api.EventOperationFailed, err.Code
		e.Message = fmt.Sprintf("%s of %s failed: %s", op.Kind, cmp.Or(op.Policy, op.NodeID), err.Message)
	}
	j.event(e)
	j.save(operationKey(op.ID), op)
	for j.finished = append(j.finished, op); len(j.finished) > j.kept; j.finished = j.finished[1:] {
		j.save(operationKey(j.finished[0].ID), nil)
	}
}

// Operations lists operations, oldest first.
func (p *Planner) Operations(query api.OperationQuery) []api.Operation {
	all := slices.Clone(p.journal.finished)
	for _, pol := range p.policies {
		all = append(all, pol.Running.Operation, pol.Queued.Operation)
	}
	for _, n := range p.fleet.members {
		all = append(all, n.Removal)
	}
	all = slices.DeleteFunc(all, func(op api.Operation) bool {
		return op.ID == 0 || (query.Active && op.Finished()) || (query.Policy != "" && op.Policy != query.Policy)
	})
	slices.SortFunc(all, func(a, b api.Operation) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// Operation finds an operation by its id.
func (p *Planner) Operation(id uint64) (api.Operation, bool) {
	return find(p.Operations(api.OperationQuery{}), func(op api.Operation) bool { return op.ID == id })
}
