//go:build vm

package vmtests

import (
	"path/filepath"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/trace"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

func TestPackage(t *testing.T) {
	debs, err := filepath.Glob(release(t, "deb", nil) + "/*.deb")
	labtest.Must(t, err)
	c := start(t)
	g := c.guest("n1", vm.Containerd(t))
	g.Copy("/root", debs...)
	before := g.Run(inventory)
	const install = "dpkg --install /root/*.deb"

	var run trace.Run
	c.step("install, join and serve", func() {
		g.Run(install)
		c.join(g, "--runtime containerd")
		run = c.serve()
	})
	c.step("install again", func() {
		g.Run(install)
		c.Keeps(run, outlast)
	})
	c.step("reboot", func() {
		next := c.handsOver(g, "systemctl reboot")
		g.AwaitBoot()
		c.awaitStatus("n1 to be a standby", func(s api.PolicyStatus) bool { return s.Placements[0].State == api.PlacementStandby })
		c.Keeps(next, 0)
	})
	c.step("remove, and install again as the same node", func() {
		c.handsOver(g, "apt-get remove --yes incumbent >&2")
		c.onlyTheNodeIsLeft(g)
		g.Run(install)
	})
	c.step("purge", func() {
		c.handsOver(g, "dpkg --purge incumbent")
		c.unchanged(g, before)
	})
}
