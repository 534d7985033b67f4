package e2e

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// reloads is a cluster whose configs are what its hosts joined with, and then some lines.
type reloads struct {
	*cluster
	joined map[string]string
}

func (c reloads) write(host string, lines ...string) {
	c.t.Helper()
	path := c.host(host).Path(config.DefaultPath)
	if c.joined[host] == "" {
		text, err := os.ReadFile(path)
		c.must(err)
		c.joined[host] = string(text)
	}
	kept := slices.DeleteFunc(strings.Split(c.joined[host], "\n"), func(old string) bool {
		key, _, _ := strings.Cut(old, ":")
		return slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, key+":") })
	})
	c.must(os.WriteFile(path, []byte(strings.Join(append(kept, lines...), "\n")+"\n"), 0o600))
}

// reload writes a config and reloads it. The command must end with the status, and say the words.
func (c reloads) reload(host string, status int, words string, lines ...string) {
	c.t.Helper()
	c.write(host, lines...)
	if out, got := c.try(host, "", "incumbent", "reload"); got != status || !says(out, words) {
		c.t.Fatalf("%q on %s: exit status %d, and it said:\n%s", lines, host, got, out)
	}
}

func says(output, words string) bool {
	return strings.Contains(strings.Join(strings.Fields(output), " "), words)
}

// listens fails unless the host has just the open ones among the TCP ports.
func (c reloads) listens(host string, open map[int]bool) {
	c.t.Helper()
	for port, want := range open {
		conn, err := c.host("client").Dial(c.ctx(), "tcp", fmt.Sprint(c.host(host).Addr(), ":", port))
		if err == nil {
			c.must(conn.Close())
		}
		if (err == nil) != want {
			c.t.Fatalf("port %d of %s should be open: %v; the dial gave %v", port, host, want, err)
		}
	}
}

func (c reloads) awaitEvent(words string) {
	c.t.Helper()
	labtest.Await(c.t, "an event with "+words, func() error {
		if out, _ := c.try("ctl", "", "incumbent", "events"); !says(out, words) {
			return fmt.Errorf("the log is:\n%s", out)
		}
		return nil
	})
}

func (c reloads) configFindings() (all string) {
	c.t.Helper()
	hosts, err := c.api("ctl").HostChecks(c.ctx())
	c.must(err)
	for _, host := range hosts {
		all += host.Unchecked
		for _, f := range host.Config {
			all += host.NodeID + ": " + f.Message
		}
	}
	return all
}

