package e2e

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// At patient timing no lease can run out in less than this. A takeover that
// comes sooner followed a release.
const patientTerm = 20 * time.Second

func TestHostKilled(t *testing.T) {
	onEachRuntime(t, func(t *testing.T, c *cluster) {
		first := c.serve()
		c.stopService("ctl", lab.ServiceDaemon)
		c.must(c.host(first.Node).Kill())
		second := c.AwaitTakeover(first)

		if node := c.who("http://" + second.Node + ":8080/"); node != second.Node {
			t.Errorf("%s answers as %s", second.Node, node)
		}
		c.awaitStatus("edge", "web", "the new holder, with the controller down", func(s api.PolicyStatus) bool {
			holders := s.Lease.Holders
			return len(holders) == 1 && holders[0].HolderNodeID == second.Node && holders[0].Token == second.Token && holders[0].Ready
		})

		// The former holder comes back with its container on disk, and no lease.
		c.must(c.host(first.Node).Boot(c.ctx()))
		c.awaitPlacement(first.Node, "web", first.Node, api.PlacementStandby)
		c.Keeps(second, outlast)
	})
}

// To a standby that is cut off, the holder's lease runs out.
func TestACutOffStandbyPrestartsAndRunsNothing(t *testing.T) {
	c := start(t)
	first := c.serve()
	standby := c.host(c.runners(first.Node)[0])
	c.awaitPlacement(standby.Name, "web", standby.Name, api.PlacementStandby)
	c.must(standby.Isolate())
	labtest.Await(t, "a prestart to come and go", func() error {
		if log := standby.Log(lab.ServiceContainerd); !strings.Contains(log, "shim disconnected") || len(standby.PIDs("containerd-shim-runc-v2")) > 0 {
			return errors.New(log)
		}
		return nil
	})
	c.Keeps(first, time.Second)
	if runs := c.Trace(); len(runs) != 1 {
		t.Fatalf("more than the holder's copy ran:\n%v", runs)
	}
}

func TestHolderIsolatedThenHealed(t *testing.T) {
	onEachRuntime(t, func(_ *testing.T, c *cluster) {
		first := c.serve()
		c.order(first.Node, testapp.IgnoreSIGTERM)
		c.must(c.host(first.Node).Isolate())
		second := c.AwaitTakeover(first)
		c.AwaitGone(first)

		c.must(c.host(first.Node).Heal())
		c.awaitEnded(second.Node, first, api.CodeLeaseExpired)
		c.awaitPlacement(second.Node, "web", first.Node, api.PlacementStandby)
		c.Keeps(second, outlast)
	})
}

// runtimeServices are what runs a host's containers.
func runtimeServices(h *lab.Host) []lab.Service {
	return slices.DeleteFunc(h.Services(), func(s lab.Service) bool { return s == lab.ServiceDaemon || s == lab.ServiceWatchdog })
}

func TestHoldersDaemonAndRuntimeStopped(t *testing.T) {
	onEachRuntime(t, func(_ *testing.T, c *cluster) {
		first := c.serve()
		stopped := append(runtimeServices(c.host(first.Node)), lab.ServiceDaemon)
		c.signal(first.Node, syscall.SIGSTOP, stopped...)
		second := c.AwaitTakeover(first)
		c.AwaitGone(first)

		c.signal(first.Node, syscall.SIGCONT, stopped...)
		c.awaitPlacement(second.Node, "web", first.Node, api.PlacementStandby)
		c.Keeps(second, time.Second)
	})
}

func TestHolderFrozenThenThawed(t *testing.T) {
	onEachRuntime(t, func(_ *testing.T, c *cluster) {
		first := c.serve()
		c.needsKernelKill(first.Node)
		c.must(c.host(first.Node).Freeze())
		second := c.AwaitTakeover(first)

		c.must(c.host(first.Node).Thaw())
		c.AwaitGone(first)
		// The host's clock ran, so its own timer may be the first to tell it.
		c.awaitEnded(second.Node, first, api.CodeHostFrozen, api.CodeLeaseExpired)
		c.awaitPlacement(second.Node, "web", first.Node, api.PlacementStandby)
		c.Keeps(second, outlast)
	})
}

func TestCrashedWorkloadMovesWithoutWaitingForExpiry(t *testing.T) {
	onEachRuntime(t, func(t *testing.T, c *cluster) {
		first := c.serve("timing: patient")
		c.stopService("ctl", lab.ServiceDaemon)
		c.order(first.Node, testapp.Crash)
		second := c.AwaitTakeover(first)
		if gap := c.Trace().Gap(); gap >= patientTerm {
			t.Errorf("the next copy waited %v, so nothing was released", gap)
		}
		c.awaitEnded(second.Node, first, api.CodeCrashed)
	})
}

func TestHostsThatMeetOnlyAtARelay(t *testing.T) {
	onEachRuntime(t, func(_ *testing.T, c *cluster) {
		c.must(c.Partition([]string{"n1"}, []string{"n2", "n3"}))
		c.must(c.Partition([]string{"n2"}, []string{"n3"}))
		first := c.serve()
		c.must(c.host("ctl").Kill())
		c.Keeps(first, outlast)

		c.must(c.host(first.Node).Kill())
		c.AwaitTakeover(first)
	})
}

