//go:build vm

package vmtests

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/trace"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

// hostUnits are the user's, beside Debian's nginx. Every run of tick fails, and yearly was last started, and last ran, years ago.
var hostUnits = map[string]string{
	"app.service": `[Service]
Type=forking
Environment=INCUMBENT_POLICY=web
ExecStart=/bin/sh -c 'INCUMBENT_NODE=$$(uname -n) /opt/workload --tick 200ms &'
Restart=always
[Install]
WantedBy=multi-user.target`,
	"tick.timer":     "[Timer]\nOnCalendar=*:*:0/5\nAccuracySec=1s\n[Install]\nWantedBy=timers.target",
	"tick.service":   "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo $INCUMBENT_TOKEN >>/var/tmp/ticks; exit 1'",
	"yearly.timer":   "[Timer]\nOnCalendar=*-07-01\nPersistent=yes\n[Install]\nWantedBy=timers.target",
	"yearly.service": "[Service]\nType=oneshot\nExecStart=/bin/touch /var/tmp/yearly",
	"hello.socket":   "[Socket]\nListenStream=7007\nAccept=yes\n[Install]\nWantedBy=sockets.target",
	"hello@.service": "[Service]\nStandardInput=socket\nExecStart=/bin/sh -c 'dd bs=4k count=1 of=/dev/null status=none; printf \"HTTP/1.0 200 OK\\n\\n\"; cat /proc/self/cgroup'",
	"store.service":  "[Service]\nUser=daemon\nExecStart=/bin/sh -c 'cat /proc/sys/kernel/hostname >>/srv/store/starts && exec sleep infinity'",
	"saver.service":  "[Service]\nExecStart=/bin/sleep infinity\nExecStop=/bin/touch /var/tmp/saved",
	// It is slow to stop, and is like an init script's.
	"late.service": "[Service]\nType=forking\nGuessMainPID=no\nRemainAfterExit=yes\nExecStart=/bin/sh -c 'sleep infinity &'\nExecStop=/bin/sleep 8",
	// The test says how long the daemon hangs.
	"incumbentd.service.d/test.conf": "[Service]\nWatchdogSec=0",
}

const (
	webUnits  = "nginx.service app.service tick.timer yearly.timer hello.socket"
	unitFiles = "find /etc/systemd/system /lib/systemd/system/nginx* ! -name '*later*' -printf '%p\n' | sort"
	// routeHere is an addressCommand, which can be made to hang.
	routeHere = `#!/bin/sh
		[ ! -e /var/tmp/hang ] || exec sleep 12345
		[ -n "$PASSWORD" ] && echo $INCUMBENT_TOKEN $(cat /proc/self/cgroup) >>/var/tmp/routed`
	// password has all that an environment file could take for more than text.
	password = "a \"b\" $HOME `id` \\n %n 'c'\n# d\\"
)

func unitsSetup(t testing.TB) vm.Setup {
	setup := ledgerSetup(t)
	setup.Name, setup.Files["/opt/workload"] = "units", labtest.Program(t, "workload")
	script := "echo " + vm.Quote(routeHere) + " >/opt/route-here; chmod +x /opt/workload /opt/route-here; cd /etc/systemd/system; mkdir incumbentd.service.d\n"
	for _, name := range slices.Sorted(maps.Keys(hostUnits)) {
		script += fmt.Sprintf("printf '%%s\\n' %s >%s\n", vm.Quote(hostUnits[name]), name)
	}
	setup.Script = script + `mkdir -p multi-user.target.wants; ln -s /lib/systemd/system/nginx.service multi-user.target.wants/
		systemctl enable --no-reload app tick.timer yearly.timer hello.socket; cd /` + setup.Script + `
		date -s 2024-01-01; systemctl start yearly.timer; systemctl stop yearly.timer`
	return setup
}

func startUnitsLab(t testing.TB) *mirrorLab {
	m := startMirrorLab(t, unitsSetup(t), "", "n1", "n2")
	m.findJournals()
	return m
}

// findJournals lets a plain journalctl read each clone's journal, which is under the machine id that it booted with.
func (m *mirrorLab) findJournals() {
	m.each(m.nodes(), func(node string) {
		m.run(node, "cd /var/log/journal || cd /run/log/journal; ln -s * $(cat /etc/machine-id)")
	})
}

// say runs the command line with some input, and returns all that it printed.
func (m *mirrorLab) say(input, arguments string) (string, error) {
	return m.host("ctl").Pipe(m.ctx(), strings.NewReader(input), "sh", "-c", "incumbent "+arguments+" 2>&1")
}

func (m *mirrorLab) prints(input, arguments string, wanted ...string) {
	m.t.Helper()
	said, err := m.say(input, arguments)
	if m.t.Logf("incumbent %s:\n%s", arguments, said); err != nil {
		m.t.Fatal(err)
	}
	m.has(said, wanted...)
}

