package workload_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/incumbent-ha/incumbent/daemon/workload"
	"github.com/incumbent-ha/incumbent/daemon/workload/containers"
)

// A new daemon keeps a running copy by the records of the old, and an old one by those of the new.
func TestRecordsOfOtherReleasesOpen(t *testing.T) {
	for pattern, fresh := range map[string]func() any{
		"run/placements/web/record.json": func() any { return new(containers.Record) },
		"state/placements/web.json":      func() any { return new(workload.Marker) },
	} {
		paths, _ := filepath.Glob("../../internal/release/testdata/v*/" + pattern)
		if len(paths) == 0 {
			t.Fatalf("there is no sample of %s", pattern)
		}
		for _, path := range paths {
			sample, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			later := filepath.Join(t.TempDir(), "later.json")
			if err := os.WriteFile(later, bytes.ReplaceAll(sample, []byte(`{"`), []byte(`{"fromALaterRelease":[1],"`)), 0o600); err != nil {
				t.Fatal(err)
			}
			read := fresh()
			if found, err := workload.ReadJSON(later, workload.RecordVersion, read); !found {
				t.Fatalf("%s: %v", path, err)
			}
			// Decoding is strict here, so that a field which was renamed is noticed.
			strict, want := json.NewDecoder(bytes.NewReader(sample)), fresh()
			strict.DisallowUnknownFields()
			if err := strict.Decode(want); err != nil || !reflect.DeepEqual(read, want) {
				t.Errorf("%s: %+v, %v", path, read, err)
			}
		}
	}
}
