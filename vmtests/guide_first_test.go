//go:build vm

package vmtests

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/vmtests/guide"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

func TestGuideToAFirstCluster(t *testing.T) {
	vm.Image(t)
	dist, err := filepath.Glob(release(t, "", nil) + "/*")
	labtest.Must(t, err)
	c, guests := boot(t, lab.Spec{Hosts: threeHosts(lab.HostSpec{})}), map[string]*vm.Guest{}
	for _, name := range three {
		guests[name] = c.guest(name, vm.Containerd(t))
	}
	r := c.reader(func(host string) guide.Shell {
		return func(script string) (string, error) { return guestShell(guests[host], script) }
	})
	// The release is of the programs under test, and guests have no sshd. So this stands for `make package` and scp.
	r.places["your own machine"] = []guide.Shell{func(string) (string, error) {
		for _, g := range guests {
			g.Copy("/root/dist", dist...)
		}
		return "", nil
	}}

	r.open("first-cluster.md", "nginxinc/nginx-unprivileged:stable", tracing+"\n"+timing).Follow("Install", "Join", "Serve", "Fail over")

	c.ranOn("n1", "n2")
	c.awaitAnswer("http://"+floating+":8080/", c.Trace()[1])
	if entries := guests["n2"].Run("journalctl --merge --output cat INCUMBENT_POLICY=web INCUMBENT_FROM=n1"); !strings.Contains(entries, "slot taken") {
		t.Errorf("the journal has no fields for the takeover: %s", entries)
	}
}
