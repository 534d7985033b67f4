//go:build vm

package vmtests

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

// readersOwn is all that differs from the page: the subnet, an image that needs
// no registry and leaves a trace, and a term that suits emulated hosts.
var readersOwn = strings.NewReplacer(
	"192.0.2.", "10.77.0.",
	"nginxinc/nginx-unprivileged:stable", labtest.Image+"\nmounts: [\"/lab:/lab\"]\nunmanagedData: [/lab]\n"+timing,
)

func TestTheFirstClusterPageLeadsToAFailover(t *testing.T) {
	page, err := os.ReadFile("../docs/guides/first-cluster.md")
	labtest.Must(t, err)
	vm.Image(t)
	// This stands for `make package`.
	dist, err := filepath.Glob(release(t, "", nil) + "/*")
	labtest.Must(t, err)
	names, guests := []string{"n1", "n2", "n3"}, map[string]*vm.Guest{}
	c := boot(t, lab.Spec{Hosts: []lab.HostSpec{{Name: "n1"}, {Name: "n2"}, {Name: "n3"}}})
	for _, name := range names {
		guests[name] = c.guest(name, vm.Containerd(t))
	}

	var token, printed string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		where, script := strings.TrimPrefix(block[1], "# on "), "cd /root\n"+strings.ReplaceAll(readersOwn.Replace(block[2]), "TOKEN", token)
		c.step(where+": "+block[2], func() {
			switch g := guests[where]; {
			case where == "your own machine":
				for _, g := range guests {
					g.Copy("/root/dist", dist...)
				}
			case where == "each host":
				for _, name := range names {
					t.Log(guests[name].Run(script))
				}
			case g == nil:
				t.Fatal("the block does not say where it runs")
			case strings.Contains(script, "poweroff"):
				g.Launch(script)
				g.AwaitOff()
			default:
				out := g.Run(script)
				t.Log(out)
				printed += out + "\n"
				if line := regexp.MustCompile(`incumbent join (\S+)`).FindStringSubmatch(out); line != nil {
					token = line[1]
				}
			}
		})
	}

	shown := regexp.MustCompile("(?s)```\n(POLICY.*?)```").FindStringSubmatch(string(page))[1]
	if !regexp.MustCompile(`(?s)` + regexp.QuoteMeta(shown) + `.*"node":"n1".*"node":"n2".*n2\s+took\s+slot\s+0\s+over\s+from\s+n1`).MatchString(printed) {
		t.Error("the commands did not print what the page says")
	}
	if runs := c.Trace(); len(runs) != 2 || runs[0].Node != "n1" || runs[1].Node != "n2" {
		t.Errorf("want one copy on n1 and then one on n2, got:\n%v", runs)
	}
	if entries := guests["n2"].Run("journalctl --merge --output cat INCUMBENT_POLICY=web INCUMBENT_FROM=n1"); !strings.Contains(entries, "slot taken") {
		t.Errorf("the journal has no fields for the takeover: %s", entries)
	}
}
