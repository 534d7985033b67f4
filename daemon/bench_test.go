package daemon

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/policyfile"
	"github.com/incumbent-ha/incumbent/cluster"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/meter"
)

var must = labtest.Must

// BenchmarkThousandSlots runs 1,000 policies at default timing on three runners
// and a controller, each a process on loopback. The controller is incumbentd. The
// runners are the real daemon but for containers, fences and watchdog: see TestMain.
func BenchmarkThousandSlots(b *testing.B) {
	const slots, measured = 1000, 15 * time.Second
	c := &voters{b: b, holders: map[string][]string{}}
	ctl, admin := c.boot("ctl", "controller, relay")
	_, err := admin.Init(b.Context(), api.InitRequest{})
	must(b, err)
	names := []string{"n1", "n2", "n3"}
	var pids []int
	for _, name := range names {
		token, err := admin.CreateJoinToken(b.Context(), api.JoinTokenRequest{})
		must(b, err)
		pid, node := c.boot(name, "runner")
		_, err = node.Join(b.Context(), api.JoinRequest{Token: token.Token})
		must(b, err)
		pids = append(pids, pid)
	}
	c.apply(admin, slots, names)
	c.await(slots, "")
	c.awaitQuietDisks(pids)

	before := c.copies()
	costs, err := meter.Watch(measured, append(pids, ctl)...)
	must(b, err)
	if changes := c.copies().events - before.events; changes != 0 {
		b.Errorf("%d starts and stops with no fault", changes)
	}
	var worst meter.Cost
	for _, cost := range costs[:len(pids)] {
		worst = meter.Cost{CPU: max(worst.CPU, cost.CPU), MiB: max(worst.MiB, cost.MiB), Written: worst.Written + cost.Written}
	}

	died := time.Now()
	must(b, syscall.Kill(pids[0], syscall.SIGKILL))
	after := c.await(slots, names[0])
	timing, _ := api.NamedTiming(api.TimingDefault)
	hold := cluster.LeaseTiming(timing).Hold()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(worst.CPU, "voter-cpu-%")
	b.ReportMetric(worst.MiB, "voter-MiB")
	b.ReportMetric(float64(worst.Written), "written-B")
	b.ReportMetric(costs[len(pids)].CPU, "controller-cpu-%")
	b.ReportMetric(float64(before.on[names[0]]), "slots-lost")
	b.ReportMetric(after.last.Sub(died).Seconds(), "all-taken-s")
	b.ReportMetric(hold.Seconds(), "hold-s")
}

// voters is a cluster on loopback, judged by what its stand-in copies print.
type voters struct {
	b *testing.B

	mu sync.Mutex
	// holders has, by policy, the nodes that have started a copy and not stopped it.
	holders map[string][]string
	events  int
	last    time.Time
}

func (c *voters) boot(name, roles string) (pid int, client *api.Client) {
	b, dir := c.b, c.b.TempDir()
	config, run := filepath.Join(dir, "config.yaml"), filepath.Join(dir, "run")
	must(b, os.WriteFile(config, fmt.Appendf(nil, `{name: %s, faultDomain: %[1]s, roles: [%s], advertise: [127.0.0.1], runtime: containerd,
  ports: {mesh: %d, controller: %d, link: %d}, health: {listen: ""}, freeze: {rtc: ""}}`, name, roles, freePort(b), freePort(b), freePort(b)), 0o600))
	cmd := exec.Command(os.Args[0], "runner", dir)
	if roles != "runner" {
		cmd = exec.Command(labtest.Program(b, "incumbentd"), "-config", config, "-state-dir", filepath.Join(dir, "state"), "-run-dir", run)
	}
	var log strings.Builder
	cmd.Stderr, cmd.SysProcAttr = &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.StdoutPipe()
	must(b, err)
	must(b, cmd.Start())
	go c.listen(name, out)
	b.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if b.Failed() {
			b.Logf("%s:\n%s", name, log.String()[max(0, log.Len()-2000):])
		}
	})
	client = api.NewClient(filepath.Join(run, filepath.Base(api.DefaultSocket)))
	b.Cleanup(client.Close)
	labtest.Await(b, name+" to answer", func() error {
		_, err := client.Info(b.Context())
		return err
	})
	return cmd.Process.Pid, client
}

func freePort(b *testing.B) int {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port
}

// apply gives each node first place in a third of the policies.
func (c *voters) apply(admin *api.Client, count int, names []string) {
	var request api.ApplyRequest
	for i := range count {
		order := slices.Concat(names[i%len(names):], names[:i%len(names)])
		file := fmt.Sprintf("{name: service-%04d, image: lab.invalid/none:1, candidates: [%s]}", i, strings.Join(order, ", "))
		policies, err := policyfile.Read("policy", strings.NewReader(file))
		must(c.b, err)
		request.Policies = append(request.Policies, policies...)
	}
	_, err := admin.Apply(c.b.Context(), request)
	must(c.b, err)
}

func (c *voters) listen(node string, out io.Reader) {
	for lines := bufio.NewScanner(out); lines.Scan(); {
		event, policy, _ := strings.Cut(lines.Text(), " ")
		c.mu.Lock()
		c.events, c.last = c.events+1, time.Now()
		c.holders[policy] = slices.DeleteFunc(c.holders[policy], func(n string) bool { return n == node })
		if event == "start" {
			c.holders[policy] = append(c.holders[policy], node)
		}
		c.mu.Unlock()
	}
}

// census is the copies at one moment.
type census struct {
	on     map[string]int
	events int
	last   time.Time
}

func (c *voters) copies() census {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := census{on: map[string]int{}, events: c.events, last: c.last}
	for _, nodes := range c.holders {
		for _, node := range nodes {
			now.on[node]++
		}
	}
	return now
}

// await waits until each policy has exactly one copy, not counting a dead node's.
func (c *voters) await(policies int, dead string) census {
	labtest.Await(c.b, "one copy of each policy", func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		served := 0
		for _, nodes := range c.holders {
			if len(slices.DeleteFunc(slices.Clone(nodes), func(n string) bool { return n == dead })) == 1 {
				served++
			}
		}
		if served != policies {
			return fmt.Errorf("%d have", served)
		}
		return nil
	})
	return c.copies()
}

// awaitQuietDisks waits out the saving of the first grants, and of the manifests that date them.
func (c *voters) awaitQuietDisks(pids []int) {
	labtest.Await(c.b, "the first writes to end", func() error {
		costs, err := meter.Watch(3*time.Second, pids...)
		must(c.b, err)
		if slices.ContainsFunc(costs, func(cost meter.Cost) bool { return cost.Written > 0 }) {
			return fmt.Errorf("the nodes used %+v", costs)
		}
		return nil
	})
	written, err := meter.Written(pids[0])
	must(c.b, err)
	if written == 0 {
		c.b.Fatal("not even the saving of grants shows as a write: set TMPDIR to a folder on a disk")
	}
}
