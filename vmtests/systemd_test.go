//go:build vm

package vmtests

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/client"
	"github.com/incumbent-ha/incumbent/lab/trace"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

const slice = "/sys/fs/cgroup/incumbent.slice/incumbent-web.slice"

var limits = []string{"memory: 64MiB", "cpus: 0.5"}

// The guest has Debian's Linux 6.1, with neither TCX nor the kernel kill.
func TestSystemd(t *testing.T) {
	c, g, run := serving(t, vm.Containerd, lab.Containerd, append(limits, "address: "+floating+"/24")...)

	c.step("the fences of Linux 6.1", func() {
		c.awaitFences("a watchdog and no kernel kill", func(f api.Fences) bool { return f.Watchdog && !f.KernelKill })
		c.awaitAnswer("http://"+floating+":8080/", run)
		g.Run("tc filter show dev eth0 ingress | grep incumbent:web")
	})
	c.step("daemon-reload, and a restart of both services", func() {
		g.Run("systemctl daemon-reload; systemctl restart incumbent-watchdog; systemctl restart incumbentd")
		c.Keeps(run, outlast)
		c.awaitAnswer("http://edge/", run)
		c.limited(g)
	})
	c.step("systemctl reload, under this unit and under one that an upgrade has left", func() {
		c.reloads(g, "east")
		g.Run("sed -i /^ExecReload=/d /etc/systemd/system/incumbentd.service; systemctl daemon-reload; systemctl restart incumbentd")
		g.Run("timeout 60 sh -c 'until systemctl show -p CanReload incumbentd | grep -q yes; do sleep 0.2; done'")
		c.reloads(g, "west")
		c.Keeps(run, outlast)
	})
	c.step("the daemon stalls, and the watchdog kills in time", func() {
		signal(g, "STOP", "incumbentd")
		c.AwaitTakeover(run)
		c.AwaitGone(run)
		signal(g, "CONT", "incumbentd")
	})
	c.step("the slice is restarted under a standby", func() { run = c.restartSlice(g) })
	c.step("both services hang, and WatchdogSec restarts them", func() {
		c.gateAlone(g, run)
		c.inClient("ip", "neighbour", "flush", "all")
		c.must(c.host("n2").Isolate())
		c.noAnswer("http://" + floating + ":8080/")
		if entry := c.inClient("ip", "neighbour", "show", floating); strings.Contains(entry, "lladdr") {
			t.Errorf("the guest still answers for the address: %s", entry)
		}
		c.must(c.SetFaults())

		c.AwaitGone(run)
		c.await("systemd to restart both", func() error {
			time.Sleep(time.Second)
			if got := g.Run("systemctl show --value -p NRestarts -p ActiveState incumbentd incumbent-watchdog"); strings.Join(strings.Fields(got), " ") != "1 active 1 active" {
				return fmt.Errorf("restarts and states: %q", got)
			}
			return nil
		})
		g.Run("journalctl --merge --unit incumbentd | grep 'Watchdog timeout'")
	})
	c.step("the hardware watchdog resets a host whose own watchdog is stuck", func() {
		g.QMP("watchdog-set-action", map[string]any{"action": "pause"})
		g.Run("echo 'reset: {device: /dev/watchdog0, timeout: 10s}' >>/etc/incumbent/config.yaml; systemctl reload incumbentd")
		c.awaitFences("the reset", func(f api.Fences) bool { return f.Reset })
		c.Keeps(c.moveTo("n1"), 10*time.Second)
		g.AwaitState("running")
		signal(g, "STOP", "incumbent-watchdog")
		g.AwaitState("watchdog")
		g.QMP("cont", nil)
	})
}