func (m *mirrorLab) has(text string, wanted ...string) {
	m.t.Helper()
	for _, words := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), words) {
			m.t.Fatalf("%q is not in:\n%s", words, text)
		}
	}
}

// running lists those of the units that are not at rest on a node.
func (m *mirrorLab) running(node, units string) string {
	return m.run(node, "systemctl list-units --plain --no-legend --state=active,activating,deactivating "+units+" | cut -d' ' -f1")
}

func (m *mirrorLab) runsNone(node, units string) {
	m.t.Helper()
	if running := m.running(node, units); running != "" {
		m.t.Fatalf("%s has no lease, and runs %s", node, running)
	}
}

// refusesStarts starts the units by hand on a node that has no lease.
func (m *mirrorLab) refusesStarts(node string) {
	m.t.Helper()
	const ticks = "cat /var/tmp/ticks 2>/dev/null || true"
	before := m.run(node, ticks)
	m.run(node, "systemctl start tick.service "+webUnits)
	m.runsNone(node, webUnits)
	m.has(m.run(node, "systemctl status --lines=0 nginx || true"), "this-host-holds-the-lease-of/web was not met")
	if m.run(node, ticks) != before {
		m.t.Fatalf("the job has run on %s, which has no lease", node)
	}
}

func (m *mirrorLab) get(url string) (string, error) {
	response, err := m.host("client").HTTPClient(10 * time.Second).Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err
}

func (m *mirrorLab) awaitText(url, wanted string) {
	m.t.Helper()
	m.await(url+" to answer", func() error {
		text, err := m.get(url)
		if err == nil && !strings.Contains(text, wanted) {
			err = fmt.Errorf("the answer is %q, and lacks %q", text, wanted)
		}
		return err
	})
}

// servesFrom waits until every unit works on the node, and returns the holding's token.
func (m *mirrorLab) servesFrom(node string) uint64 {
	m.t.Helper()
	token := m.awaitStatus("it to serve from "+node, func(s api.PolicyStatus) bool {
		return s.State == api.StateServing && s.Lease.Mode == api.LeaseModeLease && s.Lease.Holders[0].HolderNodeID == node &&
			len(s.Lease.ExcludedNodes) == 0 && s.Settled
	}).Lease.Holders[0].Token
	m.awaitText("http://edge/", "nginx")
	m.awaitText("http://"+floating+"/", "nginx")
	m.awaitText("http://"+node+":7007/", "/incumbent.slice/incumbent-web.slice/hello@")
	m.awaitText("http://edge:7007/", "/hello@")
	m.run(node, fmt.Sprintf("grep -x '%d 0::/incumbent.slice/incumbent-web.slice/address-command' /var/tmp/routed", token))
	m.run(node, fmt.Sprintf("until grep -qsx %d /var/tmp/ticks; do sleep 1; done; ! test -e /var/tmp/yearly", token))
	return token
}

