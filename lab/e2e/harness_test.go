package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/client"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// outlast is longer than voters hold a grant at default timing. A copy that
// runs this long after a fault has had its lease renewed in spite of it.
const outlast = 3500 * time.Millisecond

// cluster is a joined lab. Its methods end the test on any error, and when the
// test ends the trace is judged.
type cluster struct {
	*lab.Lab
	*labtest.Judge
	t testing.TB
	// overlapExpected is set by a test in which the promise does not hold.
	overlapExpected bool
}

// standard is ctl, edge, client, and n1 to n3 with containerd.
func standard() []lab.HostSpec { return lab.Standard(lab.Containerd, lab.Containerd, lab.Containerd) }

// start boots and joins the hosts, or the standard ones if none are given.
func start(t testing.TB, hosts ...lab.HostSpec) *cluster {
	t.Helper()
	if len(hosts) == 0 {
		hosts = standard()
	}
	return startSpec(t, lab.Spec{Hosts: hosts})
}

func startSpec(t testing.TB, spec lab.Spec) *cluster {
	t.Helper()
	labtest.Require(t)
	programs := labtest.Programs(t, append([]string{"workload"}, lab.Programs...)...)
	maps.Copy(programs, spec.Programs)
	spec.Programs = programs
	l := labtest.Up(t, spec)
	c := &cluster{Lab: l, Judge: labtest.NewJudge(t, l.Dir(), labtest.Patience), t: t}
	t.Cleanup(c.judge)
	c.must(l.Form(c.ctx()))
	return c
}

// mixed is the standard hosts, but the first takeover crosses from Docker to containerd.
func mixed() []lab.HostSpec { return lab.Standard(lab.Docker, lab.Containerd, lab.Docker) }

// onBothRuntimes runs a test on containerd and on Docker.
func onBothRuntimes(t *testing.T, test func(t *testing.T, c *cluster)) {
	t.Run("containerd", func(t *testing.T) { test(t, start(t)) })
	t.Run("docker", func(t *testing.T) { test(t, start(t, lab.Standard(lab.Docker, lab.Docker, lab.Docker)...)) })
}

// onEachRuntime is for takeovers. Each runtime is once the first holder's, which names the subtest, and once its successor's.
func onEachRuntime(t *testing.T, test func(t *testing.T, c *cluster)) {
	t.Run("containerd", func(t *testing.T) { test(t, start(t, lab.Standard(lab.Containerd, lab.Docker, lab.Containerd)...)) })
	t.Run("docker", func(t *testing.T) { test(t, start(t, mixed()...)) })
}

func (c *cluster) must(err error) {
	c.t.Helper()
	labtest.Must(c.t, err)
}

// ctx ends a step that hangs.
func (c *cluster) ctx() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*labtest.Patience)
	c.t.Cleanup(cancel)
	return ctx
}

func (c *cluster) host(name string) *lab.Host {
	c.t.Helper()
	h, err := c.Host(name)
	c.must(err)
	return h
}

// runners names the runners, but for those given.
func (c *cluster) runners(except ...string) []string {
	var names []string
	for _, h := range c.Hosts() {
		if h.HasRole("runner") && !h.Unjoined && !slices.Contains(except, h.Name) {
			names = append(names, h.Name)
		}
	}
	return names
}

func (c *cluster) signal(host string, signal syscall.Signal, services ...lab.Service) {
	c.t.Helper()
	for _, service := range services {
		c.must(c.host(host).Signal(service, signal))
	}
}

// stopService kills services and keeps them dead.
func (c *cluster) stopService(host string, services ...lab.Service) {
	c.t.Helper()
	for _, service := range services {
		c.must(c.host(host).StopService(c.ctx(), service, syscall.SIGKILL))
	}
}

func (c *cluster) startService(host string, services ...lab.Service) {
	c.t.Helper()
	for _, service := range services {
		c.must(c.host(host).StartService(c.ctx(), service))
	}
}

// run runs a command that must succeed, and returns its standard output.
func (c *cluster) run(host string, argv ...string) string {
	c.t.Helper()
	out, err := c.host(host).Run(c.ctx(), argv...)
	c.must(err)
	return out
}

// incumbent runs the command line on the controller's host.
func (c *cluster) incumbent(args ...string) string {
	c.t.Helper()
	return c.run("ctl", append([]string{"incumbent"}, args...)...)
}

