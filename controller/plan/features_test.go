package plan_test

import (
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

func TestNoNodeGetsAPolicyThatItWouldMisread(t *testing.T) {
	w := usual(t)
	w.host("n2").released = true
	w.run(time.Second)
	w.refusesApply(api.CodeDaemonOutdated, "a volume with no path, which the release on n2", w.surveyed(spec(db, onDisk)))
	witness := func(p *api.Policy) { p.Witness = "n2" }
	w.refusesApply(api.CodeDaemonOutdated, "the release on n2", w.surveyed(spec(db, onDisk, on("n1", "n3"), witness)))
	w.deploy(named("plain"), on("n3", "n2"))

	w.host("n2").released = false
	w.run(time.Second)
	w.deploySpec(w.surveyed(spec(db, onDisk)))
	w.host("n2").released = true
	w.run(time.Second)
	w.kill("n1")
	w.runsOn("n3", time.Minute)
}
