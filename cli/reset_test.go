package cli

import (
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func TestAResetWarnsOfAClonesOriginalBeforeItSaysToRemoveTheNode(t *testing.T) {
	for _, done := range []api.Reset{{Node: "n2"}, {Node: "n2", Controller: true, OtherControllers: []string{"ctl"}}} {
		var out strings.Builder
		(&screen{w: &out}).reset(done, false)
		if before, _, found := strings.Cut(out.String(), "node rm n2"); !found || !strings.Contains(before, "n2 is the original") {
			t.Errorf("got:\n%s", &out)
		}
	}
}
