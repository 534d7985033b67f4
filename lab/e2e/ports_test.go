package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// squat runs a program on a host that listens on a port and the next, and answers as the
// node "stranger". It takes the workload's flags. Without --share the ports must be free.
func (c *cluster) squat(host string, port int, flags ...string) (heal func()) {
	c.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	argv := []string{"env", "INCUMBENT_NODE=stranger", "workload", "--dir", "/nowhere", "--tick", "1s", "--port", strconv.Itoa(port)}
	cmd := c.host(host).Command(ctx, append(argv, flags...)...)
	heal = sync.OnceFunc(func() { cancel(); _ = cmd.Wait() })
	c.t.Cleanup(heal)
	c.must(cmd.Start())
	labtest.Await(c.t, "another program to listen on "+host, func() error {
		// It runs in the cgroup of the host's users, and opens its UDP port last.
		if out := c.run(host, "ss", "-Huln", "--cgroup", fmt.Sprintf("sport = :%d", port+1)); !strings.Contains(out, "user.slice") {
			return errors.New(out)
		}
		return nil
	})
	return heal
}

func (c *cluster) awaitPortTaken(name string, nodes ...string) {
	c.t.Helper()
	c.awaitStatus("ctl", name, fmt.Sprint("a port to be taken on just ", nodes), func(s api.PolicyStatus) bool {
		var taken []string
		for _, n := range s.Lease.ExcludedNodes {
			if n.Reason == api.CodePortTaken {
				taken = append(taken, n.NodeID)
			}
		}
		slices.Sort(taken)
		return slices.Equal(taken, nodes)
	})
}

func TestAnotherProgramOnThePortGetsNoClients(t *testing.T) {
	c := start(t)
	ip := netip.MustParseAddr("10.77.0.200")
	first := c.serve("candidates: [n1, n2, n3]", webRoute, "address: 10.77.0.200/24", "command: [/workload, --share]")
	load := c.load(edgeURL)
	c.refused("ctl", policy("other", `ports: ["8080:80"]`, "candidates: [n3]"), []string{"incumbent", "apply", "--dry-run", "-f", "-"},
		"other", "web", "8080", "n3")

	// A standby knows in advance, and is passed over when the holder's port is shadowed.
	healStandby := c.squat("n2", 8080)
	c.awaitPortTaken("web", "n2")
	healHolder := c.squat("n1", 8080, "--share", "--bind", "127.0.0.1")
	second := c.AwaitTakeover(first)
	if second.Node != "n3" {
		t.Fatalf("%v took over", second)
	}
	c.awaitAnswers(load, "n3")
	c.awaitPortTaken("web", "n1", "n2")

	// With nowhere to go the copy runs on, and its address is shut.
	healLast := c.squat("n3", 8080, "--share", "--bind", ip.String())
	c.awaitStatus("ctl", "web", "the copy not to be ready", func(s api.PolicyStatus) bool { return s.Ready == 0 })
	if out, status := c.try("client", "", "timeout", "0.5", "workload", "get", "http://10.77.0.200:8080/"); status == 0 {
		t.Errorf("the floating address answered %s", out)
	}
	healLast()
	c.awaitServedAt(ip, "n3")
	c.awaitAnswers(load, "n3")
	c.Keeps(second, 0)

	healStandby()
	healHolder()
	c.awaitPortTaken("web")

	// A standby learns from the holder that the copy binds only its floating address.
	c.squat("n2", 8090, "--bind", "127.0.0.1")
	c.apply(policy("own", "candidates: [n1, n2]", "address: 10.77.0.201/24", "ready: {tcp: 8090}", `command: [/workload, --port, "8090", --bind, 10.77.0.201]`))
	labtest.Await(c.t, "n2's doubt to end", func() error {
		if log := c.host("n2").Log(lab.ServiceDaemon); !strings.Contains(log, `passes again" policy=own code=port_taken`) {
			return errors.New("it has not logged that")
		}
		return nil
	})
	if runs := c.Trace().Policy("own").Node("n2"); len(runs) > 0 {
		t.Errorf("n2 saw for itself:\n%v", runs)
	}
	if wrong := load.Stop().From("stranger"); len(wrong) > 0 {
		t.Errorf("another program answered: %v", wrong)
	}
}
