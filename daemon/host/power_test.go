package host

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func TestCommandsAreToldTheirTarget(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	note := func(verb string) []string {
		return []string{"sh", "-c", `echo "$INCUMBENT_NODE: $1 $INCUMBENT_TARGET_NODE for $INCUMBENT_POLICY" >>"$0"`, log, verb}
	}
	p := api.Policy{Name: "db", ColdStandby: &api.ColdStandby{Start: note("start"), Stop: note("stop"), Reset: note("reset")}}.WithDefaults()
	s, ctx := PowerSwitch{Node: "w"}, t.Context()
	err := errors.Join(s.Start(ctx, &p, "n2"), s.Reset(ctx, &p, "n1"), s.Stop(ctx, &p, "n2"))
	if got, _ := os.ReadFile(log); err != nil || string(got) != "w: start n2 for db\nw: reset n1 for db\nw: stop n2 for db\n" {
		t.Errorf("got %q, %v", got, err)
	}
}
