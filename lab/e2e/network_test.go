package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
)

func TestEachDirectionOfEachLinkLostInTurn(t *testing.T) {
	c := start(t)
	run := c.serve()
	nodes := append(c.runners(), "edge")
	for _, from := range nodes {
		for _, to := range nodes {
			if from == to {
				continue
			}
			began := time.Now()
			c.must(c.SetFaults(lab.Fault{From: from, To: to, Loss: 100}))
			if from != "edge" && to != "edge" {
				c.awaitStatus("ctl", "web", "a warning about "+from+" to "+to, func(s api.PolicyStatus) bool {
					return slices.ContainsFunc(s.Warnings, func(r api.Reason) bool {
						return r.Code == api.CodeLinkOneWay && slices.Equal(r.NodeIDs, []string{from, to})
					})
				})
			}
			// Only the holder's links carry its renewals.
			if from == run.Node || to == run.Node {
				c.Keeps(run, outlast-time.Since(began))
			}
		}
	}
	c.must(c.SetFaults())
	c.awaitStatus("ctl", "web", "the warnings to end", func(s api.PolicyStatus) bool { return !hasReason(s.Warnings, api.CodeLinkOneWay) })
	c.Keeps(run, 0)
}

func TestAnyOneOfThreeRelaysIsEnough(t *testing.T) {
	c := start(t, append(standard(), lab.HostSpec{Name: "far", Roles: []string{"relay"}})...)
	first := c.serve()
	relays := []string{"ctl", "edge", "far"}
	for _, live := range relays {
		// The runners hear neither each other nor, but for the holder, the other relays.
		var faults []lab.Fault
		for _, runner := range c.runners() {
			for _, peer := range slices.Concat(c.runners(runner), relays) {
				if peer != live && (runner != first.Node || !slices.Contains(relays, peer)) {
					faults = append(faults, lab.Fault{From: runner, To: peer, Loss: 100}, lab.Fault{From: peer, To: runner, Loss: 100})
				}
			}
		}
		c.must(c.SetFaults(faults...))
		c.Keeps(first, outlast)
	}
	c.must(c.host(first.Node).Kill())
	c.AwaitTakeover(first)
}

func TestLossyNetworkAndAThrottledJoinerCauseNoTakeover(t *testing.T) {
	hosts := lab.Standard(lab.Containerd, lab.Containerd, lab.Containerd, lab.Containerd)
	hosts[len(hosts)-1].Unjoined = true
	c := start(t, hosts...)
	run := c.serve()
	// Longer than the time between rounds, so that rounds overtake each other.
	line, err := c.DelayLine(10*time.Millisecond, 500*time.Millisecond)
	c.must(err)
	defer line.Close()
	c.must(c.Impair(lab.Fault{Protocol: "udp", Loss: 20, Duplicate: 20, Delay: 20}))
	c.Keeps(run, 5*time.Second)

	// As a fourth candidate it changes the voters, too.
	c.run("n4", "tc", "qdisc", "add", "dev", lab.Interface, "root", "tbf", "rate", "128kbit", "burst", "4kb", "latency", "1s")
	c.must(c.host("n4").Join(c.ctx()))
	c.awaitStatus("ctl", "web", "n4 to vote", func(s api.PolicyStatus) bool { return slices.Contains(s.Lease.Voters, "n4") })
	c.Keeps(run, 10*time.Second)
}

func TestQuorumLostThenBack(t *testing.T) {
	c := start(t)
	first := c.serve()
	c.stopService("ctl", lab.ServiceDaemon)
	others := c.runners(first.Node)
	c.must(c.host(others[0]).Kill())
	c.Keeps(first, outlast)

	c.must(c.host(others[1]).Kill())
	c.AwaitGone(first)
	c.awaitStatus(first.Node, "web", "it to say that there is no majority", func(s api.PolicyStatus) bool {
		return s.Lease.Reason != nil && s.Lease.Reason.Code == api.CodeNoMajority
	})
	c.staysDown("web", 2*time.Second)

	c.must(c.host(others[0]).Boot(c.ctx()))
	if second := c.AwaitSuccessor(first); second.Token <= first.Token {
		t.Errorf("a lapsed holding came back:\n%v\n%v", first, second)
	}
}

func TestClonedDisk(t *testing.T) {
	hosts := lab.Standard(lab.Containerd, lab.Containerd, lab.Containerd, lab.Containerd)
	hosts[len(hosts)-1].Unjoined = true
	c := start(t, hosts...)
	run := c.serve()
	clone := func(dirs ...string) {
		for _, dir := range dirs {
			c.run("n4", "tar", "-C", "/", "-xf", "/lab/disk.tar", dir)
		}
	}
	c.run(run.Node, "tar", "-C", "/", "-cf", "/lab/disk.tar", "etc/incumbent", "var/lib/incumbent", "etc/machine-id")
	c.stopService("n4", lab.ServiceDaemon)

	clone("etc/incumbent", "var/lib/incumbent")
	c.refused("n4", "", []string{"incumbentd"}, "another machine")
	c.Keeps(run, 0)

	// With the machine id copied too, only its peers can tell.
	clone("etc/machine-id")
	c.startService("n4", lab.ServiceDaemon)
	c.awaitNode("ctl", run.Node, "an alarm", func(n api.NodeStatus) bool { return hasReason(n.Warnings, api.CodeNodeCloned) })
	time.Sleep(outlast)
	c.Keeps(c.awaitCopy("web", 0), outlast)
}
