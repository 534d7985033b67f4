//go:build vm

package vmtests

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/vmtests/guide"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

const (
	// powerCut is how the guides have a reader rehearse one.
	powerCut = "poweroff --force --no-sync"
	// strictly ends a script at its first failure. The reader answers any prompt with the same line.
	strictly = "echo typed-by-the-reader | bash -e -o pipefail -c %s 2>&1"
	// tracing is what the test workload needs in the place of a page's image.
	tracing = labtest.Image + "\nmounts: [\"/lab:/lab\"]\nunmanagedData: [/lab]"
)

// three are the hosts of every guide.
var three = []string{"n1", "n2", "n3"}

// threeHosts are those, each as the spec says, and the reader's client.
func threeHosts(spec lab.HostSpec) []lab.HostSpec {
	hosts := []lab.HostSpec{{Name: "client"}}
	for _, spec.Name = range three {
		hosts = append(hosts, spec)
	}
	return hosts
}

// reader is someone who follows guides on a cluster.
type reader struct {
	*cluster
	places map[string][]guide.Shell
}

func (c *cluster) reader(shell func(host string) guide.Shell) reader {
	r := reader{c, map[string][]guide.Shell{"a client": {c.labShell("client")}}}
	for _, name := range three {
		r.places[name] = []guide.Shell{shell(name)}
		r.places["each host"] = append(r.places["each host"], shell(name))
	}
	return r
}

// open begins a guide. Own has pairs of the page's text and the reader's, besides the subnet.
func (r reader) open(name string, own ...string) *guide.Guide {
	r.t.Helper()
	page, err := os.ReadFile("../docs/guides/" + name)
	r.must(err)
	return guide.Open(r.t, string(page), guide.Reader{Places: r.places, Own: append(own, "192.0.2.", "10.77.0.", "2001:db8::", "fd77::")})
}

// run is for what a reader does that a page only tells of.
func (r reader) run(host, script string) string {
	r.t.Helper()
	out, err := r.places[host][0](script)
	if err != nil {
		r.t.Fatalf("%s: %s: %v: %s", host, script, err, out)
	}
	return out
}

// waitsFor looks at a policy's status on a host until it is as wanted.
func (r reader) waitsFor(what, host, policy string, wanted func(api.PolicyStatus) bool) {
	r.t.Helper()
	labtest.AwaitFor(r.t, 2*vm.Patience, policy+": "+what, func() error {
		var status api.PolicyStatus
		text := r.run(host, "sleep 0.5; incumbent status --json "+policy+" 2>/dev/null")
		if err := json.Unmarshal([]byte(text), &status); err != nil || wanted(status) {
			return err
		}
		return fmt.Errorf("the last answer was %s", strings.Join(strings.Fields(text), " "))
	})
}

func heldBy(node string) func(api.PolicyStatus) bool {
	return func(s api.PolicyStatus) bool {
		return s.Serves() && slices.ContainsFunc(s.Lease.Holders, func(h api.Holder) bool { return h.HolderNodeID == node })
	}
}

// ranOn wants the trace to have one copy on each of the nodes, in that order.
func (c *cluster) ranOn(nodes ...string) {
	c.t.Helper()
	var got []string
	for _, run := range c.Trace() {
		got = append(got, run.Node)
	}
	if !slices.Equal(got, nodes) {
		c.t.Fatalf("want copies on %v, got:\n%v", nodes, c.Trace())
	}
}

// labShell works in /srv, since a lab host shares root's home with the machine.
func (c *cluster) labShell(host string) guide.Shell {
	h := c.host(host)
	return func(script string) (string, error) {
		if strings.Contains(script, powerCut) {
			return "", fmt.Errorf("only a guest can run `%s`", powerCut)
		}
		out, err := h.Command(c.ctx(), "sh", "-c", "cd /srv; "+fmt.Sprintf(strictly, vm.Quote(script))).Output()
		return string(out), err
	}
}

func guestShell(g *vm.Guest, script string) (string, error) {
	line := "cd /root; " + fmt.Sprintf(strictly, vm.Quote(script))
	if strings.TrimSpace(script) == powerCut {
		g.Launch(line)
		g.AwaitOff()
		return "", nil
	}
	out, status := g.Try(line)
	if status != 0 {
		return out, fmt.Errorf("%s: exit status %d", g.Name, status)
	}
	return out, nil
}

// startThreeMachines is the cluster that first-cluster.md leaves. n1 has a copy of the folder srv, if any, at /srv.
func startThreeMachines(t *testing.T, setup vm.Setup, srv string) (*mirrorLab, reader) {
	vm.Image(t)
	m := &mirrorLab{cluster: boot(t, lab.Spec{Hosts: threeHosts(lab.HostSpec{})}), machines: map[string]*vm.Machine{}}
	for _, name := range three {
		m.machines[name] = vm.NewMachine(t, m.Lab, name, setup, m.newDisks(srv)...)
		srv = ""
	}
	m.step("three hosts boot and join", func() {
		m.powerOn(three...)
		m.run("n1", "incumbent init")
		m.each(three[1:], func(node string) { m.run(node, m.run("n1", "incumbent token | grep -o 'incumbent join .*'")) })
	})
	return m, m.reader(func(host string) guide.Shell {
		return func(script string) (string, error) { return guestShell(m.machines[host].Guest, script) }
	})
}
