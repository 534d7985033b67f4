package state

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/incumbent-ha/incumbent/lease"
)

func FuzzWhatOpensStartsAVoterAndIsKept(f *testing.F) {
	sample, err := os.ReadFile(filepath.Join("testdata", "v1", GrantsFile))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Add([]byte(`{"version":1,"grants":[{"slot":{"index":-1}}]}`))
	dir := f.TempDir()
	open := func(t *testing.T, data []byte) ([]lease.Grant, error) {
		if err := os.WriteFile(filepath.Join(dir, GrantsFile), data, 0o600); err != nil {
			t.Fatal(err)
		}
		_, grants, err := OpenGrants(dir)
		return grants, err
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		grants, err := open(t, data)
		if err != nil {
			return
		}
		lease.New(lease.Now{}, lease.Options{Grants: grants})
		if data, err = json.Marshal(savedGrants{Version: grantsVersion, Grants: grants}); err != nil {
			t.Fatal(err)
		}
		if again, err := open(t, data); err != nil || !slices.Equal(again, grants) {
			t.Fatalf("%+v came back as %+v: %v", grants, again, err)
		}
	})
}
