//go:build vm

package vmtests

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/host/mirrorguard"
	"github.com/incumbent-ha/incumbent/daemon/volume/tunnel"
	"github.com/incumbent-ha/incumbent/lab/testapp"
)

const (
	closeMirrorPort = "nft 'table inet closed { chain input { type filter hook input priority 0; udp dport 7445 drop; }; }'"
	openMirrorPort  = "nft delete table inet closed"
	// patientTiming keeps a busy machine from causing takeovers of its own.
	patientTiming = "timing: {renew: 1s, term: 15s, margin: 500ms}"
	// At a stop systemd sends SIGCONT and thaws the unit's own cgroup, so neither would do.
	hangDaemon = "cd /sys/fs/cgroup/system.slice/incumbentd.service; mkdir hung; " +
		"systemctl show --value --property MainPID incumbentd >hung/cgroup.procs; echo 1 >hung/cgroup.freeze"
	webImage = "/var/lib/incumbent-data/mirrors/web.img"
	// beforeSystemdGivesUp is its limit for one unit that does not stop. A hung unmount would follow.
	beforeSystemdGivesUp = 90 * time.Second
)

func hostPolicy(volume string) string {
	return ledgerPolicy("web", testapp.HTTPPort, patientTiming, "volume: {path: /data, "+volume+"}")
}

