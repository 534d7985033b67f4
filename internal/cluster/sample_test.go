package cluster

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"reflect"
	"testing"

	"github.com/incumbent-ha/incumbent/lease"
)

// During an upgrade, a controller and its nodes are of different releases.
func TestVersion1ReportAndAnswer(t *testing.T) {
	for name, fresh := range map[string]func() any{
		"report.json":        func() any { return new(ReportCall) },
		"report-mirror.json": func() any { return new(ReportCall) },
		"answer.json":        func() any { return new(Ack) },
	} {
		sample, err := os.ReadFile("testdata/v1/" + name)
		if err != nil {
			t.Fatal(err)
		}
		// Decoding is strict here, so that a field which was renamed is noticed.
		strict, want := json.NewDecoder(bytes.NewReader(sample)), fresh()
		strict.DisallowUnknownFields()
		if err := strict.Decode(want); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		later, got := bytes.ReplaceAll(sample, []byte(`"version"`), []byte(`"fromALaterRelease": [1], "version"`)), fresh()
		if err := Decode(name, later, WireVersion, got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s with more fields: %+v, %v", name, got, err)
		}
	}
}

func TestVersion1RemovedNodesAndSwitch(t *testing.T) {
	for name, c := range map[string]struct{ got, want any }{
		"roster-removed.json":  {new(Roster), &Roster{Revision: 3, Members: []Member{}, Controllers: []string{"192.0.2.1:7441"}, Removed: []Removed{{"n4", math.MaxUint64}}}},
		"manifest-switch.json": {new(Manifest), &Manifest{Revision: 5, Workload: "digest", Switch: Switch{Revision: 4, Behind: []lease.NodeID{2, 3}}}},
	} {
		sample, err := os.ReadFile("testdata/v1/" + name)
		if err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal(sample, c.got); err != nil || !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("%s: %+v, %v", name, c.got, err)
		}
	}
}