// try runs a command and returns all that it printed, and its exit status.
func (c *cluster) try(host, stdin string, argv ...string) (string, int) {
	c.t.Helper()
	cmd := c.host(host).Command(c.ctx(), argv...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		c.must(err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

// policy is a policy file for the test workload, with more lines of YAML.
func policy(name string, lines ...string) string {
	return fmt.Sprintf("name: %s\nimage: %s\nmounts: [\"/lab:/lab\"]\nunmanagedData: [/lab]\n%s\n", name, labtest.Image, strings.Join(lines, "\n"))
}

// apply applies a policy file and returns what the command printed.
func (c *cluster) apply(file string, flags ...string) string {
	c.t.Helper()
	out, status := c.try("ctl", file, append([]string{"incumbent", "apply", "-f", "-"}, flags...)...)
	if status != 0 {
		c.t.Fatalf("apply exited with %d: %s", status, out)
	}
	return out
}

// serve applies the policy "web" with the given lines, waits until it serves
// and its standbys are prepared, and returns the copy in slot 0.
func (c *cluster) serve(lines ...string) trace.Run {
	c.t.Helper()
	c.apply(policy("web", lines...))
	c.awaitSettled("web")
	return c.awaitCopy("web", 0)
}

func (c *cluster) awaitSettled(name string) api.PolicyStatus {
	c.t.Helper()
	return c.awaitStatus("ctl", name, "it to serve with its standbys prepared", func(s api.PolicyStatus) bool {
		return s.State == api.StateServing && s.Settled
	})
}

// api is a client of a host's daemon, good until the host reboots.
func (c *cluster) api(host string) *api.Client {
	node := api.NewClient(c.host(host).LivePath(api.DefaultSocket))
	c.t.Cleanup(node.Close)
	return node
}

// status is `incumbent status POLICY --json` on a host.
func (c *cluster) status(host, name string) (status api.PolicyStatus) {
	c.t.Helper()
	c.must(json.Unmarshal([]byte(c.run(host, "incumbent", "status", name, "--json")), &status))
	return status
}

// awaitStatus asks a host for a policy's status until it is as wanted.
func (c *cluster) awaitStatus(host, name, what string, wanted func(api.PolicyStatus) bool) api.PolicyStatus {
	c.t.Helper()
	node := c.api(host)
	return poll(c, name+": "+what, wanted, func(ctx context.Context) (api.PolicyStatus, error) { return node.Policy(ctx, name) })
}

// awaitNode asks a host about a node until the answer is as wanted.
func (c *cluster) awaitNode(host, name, what string, wanted func(api.NodeStatus) bool) api.NodeStatus {
	c.t.Helper()
	node := c.api(host)
	return poll(c, name+": "+what, wanted, func(ctx context.Context) (api.NodeStatus, error) {
		nodes, err := node.Nodes(ctx)
		if i := slices.IndexFunc(nodes, func(n api.NodeStatus) bool { return n.Name == name }); i >= 0 {
			return nodes[i], nil
		}
		return api.NodeStatus{}, errors.Join(err, errors.New("it is not listed"))
	})
}

func poll[T any](c *cluster, what string, wanted func(T) bool, get func(context.Context) (T, error)) (value T) {
	c.t.Helper()
	ctx := c.ctx()
	labtest.Await(c.t, what, func() (err error) {
		if value, err = get(ctx); err != nil || wanted(value) {
			return err
		}
		text, _ := json.Marshal(value)
		return fmt.Errorf("the last answer was %s", text)
	})
	return value
}

// hasReason reports whether a reason has the code and names all the nodes.
func hasReason(reasons []api.Reason, code api.Code, nodes ...string) bool {
	return slices.ContainsFunc(reasons, func(r api.Reason) bool {
		return r.Code == code && !slices.ContainsFunc(nodes, func(node string) bool { return !slices.Contains(r.NodeIDs, node) })
	})
}

// who asks the workload at a URL, from the client host, until it answers.
func (c *cluster) who(url string) (node string) {
	c.t.Helper()
	labtest.Await(c.t, "an answer from "+url, func() error {
		identity, err := client.Who(c.host("client").HTTPClient(2*time.Second), url)
		node = identity.Node
		return err
	})
	return node
}

// load sends 50 requests a second from the client host, once the URL answers.
func (c *cluster) load(url string) *client.Load {
	c.t.Helper()
	return c.loadEvery(20*time.Millisecond, url)
}

func (c *cluster) loadEvery(interval time.Duration, url string) *client.Load {
	c.t.Helper()
	c.who(url)
	load := client.Start(c.t.Context(), c.host("client").HTTPClient(15*time.Second), url, interval)
	c.t.Cleanup(func() { load.Stop() })
	return load
}

// awaitAnswers waits until a node's copy has answered requests sent from now on.
func (c *cluster) awaitAnswers(load *client.Load, node string) {
	c.t.Helper()
	since := time.Now()
	labtest.Await(c.t, "answers from "+node, func() error {
		if results := load.Results().Since(since); len(results.From(node)) < 5 {
			return fmt.Errorf("%v", results)
		}
		return nil
	})
}

// failedNoRequest stops a load, all of whose requests must have been answered.
func (c *cluster) failedNoRequest(load *client.Load) {
	c.t.Helper()
	if err := load.Stop().Check(); err != nil {
		c.t.Error(err)
	}
}
