//go:build vm

package vmtests

import (
	"testing"

	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

func TestDockerWithSystemdsCgroups(t *testing.T) {
	c, g, run := serving(t, vm.Docker, lab.Docker, limits...)

	c.step("daemon-reload", func() {
		g.Run("systemctl daemon-reload; test -d " + slice + "/docker-*.scope")
		c.awaitAnswer("http://edge/", run)
		c.limited(g)
		c.Keeps(run, 0)
	})
	c.step("the slice is restarted under a standby", func() { run = c.restartSlice(g) })
	c.step("both services stall", func() {
		c.gateAlone(g, run)
		signal(g, "CONT", "incumbentd incumbent-watchdog")
		c.AwaitGone(run)
	})
	c.step("poweroff", func() {
		c.handsOver(g, "systemctl poweroff")
		g.AwaitOff()
	})
}
