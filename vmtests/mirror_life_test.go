//go:build vm

package vmtests

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/testapp"
	"github.com/incumbent-ha/incumbent/vmtests/guide"
)

const (
	stackFile = `services:
  app:
    image: ` + labtest.Image + `
    command: [/workload, --tick, 200ms, --ledger, /data/ledger]
    network_mode: host
    volumes: ["data:/data", "/lab:/lab"]
volumes:
  data:
`
	stackPolicy = "name: web\ncompose: /srv/compose.yaml\nunmanagedData: [/lab]\n" + timing + "\n"
	backingDir  = "/var/lib/incumbent-data/mirrors"
	// gentle leaves a guest time for two volumes.
	gentle     = 8 * brisk
	secondPort = 8090
)

// life is a Compose stack on three machines.
type life struct {
	faults
	sizeMiB int
}

func TestAMirrorThroughItsLife(t *testing.T) {
	l := &life{faults{startMirrorLab(t, ledgerSetup(t), "", "n1", "n2", "n3")}, 48}
	l.step("a stack's data is brought in", func() {
		l.must(os.WriteFile(l.host("ctl").Path("/srv/compose.yaml"), []byte(stackFile), 0o644))
		l.client = l.write(l.nodes(), gentle, l.ledgerAt(testapp.HTTPPort))
		l.applyFile(stackPolicy + "candidates: [n1]\n")
		l.client.awaitWrites("n1")
		l.applyStack("")
	})
	l.play(
		mirrorStep{"it grows online, and never shrinks", l.grow},
		mirrorStep{"a second volume, and a resource that is not Incumbent's", l.share},
		mirrorStep{"a move to a third candidate", l.moveToThird},
		mirrorStep{"a rebuild on a third candidate", l.rebuild},
		mirrorStep{"the data is copied out", l.copyOut},
		mirrorStep{"delete, and apply again", l.remake},
		mirrorStep{"the holder reboots", l.reboot},
		mirrorStep{"a missing backing file", l.loseFile},
		mirrorStep{"a swapped backing file", l.swapFile},
	)
}

func (l *life) stack(sizeMiB int, more string) string {
	return fmt.Sprintf("%scandidates: [n1, n2, n3]\nvolume: {size: %dMiB, syncRate: 8MiB, %s}\n", stackPolicy, sizeMiB, more)
}

func (l *life) applyStack(more string) { l.applyFile(l.stack(l.sizeMiB, more)) }

func (l *life) third(holder, peer string) string {
	return slices.DeleteFunc(l.nodes(), func(n string) bool { return n == holder || n == peer })[0]
}

// mountOf is where a node has the one mirror that it holds.
func (m *mirrorLab) mountOf(node string) string {
	return m.run(node, `awk '$1 ~ "^/dev/drbd[1-9]" {print $2; exit}' /proc/mounts`)
}

func (l *life) roomMiB(node string) int {
	size, err := strconv.Atoi(l.run(node, "df --block-size 1M --output=size "+l.mountOf(node)+" | tail -1"))
	l.must(err)
	return size
}

func (l *life) grow(holder, peer string) {
	before := l.roomMiB(holder)
	l.ridesOut(func() {
		l.sizeMiB += 32
		l.applyStack("")
		if after := l.roomMiB(holder); after < before+24 {
			l.t.Fatalf("apply has ended, and the file system has gone from %d MiB to %d", before, after)
		}
	})
	if _, err := l.host("ctl").Pipe(l.ctx(), strings.NewReader(l.stack(l.sizeMiB-16, "")), "incumbent", "apply", "-f", "-"); err == nil || !strings.Contains(err.Error(), "shrink") {
		l.t.Fatalf("a smaller size gave %v", err)
	}
	l.move(l.heals())
	if after := l.roomMiB(peer); after < before+24 {
		l.t.Fatalf("the peer has %d MiB", after)
	}
}

// second applies another policy to two of the machines, with a client of its own.
func (l *life) second(name, volume string, nodes ...string) faults {
	f := faults{&mirrorLab{cluster: l.cluster, machines: l.machines, policy: name, client: l.write(nodes, gentle, l.ledgerAt(secondPort))}}
	f.applyFile(ledgerPolicy(name, secondPort, timing, "candidates: ["+strings.Join(nodes, ", ")+"]", "volume: {path: /data, "+volume+"}"))
	return f
}

func (f faults) end() {
	f.client.stop()
	f.incumbent("delete", f.policy)
}

