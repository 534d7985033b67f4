//go:build vm

package vmtests

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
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

// output runs a command on this machine.
func output(t *testing.T, argv ...string) []byte {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v", argv, err)
	}
	return out
}

func TestPackageVersionsRiseAsGitDescribesThem(t *testing.T) {
	empty, earlier := map[string]string{}, "0"
	for _, name := range shipped {
		empty[name] = ""
	}
	for _, version := range []string{"1.2.0-rc1", "1.2.0-rc1-3-gfedcba9", "1.2.0", "1.2.0-9-gfedcba9", "1.2.0-10-g0123abc-dirty", "1.2.1"} {
		deb := filepath.Join(releaseAs(t, version, "deb", empty), "incumbent_"+version+"_amd64.deb")
		later := strings.TrimSpace(string(output(t, "dpkg-deb", "--field", deb, "Version")))
		output(t, "dpkg", "--compare-versions", earlier, "lt", later)
		earlier = later
	}
}

// Debian's rpm stands in for an RPM distribution. Its database is empty, so it
// cannot check dependencies.
func TestMakeInstallAndRPM(t *testing.T) {
	const (
		tagged, later = "1.2.0", "1.2.0-5-g0123abc"
		rpm           = "rpm --dbpath /root/rpmdb --nodeps "
		first         = " /root/incumbent_" + tagged + "_amd64.rpm"
		second        = " /root/incumbent_" + later + "_amd64.rpm"
		// The guest has no compiler, and is given the programs.
		makeInstall = "make --directory /root/clone --old-file build install"
	)
	var rpms []string
	for _, version := range []string{tagged, later} {
		rpms = append(rpms, filepath.Join(releaseAs(t, version, "rpm", nil), "incumbent_"+version+"_amd64.rpm"))
	}
	tools, err := os.ReadFile(strings.TrimSpace(string(output(t, "./tools.sh"))))
	labtest.Must(t, err)
	c := start(t)
	g := c.guest("n1", vm.Containerd(t))
	g.Pipe(tools, "tar -x -C / --skip-old-files --keep-directory-symlink")
	g.Pipe(output(t, "tar", "-c", "-C", "..", "Makefile", "units", "installer"), "mkdir /root/clone; tar -x -C /root/clone")
	for _, name := range lab.Programs {
		g.Copy("/root/clone/bin", labtest.Program(t, name))
	}
	g.Copy("/root", rpms...)
	before := g.Run(inventory)

	var run trace.Run
	// restarts wants a new daemon that keeps the copy, and both services set to start at boot.
	restarts := func(script string) {
		old := g.Run("pidof incumbentd")
		g.Run(script)
		if g.Run("pidof incumbentd") == old {
			t.Errorf("the old daemon runs on after %s", script)
		}
		g.Run("cd /etc/systemd/system/multi-user.target.wants; test -e incumbentd.service; test -e incumbent-watchdog.service")
		c.Keeps(run, outlast)
	}
	c.step("make install, join and serve", func() {
		g.Run(makeInstall)
		c.join(g, "--runtime containerd")
		run = c.serve()
	})
	c.step("make install again", func() { restarts(makeInstall) })
	c.step("the package refuses that host, until the script has uninstalled", func() {
		c.refused(g, rpm+"--install"+first, "first run 'install.sh --uninstall'")
		c.handsOver(g, "/root/clone/installer/install.sh --uninstall; rm /usr/local/bin/incumbent-lab")
		c.onlyTheNodeIsLeft(g)
	})
	c.step("install the package as the same node", func() {
		g.Run(rpm + "--install" + first)
		run = c.moveTo("n1")
	})
	c.step("upgrade", func() { restarts(rpm + "--upgrade" + second) })
	c.step("reinstall", func() { restarts(rpm + "--reinstall" + second + "; " + rpm + "--verify incumbent >&2") })
	c.step("erase", func() {
		c.handsOver(g, rpm+"--erase incumbent")
		c.onlyTheNodeIsLeft(g)
		if left := g.Run("rm -r /etc/incumbent /var/lib/incumbent; rmdir /var/lib/incumbent-data/* /var/lib/incumbent-data; find /usr/share -maxdepth 2 -name incumbent"); left != "" {
			t.Errorf("it left %s", left)
		}
		c.unchanged(g, before)
	})
	c.step("make install refuses a host that has the package", func() {
		c.refused(g, rpm+"--install --noscripts"+first+"; "+makeInstall+" || exit 1", "a package has installed Incumbent")
		g.Run("test ! -e /usr/local/bin/incumbentd")
	})
}
