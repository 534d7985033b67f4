package plan

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestVersion1RecordOfAMirror(t *testing.T) {
	sample, err := os.ReadFile("testdata/mirror-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	var got policyRecord
	if err := json.Unmarshal(sample, &got); err != nil {
		t.Fatal(err)
	}
	volume := &api.Volume{Size: 20 << 30, Driver: api.DriverMirror, RebuildAfter: api.Duration(30 * time.Minute), SyncRate: 8 << 20}
	want := policyRecord{
		Manifest: cluster.Manifest{
			Revision: 1, Workload: "w", Policy: api.Policy{Name: "shop", Volume: volume},
			Lease: lease.Config{Policy: "shop", Generation: 2, RecordsFrom: 2},
			Data:  cluster.Data{Mirror: &cluster.Mirror{ID: 4, Creator: 5, Unused: []uint64{6}, Next: 7, Forced: 8, ForcedIn: 2}},
		},
		Waiting:    &Spec{Policy: api.Policy{Name: "shop"}, Unfit: []lease.NodeID{9}},
		DataLogged: api.DataDegraded, Withdrawn: true,
		Running: operation{Operation: api.Operation{ID: 10, Notes: []string{"one copy"}}, Move: move{To: 7, Fills: true, Left: 11}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %s\nwant %s", encode(got), encode(want))
	}
}

func TestVersion1OperationWithUnpreparedNodes(t *testing.T) {
	sample, err := os.ReadFile("testdata/unprepared-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	var got operation
	want := operation{Operation: api.Operation{ID: 10}, Unprepared: map[lease.NodeID]int{7: 5}}
	if err := json.Unmarshal(sample, &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %s, %v", encode(got), err)
	}
}
