package daemon

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/policyfile"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

var (
	must        = labtest.Must
	runnerNames = []string{"n1", "n2", "n3"}
)

// launch is a node's command, ready to start where the node lives.
type launch struct {
	*exec.Cmd
	start   func() error
	address netip.Addr
}

// voters is a controller, which is incumbentd, and three runners with no
// containers: see TestMain. It is judged by what the stand-in copies print.
type voters struct {
	t     testing.TB
	place func(node string, argv ...string) launch
	// pids has the controller's command, then the runners'.
	pids []int

	mu sync.Mutex
	// holders has, by policy, the nodes that have started a copy and not stopped it.
	holders map[string][]string
	events  int
	last    time.Time
}

// form returns once each of that many policies has a copy.
func form(t testing.TB, policies int, place func(node string, argv ...string) launch) *voters {
	c := &voters{t: t, place: place, holders: map[string][]string{}}
	admin := c.boot("ctl", "controller, relay")
	_, err := admin.Init(t.Context(), api.InitRequest{})
	must(t, err)
	for _, name := range runnerNames {
		token, err := admin.CreateJoinToken(t.Context(), api.JoinTokenRequest{})
		must(t, err)
		_, err = c.boot(name, "runner").Join(t.Context(), api.JoinRequest{Token: token.Token})
		must(t, err)
	}
	c.apply(admin, policies)
	c.await(policies, "")
	return c
}

func (c *voters) boot(name, roles string) *api.Client {
	t, dir := c.t, c.t.TempDir()
	config, run := filepath.Join(dir, "config.yaml"), filepath.Join(dir, "run")
	self, err := os.Executable()
	must(t, err)
	argv := []string{self, "runner", dir}
	if roles != "runner" {
		argv = []string{labtest.Program(t, "incumbentd"), "-config", config, "-state-dir", filepath.Join(dir, "state"), "-run-dir", run}
	}
	cmd := c.place(name, argv...)
	must(t, os.WriteFile(config, fmt.Appendf(nil, `{name: %s, faultDomain: %[1]s, roles: [%s], advertise: ["%s"], runtime: containerd,
  ports: {mesh: %d, controller: %d, link: %d}, health: {listen: ""}, freeze: {rtc: ""}}`, name, roles, cmd.address, freePort(t), freePort(t), freePort(t)), 0o600))
	var log strings.Builder
	cmd.Stderr = &log
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.start())
	c.pids = append(c.pids, cmd.Process.Pid)
	go c.listen(name, out)
	t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if t.Failed() {
			t.Logf("%s:\n%s", name, log.String()[max(0, log.Len()-2000):])
		}
	})
	client := api.NewClient(filepath.Join(run, filepath.Base(api.DefaultSocket)))
	t.Cleanup(client.Close)
	labtest.Await(t, name+" to answer", func() error {
		_, err := client.Info(t.Context())
		return err
	})
	return client
}

func freePort(t testing.TB) int {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port
}

// apply gives each node first place in a third of the policies.
func (c *voters) apply(admin *api.Client, count int) {
	var request api.ApplyRequest
	for i := range count {
		first := i % len(runnerNames)
		order := slices.Concat(runnerNames[first:], runnerNames[:first])
		file := fmt.Sprintf("{name: service-%04d, image: lab.invalid/none:1, candidates: [%s]}", i, strings.Join(order, ", "))
		policies, err := policyfile.Read("policy", strings.NewReader(file))
		must(c.t, err)
		request.Policies = append(request.Policies, policies...)
	}
	_, err := admin.Apply(c.t.Context(), request)
	must(c.t, err)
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

// headcount is the copies at one moment.
type headcount struct {
	on     map[string]int
	events int
	last   time.Time
}

func (c *voters) copies() headcount {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := headcount{on: map[string]int{}, events: c.events, last: c.last}
	for _, nodes := range c.holders {
		for _, node := range nodes {
			now.on[node]++
		}
	}
	return now
}

// await waits until each policy has exactly one copy, not counting a dead node's.
func (c *voters) await(policies int, dead string) headcount {
	labtest.Await(c.t, "one copy of each policy", func() error {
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
