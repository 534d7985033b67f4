package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// removalTimeout has room for deleting millions of files, within the API's own limit.
const removalTimeout = 9 * time.Minute

// volumes lists the data that the runners keep, and removes what no policy needs.
type volumes struct {
	store *store
	mesh  Mesh
}

// Volumes lists what each runner keeps of a policy, or with "" of all.
func (v *volumes) Volumes(ctx context.Context, policy string) ([]api.KeptData, error) {
	if err := api.CheckPolicyName(policy); policy != "" && err != nil {
		return nil, api.Errorf(api.CodeInvalid, "%v", err)
	}
	runners := slices.DeleteFunc(slices.Clone(v.store.current().roster.Members), func(m cluster.Member) bool { return !m.Has(api.RoleRunner) })
	slices.SortFunc(runners, func(a, b cluster.Member) int { return strings.Compare(a.Name, b.Name) })
	// Each is waited for in full, since one with much data is slower than one with none.
	lists := make([][]api.KeptData, len(runners))
	var asking sync.WaitGroup
	for i, node := range runners {
		asking.Go(func() { lists[i] = v.keptOn(ctx, node, policy, true) })
	}
	asking.Wait()
	return v.judge(slices.Concat(lists...))
}

func (v *volumes) keptOn(ctx context.Context, node cluster.Member, policy string, sized bool) []api.KeptData {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	kept, err := v.mesh.Kept(ctx, node.ID, policy, sized)
	if err != nil {
		return []api.KeptData{{NodeID: node.Name, State: api.KeptUnknown, Error: err.Error()}}
	}
	for i := range kept {
		kept[i].NodeID = node.Name
	}
	return kept
}

func (v *volumes) judge(kept []api.KeptData) ([]api.KeptData, error) {
	var versions []*cluster.Manifest
	err := v.store.withPlanner(func(p *plan.Planner) error {
		if versions = p.Versions(); p.Recovering() {
			return api.Errorf(api.CodeRecovering, "the restored controller does not know yet which policies there are").
				WithRemedy("try again once most nodes have reported")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i, k := range kept {
		if k.State != api.KeptUnknown {
			kept[i] = cluster.Judge(k, versions)
		}
	}
	return kept, nil
}

// RemoveVolume deletes one volume of one node, by its source, if nothing needs it.
func (v *volumes) RemoveVolume(ctx context.Context, nodeName, source string) error {
	if v.store.recall(ctx, nil) {
		return nil
	}
	roster := v.store.current().roster
	node, ok := roster.ByName(nodeName)
	if !ok {
		return roster.NoSuchNode(nodeName)
	}
	kept, err := v.judge(slices.DeleteFunc(v.keptOn(ctx, node, "", false), func(k api.KeptData) bool {
		return k.State != api.KeptUnknown && k.Source != source
	}))
	if err != nil {
		return err
	}
	event := api.Event{Type: api.EventVolumeRemoved, NodeID: node.Name, Message: fmt.Sprintf("volume %s was removed from %s", source, node.Name)}
	// The removal is made outside the records. So it is noted first, and the next leader knows why the volume is gone.
	begun := ctx
	if key := api.CallKeyOf(ctx); key != "" {
		begun = api.WithCallKey(ctx, key+"\nbegun")
	}
	if len(kept) == 0 && v.store.recall(begun, &event.Policy) {
		return v.tell(ctx, event)
	} else if len(kept) == 0 {
		return api.Errorf(api.CodeNotFound, "%s keeps no volume %q", node.Name, source).WithRemedy("list them with `incumbent volume ls`")
	}
	for _, k := range kept {
		if err := k.CheckRemovable(); err != nil {
			return err
		}
	}
	event.Policy = kept[0].Policy
	err = v.store.commit(func(tx *records.Tx) error {
		keepAnswer(begun, tx, time.Now(), event.Policy)
		return nil
	})
	if api.CodeOf(err) != "" {
		return err // A disk that is full is no cause to refuse: this may be what frees it.
	}
	// A caller that goes away does not stop the node, so its answer is still recorded.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
	defer cancel()
	if err = v.mesh.RemoveVolume(ctx, node.ID, source); err == nil {
		return v.tell(ctx, event)
	}
	event.Type, event.Message = api.EventVolumeNotRemoved, fmt.Sprintf("%s did not confirm the removal of volume %s: %v", node.Name, source, err)
	err = api.Errorf(api.CodeConflict, "%s", event.Message).WithRemedy("see what is left with `incumbent volume ls`")
	return errors.Join(err, v.tell(api.WithCallKey(ctx, ""), event))
}

func (v *volumes) tell(ctx context.Context, event api.Event) error {
	return v.store.changeFor(ctx, nil, func(t *txn) error {
		t.record(event)
		return nil
	})
}
