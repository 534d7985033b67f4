//go:build vm

package vmtests

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/client"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/trace"
	"github.com/incumbent-ha/incumbent/units"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

// An emulated guest is some twenty times slower than a host, and needs a longer term.
const (
	term   = 6 * time.Second
	timing = "timing: {renew: 500ms, term: 6s, margin: 200ms}"
	// outlast is longer than voters hold a grant. A copy that runs this long
	// after a fault has had its lease renewed in spite of it.
	outlast = 7500 * time.Millisecond
)

// shipped are the programs of a release.
var shipped = []string{"incumbent", "incumbentd", "incumbent-watchdog"}

// cluster is a joined lab, some of whose hosts are guests. Its methods end the
// test on any error, and when the test ends the trace is judged.
type cluster struct {
	*lab.Lab
	*labtest.Judge
	t testing.TB
	// excused are the processes that woke from a freeze, which the promise lets
	// overlap their successors. The test that froze one judges for how long.
	excused []string
}

// standard is ctl, edge, client, a place for the guest n1, and the runner n2.
func standard() []lab.HostSpec {
	hosts := lab.Standard(lab.Containerd, lab.Containerd)
	hosts[3] = lab.HostSpec{Name: "n1"}
	return hosts
}

// start boots and joins the hosts, or the standard ones. A host that a guest is
// to replace has only a name.
func start(t testing.TB, hosts ...lab.HostSpec) *cluster {
	t.Helper()
	if len(hosts) == 0 {
		hosts = standard()
	}
	// All that is slow to build comes before the lab's lock is taken.
	vm.Image(t)
	programs := labtest.Programs(t, append([]string{"workload", "guest-agent"}, lab.Programs...)...)
	c := boot(t, lab.Spec{Hosts: hosts, Programs: programs})
	c.must(c.Form(c.ctx()))
	return c
}

// boot is start with no host joined.
func boot(t testing.TB, spec lab.Spec) *cluster {
	t.Helper()
	l := labtest.Up(t, spec)
	c := &cluster{Lab: l, Judge: labtest.NewJudge(t, l.Dir(), vm.Patience), t: t}
	t.Cleanup(c.judge)
	return c
}

// guest starts a guest in a host's place.
func (c *cluster) guest(name string, setup vm.Setup) *vm.Guest {
	c.t.Helper()
	return vm.Start(c.t, c.Lab, name, vm.Options{Setup: setup})
}

// install copies the programs and the units to a guest and starts them, which is
// quicker than the installer.
func (c *cluster) install(g *vm.Guest) {
	c.t.Helper()
	for _, name := range shipped {
		g.Copy(units.BinDir, labtest.Program(c.t, name))
	}
	c.must(fs.WalkDir(units.Files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(units.Files, name)
		g.Write("/etc/systemd/system/"+name, text)
		return err
	}))
	g.Run("systemctl enable --no-reload incumbentd incumbent-watchdog && systemctl start incumbentd")
}

// join joins a guest that has the daemon, with the flags of `incumbent join`.
func (c *cluster) join(g *vm.Guest, flags string) {
	c.t.Helper()
	g.Run("incumbent join " + c.joinToken() + " " + flags)
}

// joinToken is for a runner. The tests of the manual's pages have guests that are controllers.
func (c *cluster) joinToken() string {
	c.t.Helper()
	token, err := c.JoinToken(c.ctx(), "--roles", "runner")
	c.must(err)
	return token
}

// step runs one part of a long test, and logs how long it took. Each part builds
// on the last, so a failure ends the whole test.
func (c *cluster) step(name string, do func()) {
	c.t.Helper()
	began := time.Now()
	c.t.Logf("%s %s", began.Format("15:04:05.0"), name)
	do()
	c.t.Logf("           took %v", time.Since(began).Round(100*time.Millisecond))
}

func (c *cluster) must(err error) {
	c.t.Helper()
	labtest.Must(c.t, err)
}

// ctx ends a step that hangs.
func (c *cluster) ctx() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), vm.Patience)
	c.t.Cleanup(cancel)
	return ctx
}

func (c *cluster) await(what string, check func() error) {
	c.t.Helper()
	labtest.AwaitFor(c.t, vm.Patience, what, check)
}

func (c *cluster) host(name string) *lab.Host {
	c.t.Helper()
	h, err := c.Host(name)
	c.must(err)
	return h
}

