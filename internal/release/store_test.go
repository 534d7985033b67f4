package release

import (
	"os"
	"testing"
)

func TestADamagedStateIsReplacedAndALaterOneIsNot(t *testing.T) {
	for text, kept := range map[string]bool{`{"version":2,"current":{}}`: true, `{"vers`: false, `{}`: false} {
		s := Store(t.TempDir())
		if err := os.WriteFile(s.stateFile(), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		err := s.Write(State{})
		if now, _ := os.ReadFile(s.stateFile()); (err != nil) != kept || (string(now) == text) != kept {
			t.Errorf("%s became %s (%v)", text, now, err)
		}
	}
}
