//go:build vm

package vmtests

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
	"github.com/incumbent-ha/incumbent/watchdog"
)

// The lab tests the roll itself. This is for what only systemd and the shipped units can show.
func TestUpgradeUnderSystemd(t *testing.T) {
	setup := vm.Containerd(t)
	c := start(t)
	g := c.guest("n1", setup)
	c.install(g)
	// service is the version of the program that a unit's main process runs.
	service := func(unit string) string {
		return g.Run("/proc/$(systemctl show --value -p MainPID " + unit + ")/exe --version")
	}

	c.step("a missing watchdog is installed", func() {
		g.Run("systemctl stop incumbent-watchdog && rm /usr/local/bin/incumbent-watchdog /run/incumbent/watchdog.json " +
			"/etc/systemd/system/incumbent-watchdog.service /etc/systemd/system/*.wants/incumbent-watchdog.service")
		c.join(g, "--runtime containerd")
		c.await("a heartbeat", func() error {
			if !strings.Contains(g.Run("cat /run/incumbent/watchdog.json || true"), watchdog.Version) {
				return errors.New("there is none")
			}
			return nil
		})
		g.Run("systemctl is-enabled incumbent-watchdog")
	})
	// A release's first start takes an emulated guest almost the whole of the usual term.
	policy := fmt.Sprintf("name: web\nimage: %s\nmounts: [\"/lab:/lab\"]\nunmanagedData: [/lab]\ncandidates: [n1, n2]\n"+
		"command: [/workload, --tick, 50ms]\ntiming: patient\n", labtest.Image)
	_, err := c.host("ctl").Pipe(c.ctx(), strings.NewReader(policy), "incumbent", "apply", "-f", "-")
	c.must(err)
	holder := c.moveTo("n1")

	c.step("the holder's daemon and watchdog are upgraded", func() {
		next, nextWatchdog := labtest.NextRelease(t, c.Dir(), service("incumbentd"), watchdog.Version)
		c.incumbent("upgrade", "/lab/"+next, "--no-wait")
		c.awaitUpgrade()
		if daemon, dog := service("incumbentd"), service("incumbent-watchdog"); daemon != next || dog != nextWatchdog {
			t.Errorf("systemd runs daemon %s and watchdog %s", daemon, dog)
		}
		c.Keeps(holder, outlast)
	})
}

func (c *cluster) awaitUpgrade() {
	c.t.Helper()
	ctl := api.NewClient(c.host("ctl").LivePath(api.DefaultSocket))
	defer ctl.Close()
	labtest.AwaitFor(c.t, 5*vm.Patience, "the upgrade to end", func() error {
		u, err := ctl.Upgrade(c.t.Context())
		if u.Error != nil {
			c.t.Fatal(u.Error)
		}
		if err == nil && u.State != api.OperationDone {
			err = fmt.Errorf("it is at %+v", u.Nodes)
		}
		return err
	})
}
