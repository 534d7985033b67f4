package state

import (
	"bytes"
	"encoding/json"
	"testing"
)

func FuzzReadStart(f *testing.F) {
	for _, seed := range []string{`{"version":1,"chain":[{"key":"AA=="}],"roster":{"version":1},"mani`, `[[`, `{"chain":{`, `7 "roster" null`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if b := readStart(json.NewDecoder(bytes.NewReader(data))); len(b.Manifests)+len(b.Secrets) > 0 {
			t.Errorf("it read past the roster: %+v", b)
		}
	})
}