func (l *life) share(holder, peer string) {
	l.mirrorByHand(holder, peer)
	const foreign = "drbdsetup show r0; drbdsetup role 0; drbdsetup cstate 0; drbdsetup dstate 0; dmesg | grep -E 'drbd0:|drbd r0:'; wg show by-hand peers"
	look := func() string { return l.run(holder, foreign) + "\n" + l.run(peer, foreign) }
	before := look()

	wiki := l.second("wiki", "size: 320MiB, filesystem: xfs", holder, peer)
	wiki.move(wiki.heals())
	l.move(l.heals())
	l.run(holder, "systemctl restart incumbentd")
	wiki.heals()
	wiki.end()

	l.run(holder, "dd if=/dev/zero of=/mnt/proof bs=4k count=1 conv=fsync status=none")
	if after := look(); after != before {
		l.t.Fatalf("the other resource was:\n%s\nand is:\n%s", before, after)
	}
	l.each([]string{holder, peer}, func(node string) { l.run(node, handDown) })
}

func (l *life) moveToThird(holder, peer string) {
	third := l.third(holder, peer)
	said, err := l.host("ctl").Run(l.ctx(), "sh", "-c", "incumbent move "+l.policy+" --to "+third+" 2>&1") // Progress is on standard error.
	l.must(err)
	if l.t.Logf("the move said:\n%s", said); !strings.Contains(said, "%") {
		l.t.Error("it showed no progress")
	}
	l.client.awaitWrites(third)
	l.client.findsAll(third)
}

func (l *life) rebuild(holder, peer string) {
	third := l.third(holder, peer)
	l.applyStack("rebuildAfter: 15s")
	l.cutPeer(holder, peer)
	l.awaitData(third+" to be filled", func(s api.PolicyStatus) bool {
		return s.Data.State == api.DataProtected && slices.Contains(s.Data.InSync, third)
	})
	l.powerOn(peer)
	l.applyStack("")
	l.awaitProtected()
	l.awaitData(peer+" to count as a voter again", func(s api.PolicyStatus) bool { return s.Failover.State == api.FailoverReady })
	l.cutHolder(holder, third)
}

// copyOut follows the manual on the standby.
func (l *life) copyOut(_, peer string) {
	page, err := os.ReadFile("../docs/mirror.md")
	l.must(err)
	const section = "Getting the data out"
	text := regexp.MustCompile("(?s)## " + section + ".*?\n## ").Find(page)
	shell := func(script string) (string, error) { return guestShell(l.machines[peer].Guest, script) }
	l.incumbent("stop", l.policy)
	guide.Open(l.t, string(text), guide.Reader{Places: map[string][]guide.Shell{"that host": {shell}}, Own: []string{"POLICY", l.policy}}).Follow(section)
	ledgers := l.run(peer, "find /mnt -name ledger -size +0; umount /mnt")
	if ledgers == "" {
		l.t.Error("the ledger is not there")
	}
	l.incumbent("start", l.policy)
}

func (l *life) remake(holder, peer string) {
	l.incumbent("delete", l.policy)
	for _, node := range l.nodes() {
		l.await(node+" to take its replica down", func() error {
			if left := l.run(node, "grep cs: /proc/drbd || true; losetup"); left != "" {
				return fmt.Errorf("it has %s", left)
			}
			return nil
		})
	}
	if kept := l.incumbent("volume", "ls"); !strings.Contains(kept, holder) || !strings.Contains(kept, peer) {
		l.t.Errorf("`volume ls` lacks %s or %s:\n%s", holder, peer, kept)
	}
	l.applyStack("")
}

// reboot is a real one, through systemd and the firmware.
func (l *life) reboot(holder, peer string) {
	l.machines[holder].Launch("systemctl reboot")
	l.takesOver(peer)
	l.machines[holder].AwaitBoot()
}

// tamper changes the peer's files, and has it come up with no holder to refill it.
// Its daemon is stopped first: one that saw the change would detach, and the holder would know that it is alone.
func (l *life) tamper(holder, peer, script string) {
	l.run(peer, "systemctl kill --signal STOP incumbentd; cd "+backingDir+"; "+script+"; sync --file-system .")
	l.cut(holder, peer)
	l.powerOn(peer)
	l.refuses(peer, holder)
	l.mustBeForced(holder)
	l.move(l.heals())
}

func (l *life) loseFile(holder, peer string) { l.tamper(holder, peer, "rm web.img") }

func (l *life) swapFile(holder, peer string) {
	blog := l.second("blog", "size: 32MiB", holder, peer)
	blog.heals()
	blog.end()
	l.await("the other volume to be at rest", func() error {
		if used := l.run(peer, "losetup --associated "+backingDir+"/blog.img"); used != "" {
			return fmt.Errorf("it is %s", used)
		}
		return nil
	})
	sum := l.run(peer, "cksum <"+backingDir+"/blog.img")
	l.tamper(holder, peer, "mv blog.img web.img")
	if sums := l.run(peer, "cksum "+backingDir+"/*"); !strings.Contains(sums, sum) {
		l.t.Fatalf("the other volume's data, %s, is not among:\n%s", sum, sums)
	}
}
