package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
)

const (
	controlPort = 7441
	backupFile  = "/lab/backup"
	webRoute    = "routes: [{listen: 80, port: 8080}]"
)

// withSpare adds a host whose daemon waits to be told what it is.
func withSpare() []lab.HostSpec {
	return append(standard(), lab.HostSpec{Name: "spare", Roles: []string{"relay"}, Unjoined: true})
}

// takeoverEvents is every takeover in a controller's audit log, once there are at least some.
func (c *cluster) takeoverEvents(host string, least int) []api.Event {
	c.t.Helper()
	node := c.api(host)
	enough := func(events []api.Event) bool { return len(events) >= least }
	return poll(c, "takeovers in the audit log", enough, func(ctx context.Context) ([]api.Event, error) {
		events, err := node.Events(ctx, api.EventQuery{})
		return slices.DeleteFunc(events, func(e api.Event) bool { return e.TakeoverID == "" }), err
	})
}

func TestTakeoverWithTheControllerDownIsLoggedOnce(t *testing.T) {
	c := start(t)
	first := c.serve(webRoute)
	c.load("http://edge/")
	c.stopService("ctl", lab.ServiceDaemon)
	c.must(c.host(first.Node).Kill())
	second := c.AwaitTakeover(first)

	// No node can reconnect, so the controller learns through its own relay. It
	// dies before and after it has logged the takeover.
	for _, node := range append(c.runners(), "edge") {
		c.must(c.Impair(lab.Fault{From: node, To: "ctl", Protocol: "tcp", Port: controlPort, Loss: 100}))
	}
	for range 3 {
		c.startService("ctl", lab.ServiceDaemon)
		c.stopService("ctl", lab.ServiceDaemon)
	}
	c.startService("ctl", lab.ServiceDaemon)
	c.takeoverEvents("ctl", 1)
	c.must(c.SetFaults())
	c.must(c.host("ctl").RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
	c.Keeps(second, outlast)

	var events []api.Event
	c.must(json.Unmarshal([]byte(c.incumbent("events", "web", "--json")), &events))
	events = slices.DeleteFunc(events, func(e api.Event) bool { return e.TakeoverID == "" })
	if len(events) != 1 {
		t.Fatalf("the log has %+v", events)
	}
	e := events[0]
	if e.Type != api.EventLeaseFailover || e.NodeID != second.Node || e.FromNodeID != first.Node || e.Token != second.Token {
		t.Errorf("the event is %+v, for %v", e, second)
	}
	// The lab's hosts share the clock of the trace.
	if e.TakeoverSource != api.SourceHolder || e.TakeoverAt.Before(first.Last) || e.TakeoverAt.After(second.First) || !e.NoticedAt.After(second.First) {
		t.Errorf("the event is %+v, for a takeover between %v and %v", e, first.Last, second.First)
	}
	if since := c.status("edge", "web").Lease.Holders[0].HolderSince; !since.Equal(e.TakeoverAt) {
		t.Errorf("status has %v, and the log %v", since, e.TakeoverAt)
	}
	c.explainsTakeover("ctl", first, second)
}

func TestHandoverAtShutdownIsLoggedAsAHandoff(t *testing.T) {
	c := start(t)
	first := c.serve(webRoute)
	c.signal(first.Node, syscall.SIGUSR1, lab.ServiceDaemon)
	c.must(c.host(first.Node).StopService(c.ctx(), lab.ServiceDaemon, syscall.SIGTERM))
	c.must(c.host(first.Node).Kill())
	second := c.AwaitTakeover(first)
	if events := c.takeoverEvents("ctl", 1); len(events) != 1 || events[0].Type != api.EventLeaseHandoff ||
		events[0].Reason != api.CodeShutdown || events[0].NodeID != second.Node {
		t.Errorf("the log has %+v", events)
	}
}

// restoreWithNoRestart destroys the controller's host, whose backup lacks the
// second of two policies, and has restore make a new controller on the target.
func (c *cluster) restoreWithNoRestart(target string, restore func()) {
	c.t.Helper()
	first := c.serve(webRoute)
	c.incumbent("backup", backupFile)
	c.apply(policy("later", "command: [/workload, --port, '0']"), "--wait")
	later, load := c.awaitCopy("later", 0), c.load("http://edge/")
	c.refused(target, "", []string{"incumbent", "restore", backupFile}, "still running")
	c.must(c.host("ctl").Kill())

	restore()
	c.Keeps(first, outlast)
	c.Keeps(later, 0)

	// It governs a policy that its backup never had, and one that it did.
	c.run(target, "incumbent", "delete", "later")
	c.AwaitGone(later)
	to := c.runners(first.Node)[0]
	c.run(target, "incumbent", "move", "web", "--to", to)
	if second := c.AwaitTakeover(first); second.Node != to {
		c.t.Errorf("the slot went to %s", second.Node)
	}
	c.awaitAnswers(load, to)
	c.failedNoRequest(load)
}

func TestControllerRestoredOnAMember(t *testing.T) {
	c := start(t)
	c.restoreWithNoRestart("n1", func() {
		c.run("n1", "incumbent", "restore", backupFile)
		c.run("n1", "incumbent", "node", "rm", "ctl")
	})
}

func TestControllerRestoredOnANewHost(t *testing.T) {
	c := start(t, withSpare()...)
	c.restoreWithNoRestart("spare", func() {
		c.refusesDamagedBackups("spare")
		c.run("spare", "incumbent", "restore", backupFile)
		c.awaitNode("n1", "spare", "the new controller", func(n api.NodeStatus) bool { return n.Online })

		// The old controller comes back after all, and stands down.
		c.must(c.host("ctl").Boot(c.ctx()))
		c.awaitNode("ctl", "spare", "the old controller to hear of the new", func(n api.NodeStatus) bool { return n.Online })
		c.refused("ctl", "", []string{"incumbent", "stop", "web"}, "spare")
	})
}

func (c *cluster) refusesDamagedBackups(host string) {
	c.t.Helper()
	good, err := os.ReadFile(filepath.Join(c.Dir(), "backup"))
	c.must(err)
	flipped := slices.Clone(good)
	flipped[len(good)/2] ^= 1
	list := func() string { return c.run(host, "find", "/var/lib", "/etc/incumbent", "-type", "f") }
	before := list()
	for _, damaged := range [][]byte{flipped, good[:len(good)/2], []byte("name: web\n")} {
		c.must(os.WriteFile(filepath.Join(c.Dir(), "bad"), damaged, 0o600))
		c.refused(host, "", []string{"incumbent", "restore", "/lab/bad"}, "damaged")
	}
	if after := list(); after != before {
		c.t.Errorf("the refusals changed\n%s\nto\n%s", before, after)
	}
}

func TestRemovedNodeIsRevokedEverywhere(t *testing.T) {
	c := start(t)
	first := c.serve(webRoute, "candidates: [n1, n2, n3]")
	load := c.load("http://edge/")
	c.incumbent("node", "rm", first.Node)
	second := c.AwaitTakeover(first)
	c.awaitAnswers(load, second.Node)
	c.failedNoRequest(load)
	for _, host := range append(c.runners(first.Node), "ctl", "edge") {
		poll(c, host+" to drop the node", func(nodes []api.NodeStatus) bool {
			return !slices.ContainsFunc(nodes, func(n api.NodeStatus) bool { return n.Name == first.Node })
		}, c.api(host).Nodes)
	}
	c.awaitNode(first.Node, second.Node, "silence toward the removed node", func(n api.NodeStatus) bool { return !n.Online })

	// The removed node, still running with its old documents, was the best-ranked candidate.
	c.must(c.host(second.Node).Kill())
	if third := c.AwaitTakeover(second); third.Node == first.Node {
		t.Errorf("the removed node runs %v", third)
	}
}

func TestKeyRotatedWithANodeAway(t *testing.T) {
	c := start(t)
	first := c.serve(webRoute)
	load := c.load("http://edge/")
	away := c.runners(first.Node)[0]
	c.must(c.host(away).Kill())
	c.incumbent("signing-key", "rotate")
	c.must(c.host("ctl").RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
	c.incumbent("signing-key", "rotate")
	c.apply(policy("later", "command: [/workload, --port, '0']", "candidates: ["+first.Node+"]"))
	c.awaitCopy("later", 0)
	c.Keeps(first, outlast)
	c.failedNoRequest(load)

	// Only its peers can show the node the way from the first key to the third.
	c.stopService("ctl", lab.ServiceDaemon)
	c.must(c.host(away).Boot(c.ctx()))
	c.awaitStatus(away, "later", "a manifest under the third key", func(s api.PolicyStatus) bool { return s.Name == "later" })
	c.awaitPlacement(away, "web", away, api.PlacementStandby)
	c.must(c.host(first.Node).Kill())
	c.AwaitTakeover(first)
}

const documentsFile = stateDir + "/documents.json"

// awaitRotations waits until the hosts' disks have the signing key after that many rotations.
func (c *cluster) awaitRotations(rotations int, hosts ...string) {
	c.t.Helper()
	for _, host := range hosts {
		poll(c, fmt.Sprint(host, " to have key ", rotations), func(keys int) bool { return keys == rotations+1 }, func(context.Context) (int, error) {
			var saved struct{ Chain []json.RawMessage }
			text, err := os.ReadFile(c.host(host).Path(documentsFile))
			err = errors.Join(err, json.Unmarshal(text, &saved))
			return len(saved.Chain), err
		})
	}
}

// A node takes a key only once it has saved it, so a stalled disk keeps it
// behind while its heartbeats go on.
func TestCopyServesOnWhereverTheControllerDiesInARotation(t *testing.T) {
	c := start(t)
	run := c.serve(webRoute)
	load := c.load("http://edge/")
	holder, rest := []string{run.Node}, append(c.runners(run.Node), "edge")
	nodes, own := slices.Concat(holder, rest), c.host("ctl").Path(documentsFile)
	for before, step := range []struct {
		reached, behind []string
		// unpublished leaves the new key only in the controller's records.
		unpublished bool
		dead        time.Duration
	}{
		{behind: nodes, unpublished: true},
		{behind: nodes},
		{reached: holder, behind: rest, dead: outlast},
		{reached: rest, behind: holder, dead: outlast},
		{reached: nodes},
	} {
		unrotated, err := os.ReadFile(own)
		c.must(err)
		var ends []func()
		for _, node := range step.behind {
			ends = append(ends, c.stallDisk(node))
		}
		c.incumbent("signing-key", "rotate")
		c.awaitRotations(before+1, append(step.reached, "ctl")...)
		c.stopService("ctl", lab.ServiceDaemon)
		if step.unpublished {
			c.must(os.WriteFile(own, unrotated, 0o600))
		}
		c.Keeps(run, step.dead)
		c.awaitAnswers(load, run.Node)
		c.awaitRotations(before, step.behind...)

		for _, end := range ends {
			end()
		}
		c.startService("ctl", lab.ServiceDaemon)
		c.awaitRotations(before+1, append(nodes, "ctl")...)
	}
	c.Keeps(run, outlast)
	c.incumbent("move", "web", "--to", rest[0])
	c.awaitAnswers(load, c.AwaitTakeover(run).Node)
	c.failedNoRequest(load)
}

func TestManifestAndSecretReachANodeOnlyThroughItsPeers(t *testing.T) {
	c := start(t)
	c.must(c.Partition([]string{"ctl"}, []string{"n1"}))
	const value = "only-for-candidates"
	_, err := c.host("ctl").Pipe(c.ctx(), strings.NewReader(value+"\n"), "incumbent", "secret", "set", "db")
	c.must(err)
	c.apply(policy("web", "candidates: [n1, n2]", "secrets: {DATABASE_URL: db}"))
	c.awaitSettled("web")
	c.incumbent("move", "web", "--to", "n1")
	c.AwaitRun("a copy on n1", onNode("n1"))

	for host, candidate := range map[string]bool{"n1": true, "n2": true, "n3": false, "edge": false} {
		stored, err := os.ReadFile(c.host(host).Path(documentsFile))
		c.must(err)
		if has := strings.Contains(string(stored), `"secrets"`); has != candidate {
			t.Errorf("%s has the secret: %v", host, has)
		}
	}
	shown := c.incumbent("status", "web", "--json") + c.incumbent("events", "--json") + c.incumbent("secret", "list", "--json")
	for _, host := range []string{"ctl", "n1", "n2"} {
		shown += c.host(host).Log(lab.ServiceDaemon)
	}
	if strings.Contains(shown, value) {
		t.Error("the secret's value is in a status, an event or a log")
	}
}