// incumbent runs the command line on the controller's host.
func (c *cluster) incumbent(args ...string) string {
	c.t.Helper()
	out, err := c.host("ctl").Run(c.ctx(), append([]string{"incumbent"}, args...)...)
	c.must(err)
	return out
}

// apply applies the policy "web", for the test workload, with more lines of YAML.
func (c *cluster) apply(lines ...string) {
	c.t.Helper()
	file := fmt.Sprintf("name: web\nimage: %s\nmounts: [\"/lab:/lab\"]\nunmanagedData: [/lab]\n%s\n%s\n", labtest.Image, timing, strings.Join(lines, "\n"))
	if !strings.Contains(file, "\ncommand:") {
		// At its usual pace the workload would take a guest's whole processor.
		file += "command: [/workload, --tick, 50ms]\n"
	}
	_, err := c.host("ctl").Pipe(c.ctx(), strings.NewReader(file), "incumbent", "apply", "-f", "-")
	c.must(err)
}

// serve applies "web" for n1 and n2 behind the ingress, and returns its copy once that runs on n1.
func (c *cluster) serve(lines ...string) trace.Run {
	c.t.Helper()
	c.apply(append(lines, "candidates: [n1, n2]", "routes: [{listen: 80, port: 8080}]")...)
	return c.moveTo("n1")
}

// moveTo returns the copy of "web" once it serves from the node, with its standbys prepared.
func (c *cluster) moveTo(node string) trace.Run {
	c.t.Helper()
	serving := func(s api.PolicyStatus) bool {
		return s.State == api.StateServing && s.Settled && s.Lease.Mode == api.LeaseModeLease && len(s.Lease.ExcludedNodes) == 0 &&
			!slices.ContainsFunc(s.Placements, func(p api.Placement) bool { return p.State == api.PlacementUnknown })
	}
	// A guest's runtime is slow at its first answers, and a move to it is refused meanwhile.
	doubted := func(p api.Placement) bool {
		return p.NodeID == node && p.NotReady != nil && p.NotReady.Code == api.CodeRuntimeMissing
	}
	movable := func(s api.PolicyStatus) bool { return serving(s) && !slices.ContainsFunc(s.Placements, doubted) }
	if c.awaitStatus("it to serve", movable).Lease.Holders[0].HolderNodeID != node {
		c.incumbent("move", "web", "--to", node)
	}
	c.awaitStatus("it to serve from "+node, func(s api.PolicyStatus) bool { return serving(s) && s.Lease.Holders[0].HolderNodeID == node })
	return c.AwaitRun("a copy on "+node, func(r trace.Run) bool { return r.Node == node })
}

// awaitStatus asks the controller's host about "web" until the answer is as wanted.
func (c *cluster) awaitStatus(what string, wanted func(api.PolicyStatus) bool) api.PolicyStatus {
	c.t.Helper()
	return c.awaitPolicy("web", what, wanted)
}

func (c *cluster) awaitPolicy(name, what string, wanted func(api.PolicyStatus) bool) (status api.PolicyStatus) {
	c.t.Helper()
	node := api.NewClient(c.host("ctl").LivePath(api.DefaultSocket))
	defer node.Close()
	c.await(name+": "+what, func() (err error) {
		if status, err = node.Policy(c.ctx(), name); err != nil || wanted(status) {
			return err
		}
		// Each question costs every guest a report.
		time.Sleep(300 * time.Millisecond)
		text, _ := json.Marshal(status)
		return fmt.Errorf("the last answer was %s", text)
	})
	return status
}

// load sends four requests a second through the ingress. Each costs a TLS
// handshake, and a busy emulated guest manages fewer than ten.
func (c *cluster) load() *client.Load {
	load := client.Start(c.t.Context(), c.host("client").HTTPClient(20*time.Second), "http://edge/", 250*time.Millisecond)
	c.t.Cleanup(func() { load.Stop() })
	return load
}

// awaitAnswer waits until the URL leads to the copy.
func (c *cluster) awaitAnswer(url string, run trace.Run) {
	c.t.Helper()
	c.await(fmt.Sprint("an answer at ", url, " from ", run), func() error {
		who, err := client.Who(c.host("client").HTTPClient(2*time.Second), url)
		if err == nil && who.Instance != run.Instance {
			err = fmt.Errorf("%+v answers", who)
		}
		return err
	})
}
