package e2e

import (
	"strings"
	"testing"
	"time"
)

func TestApplyFailsForAnAddressThatNoCandidateCanHold(t *testing.T) {
	c := start(t)
	refused := func(name string) {
		t.Helper()
		began := time.Now()
		out, status := c.try("ctl", policy(name, "address: 192.0.2.10/24"), "incumbent", "apply", "--wait", "--timeout", "15s", "-f", "-")
		if t.Log(time.Since(began), out); status == 0 || !strings.Contains(out, "on its subnet") {
			t.Errorf("apply exited with %d", status)
		}
	}
	run := c.serve()
	refused("web")
	c.Keeps(run, time.Second)
	refused("new")
}
