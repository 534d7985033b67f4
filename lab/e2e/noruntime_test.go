package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// serveOwnNames has each runner answer HTTP with its name, as a service of the host's own would.
func (c *cluster) serveOwnNames(port int) {
	c.t.Helper()
	for _, name := range c.runners() {
		listener, err := c.host(name).Listen(port)
		c.must(err)
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, name) })}
		go func() { _ = server.Serve(listener) }()
		c.t.Cleanup(func() { server.Close() })
	}
}

// awaitNameAt waits until the client gets a host's name from an address, and only that host answers ARP for it.
func (c *cluster) awaitNameAt(at netip.AddrPort, node string) {
	c.t.Helper()
	labtest.Await(c.t, fmt.Sprint(node, " to answer at ", at), func() error {
		client := c.host("client").HTTPClient(300 * time.Millisecond)
		defer client.CloseIdleConnections()
		resp, err := client.Get("http://" + at.String())
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if name, _ := io.ReadAll(resp.Body); string(name) != node {
			return fmt.Errorf("%q answers", name)
		}
		return nil
	})
	if got := c.arpAnswerers(at.Addr()); !slices.Equal(got, []string{node}) {
		c.t.Fatalf("%v answer ARP, and %s holds", got, node)
	}
}

func TestAnAddressNeedsNoRuntime(t *testing.T) {
	c := start(t, lab.Standard("", "", lab.Containerd)...)
	at := netip.MustParseAddrPort("10.77.0.200:80")
	c.serveOwnNames(80)
	const settings = "address: 10.77.0.200/24\n"
	const front = "name: front\n" + settings
	holderOf := func(workload string) api.Holder {
		t.Helper()
		return c.awaitStatus("ctl", "front", "it to serve "+workload, func(s api.PolicyStatus) bool {
			return s.Ready == 1 && s.Settled && s.Workload == workload && !slices.ContainsFunc(s.Placements, func(p api.Placement) bool { return p.Outdated })
		}).Lease.Holders[0]
	}
	ready := func(node string) {
		t.Helper()
		c.awaitStatus("ctl", "front", node+" to stand by", func(s api.PolicyStatus) bool { return slices.Contains(s.Failover.Standbys, node) })
	}

	c.refused("ctl", policy("web", "candidates: [n1, n2]"), []string{"incumbent", "apply", "-f", "-"}, "no container runtime on n1, n2", "install containerd")
	said := c.apply(front)
	first := holderOf("only an address")
	c.awaitNameAt(at, "n1")
	c.reads("n1", "doctor", 0, "note container runtime - there is none on n1, n2;", "ok failover would work")
	for _, command := range []string{"status front", "why front", "nodes", "events", "volume ls"} {
		said += c.incumbent(strings.Fields(command)...)
	}
	if word := regexp.MustCompile(`container|image|runtime|unknown`).FindString(said); word != "" {
		t.Errorf("a user who has only an address reads %q in:\n%s", word, said)
	}

	// A damaged marker is taken to be that of containers. n2 has lost its record too, as in a reboot.
	const damage = "echo '{' >/var/lib/incumbent/placements/front.json"
	c.meddle("n2", damage+"; rm /run/incumbent/placements/front/record.json")
	ready("n2")
	c.run("n1", "sh", "-c", damage)
	c.must(c.host("n1").RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
	if again := holderOf("only an address"); again.Token != first.Token {
		t.Fatalf("a restart of the daemon changed the token from %d to %d", first.Token, again.Token)
	}

	// With a container it runs where there is a runtime, and the other hosts have no fault.
	c.apply(policy("front", settings), "--wait")
	if holder := holderOf(labtest.Image); holder.HolderNodeID != "n3" {
		t.Fatalf("%s holds it", holder.HolderNodeID)
	}
	c.reads("ctl", "doctor", 0, "there is none on n1, n2;")
	c.apply(front+"candidates: [n3, n1, n2]", "--wait")
	holder := holderOf("only an address").HolderNodeID
	c.awaitNameAt(at, holder)
	labtest.Await(t, "the container to be removed", func() error {
		if left := c.run("n3", "ctr", "-n", "incumbent", "containers", "ls", "-q"); left != "" {
			return errors.New(left)
		}
		return nil
	})

	// Only a candidate of containers misses a runtime, and only until it has one.
	c.apply(policy("web", "candidates: [n3, n2]"))
	missing := func(n api.NodeStatus) bool { return hasReason(n.Warnings, api.CodeRuntimeMissing) }
	c.awaitNode("ctl", "n2", "it to miss a runtime", missing)
	if warnings := c.status("ctl", "front").Warnings; hasReason(warnings, api.CodeRuntimeMissing) {
		t.Errorf("the address has the warnings %v", warnings)
	}
	c.run("n2", "sh", "-ec", `for p in /usr/bin/containerd /usr/local/bin/containerd; do [ ! -c $p ] || umount $p; done
		setsid containerd >/var/log/containerd.log 2>&1 &`)
	c.awaitNode("ctl", "n2", "it to have a runtime", func(n api.NodeStatus) bool { return n.Runtime == "containerd" && !missing(n) })

	c.incumbent("move", "front", "--to", "n1")
	c.awaitNameAt(at, "n1")
	c.must(c.host("n1").Isolate())
	c.awaitNameAt(at, "n3")
	c.must(c.host("n1").Heal())
	c.awaitNoAddress("n1", at.Addr())
	c.incumbent("delete", "front")
	c.awaitNoAddress("n3", at.Addr())

	// This copy has no deadline and no process, and its next daemon cannot open the fences.
	c.apply("{name: lone, address: 10.77.0.201/24, candidates: [n1]}")
	c.awaitStatus("n1", "lone", "it to serve", func(s api.PolicyStatus) bool { return s.Ready == 1 })
	c.meddle("n1", "mount -t tmpfs none /sys/fs/bpf")
	c.awaitNode("n1", "n1", "it to be unfit until a restart", func(n api.NodeStatus) bool {
		return slices.ContainsFunc(n.Warnings, func(w api.Reason) bool {
			return w.Code == api.CodeHostUnfit && strings.Contains(w.Message, "systemctl restart incumbentd")
		})
	})
	if state := c.status("n1", "lone").Placements[0].State; state != api.PlacementUnknown {
		t.Errorf("n1 has the address, and calls its copy %s", state)
	}
	c.incumbent("stop", "lone")
	if c.hasAddress("n1", netip.MustParseAddr("10.77.0.201")) {
		t.Error("the policy has stopped, and n1 still has the address")
	}

	// An uninstall needs no runtime either, whatever the marker says.
	c.stopService("n1", lab.ServiceDaemon)
	c.run("n1", "sh", "-ec", `umount /sys/fs/bpf; cd /var/lib/incumbent/placements
		rm /run/incumbent/placements/lone/record.json; echo '{' >lone.json
		incumbentd -retire; [ ! -e lone.json ]; [ ! -e /sys/fs/bpf/incumbent ]`)
}