// reloads has systemd reload a config with a mistake, and then one with a new zone.
func (c *cluster) reloads(g *vm.Guest, zone string) {
	c.t.Helper()
	const file, pid = "/etc/incumbent/config.yaml", "systemctl show --value -p MainPID incumbentd"
	// The journal may have the mistake too, so this looks only at the line that the daemon sets.
	const status = "systemctl status --lines 0 --full incumbentd | grep Status:"
	before := g.Run(pid)
	if out, code := g.Try("sed -i /^zone:/d " + file + "; echo 'zoen: " + zone + "' >>" + file + "; systemctl reload incumbentd"); code == 0 {
		c.t.Errorf("systemctl reload took a mistake: %s", out)
	}
	g.Run("timeout 20 sh -c 'until " + status + " | grep -q zoen; do sleep 0.2; done'")
	g.Run("sed -i s/^zoen:/zone:/ " + file + "; systemctl reload incumbentd")
	g.Run("timeout 20 sh -c 'while " + status + " | grep -q zoen; do sleep 0.2; done'")
	g.Run("timeout 20 sh -c 'until incumbent nodes --json | grep -q " + zone + "; do sleep 0.2; done'")
	if after := g.Run(pid); after != before {
		c.t.Errorf("the daemon was process %s, and is %s", before, after)
	}
}

func signal(g *vm.Guest, name, services string) {
	g.Run("systemctl kill --kill-who=main --signal=" + name + " " + services)
}

// limited checks the limits in the cgroup of the copy's process.
func (c *cluster) limited(g *vm.Guest) {
	c.t.Helper()
	got := g.Run("cd /sys/fs/cgroup$(cut -d: -f3 /proc/$(" + copyPid + ")/cgroup); pwd; cat memory.max cpu.max")
	if !strings.HasPrefix(got, slice+"/") || !strings.HasSuffix(got, "\n67108864\n50000 100000") {
		c.t.Errorf("the copy's cgroup and its limits are:\n%s", got)
	}
}

// restartSlice makes systemd remove n1's gated cgroup, and returns n1's next copy.
func (c *cluster) restartSlice(g *vm.Guest) trace.Run {
	c.t.Helper()
	c.moveTo("n2")
	const id = "stat -c %i " + slice
	before := g.Run("systemctl start incumbent.slice; " + id)
	g.Run("systemctl restart incumbent.slice")
	run := c.moveTo("n1")
	if g.Run(id) == before {
		c.t.Fatal("the slice's cgroup is the old one, so its gate is not put to the test")
	}
	return run
}

// gateAlone stops both of n1's services. With no kernel kill the copy runs on
// beside its successor, as the promise says, and its gate must cut it off.
func (c *cluster) gateAlone(g *vm.Guest, run trace.Run) {
	c.t.Helper()
	c.awaitAnswer("http://n1:8080/", run)
	c.excused = append(c.excused, run.Instance)
	signal(g, "STOP", "incumbentd incumbent-watchdog")
	c.AwaitTakeover(run)
	c.noAnswer("http://n1:8080/")
	c.AwaitRun("the old copy, which only its gate fences", func(r trace.Run) bool { return r.Instance == run.Instance })
}

func (c *cluster) noAnswer(url string) {
	c.t.Helper()
	if who, err := client.Who(c.host("client").HTTPClient(time.Second), url); err == nil {
		c.t.Errorf("%+v answers at %s", who, url)
	}
}

// handsOver runs a script that takes n1 out of service. The daemon must stop the
// copy itself and release its slot while it still has a network, and no request may fail.
func (c *cluster) handsOver(g *vm.Guest, script string) trace.Run {
	c.t.Helper()
	run := c.moveTo("n1")
	c.awaitAnswer("http://edge/", run)
	load := c.load()
	said := g.Run(fmt.Sprintf("%s; journalctl --merge --identifier incumbentd --follow --output json | grep -m1 -P '(?=.*slot given up)(?=.*%d)'", script, run.Token))
	if !strings.Contains(said, string(api.CodeShutdown)) {
		c.t.Errorf("the copy did not end for the shutdown: %s", said)
	}
	next := c.AwaitTakeover(run)
	c.awaitAnswer("http://edge/", next)
	gap, results := next.First.Sub(c.AwaitGone(run).Last), load.Stop()
	c.t.Logf("gap %v; %v", gap.Round(time.Millisecond), results)
	if gap > early {
		c.t.Errorf("the slot was left to expire: the gap was %v", gap)
	}
	if err := results.Check(); err != nil {
		c.t.Error(err)
	}
	return next
}
