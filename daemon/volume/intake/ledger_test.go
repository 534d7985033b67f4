package intake

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

// Every later release must read this from a volume.
const version1 = `{"version":1,"cluster":"c0ffee","intake":7,"released":true,
	"unserved":{"volumes/db":{"intake":7,"whole":true,"fingerprint":"ab"},".":{}},"fromALaterRelease":[1]}`

func TestVersion1Ledger(t *testing.T) {
	want := &ledger{Version: 1, Cluster: "c0ffee", Intake: 7, Released: true, Unserved: map[string]filled{
		"volumes/db": {Intake: 7, Whole: true, Fingerprint: "ab"}, ".": {},
	}}
	if got, err := parseLedger([]byte(version1)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestALedgerThatCannotBeTrustedIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":2,"unserved":[]}`:            "upgrade the daemon",
		`{}`:                                     "damaged",
		version1[:40]:                            "damaged",
		`{"version":1,"unserved":{"../etc":{}}}`: "damaged",
	} {
		if _, err := parseLedger([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}

func FuzzLedger(f *testing.F) {
	f.Add([]byte(version1))
	f.Fuzz(func(t *testing.T, text []byte) {
		l, err := parseLedger(text)
		if err != nil {
			return
		}
		for folder := range l.Unserved {
			if !strings.HasPrefix(Volume("/volume").path(folder)+"/", "/volume/") {
				t.Errorf("%q is outside the volume", folder)
			}
		}
		text, _ = json.Marshal(l)
		if again, err := parseLedger(text); err != nil || !reflect.DeepEqual(again, l) {
			t.Errorf("%+v became %+v, %v", l, again, err)
		}
	})
}