func TestUnits(t *testing.T) {
	const stopTimeout = 30 * time.Second
	m := startUnitsLab(t)
	n1, n2, files := m.machines["n1"], m.machines["n2"], m.run("n1", unitFiles)
	policy := fmt.Sprintf(`name: web
unit: [nginx, app, tick.timer, tick.service, yearly.timer, hello.socket]
unmanagedData: []
address: %s/24
addressCommand: [/opt/route-here]
routes: [{listen: 80}, {listen: 7007}]
ready: {http: /, port: 80, timeout: 10s}
secrets: {PASSWORD: password}
stopTimeout: %v
witness: edge
%s
`, floating, stopTimeout, timing)
	onN2 := func(r trace.Run) bool { return r.Node == "n2" }
	var run trace.Run

	m.step("running units are taken over with one restart, where they run", func() {
		m.run("n1", "systemctl start nginx")
		m.run("n2", "systemctl start nginx app tick.timer hello.socket")
		original := m.AwaitRun("the original", onN2)
		m.prints(password, "secret set password")
		said, _ := m.say(strings.Replace(policy, "app,", "app, absent,", 1), "apply -f -")
		m.has(said, "this host has no unit absent.service")
		m.Keeps(original, 0)

		m.prints(policy+"candidates: [n1, n2]", "apply -f -", "n1 runs nginx.service,")
		m.runsNone("n1", webUnits)
		m.servesFrom("n2")
		if run = m.AwaitSuccessor(original); len(m.Trace()) != 2 || run.Node != "n2" {
			t.Fatalf("the copies are:\n%v", m.Trace())
		}
		t.Logf("it was down for %v", run.First.Sub(m.AwaitGone(original).Last))
		m.awaitText("http://n2:8080/env/PASSWORD", password)
		m.has(m.incumbent("logs", "web", "--tail", "200"), "workload stopped by SIGTERM", "workload started")
		m.run("n2", "! systemctl show app | grep -F '$HOME' && ! runuser -u daemon cat /run/incumbent/placements/web/variables.env")
	})
	m.step("a standby starts nothing by hand", func() { m.refusesStarts("n1") })
	m.step("the holder rides out restarts of a unit and of the daemon", func() {
		token := m.servesFrom("n2")
		m.run("n2", "systemctl restart nginx; systemctl restart incumbentd")
		m.Keeps(run, outlast)
		m.run("n2", "systemctl kill --signal=KILL app")
		if run = m.AwaitSuccessor(run); m.servesFrom("n2") != token {
			t.Fatal("the slot has moved")
		}
	})
	m.step("drop-ins that are removed are put back", func() {
		m.each(m.nodes(), func(node string) {
			m.run(node, "systemctl revert nginx; until systemctl show --property=BindsTo nginx | grep -q incumbent; do sleep 1; done")
		})
		m.Keeps(run, 0)
	})
	m.step("nginx dies", func() {
		m.run("n2", "systemctl kill --signal=KILL nginx")
		run = m.AwaitSuccessor(run)
		m.servesFrom("n1")
		m.runsNone("n2", webUnits)
	})
	m.step("the holder's daemon hangs", func() {
		m.run("n1", "touch /var/tmp/hang; until pgrep -fx 'sleep 12345'; do sleep 0.5; done; rm /var/tmp/hang")
		signal(n1.Guest, "STOP", "incumbentd")
		run = m.AwaitSuccessor(run)
		m.run("n1", "! pgrep -fx 'sleep 12345'")
		m.awaitText("http://"+floating+"/", "nginx")
		m.await("systemd to stop the timers and the socket", func() error {
			if running := m.running("n1", webUnits); running != "" {
				return fmt.Errorf("%s runs", running)
			}
			return nil
		})
		m.refusesStarts("n1")
		// The slice then has a new cgroup, which is open and has no gate.
		m.run("n1", "systemctl restart incumbent.slice")
		m.refusesStarts("n1")
		signal(n1.Guest, "CONT", "incumbentd")
		m.servesFrom("n2")
	})
	m.step("a unit that is added stops on the holder before it starts on the next", func() {
		m.run("n2", "systemctl start late")
		policy = strings.Replace(policy, "app,", "app, late,", 1)
		var applying sync.WaitGroup
		applying.Go(func() {
			if said, err := m.say(policy+"candidates: [n1, n2]", "apply -f -"); err != nil {
				t.Errorf("%v: %s", err, said)
			}
		})
		defer applying.Wait()
		m.run("n1", "until systemctl is-active late; do sleep 0.2; done")
		m.runsNone("n2", "late.service")
		run = m.AwaitSuccessor(run)
		m.servesFrom("n1")
	})
	m.step("a daemon dies, and systemd calls its unit active", func() {
		m.run("n1", "systemctl kill --signal=KILL late")
		run = m.AwaitSuccessor(run)
		m.servesFrom("n2")
	})
	m.step("the holder reboots with its units enabled, and no daemon", func() {
		m.run("n2", `systemctl disable --no-reload incumbentd incumbent-watchdog
			printf '[Service]\nSlice=system.slice\n' >/etc/systemd/system/app.service.d/zzz-later.conf`)
		n2.Launch("systemctl reboot")
		next := m.AwaitSuccessor(run)
		if gap := next.First.Sub(m.AwaitGone(run).Last); gap >= stopTimeout {
			t.Errorf("the handover waited out stopTimeout: the gap was %v", gap)
		}
		run = next
		n2.AwaitBoot()
		m.runsNone("n2", webUnits)
		m.refusesStarts("n2")
	})
	m.step("a later drop-in is known before a takeover", func() {
		m.run("n2", `echo damaged >/var/lib/incumbent/placements/web.json
			systemctl enable --no-reload incumbentd incumbent-watchdog; systemctl start incumbentd`)
		m.awaitStatus("n2 to say why it cannot take over", func(s api.PolicyStatus) bool {
			return slices.ContainsFunc(s.Placements, func(p api.Placement) bool {
				return p.Fault != nil && p.Fault.Code == api.CodePrepareFailed && strings.Contains(p.Fault.Message, "zzz-later.conf")
			})
		})
		m.run("n2", "rm /etc/systemd/system/app.service.d/zzz-later.conf")
		m.has(m.run("n2", "journalctl --boot --unit=incumbentd --grep='made again'"), "kind=units")
	})
	m.step("a former candidate stays guarded", func() {
		m.prints(policy+"candidates: [n1]", "apply --wait -f -")
		m.run("n2", "while test -e /var/lib/incumbent/placements/web.json; do sleep 1; done")
		m.refusesStarts("n2")
		m.Keeps(run, 0)
	})
	m.step("a delete names the hosts, and leaves the files as they were", func() {
		m.prints("", "delete web", "nginx.service app.service tick.timer yearly.timer hello.socket will start at the next boot of n2", "next boot of n1")
		m.runsNone("n1", webUnits)
		m.run("n2", "while test -e /etc/systemd/system/incumbent-lease-web.service; do sleep 1; done")
		for _, node := range m.nodes() {
			if now := m.run(node, unitFiles); now != files {
				t.Errorf("%s had:\n%s\nand has:\n%s", node, files, now)
			}
		}
		m.runsNone("n2", webUnits)
		m.run("n1", "systemctl start nginx")
		m.awaitText("http://n1/", "nginx")
	})
}