// says runs a command on the controller, and sees it fail or not, with each of the phrases.
func (m *mirrorLab) says(fails bool, input, command string, phrases ...string) {
	m.t.Helper()
	cmd := m.host("ctl").Command(m.ctx(), append([]string{"incumbent"}, strings.Fields(command)...)...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	text := strings.Join(strings.Fields(string(out)), " ")
	for _, phrase := range phrases {
		if (err != nil) != fails || !strings.Contains(text, phrase) {
			m.t.Errorf("%s gave %v, and should say %q:\n%s", command, err, phrase, out)
		}
	}
}

func (m *mirrorLab) refusesVolume(volume string, phrases ...string) {
	m.t.Helper()
	m.says(true, hostPolicy(volume), "apply --dry-run -f -", phrases...)
}

func TestWhatAMirrorLacksIsFoundBeforehand(t *testing.T) {
	m := startMirrorLab(t, ledgerSetup(t), "", "n1", "n2")
	m.step("a closed port, too little room, and devices that will not do", func() {
		m.run("n2", closeMirrorPort)
		m.refusesVolume("size: 32MiB", "7445", "n2")
		m.says(false, "", "doctor --mirrors", "note hosts for mirrors", "cannot reach UDP port 7445 of n2")
		m.run("n2", openMirrorPort)
		m.refusesVolume("size: 8GiB", "room")
		m.refusesVolume("size: 32MiB, device: /dev/vdz", "no block device /dev/vdz")
		m.refusesVolume("size: 32MiB, device: /dev/vda", "/dev/vda is mounted or in use")
		m.each(m.nodes(), func(n string) {
			m.run(n, "truncate -s 40M /root/spare; ln -s $(losetup --find --show /root/spare) /dev/spare")
		})
		m.refusesVolume("size: 32MiB, device: /dev/spare", "room")
		m.says(false, hostPolicy("size: 32MiB"), "apply --dry-run -f -", "web")
		m.run("n1", "! test -e /sys/module/wireguard") // drbd-utils has the other module loaded at boot.
	})
	m.applyFile(hostPolicy("size: 32MiB"))
	m.client = m.write(m.nodes(), brisk, m.ledgerAt(testapp.HTTPPort))
	holder, peer := m.awaitProtected()
	m.step("with the tunnel up", func() {
		m.says(false, "", "doctor --mirrors", "ok hosts for mirrors")
		m.says(true, "", "volume rm web --yes", "in use by web")
		m.run(peer, closeMirrorPort)
		m.says(true, "", "doctor", "FAIL hosts for mirrors", "cannot reach UDP port 7445 of "+peer)
		m.run(peer, openMirrorPort)
		m.heals()
	})
	m.step("a reset takes the mirror and the tunnel down, and keeps the data", func() {
		holder, peer = m.awaitProtected()
		m.run(peer, "incumbent reset --yes")
		m.run(peer, "test -s "+webImage+"; ! grep cs: /proc/drbd && ! ip link show "+tunnel.Interface+" && ! systemctl is-active "+mirrorguard.Unit)
		m.awaitAlone(holder)
		m.incumbent("node", "rm", peer)
	})
	m.step("a missing file keeps a remade policy from starting empty, and `volume rm` deletes", func() {
		m.incumbent("delete", "web")
		m.await("the mirror to be down", func() error { return m.fails(holder, "! grep cs: /proc/drbd && ! ip link show "+tunnel.Interface) })
		m.join(m.machines[peer].Guest, "--runtime containerd")
		m.await("the peer's file to be listed", func() error { return m.lists(peer + " web mirror") })
		m.each(m.nodes(), func(n string) { m.run(n, "mv "+webImage+" /var/lib/incumbent-data") })
		m.refusesVolume("size: 32MiB", "web.img is missing")
		m.run(holder, "mv /var/lib/incumbent-data/web.img "+webImage)
		m.says(false, "", "volume rm web --yes", "mirror:web.img: removed from "+holder, "mirror:web.note: removed from "+peer)
		m.each(m.nodes(), func(n string) { m.run(n, "rmdir /var/lib/incumbent-data/mirrors") })
	})
}

func (m *mirrorLab) fails(node, script string) error {
	if out, status := m.machines[node].Try(script); status != 0 {
		return fmt.Errorf("%s: %s", script, out)
	}
	return nil
}

func (m *mirrorLab) lists(row string) error {
	if out := m.incumbent("volume", "ls"); !strings.Contains(strings.Join(strings.Fields(out), " "), row) {
		return errors.New(out)
	}
	return nil
}

func TestAFrozenMirrorHoldsUpNeitherAKillNorAShutdown(t *testing.T) {
	m := startMirrorLab(t, ledgerSetup(t), "", "n1", "n2")
	m.applyFile(hostPolicy("size: 32MiB"))
	m.client = m.write(m.nodes(), brisk, m.ledgerAt(testapp.HTTPPort))
	holder, peer := m.awaitProtected()

	m.step("a copy whose deadline passes dies, with the daemon away", func() {
		m.freeze(holder, "systemctl stop incumbentd")
		m.await("the copy to die", func() error { return m.fails(holder, "! grep -r '^populated 1' "+slice+"/cgroup.events") })
		m.run(holder, "journalctl --merge --unit "+mirrorguard.Unit+" | grep 'has no lease'")
		m.awaitAlone(peer)
		m.run(holder, openMirrorPort+"; systemctl start incumbentd")
		holder, peer = m.heals()
	})
	m.step("a shutdown with the daemon hung", func() {
		// systemd waits for any hung daemon, mirror or not.
		m.machines[holder].Write("/run/systemd/system/incumbentd.service.d/short.conf", []byte("[Service]\nTimeoutStopSec=3s\nRestart=no\n"))
		m.freeze(holder, "systemctl daemon-reload; "+hangDaemon)
		m.powerOff(holder)
		m.awaitAlone(peer)
		holder, _ = m.heals()
	})
	m.step("a shutdown with the daemon away, and a copy that has no deadline", func() {
		m.incumbent("disable", m.policy)
		m.freeze(holder, "systemctl stop incumbentd")
		m.powerOff(holder)
		m.powerOn(holder)
		m.client.awaitWrites(holder)
		m.client.findsAll(holder)
	})
}

// freeze puts the holder's daemon out of work, and then takes the peer from under the client's writes.
func (m *mirrorLab) freeze(holder, disable string) {
	m.t.Helper()
	m.run(holder, disable+"; "+closeMirrorPort)
	m.await("the mirror to freeze", func() error { return m.fails(holder, "grep 'ro:Primary.* s[-a]' /proc/drbd") })
}

func (m *mirrorLab) powerOff(node string) {
	m.t.Helper()
	began := time.Now()
	m.machines[node].Launch("systemctl poweroff")
	m.machines[node].AwaitOff()
	m.t.Logf("           %s is off after %v", node, time.Since(began).Round(time.Second))
	if time.Since(began) > beforeSystemdGivesUp {
		m.t.Error("the shutdown waited for the mirror")
	}
	m.cut(node)
}