func TestColdStartWithNoController(t *testing.T) {
	onEachRuntime(t, func(t *testing.T, c *cluster) {
		first := c.serve()
		c.must(lab.Each(c.Hosts(), (*lab.Host).Kill))

		// Alone, the former holder has its container and its manifest, but no lease.
		c.must(c.host(first.Node).Boot(c.ctx()))
		c.awaitPlacement(first.Node, "web", first.Node, api.PlacementStandby)
		c.staysDown("web", outlast)

		for _, node := range c.runners(first.Node) {
			c.must(c.host(node).Boot(c.ctx()))
		}
		if second := c.AwaitSuccessor(first); second.Token <= first.Token {
			t.Errorf("the token did not rise:\n%v\n%v", first, second)
		}
	})
}

func TestWatchdogLost(t *testing.T) {
	onEachRuntime(t, func(t *testing.T, c *cluster) {
		first := c.serve("timing: patient")
		c.stopService(first.Node, lab.ServiceWatchdog)
		second := c.AwaitTakeover(first)
		if gap := c.Trace().Gap(); gap >= patientTerm {
			t.Errorf("the next copy waited %v, so nothing was released", gap)
		}
		c.awaitEnded(second.Node, first, api.CodeWatchdogMissing)
		excluded := func(s api.PolicyStatus) bool {
			return slices.Contains(s.Lease.ExcludedNodes, api.ExcludedNode{NodeID: first.Node, Reason: api.CodeWatchdogMissing})
		}
		c.awaitStatus("ctl", "web", "the exclusion", excluded)

		// With the workload failing on both others, the slot is there to take.
		for _, node := range c.runners(first.Node) {
			c.order(node, testapp.CrashAtStart)
		}
		c.order(second.Node, testapp.Crash)
		c.AwaitGone(second)
		time.Sleep(2 * time.Second)
		if runs := c.Trace().Node(first.Node); len(runs) != 1 {
			t.Fatalf("a node with no watchdog took the slot:\n%v", runs)
		}
		c.startService(first.Node, lab.ServiceWatchdog)
		c.AwaitRun("a copy on the node whose watchdog is back", onNode(first.Node))
	})
}

func TestFastTiming(t *testing.T) {
	onEachRuntime(t, func(t *testing.T, c *cluster) {
		first := c.serve("timing: fast")
		if status := c.status("ctl", "web"); time.Duration(status.Lease.Takeover) != 660*time.Millisecond {
			t.Errorf("voters hold for %v", time.Duration(status.Lease.Takeover))
		}
		c.must(c.host(first.Node).Isolate())
		c.AwaitRun("a takeover", func(r trace.Run) bool { return r.Node != first.Node })
		c.AwaitGone(first)
	})
}

func TestTwoCandidatesAndAWitness(t *testing.T) {
	c := start(t, lab.Standard(lab.Containerd, lab.Containerd)...)
	first := c.serve()
	if witness := c.status("n2", "web").Lease.Witness; witness == nil || witness.NodeID != "edge" {
		t.Fatalf("the witness is %+v, not edge", witness)
	}
	c.must(c.host("ctl").Kill())
	c.must(c.host(first.Node).Kill())
	c.AwaitTakeover(first)
}

func TestCandidateWithoutAStandbyTakesOver(t *testing.T) {
	c := start(t, lab.Standard(slices.Repeat([]lab.Runtime{lab.Containerd}, 5)...)...)
	first := c.serve()
	var standbys []string
	c.awaitStatus("ctl", "web", "two standbys and no more", func(s api.PolicyStatus) bool {
		standbys = nil
		for _, p := range s.Placements {
			if p.State == api.PlacementStandby {
				standbys = append(standbys, p.NodeID)
			}
		}
		return len(standbys) == 2
	})
	c.stopService("ctl", lab.ServiceDaemon)
	for _, node := range standbys {
		c.order(node, testapp.CrashAtStart)
	}
	c.must(c.host(first.Node).Kill())
	c.AwaitRun("a copy on a node that had none prepared", func(r trace.Run) bool {
		return r.Node != first.Node && !slices.Contains(standbys, r.Node)
	})
}

func TestWorkloadThatFailsEverywhereBacksOff(t *testing.T) {
	c := start(t)
	c.order(testapp.Everywhere, testapp.CrashAtStart)
	c.apply(policy("web"))
	c.awaitStatus("ctl", "web", "every node to have failed four times, and to say why", func(s api.PolicyStatus) bool {
		return len(s.Placements) == 3 && !slices.ContainsFunc(s.Placements, func(p api.Placement) bool {
			return p.Failures < 4 || p.Fault == nil || p.BackOff == 0
		})
	})
	c.withdraw(testapp.Everywhere, testapp.CrashAtStart)
	c.awaitSettled("web")

	// The pause after a node's fourth failure is 2 s, and a start takes far less.
	for _, node := range c.runners() {
		if runs := c.Trace().Node(node); len(runs) > 4 && runs[4].First.Sub(runs[3].Last) < 2*time.Second {
			t.Errorf("%s did not back off:\n%v", node, runs)
		}
	}
}
