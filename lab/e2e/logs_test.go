package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// logFollower is `incumbent logs -f`, run with a token on the host that has no daemon.
type logFollower struct {
	*cluster
	out, err string
	// want is all that it should have printed.
	want string
}

func (c *cluster) followLogs(policy string) *logFollower {
	f := &logFollower{cluster: c, out: filepath.Join(c.t.TempDir(), "out"), err: filepath.Join(c.t.TempDir(), "err")}
	c.awaitSpare("ctl") // The credentials then name every controller.
	c.run("ctl", "sh", "-c", "incumbent api-token create follower --admin >/lab/follower.json")
	cmd := c.host("client").Command(c.t.Context(), "incumbent", "--credentials", "/lab/follower.json", "logs", policy, "-f")
	out, err := os.Create(f.out)
	c.must(err)
	defer out.Close()
	said, err := os.Create(f.err)
	c.must(err)
	defer said.Close()
	cmd.Stdout, cmd.Stderr = out, said
	c.must(cmd.Start())
	c.t.Cleanup(func() { _ = cmd.Wait() })
	return f
}

// expect waits for more text, and fails at a line that is lost, repeated or out of order.
func (f *logFollower) expect(more string) {
	f.t.Helper()
	f.want += more
	labtest.Await(f.t, "the follower to catch up", func() error {
		got, _ := os.ReadFile(f.out)
		said, _ := os.ReadFile(f.err)
		if !strings.HasPrefix(f.want, string(got)) {
			f.t.Fatalf("it printed\n%s\nin place of\n%s", got, f.want)
		} else if len(got) < len(f.want) {
			return fmt.Errorf("it lacks %q, and has said %q", f.want[len(got):], said)
		}
		return nil
	})
}

func firstLineOf(run trace.Run) string {
	return fmt.Sprintf("workload started: node %s, slot 0, token %d, instance %s\n", run.Node, run.Token, run.Instance)
}

// writeTo writes numbered lines to a copy's standard output, and returns them.
func (c *cluster) writeTo(run trace.Run, word string) string {
	c.t.Helper()
	return c.run(run.Node, "sh", "-c", `for p in /proc/[0-9]*; do if [ "$(tr -d '\0' <$p/cmdline)" = /workload ]; then
		seq -f "$0 %g" 50 | tee $p/fd/1; fi; done 2>/dev/null`, word)
}

func TestLogsFollowTheHolder(t *testing.T) {
	hosts := lab.WithControllers(3, lab.Standard(lab.Docker, lab.Containerd))
	for i, h := range hosts {
		if h.HasRole("controller") {
			hosts[i].Config = "api: {listen: 7443}\n"
		}
	}
	c := start(t, hosts...)
	first := c.serve()
	f := c.followLogs("web")
	f.expect(firstLineOf(first))

	t.Log("a crash")
	said := c.writeTo(first, "before the crash")
	f.expect(said)
	c.order(first.Node, testapp.Crash)
	second := c.AwaitTakeover(first)
	f.expect("workload: crashing, as ordered\n" + firstLineOf(second))
	if told, _ := os.ReadFile(f.err); !strings.Contains(string(told), "goes on at "+second.Node) {
		t.Errorf("the follower said %q", told)
	}
	c.saysAll(c.run(first.Node, "incumbent", "logs", "web"), "instance "+second.Instance)
	c.saysAll(c.run(second.Node, "incumbent", "logs", "web", "--node", first.Node), "crashing, as ordered")
	c.awaitStatus("edge", "web", "the exit status", func(s api.PolicyStatus) bool {
		return slices.ContainsFunc(s.Placements, func(p api.Placement) bool { return p.Exit != nil && p.Exit.Status == testapp.CrashCode })
	})

	t.Log("a change of leader, which is also the host that the follower asks")
	c.stopService(c.awaitSpare("ctl"), lab.ServiceDaemon)
	f.expect(c.writeTo(second, "with no leader"))
	c.awaitControllers("n1", "a new leader", func(s api.Controllers) bool { return s.Leader != "" && s.Leader != "ctl" })

	t.Log("a version that fails, and is rolled back")
	out, status := c.try("n1", policy("web", "command: [/workload, cat, /hunter2]"), "incumbent", "apply", "--wait", "-f", "-")
	if c.saysAll(out, "rolled back", "web exited with status 1. The end of", "| open /hunter2: no such file"); status != 1 {
		t.Errorf("apply exited with %d", status)
	}
	c.saysAll(c.run("n2", "incumbent", "logs", "web", "--previous"), "open /hunter2")
	all := c.run("n2", "sh", "-c", "incumbent logs web --since 1h 2>/dev/null")
	c.saysAll(all, "stopped by SIGTERM open /hunter2")
	f.expect(strings.TrimPrefix(all, f.want))
	if told := c.run("n1", "sh", "-c", "incumbent events --json; incumbent status --json; incumbent ops --json"); strings.Contains(told+c.host("n1").Log(lab.ServiceDaemon), "hunter2") {
		t.Errorf("output has reached a reader who is no admin:\n%s", told)
	}

	c.run("n1", "incumbent", "delete", "web")
	labtest.Await(t, "the kept output to go", func() error {
		if left := c.run("n1", "ls", "/var/lib/incumbent/output") + c.run("n2", "ls", "/var/lib/incumbent/output"); left != "" {
			return fmt.Errorf("there is %q", left)
		}
		return nil
	})
}
