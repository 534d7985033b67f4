package cluster

import (
	"bytes"
	"encoding/json"
	"os"
	"reflect"
	"testing"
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