func TestAConfigIsReloadedWholeOrNotAtAll(t *testing.T) {
	c := reloads{start(t, lab.Standard(lab.Containerd, lab.Containerd)...), map[string]string{}}
	run := c.serve("routes: [{listen: 80, port: 8080}]")
	holder, load, daemons := run.Node, c.load("http://edge/"), map[string]int{}
	for _, host := range []string{"ctl", "edge", holder} {
		daemons[host] = c.host(host).PID(lab.ServiceDaemon)
	}

	// Each of these comes with changes that could be made, and none is.
	taken, err := c.host(holder).Listen(9000)
	c.must(err)
	defer taken.Close()
	good := []string{"zone: east", "ports: {mesh: 8440, controller: 8441, link: 8442}", "api: {listen: 7443}"}
	for _, bad := range []struct{ line, said, doctor string }{
		{"health: {listen: 9000}", "health.listen: listen tcp :9000: bind: address already in use", "differs in zone, ports.mesh"},
		{"health: {listen: \"192.0.2.1:7444\"}", "cannot assign requested address", "health.listen"},
		{"reset: {device: /dev/wachdog}", "/dev/wachdog: no such file", "reset.device"},
		{"reset: {device: /dev/null}", "/dev/null is not a watchdog", "reset.device"},
		{"freeze: {rtc: /sys/class}", "freeze.rtc: stat /sys/class/since_epoch", "freeze.rtc"},
		{"runtime: docker", "run `incumbent drain " + holder, "no reload takes its runtime"},
		{"https://example.com/planted-hook: 1", "config.yaml, line ", "has a mistake on line"},
	} {
		c.reload(holder, 1, bad.said, append(good, bad.line)...)
		c.listens(holder, map[int]bool{7441: true, 7442: true, 7444: true, 7443: false, 8441: false, 8442: false})
		if found := c.configFindings(); !strings.HasPrefix(found, holder) || !says(found, bad.doctor) || findPlanted(found) != "" {
			t.Errorf("with %s, doctor finds %q", bad.line, found)
		}
	}
	if out, status := c.try("ctl", "", "incumbent", "doctor"); status != 1 || !says(out, "FAIL config files - "+holder) {
		t.Errorf("doctor exits %d:\n%s", status, out)
	}
	if events := c.incumbent("events"); says(events, "east") {
		t.Errorf("a refused config has reached the roster:\n%s", events)
	}

	// A file that never ends holds up no renewal.
	path := c.host(holder).Path(config.DefaultPath)
	c.must(os.Remove(path))
	c.must(syscall.Mkfifo(path, 0o600))
	c.signal(holder, syscall.SIGHUP, lab.ServiceDaemon)
	pipe, err := os.OpenFile(path, os.O_WRONLY, 0)
	c.must(err)
	c.must(os.Remove(path))
	c.write(holder)

	// Every port of the only controller and of the ingress moves, and then those of the holder.
	c.reload("ctl", 0, "settleTime", append(good, "settleTime: 3m")...)
	c.awaitEvent("settleTime was changed")
	c.reload("edge", 0, "limits.connections", append(good, "limits: {connections: 30000}")...)
	c.Keeps(run, 3*time.Second)
	_, err = pipe.WriteString("zone: [")
	c.must(err)
	c.must(pipe.Close())
	c.write(holder, append(good, "health: {listen: 8444}")...)
	c.signal(holder, syscall.SIGHUP, lab.ServiceDaemon)
	for host := range daemons {
		c.awaitEvent("node " + host + ` has from its config zone "east"`)
		c.listens(host, map[int]bool{7441: false, 7442: false, 7443: true, 8441: true, 8442: true})
	}
	// A file that is gone, or that a full disk has emptied, does not put every default in force.
	for _, lose := range []func() error{func() error { return os.Truncate(path, 0) }, func() error { return os.Remove(path) }} {
		c.must(lose())
		if out, status := c.try(holder, "", "incumbent", "reload"); status != 1 || !says(out, "is missing or empty") {
			t.Errorf("with no config, the reload exits %d:\n%s", status, out)
		}
	}
	c.listens(holder, map[int]bool{7444: false, 8444: true})
	c.reload(holder, 0, "Changed: api.listen, health.listen.", good[0], good[1], `health: {listen: "127.0.0.1:8444"}`)
	c.listens(holder, map[int]bool{7443: false, 8444: false})
	c.Keeps(run, 3*time.Second)
	c.awaitSettled("web")
	c.failedNoRequest(load)
	if found := c.configFindings(); found != "" {
		t.Errorf("doctor still finds %q", found)
	}

	c.reload("edge", 0, "limits.connections", append(good, "limits: {connections: 1}")...)
	for range 2 {
		conn, err := c.host("client").Dial(c.ctx(), "tcp", net.JoinHostPort(c.host("edge").Addr().String(), "80"))
		if err == nil {
			defer conn.Close()
		}
	}
	c.awaitStatus("ctl", "web", "a client to be refused", func(s api.PolicyStatus) bool {
		return hasReason(s.Warnings, api.CodeConnectionsRefused, "edge")
	})
	for host, pid := range daemons {
		if c.host(host).PID(lab.ServiceDaemon) != pid {
			t.Errorf("the daemon of %s has restarted", host)
		}
	}
}