func TestUnitsOnAMirror(t *testing.T) {
	m := startUnitsLab(t)
	starts := func(node, want string) {
		t.Helper()
		m.await("the starts to be "+want, func() error {
			if got := strings.Join(strings.Fields(m.run(node, "cat /srv/store/starts")), " "); got != want {
				return fmt.Errorf("%s has %q", node, got)
			}
			return nil
		})
	}
	protectedOn := func(node string) {
		t.Helper()
		m.awaitStatus("protected data on "+node, func(s api.PolicyStatus) bool {
			return s.Data.State == api.DataProtected && s.State == api.StateServing && s.Settled && s.Lease.Holders[0].HolderNodeID == node
		})
	}
	m.step("what the running unit has written is brought in", func() {
		m.run("n1", "install -d -o daemon /srv/store; echo stale >/srv/store/starts")
		m.run("n2", "install -d -m 700 -o daemon /srv/store; systemctl start store; systemctl add-wants --no-reload multi-user.target store")
		starts("n2", "n2")
		const policy = `{name: web, unit: store, candidates: [n1, n2], witness: edge, volume: {size: 64MiB, path: /srv/store}, stopTimeout: 30s,
			ready: {exec: [mountpoint, /srv/store], timeout: 10s}, ` + timing + "}"
		m.run("n1", "sed -i s/^daemon:x:1:/daemon:x:901:/ /etc/passwd")
		said, _ := m.say(policy, "apply -f -")
		m.has(said, "the user daemon has the number 901 on n1 and 1 on n2")
		m.run("n1", "sed -i s/^daemon:x:901:/daemon:x:1:/ /etc/passwd")
		m.run("n2", "head -c 70M /dev/zero >/srv/store/big")
		said, _ = m.say(policy, "apply -f -")
		m.has(said, "would stop store.service on n2", "raise its `size`")
		m.run("n2", "rm /srv/store/big; systemctl is-active store")
		m.run("n2", "systemd-run --unit=beneath --working-directory=/srv/store sleep infinity")
		m.prints(policy, "apply -f -", "the original stays on n2")
		protectedOn("n2")
		starts("n2", "n2 n2")
	})
	m.step("the data follows a move, and the originals stay", func() {
		// These keep the volume mounted, two from mount namespaces of their own.
		m.run("n2", `systemd-run --unit=shell --service-type=exec --working-directory=/srv/store sleep infinity
			systemd-run --unit=reader --service-type=exec --property=PrivateTmp=yes --property=StandardInput=file:/srv/store/starts sleep infinity
			systemd-run --unit=private --service-type=exec --property=PrivateTmp=yes --working-directory=/srv/store sleep infinity`)
		m.incumbent("move", "web", "--to", "n1")
		starts("n1", "n2 n2 n1")
		starts("n2", "n2")
		protectedOn("n1")
		if running := m.running("n2", "beneath.service shell.service reader.service private.service"); running != "beneath.service" {
			t.Errorf("of the processes in the folder, these run: %q", running)
		}
		m.has(m.run("n1", "stat -c '%U %a' /srv/store"), "daemon 700")
	})
	m.step("a unit does not start beside its unmounted volume", func() {
		m.run("n1", "umount /srv/store; systemctl restart store")
		starts("n2", "n2 n2 n1 n2")
		starts("n1", "stale")
		protectedOn("n2")
	})
	m.step("the holder is retired, as by an uninstall", func() {
		m.prints("{name: saver, unit: saver, candidates: [n2]}", "apply --wait -f -")
		m.has(m.run("n2", "incumbentd -retire -dry-run"), "store.service will start at the next boot")
		m.run("n2", "sync; systemctl stop incumbentd; incumbentd -retire; test -e /var/tmp/saved")
		m.runsNone("n2", "store.service saver.service")
		if left := m.run("n2", "find /etc/systemd/system -name '*incumbent-web*' -o -name 'incumbent-lease*' -o -name store.service.d"); left != "" {
			t.Errorf("these are left: %s", left)
		}
		starts("n2", "n2")
		starts("n1", "n2 n2 n1 n2 n1")
	})
}
