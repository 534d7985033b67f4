package units

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/output"
)

func TestTheExitOfAUnitThatFailedComesFirst(t *testing.T) {
	ended := func(name, state string, code, status int32) unit {
		return unitOf(name, map[string]any{"ActiveState": state, "ExecMainCode": code, "ExecMainStatus": status})
	}
	all := set{ended("runs", stateActive, 1, 1), ended("done", stateInactive, 1, 0), ended("killed", stateFailed, 2, 9), ended("later", stateInactive, 1, 0)}
	if e := all.exit(); e == nil || *e != (api.Exit{Service: "killed", Status: 137}) || all[:1].exit() != nil {
		t.Errorf("got %+v", e)
	}
}

func FuzzAMessageOfTheJournalIsReadAsItIs(f *testing.F) {
	f.Add("two\n\nMESSAGE=lines")
	f.Add(strings.Repeat("x", output.MaxLine+1))
	f.Fuzz(func(t *testing.T, message string) {
		_ = readExport(strings.NewReader(message), func(output.Position, []byte) bool { return true })
		size := string(binary.LittleEndian.AppendUint64(nil, uint64(len(message))))
		export := "__CURSOR=c\n__REALTIME_TIMESTAMP=5\nMESSAGE\n" + size + message + "\n\nMESSAGE=next\n\n"
		var got []string
		err := readExport(strings.NewReader(export), func(p output.Position, text []byte) bool {
			got = append(got, fmt.Sprint(p, string(text)))
			return true
		})
		want := strings.TrimSuffix(message[:min(len(message), output.MaxLine)], "\n")
		if !errors.Is(err, io.EOF) || len(got) != 2 || got[0] != "{5000 c}"+want || got[1] != "{0 }next" {
			t.Errorf("got %.99q (%v)", got, err)
		}
	})
}
